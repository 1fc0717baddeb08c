//! Stripe's PaymentIntents, with manual capture.
//!
//! Stripe forgets an idempotency key after a day, so no order rests on one: each first reads how
//! things stand, and does only what is still missing. The keys cover a request that is in flight.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use hexhail_protocol::{
    payment::{Intent, Payment},
    settings::BadSetting,
};
use reqwest::{RequestBuilder, StatusCode, Url};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Order, Outcome, Payments, Secret, config::safe_url, http_client, vendor::Vendor, why_unanswered,
};

const API_VERSION: &str = "2024-06-20";
const ANSWER_BYTES_MAX: usize = 1 << 20;
/// Marks our intents and refunds with the payment's id.
const MARK: &str = "hexhail_payment";
const CANCELLABLE: [&str; 4] =
    ["requires_payment_method", "requires_confirmation", "requires_action", "requires_capture"];

pub struct Stripe {
    http: reqwest::Client,
    url: Url,
    key: Secret,
    off_session: bool,
}

type Form = Vec<(String, String)>;

#[derive(Deserialize)]
struct Method {
    customer: Option<String>,
}

#[derive(Deserialize)]
struct PaymentIntent {
    id: String,
    status: String,
    amount_received: Option<u64>,
    last_payment_error: Option<Complaint>,
}

#[derive(Deserialize)]
struct Refunds {
    data: Vec<Refund>,
}

