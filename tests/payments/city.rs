//! A small cluster with riders and drivers at one lot.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const UNHURRIED: [&str; 6] = [
    "location.stale_after=1h",
    "location.ping_burst=100000",
    "dispatch.offer_ttl=5m",
    "dispatch.queue_for=10m",
    "quote.ttl=5m",
    "fares.free_cancellation=0s",
];

pub struct City {
    pub cluster: Cluster,
    pub ops: User,
}

pub struct Ride {
    pub id: String,
    pub rider: User,
    pub driver: User,
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}

/// Asks for a trip from `P` to `F`.
pub async fn request(rider: &User, method: Option<&str>) -> Reply {
    let wanted = json!({"pickup": {"lat": P.0, "lng": P.1}, "dropoff": {"lat": F.0, "lng": F.1}});
    let quote = text(&rider.post("/v1/quotes", wanted).await.expect(201)["id"]);
    let confirm = rider.request(Method::POST, "/v1/trips").header("idempotency-key", &quote);
    send(confirm.json(&json!({"quote_id": quote, "payment_method": method}))).await
}

/// Accepts the driver's offer, if there is one, and gives its trip's id.
pub async fn take_offer(driver: &User) -> Option<String> {
    let offer = driver.get("/v1/drivers/me/offers").await.body.pointer("/offers/0/id").map(text)?;
    driver.post(&format!("/v1/offers/{offer}/accept"), json!({})).await.body.get("id").map(text)
}

impl City {
    pub async fn start(settings: &[&str]) -> Self {
        let shape = Shape { workers: 1, ..Shape::default() };
        let cluster = start(shape, &[&UNHURRIED, settings].concat()).await;
        Self { ops: User::ops(&cluster), cluster }
    }

    pub async fn driver(&self, id: &str) -> User {
        let driver = self.ops.as_role("driver", id).await;
        assert_eq!(driver.ping(P, json!({})).await, "applied");
        driver
    }

    /// A trip that the city's only driver has accepted.
    pub async fn accepted(&mut self, method: Option<&str>) -> Ride {
        let (driver, rider) = (self.driver("car").await, self.ops.as_role("rider", "ann").await);
        request(&rider, method).await.expect(201);
        let id = self.cluster.until("an offer", || take_offer(&driver)).await.unwrap();
        Ride { id, rider, driver }
    }

    /// Waits until ops read `wanted` at `pointer` in the answer from `path`, and gives that answer.
    pub async fn until(&mut self, path: &str, pointer: &str, wanted: Value) -> Value {
        let read = async || {
            Some(self.ops.get(path).await.body).filter(|it| it.pointer(pointer) == Some(&wanted))
        };
        let found = self.cluster.until(&format!("{pointer} of {path} to be {wanted}"), read).await;
        match found {
            Ok(found) => found,
            Err(error) => panic!("{error}: {}", self.ops.get(path).await.body),
        }
    }

    pub async fn until_payment(&mut self, trip: &str, status: &str) -> Value {
        self.until(&format!("/v1/trips/{trip}"), "/payment_status", status.into()).await
    }

    pub async fn until_metric(&mut self, wanted: &str) {
        let shown = async || {
            let page =
                self.ops.request(Method::GET, "/metrics").send().await.ok()?.text().await.ok()?;
            page.lines().any(|line| line == wanted).then_some(())
        };
        self.cluster.until(wanted, shown).await.unwrap();
    }
}

impl Ride {
    pub async fn steps(&self, steps: &[&str]) -> Value {
        let mut trip = Value::Null;
        for step in steps {
            let path = format!("/v1/trips/{}/{step}", self.id);
            trip = self.driver.post(&path, json!({})).await.expect(200);
        }
        trip
    }
}
