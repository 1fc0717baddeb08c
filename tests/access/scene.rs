//! A rider, a driver and a trip between them.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// So that nothing runs out while a test looks on.
const UNHURRIED: [&str; 5] = [
    "location.stale_after=1h",
    "location.ping_burst=1000",
    "nearby.rider_burst=1000",
    "dispatch.offer_ttl=5m",
    "quote.ttl=5m",
];

pub struct Scene {
    pub cluster: Cluster,
    pub ops: User,
    /// `ann`.
    pub rider: User,
    /// `car-77`.
    pub driver: User,
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}

impl Scene {
    pub async fn start(gateways: usize, settings: &[&str]) -> Self {
        let shape = Shape { workers: 1, gateways, ..Shape::default() };
        let cluster = start(shape, &[&UNHURRIED, settings].concat()).await;
        let ops = User::ops(&cluster);
        let rider = ops.as_role("rider", "ann").await;
        Self { driver: ops.as_role("driver", "car-77").await, rider, ops, cluster }
    }

    pub fn nobody(&self) -> User {
        User { token: String::new(), ..self.ops.clone() }
    }

    pub async fn revoke(&self, role: &str, sub: &str) {
        self.ops.post("/v1/admin/revocations", json!({"role": role, "sub": sub})).await.expect(201);
    }

    /// The path at which a tracker reports as this driver.
    pub async fn link(&self, id: &str) -> String {
        let link = self.ops.post(&format!("/v1/admin/drivers/{id}/link"), json!({})).await;
        text(&link.expect(201)["path"])
    }

    pub async fn quote(&mut self) -> String {
        let wanted =
            json!({"pickup": {"lat": P.0, "lng": P.1}, "dropoff": {"lat": F.0, "lng": F.1}});
        let quote =
            async || self.rider.post("/v1/quotes", wanted.clone()).await.body.get("id").map(text);
        self.cluster.until("a quote", quote).await.unwrap()
    }

    /// Has the driver, at `Q`, offered a trip of the rider's. Returns the trip's and the offer's ids.
    pub async fn offer(&mut self) -> (String, String) {
        assert_eq!(self.driver.ping(Q, json!({})).await, "applied");
        let quote = self.quote().await;
        let confirm =
            self.rider.request(Method::POST, "/v1/trips").header("idempotency-key", &quote);
        let trip = send(confirm.json(&json!({"quote_id": quote}))).await.expect(201);
        let offered = async || {
            self.driver.get("/v1/drivers/me/offers").await.body.pointer("/offers/0/id").map(text)
        };
        (text(&trip["id"]), self.cluster.until("an offer", offered).await.unwrap())
    }

    /// A trip under way. Returns its path.
    pub async fn ride(&mut self) -> String {
        let (trip, offer) = self.offer().await;
        self.driver.post(&format!("/v1/offers/{offer}/accept"), json!({})).await.expect(200);
        for step in ["arriving", "start"] {
            self.driver.post(&format!("/v1/trips/{trip}/{step}"), json!({})).await.expect(200);
        }
        format!("/v1/trips/{trip}")
    }
}

/// What a call that any role may make is answered.
pub async fn status_of(user: &User) -> u16 {
    user.post("/v1/tickets", json!({})).await.status
}

pub async fn ticket(user: &User) -> String {
    text(&user.post("/v1/tickets", json!({})).await.expect(201)["ticket"])
}

/// Opens a trip's event stream.
pub async fn follow(user: &User, trip: &str) -> reqwest::Response {
    let events = user.request(Method::GET, &format!("{trip}/events")).send().await.unwrap();
    events.error_for_status().unwrap()
}

/// All that a stream says until it ends, which it must.
pub async fn to_the_end(events: reqwest::Response) -> String {
    tokio::time::timeout(PATIENCE, events.text()).await.expect("the stream stays open").unwrap()
}
