//! A cluster on either back end, whose riders call one gateway and whose drivers call the other.

use std::{collections::BTreeMap, time::Duration};

use hexhail_client::Client;
use hexhail_protocol::{Point, trip::Event};
use hexhail_trip_store::ScratchPostgres;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::support::*;

/// Nothing runs out by itself, unless a test shortens it.
const UNHURRIED: [&str; 6] = [
    "location.stale_after=1h",
    "location.pings_per_s=1000",
    "quote.ttl=1h",
    "dispatch.offer_ttl=1h",
    "dispatch.give_up_after=1h",
    "dispatch.max_window=50ms",
];

#[derive(Clone, Copy)]
pub enum BackEnd {
    Sled,
    Postgres,
}

pub struct City {
    pub cluster: Cluster,
    pub ops: User,
    pings: JoinSet<()>,
    /// After the cluster, so that it outlives it.
    _database: Option<ScratchPostgres>,
}

impl City {
    pub async fn start(back_end: BackEnd, settings: &[&str]) -> Self {
        Self::with_stores(back_end, 1, settings).await
    }

    pub async fn with_stores(back_end: BackEnd, stores: usize, settings: &[&str]) -> Self {
        let database =
            matches!(back_end, BackEnd::Postgres).then(|| ScratchPostgres::start().unwrap());
        let url = database.as_ref().map(|server| server.create_database().unwrap());
        let url = url.map(|url| format!("store.database={url}"));
        let settings = [&UNHURRIED, settings, url.as_deref().as_slice()].concat();
        let cluster = start(Shape { stores, gateways: 2, ..Shape::default() }, &settings).await;
        Self { ops: User::ops(&cluster), cluster, pings: JoinSet::new(), _database: database }
    }

    pub async fn rider(&self, id: &str) -> User {
        self.ops.as_role("rider", id).await
    }

    /// A driver who has pinged once.
    pub async fn driver(&self, id: &str, at: (f64, f64)) -> User {
        let driver = self.ops.as_role("driver", id).await.through(&self.cluster.urls()[1]);
        assert_eq!(driver.ping(at, json!({})).await, "applied");
        driver
    }

    /// A driver who goes on pinging, whatever fails.
    pub async fn steady_driver(&mut self, id: &str, at: (f64, f64)) -> User {
        let driver = self.driver(id, at).await;
        let phone = driver.clone();
        self.pings.spawn(async move {
            loop {
                let ping = phone.request(Method::POST, "/v1/drivers/me/locations");
                let _ = ping.json(&place(at)).send().await;
                sleep(Duration::from_millis(250)).await;
            }
        });
        driver
    }

    /// The same user in the SDK, which knows both gateways and outlasts an outage.
    pub fn sdk(&self, user: &User) -> Client {
        let other = self.cluster.urls().iter().find(|url| **url != user.url).unwrap();
        Client::builder(&user.url, &user.token).gateway(other).timeout(PATIENCE).build().unwrap()
    }

    pub async fn owner(&self, key: &str) -> String {
        let owner = self.ops.get(&format!("/v1/admin/ring/owner?driver={key}")).await.expect(200);
        text(&owner["worker"]).into()
    }

    /// Driver ids that `worker` owns.
    pub async fn ids_on(&self, worker: &str, count: usize) -> Vec<String> {
        let (mut ids, mut candidates) = (Vec::new(), (0..).map(|n| format!("car-{n}")));
        while let Some(id) = candidates.next().filter(|_| ids.len() < count) {
            if self.owner(&id).await == worker {
                ids.push(id);
            }
        }
        ids
    }

    /// Changes the settings at these JSON pointers, and waits for both gateways to follow.
    pub async fn configure(&self, changes: &[(&str, Value)]) {
        let mut config = self.ops.get("/v1/admin/config").await.expect(200);
        for (pointer, value) in changes {
            *config["settings"].pointer_mut(pointer).unwrap() = value.clone();
        }
        let applied = self.ops.put("/v1/admin/config", config["settings"].take()).await.expect(200);
        for url in self.cluster.urls() {
            let version = async || self.ops.through(url).get("/v1/admin/config").await.body;
            until("new settings", async || version().await["version"] == applied["version"]).await;
        }
    }

    pub async fn until_free(&self, driver: &str) {
        let status = async || self.ops.get(&format!("/v1/admin/drivers/{driver}")).await;
        until("a free driver", async || status().await.body["listed"] == true).await;
    }

    pub async fn events(&self) -> Vec<Event> {
        let (ops, mut events) = (self.sdk(&self.ops), Vec::new());
        loop {
            let page = ops.events(None, events.len() as u64).await.unwrap();
            events.extend(page.events);
            if page.next_cursor.is_none() {
                return events;
            }
        }
    }

