//! A stand-in for Stripe that fails on request. It honours no charge's idempotency key, as if each
//! had expired, and so charges whatever it is asked to. It panics at a request that the store should
//! never make.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub const KEY: &str = "sk_test_NeverInALog";

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Nothing is done, or it is; and then the answer is an error, or never comes.
    Refuse,
    Ignore,
    DoAndRefuse,
    DoAndHang,
    /// The request arrives twice, and the second is answered.
    DoTwice,
}

#[derive(Clone, Debug)]
pub struct Intent {
    pub payment: String,
    pub method: String,
    pub amount: u64,
    pub status: &'static str,
    pub received: u64,
    /// By idempotency key.
    pub refunds: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Books {
    pub intents: Vec<Intent>,
    /// Strikes every request whose path ends so.
    pub fault_on: Option<(&'static str, Fault)>,
    /// Strikes every request once money has been taken.
    pub down_after_capture: bool,
    /// Strikes one request in four.
    pub chaos: Option<ChaCha8Rng>,
    pub struck: usize,
}

#[derive(Clone)]
pub struct Stripe {
    pub books: Arc<Mutex<Books>>,
    pub settings: Vec<String>,
}

impl Stripe {
    /// Serves on a free loopback port until the runtime ends.
    pub async fn start() -> Self {
        let books = Arc::<Mutex<Books>>::default();
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a loopback port is free");
        let addr = listener.local_addr().expect("it is bound");
        let router = axum::Router::new().fallback(answer).with_state(books.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        let (url, key) = (format!("url=http://{addr}"), format!("secret_key={KEY}"));
        let settings = ["vendor=stripe", "retry_after=10ms", &url, &key];
        Self { books, settings: settings.map(|it| format!("payments.{it}")).into() }
    }

    pub fn settings<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        self.settings.iter().map(String::as_str).chain(more.iter().copied()).collect()
    }

    pub fn chaos(&self, seed: u64) {
        self.books.lock().chaos = Some(ChaCha8Rng::seed_from_u64(seed));
    }

    pub fn refunded(&self, payment: &str) -> u64 {
        let books = self.books.lock();
        books
            .intents
            .iter()
            .filter(|it| it.payment == payment)
            .flat_map(|it| it.refunds.values())
            .sum()
    }

    /// What was taken for a trip, charge by charge, and whether anything is still held.
    pub fn taken(&self, trip: &str) -> (Vec<u64>, bool) {
        let books = self.books.lock();
        let own = || books.intents.iter().filter(|intent| intent.payment == trip);
        let charges = own().map(|intent| intent.received).filter(|received| *received > 0);
        (charges.collect(), own().any(|intent| intent.status == "requires_capture"))
    }
}

type Answer = (StatusCode, Json<Value>);

fn refusal(status: u16, code: &str) -> Answer {
    let error = json!({"error": {"code": code, "message": format!("with the key {KEY}")}});
    (status.try_into().unwrap(), Json(error))
}

/// Stripe gives no code for a card that can no longer be used.
fn unusable(field: &str, text: &str) -> Answer {
    (
        StatusCode::BAD_REQUEST,
        Json(json!({"error": {"type": "invalid_request_error", field: text}})),
    )
}

async fn answer(
    books: State<Arc<Mutex<Books>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Answer {
    assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
    let fields = format!("form:?{}", uri.query().unwrap_or(&body));
    let form = reqwest::Url::parse(&fields).unwrap().query_pairs().into_owned().collect();
    let answer = {
        use Fault::*;
        let mut books = books.lock();
        let aimed = books.fault_on.filter(|(end, _)| uri.to_string().ends_with(end)).map(|it| it.1);
        let drawn = books.chaos.as_mut().map(|chaos| chaos.random_range(0..20));
        let faults = [Refuse, Ignore, DoAndRefuse, DoAndHang, DoTwice];
        let fault = aimed.or(drawn.and_then(|n: usize| faults.get(n).copied()));
        books.struck += usize::from(fault.is_some());
        let times = fault.map_or(1, |fault| [0, 0, 1, 1, 2][fault as usize]);
        let done = (0..times).map(|_| books.carry_out(uri.path(), &form, &headers)).last();
        let down = books.down_after_capture && books.intents.iter().any(|it| it.received > 0);
        match fault {
            _ if down => Some(refusal(500, "api_error")),
            Some(Refuse | DoAndRefuse) => Some(refusal(500, "api_error")),
            Some(Ignore | DoAndHang) => None,
            Some(DoTwice) | None => done,
        }
    };
    match answer {
        Some(answer) => answer,
        None => std::future::pending().await,
    }
}

impl Books {
    /// Makes a refund, or with no amount lists them. Only its key tells a copy of a request from a
    /// second refund, which this makes even beyond what was taken.
    fn refund(&mut self, form: &BTreeMap<String, String>, headers: &HeaderMap) -> Answer {
        let intent = &mut self.intents[form["payment_intent"][3..].parse::<usize>().unwrap()];
        let marks = json!({"hexhail_payment": intent.payment});
        let shown = |amount| json!({"amount": amount, "status": "succeeded", "metadata": marks});
        let made = form.get("amount").map(|amount| amount.parse::<u64>().unwrap());
        let key = || headers["idempotency-key"].to_str().unwrap().to_owned();
        intent.refunds.extend(made.map(|amount| (key(), amount)));
        let all =
            || json!({"data": intent.refunds.values().copied().map(shown).collect::<Value>()});
        (StatusCode::OK, Json(made.map_or_else(all, shown)))
    }

    fn carry_out(
        &mut self,
        path: &str,
        form: &BTreeMap<String, String>,
        headers: &HeaderMap,
    ) -> Answer {
        let (place, verb) = match path.split('/').skip(2).collect::<Vec<_>>()[..] {
            ["payment_methods", _] => return (StatusCode::OK, Json(json!({"customer": "cus_1"}))),
            ["payment_intents"] if form["payment_method"] == "pm_foreign" => {
                return unusable("param", "payment_method");
            }
            ["payment_intents"] => {
                assert_eq!((&*form["capture_method"], &*form["customer"]), ("manual", "cus_1"));
                self.intents.push(Intent {
                    payment: form["metadata[hexhail_payment]"].clone(),
                    method: form["payment_method"].clone(),
                    amount: form["amount"].parse().unwrap(),
                    status: "requires_confirmation",
                    received: 0,
                    refunds: BTreeMap::new(),
                });
                (self.intents.len() - 1, None)
            }
            ["payment_intents", id, ref verb @ ..] => {
                (id[3..].parse().unwrap(), verb.first().copied())
            }
            ["refunds"] => return self.refund(form, headers),
            _ => panic!("{path}"),
        };
        let intent = &mut self.intents[place];
        if verb.is_some() {
            assert!(headers["idempotency-key"].to_str().unwrap().starts_with(&intent.payment));
        }
        intent.status = match (verb, intent.status) {
            (None, status) => status,
            (Some("confirm"), "requires_confirmation") if intent.method == "pm_declined" => {
                intent.status = "requires_payment_method";
                return refusal(402, "card_declined");
            }
            (Some("confirm"), _) if intent.method == "pm_detached" => {
                return unusable("message", "This PaymentMethod was detached.");
            }
            (Some("confirm"), _) if intent.method == "pm_odd" => return refusal(400, "odd"),
            (Some("confirm"), "requires_confirmation") => "requires_capture",
            (Some("capture"), "requires_capture") => {
                intent.received = form["amount_to_capture"].parse().unwrap();
                assert!(intent.received <= intent.amount);
                "succeeded"
            }
            (Some("cancel"), status) if status.starts_with("requires_") => "canceled",
            _ => return refusal(400, "payment_intent_unexpected_state"),
        };
        let Intent { status, received, .. } = intent;
        let id = format!("pi_{place}");
        (StatusCode::OK, Json(json!({"id": id, "status": status, "amount_received": received})))
    }
}
