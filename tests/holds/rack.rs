//! Bikes, and the calls of a self-service ride over plain HTTP.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{city::*, support::*};

const UNHURRIED: [&str; 3] = ["holds.ttl=1h", "holds.unlock_ttl=5m", "nearby.rider_burst=100000"];

/// Bikes stand 111 m apart, so that a place names one.
pub fn spot(number: usize) -> (f64, f64) {
    (P.0 + number as f64 * 1e-3, P.1)
}

impl City {
    pub async fn of_bikes(settings: &[&str]) -> Self {
        Self::of_bikes_on(BackEnd::Sled, settings).await
    }

    pub async fn of_bikes_on(back_end: BackEnd, settings: &[&str]) -> Self {
        Self::start(back_end, &[&UNHURRIED, settings].concat()).await
    }

    /// `bike-N` at its spot, calling the gateway that riders do not.
    pub async fn bike(&self, number: usize) -> User {
        let token = json!({"role": "driver", "sub": format!("bike-{number}"), "product": "bike"});
        let bike = self.ops.issue(token).await.through(&self.cluster.urls()[1]);
        assert_eq!(bike.ping(spot(number), json!({})).await, "applied");
        bike
    }

    /// The ids of the free vehicles.
    pub async fn parked(&self) -> Vec<String> {
        self.ops.nearby_ids(P, "&radius_m=100000&limit=1000").await
    }

    pub async fn trips(&self) -> usize {
        self.ops.get("/v1/trips").await.expect(200)["trips"].as_array().unwrap().len()
    }

    /// The sum of the samples of `metric` that have `label`.
    pub async fn metric(&self, metric: &str, label: &str) -> u64 {
        let page = self.ops.metrics().await;
        let samples = page.lines().filter(|line| line.starts_with(metric) && line.contains(label));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}

impl User {
    /// The id that this rider sees for the vehicle at a spot.
    pub async fn sees(&self, number: usize) -> String {
        found("a vehicle", async || self.nearby_ids(spot(number), "&radius_m=1").await.pop()).await
    }

    pub async fn hold(&self, vehicle: &str) -> Reply {
        self.post("/v1/holds", json!({"vehicle_id": vehicle})).await
    }

    pub async fn hold_at(&self, number: usize) -> Value {
        self.hold(&self.sees(number).await).await.expect(201)
    }

    pub async fn current(&self) -> Reply {
        self.get("/v1/holds/current").await
    }

    pub async fn release(&self) {
        send(self.request(Method::DELETE, "/v1/holds/current")).await.expect(204);
    }

    /// Starts an unlock, which goes on whether or not it is awaited.
    pub fn unlock(&self, what: &Value, key: &str) -> impl Future<Output = Reply> + use<> {
        let request = self.request(Method::POST, "/v1/trips/unlock").header("Idempotency-Key", key);
        let reply = tokio::spawn(send(request.json(what)));
        async { soon("an unlock's answer", reply).await.unwrap() }
    }

    pub async fn unlocks(&self) -> Vec<Value> {
        self.get("/v1/drivers/me/unlocks").await.expect(200)["unlocks"].as_array().unwrap().clone()
    }

    pub async fn next_unlock(&self) -> Value {
        found("an unlock", async || self.unlocks().await.pop()).await
    }

    pub async fn ack(&self, unlock: &Value) -> Reply {
        send(self.request(Method::POST, &format!("/v1/unlocks/{}/ack", text(&unlock["id"])))).await
    }

    /// Unlocks `bike`, which acknowledges. Gives the trip.
    pub async fn ride(&self, bike: &User, what: &Value, key: &str) -> Value {
        let trip = self.unlock(what, key);
        bike.ack(&bike.next_unlock().await).await.expect(200);
        trip.await.expect(201)
    }
}

pub fn by_hold(hold: &Value) -> Value {
    json!({"hold_id": hold["id"]})
}

pub fn by_vehicle(id: &str) -> Value {
    json!({"vehicle_id": id})
}
