//! The calls about listings and bookings, over plain HTTP.

use hexhail_protocol::{Span, Timestamp};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{city::*, support::*};

pub type Times = (String, String);

/// On a day that no run of these tests will see.
pub fn hours(from: u32, to: u32) -> Times {
    let at = |hour| format!("2099-06-01T{hour:02}:00:00Z");
    (at(from), at(to))
}

pub fn minutes_from_now(from: u64, to: u64) -> Times {
    let at = |minutes: u64| (Timestamp::now() + Span::from_secs(60 * minutes)).to_string();
    (at(from), at(to))
}

pub fn draft(kind: &str, (lat, lng): (f64, f64), (starts_at, ends_at): Times) -> Value {
    json!({"kind": kind, "lat": lat, "lng": lng, "starts_at": starts_at, "ends_at": ends_at, "hourly_rate": 6000})
}

pub fn path(of: &Value) -> String {
    let id = text(&of["id"]);
    format!("/v1/{}s/{id}", id.split('_').next().unwrap())
}

impl User {
    /// An `hourly` listing.
    pub async fn list(&self, at: (f64, f64), window: Times) -> Value {
        self.post("/v1/listings", draft("hourly", at, window)).await.expect(201)
    }

    /// Around `P`. Nothing is escaped, and `more` is appended as it is.
    pub async fn search(&self, (from, to): Times, more: &str) -> Reply {
        let (lat, lng) = P;
        self.get(&format!("/v1/listings?lat={lat}&lng={lng}&starts_at={from}&ends_at={to}{more}"))
            .await
    }

    pub async fn found(&self, span: Times, more: &str) -> Vec<Value> {
        self.search(span, more).await.expect(200)["listings"].as_array().unwrap().clone()
    }

    pub async fn reserve(&self, listing: &Value, (from, to): Times, key: &str) -> Reply {
        let body = json!({"listing_id": listing["id"], "starts_at": from, "ends_at": to});
        send(self.request(Method::POST, "/v1/bookings").header("Idempotency-Key", key).json(&body))
            .await
    }

    /// With no body and no `Content-Type`.
    pub async fn answer(&self, booking: &Value, action: &str) -> Reply {
        send(self.request(Method::POST, &format!("{}/{action}", path(booking)))).await
    }

    /// A pending booking, to be paid for by `card`.
    pub async fn ask_for(&self, listing: &Value, span: Times, card: Option<&str>) -> Value {
        let held =
            self.reserve(listing, span, &rand::random::<u64>().to_string()).await.expect(201);
        self.post(&format!("{}/confirm", path(&held)), json!({"payment_method": card}))
            .await
            .expect(200)
    }

    pub async fn until_booking(&self, booking: &Value, field: &str, is: &str) -> Value {
        let read = async || Some(self.get(&path(booking)).await.body).filter(|it| it[field] == is);
        found(is, read).await
    }
}