    /// Every test ends here: the store is sound, and no driver or trip was ever in two pairs.
    pub async fn audit(mut self) {
        use hexhail_protocol::trip::EventKind::*;
        self.cluster.check_alive().unwrap();
        let mut pairs = BTreeMap::new();
        for (event, seq) in self.events().await.into_iter().zip(1..) {
            assert_eq!(event.seq, seq);
            let (Some(driver), Some(trip)) = (&event.driver_id, &event.trip_id) else { continue };
            match event.kind {
                OfferMade | TripAccepted | TripStarted => {
                    let clash = pairs.iter().find(|(d, t)| (*d == driver) != (*t == trip));
                    assert_eq!(clash, None, "{event:?}");
                    pairs.insert(driver.clone(), trip.clone());
                }
                OfferDeclined | OfferExpired | OfferWithdrawn | TripRematching | TripCompleted
                | TripCancelled => {
                    assert_eq!(pairs.remove(driver).as_ref(), Some(trip), "{event:?}")
                }
                _ => {}
            }
        }
        assert_eq!(cli_json(&self.cluster, &["store", "check"])["fault_count"], 0);
    }
}

impl Drop for City {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for name in ["store", "store2", "w1", "w2", "w3", "g1", "g2"] {
                println!("{name}:\n{}", self.cluster.log(name));
            }
        }
    }
}

pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("waited {PATIENCE:?} for {what}"))
}

pub async fn found<T, F: Future<Output = Option<T>>>(what: &str, look: impl Fn() -> F) -> T {
    let poll = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => sleep(Duration::from_millis(20)).await,
            }
        }
    };
    soon(what, poll).await
}

pub async fn until<F: Future<Output = bool>>(what: &str, holds: impl Fn() -> F) {
    found(what, || async { holds().await.then_some(()) }).await;
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

pub fn place((lat, lng): (f64, f64)) -> Value {
    json!({"lat": lat, "lng": lng})
}

pub fn point((lat, lng): (f64, f64)) -> Point {
    Point::new(lat, lng).unwrap()
}

/// Places too far apart for a car in one to be offered a trip in another.
pub fn town(number: usize) -> (f64, f64) {
    (P.0, P.1 + number as f64)
}

/// The calls of a ride, over plain HTTP.
impl User {
    pub async fn put(&self, path: &str, body: Value) -> Reply {
        send(self.request(Method::PUT, path).json(&body)).await
    }

    /// For a ride 20 km north.
    pub async fn quote(&self, from: (f64, f64)) -> Value {
        let ride = json!({"pickup": place(from), "dropoff": place((from.0 + 0.18, from.1))});
        self.post("/v1/quotes", ride).await.expect(201)
    }

    pub async fn confirm(&self, quote: &Value, key: &str) -> Reply {
        let request = self.request(Method::POST, "/v1/trips").header("Idempotency-Key", key);
        send(request.json(&json!({"quote_id": quote["id"]}))).await
    }

    pub async fn hail(&self, from: (f64, f64)) -> Value {
        let quote = self.quote(from).await;
        self.confirm(&quote, text(&quote["id"])).await.expect(201)
    }

    pub async fn read(&self, trip: &Value) -> Reply {
        self.get(&format!("/v1/trips/{}", text(&trip["id"]))).await
    }

    pub async fn until_status(&self, trip: &Value, status: &str) -> Value {
        let read = async || Some(self.read(trip).await.body).filter(|t| t["status"] == status);
        found(status, read).await
    }

    pub async fn offer(&self) -> Option<Value> {
        let mut list = self.get("/v1/drivers/me/offers").await.expect(200);
        assert!(list["offers"].as_array().unwrap().len() <= 1);
        list["offers"].as_array_mut().unwrap().pop()
    }

    pub async fn next_offer(&self) -> Value {
        found("an offer", || self.offer()).await
    }

    /// Posts to a trip's or an offer's `action`, with no body and no `Content-Type`.
    pub async fn act(&self, on: &Value, action: &str) -> Reply {
        let id = text(&on["id"]);
        let kind = if id.starts_with("offer") { "offers" } else { "trips" };
        send(self.request(Method::POST, &format!("/v1/{kind}/{id}/{action}"))).await
    }

    pub async fn take_next_offer(&self) -> Value {
        self.act(&self.next_offer().await, "accept").await.expect(200)
    }

    /// Drives an accepted trip to its end.
    pub async fn finish(&self, trip: &Value) -> Value {
        self.act(trip, "arriving").await.expect(200);
        self.act(trip, "start").await.expect(200);
        self.act(trip, "complete").await.expect(200)
    }
}