#[derive(Deserialize)]
struct Refund {
    amount: u64,
    status: String,
    metadata: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
struct Refusal {
    error: Complaint,
}

/// Only a code is passed on, since a message may quote the key.
#[derive(Default, Deserialize)]
struct Complaint {
    decline_code: Option<String>,
    code: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    param: Option<String>,
    message: Option<String>,
}

impl Complaint {
    fn code(self) -> String {
        // A card that was detached, or used once without being saved, has no code of its own.
        let named =
            self.code.is_none() && self.message.is_some_and(|m| m.contains("PaymentMethod"));
        if self.kind.as_deref() == Some("invalid_request_error")
            && (named || self.param.as_deref() == Some("payment_method"))
        {
            return "payment_method_unusable".into();
        }
        let code = self.decline_code.or(self.code).or(self.kind).unwrap_or_default();
        code.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(64).collect()
    }
}

enum Fault {
    Refused(StatusCode, String),
    Unanswered(String),
}

impl From<Fault> for Outcome {
    fn from(fault: Fault) -> Self {
        match fault {
            // An earlier request with this key is still running.
            Fault::Refused(StatusCode::CONFLICT, code) => Self::Unknown(format!("409 {code}")),
            Fault::Refused(status, code) => Self::Error(format!("{} {code}", status.as_u16())),
            Fault::Unanswered(cause) => Self::Unknown(cause),
        }
    }
}

/// Whether a refusal to make or confirm an intent is the card's doing.
fn is_decline(status: StatusCode, code: &str) -> bool {
    status == StatusCode::PAYMENT_REQUIRED
        || status == StatusCode::BAD_REQUEST && code.starts_with("payment_method")
}

fn form<const N: usize>(fields: [(&str, &dyn ToString); N]) -> Form {
    fields.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

impl Stripe {
    pub fn new(config: &Payments) -> Result<Self, BadSetting> {
        let key = config.secret_key.expose();
        if !(key.starts_with("sk_") || key.starts_with("rk_"))
            || !key.bytes().all(|b| b.is_ascii_graphic())
        {
            let cause = "it must be a secret or restricted key, which starts with sk_ or rk_";
            return Err(BadSetting::new("payments.secret_key", cause));
        }
        let url = safe_url("payments.url", &config.url)?;
        let http =
            http_client(&url, config.timeout).map_err(|e| BadSetting::new("payments.url", e))?;
        Ok(Self { http, url, key: config.secret_key.clone(), off_session: config.off_session })
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("it is http").pop_if_empty().push("v1").extend(path);
        url
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Fault> {
        let unanswered = |error| Fault::Unanswered(why_unanswered(error));
        let request = request.bearer_auth(self.key.expose()).header("stripe-version", API_VERSION);
        let (mut response, mut body) = (request.send().await.map_err(unanswered)?, Vec::new());
        while body.len() <= ANSWER_BYTES_MAX
            && let Some(chunk) = response.chunk().await.map_err(unanswered)?
        {
            body.extend_from_slice(&chunk);
        }
        if !response.status().is_success() {
            let Refusal { error } = serde_json::from_slice(&body).unwrap_or_default();
            return Err(Fault::Refused(response.status(), error.code()));
        }
        serde_json::from_slice(&body)
            .map_err(|_| Fault::Unanswered("the answer is unreadable".into()))
    }

    async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        key: String,
        form: Form,
    ) -> Result<T, Fault> {
        let mut encoded = self.url.clone();
        encoded.query_pairs_mut().clear().extend_pairs(form);
        let request = self.http.post(self.url(path)).header("idempotency-key", key);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        self.send(request.body(encoded.query().unwrap_or_default().to_owned())).await
    }

    async fn open(&self, payment: &Payment, amount: u64) -> Result<Outcome, Fault> {
        let Payment { id, method, currency, round, .. } = payment;
        let unknown = Outcome::Declined("no_such_payment_method".into());
        if !method.as_str().bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
            return Ok(unknown);
        }
        // A saved card can be charged only together with its customer.
        let found = self.send(self.http.get(self.url(&["payment_methods", method.as_str()])));
        let Method { customer } = match found.await {
            Err(Fault::Refused(StatusCode::NOT_FOUND, code)) if !code.is_empty() => {
                return Ok(unknown);
            }
            found => found?,
        };
        let mut fields = form([
            ("amount", &amount),
            ("currency", &currency.as_str().to_lowercase()),
            ("payment_method", method),
            ("payment_method_types[]", &"card"),
            ("capture_method", &"manual"),
            (&format!("metadata[{MARK}]"), id),
        ]);
        fields.extend(customer.map(|customer| ("customer".into(), customer)));
        match self.post(&["payment_intents"], format!("{id}:open:{round}"), fields).await {
            Ok(PaymentIntent { id, .. }) => {
                Ok(Outcome::Opened(Intent { id, amount, authorized: false }))
            }
            Err(Fault::Refused(status, code)) if is_decline(status, &code) => {
                Ok(Outcome::Declined(code))
            }
            Err(fault) => Err(fault),
        }
    }

    /// Does `verb` to the intent if it is in one of the states `from`, and says how it stands.
    async fn advance(
        &self,
        payment: &Payment,
        intent: &Intent,
        (verb, from): (&str, &[&str]),
        fields: Form,
        taking: u64,
    ) -> Result<Outcome, Fault> {
        let read = self.http.get(self.url(&["payment_intents", &intent.id]));
        let mut now: PaymentIntent = self.send(read).await?;
        if from.contains(&now.status.as_str()) {
            let key = format!("{}:{verb}:{}", payment.id, payment.round);
            now = match self.post(&["payment_intents", &intent.id, verb], key, fields).await {
                Err(Fault::Refused(status, code))
                    if verb == "confirm" && is_decline(status, &code) =>
                {
                    return Ok(Outcome::Declined(code));
                }
                answer => answer?,
            };
        }
        Ok(match now.status.as_str() {
            "requires_capture" if verb == "confirm" => Outcome::Authorized,
            "succeeded" => Outcome::Captured(now.amount_received.unwrap_or(taking)),
            "canceled" if verb == "confirm" => Outcome::Declined("canceled".into()),
            "canceled" => Outcome::Released,
            "requires_action" => Outcome::Declined("authentication_required".into()),
            "requires_payment_method" => {
                Outcome::Declined(now.last_payment_error.unwrap_or_default().code())
            }
            _ => Outcome::Unknown(format!("the intent is not yet through its {verb}")),
        })
    }

    async fn refund(
        &self,
        payment: &Payment,
        intent: String,
        total: u64,
    ) -> Result<Outcome, Fault> {
        let list = self.http.get(self.url(&["refunds"]));
        let list = list.query(&[("payment_intent", &*intent), ("limit", "100")]);
        let Refunds { mut data } = self.send(list).await?;
        // The uncaptured part of a hold may be listed as a refund too.
        data.retain(|refund| {
            refund.metadata.as_ref().is_some_and(|marks| marks.contains_key(MARK))
        });
        let stands = |refund: &Refund| !["failed", "canceled"].contains(&refund.status.as_str());
        let given: u64 = data.iter().filter(|refund| stands(refund)).map(|it| it.amount).sum();
        if given < total {
            let fields = form([
                ("payment_intent", &intent),
                ("amount", &(total - given)),
                (&format!("metadata[{MARK}]"), &payment.id),
            ]);
            // Not the round: a refund that was answered with an error may yet go through.
            let key = format!("{}:refund:{intent}:{}", payment.id, data.len());
            if !stands(&self.post(&["refunds"], key, fields).await?) {
                return Ok(Outcome::Error("the refund failed".into()));
            }
        }
        Ok(Outcome::Refunded { intent, total: total.max(given) })
    }
}

impl Vendor for Stripe {
    fn carry_out<'a>(&'a self, payment: &'a Payment, order: Order) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let (intent, step, fields, taking): (_, (_, &[&str]), _, _) = match order {
                Order::Open { amount } => {
                    return self.open(payment, amount).await.unwrap_or_else(Into::into);
                }
                Order::Refund { intent, total } => {
                    return self.refund(payment, intent, total).await.unwrap_or_else(Into::into);
                }
                Order::Authorize(intent) => {
                    let fields =
                        if self.off_session { form([("off_session", &true)]) } else { form([]) };
                    (intent, ("confirm", &["requires_confirmation"]), fields, None)
                }
                Order::Capture { intent, amount } => {
                    let fields = form([("amount_to_capture", &amount)]);
                    (intent, ("capture", &["requires_capture"]), fields, Some(amount))
                }
                Order::Release(intent) => (intent, ("cancel", &CANCELLABLE), form([]), None),
            };
            let taking = taking.unwrap_or(intent.amount);
            self.advance(payment, &intent, step, fields, taking).await.unwrap_or_else(Into::into)
        })
    }
}
