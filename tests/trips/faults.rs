//! Processes that are paused or killed while trips are under way.

use std::{
    collections::BTreeSet,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use hexhail_client::{Client, DriverStream, Event, Transport};
use hexhail_protocol::{
    ping::Ping,
    ride::{QuoteRequest, TripView},
    trip::{EventKind, Step},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{city::*, support::*};

const DEAD_AFTER: Duration = Duration::from_secs(2);
/// A death is soon noticed, and its slice soon refilled.
const BRISK: [&str; 5] = [
    "ring.dead_after=2s",
    "nearby.deadline=1s",
    "location.cadence=500ms",
    "location.parked_cadence=500ms",
    "location.trip_cadence=500ms",
];

/// Waits until nearby is complete, and lists just these.
async fn until_listed(city: &City, at: (f64, f64), expected: &[String]) {
    let listed = async || {
        let answer = city.ops.get(&format!("/v1/nearby?lat={}&lng={}", at.0, at.1)).await;
        let mut listed = if answer.status == 200 { ids(&answer.body) } else { return false };
        listed.sort();
        assert!(listed.iter().all(|id| expected.contains(id)), "{listed:?}");
        assert!(listed.is_sorted_by(|a, b| a < b), "{listed:?}");
        answer.body["partial"] == false && listed.len() == expected.len()
    };
    until("a complete answer", listed).await;
}

pub async fn a_worker_that_stalls_briefly_keeps_its_place_and_its_offer(back_end: BackEnd) {
    let mut city = City::start(back_end, &["ring.dead_after=3s"]).await;
    let (worker, driver) = (city.owner("car").await, city.driver("car", P).await);
    let (_, offer) = (city.rider("ann").await.hail(P).await, driver.next_offer().await);
    let epoch = city.cluster.settled(|_| true).await.unwrap().epoch;
    for _ in 0..5 {
        city.cluster.signal(&worker, Signal::STOP).unwrap();
        sleep(Duration::from_millis(1500)).await;
        city.cluster.signal(&worker, Signal::CONT).unwrap();
        assert!(city.ops.nearby_ids(P, "").await.is_empty());
        sleep(Duration::from_millis(300)).await;
    }
    assert_eq!(city.cluster.settled(|_| true).await.unwrap().epoch, epoch);
    driver.act(&offer, "accept").await.expect(200);
    city.audit().await;
}

pub async fn a_dispatcher_that_wakes_after_its_lease_commits_nothing(back_end: BackEnd) {
    let mut city = City::start(back_end, &BRISK).await;
    let dispatcher = city.owner("default").await;
    let ids = city.ids_on(&dispatcher, 4).await;
    let mut drivers = Vec::new();
    for (id, at) in ids.iter().zip([town(0), town(1), town(2), (Q.0, town(2).1)]) {
        drivers.push(city.steady_driver(id, at).await);
    }
    let riders = [city.rider("a").await, city.rider("b").await, city.rider("c").await];
    let (riding, _) = (riders[0].hail(town(0)).await, drivers[0].take_next_offer().await);
    let (_, open) = (riders[1].hail(town(1)).await, drivers[1].next_offer().await);
    let quote = riders[2].quote(town(2)).await;

    city.cluster.signal(&dispatcher, Signal::STOP).unwrap();
    let paused = Instant::now();
    // The sleeper has asked for the log, so it wakes to this trip, and to two cars that look free.
    riders[2].confirm(&quote, "key").await.expect(201);
    assert_eq!(riders[0].read(&riding).await.expect(200)["status"], "accepted");
    let any_offer =
        async || drivers[2].offer().await.map(|_| 3).or(drivers[3].offer().await.map(|_| 2));
    let spare = found("the successor's offer", any_offer).await;
    tokio::time::sleep_until(paused + 3 * DEAD_AFTER).await;
    let before = city.events().await;

    city.cluster.signal(&dispatcher, Signal::CONT).unwrap();
    until("it to join afresh", async || city.owner("default").await == dispatcher).await;
    city.cluster.settled(|_| true).await.unwrap();
    until_listed(&city, town(0), &[]).await;
    until_listed(&city, town(1), &[]).await;
    until_listed(&city, town(2), &ids[spare..=spare]).await;
    assert_eq!(city.events().await, before);
    assert_eq!(drivers[1].act(&open, "accept").await.expect(200)["status"], "accepted");
    city.audit().await;
}

pub async fn a_driver_on_a_trip_gets_no_offer_after_their_worker_restarts(back_end: BackEnd) {
    let mut city = City::start(back_end, &BRISK).await;
    let worker = city.owner("default").await;
    let ids = city.ids_on(&worker, 4).await;
    let busy = city.steady_driver(&ids[0], P).await;
    for id in &ids[1..] {
        city.steady_driver(id, F).await;
    }
    let (ann, bob) = (city.rider("ann").await, city.rider("bob").await);
    let (first, _) = (ann.hail(P).await, busy.take_next_offer().await);
    let second = bob.hail(P).await;

    city.cluster.signal(&worker, Signal::KILL).unwrap();
    assert_eq!(ann.read(&first).await.expect(200)["status"], "accepted");
    sleep(Duration::from_millis(200)).await;
    city.cluster.restart(&worker).unwrap();
    until("it to serve again", async || {
        let status = city.ops.get(&format!("/v1/admin/drivers/{}", ids[0])).await.body;
        status["owner"] == worker && status["last_fix"].is_object()
    })
    .await;
    until_listed(&city, F, &ids[1..]).await;
    until_listed(&city, P, &[]).await;
    assert_eq!(busy.offer().await, None);

    busy.finish(&first).await;
    assert_eq!(busy.next_offer().await["trip_id"], second["id"]);
    city.audit().await;
}

pub async fn every_trip_is_there_after_every_process_is_killed(back_end: BackEnd) {
    let mut city = City::start(back_end, &BRISK).await;
    let (busy, offered) = (city.steady_driver("a", P).await, city.steady_driver("b", F).await);
    let riders = [city.rider("ann").await, city.rider("bob").await, city.rider("cy").await];
    let (riding, _) = (riders[0].hail(P).await, busy.take_next_offer().await);
    let (_, offer) = (riders[1].hail(F).await, offered.next_offer().await);
    let waiting = riders[2].hail(town(1)).await;

    for name in ["store", "w1", "w2", "w3", "g1", "g2"] {
        city.cluster.signal(name, Signal::KILL).unwrap();
    }
    for name in ["store", "g1", "g2"] {
        city.cluster.restart(name).unwrap();
    }
    city.cluster.start_worker("w2", false).unwrap();
    for url in city.cluster.urls() {
        let gateway = Client::new(url, &city.ops.token).unwrap();
        let alone = |ring: hexhail_protocol::admin::RingStatus| {
            let serving = ring.workers.iter().filter(|worker| json!(worker.state) == "active");
            serving.map(|worker| (worker.name.as_str(), worker.silent)).eq([("w2", false)])
        };
        until("one worker", async || gateway.ring_status().await.is_ok_and(alone)).await;
    }

    let trips = city.ops.get("/v1/trips?active=true").await.expect(200);
    let statuses = trips["trips"].as_array().unwrap().iter().map(|trip| text(&trip["status"]));
    assert_eq!(statuses.collect::<Vec<_>>(), ["matching", "matching", "accepted"]);
    until_listed(&city, P, &[]).await;
    offered.act(&offer, "accept").await.expect(200);
    assert_eq!(busy.finish(&riding).await["status"], "completed");
    assert_eq!(city.driver("c", town(1)).await.take_next_offer().await["id"], waiting["id"]);
    city.audit().await;
}

/// Riders and drivers in the SDK, who ride again and again and note every answer.
#[derive(Default)]
struct Load {
    answers: Mutex<Vec<(usize, TripView)>>,
    stopping: AtomicBool,
}

impl Load {
    const PAIRS: usize = 12;

    async fn pairs(city: &City) -> Vec<(Client, Client)> {
        let pair = async |n| {
            let driver = city.ops.as_role("driver", &format!("car-{n}")).await;
            let driver = driver.through(&city.cluster.urls()[1]);
            (city.sdk(&city.rider(&format!("rider-{n}")).await), city.sdk(&driver))
        };
        join_all((0..Self::PAIRS).map(pair)).await
    }

    async fn run(&self, pairs: &[(Client, Client)]) {
        let ride = async |(n, (rider, driver)): (usize, &(Client, Client))| {
            let mut phone = driver.driver_stream(Transport::WebSocket);
            phone.update(Ping::at_point(point(town(n))));
            let note = |trip: &TripView| self.answers.lock().unwrap().push((n, trip.clone()));
            while !self.stopping.load(Relaxed) {
                let ride = QuoteRequest::between(point(town(n)), point(F));
                let trip =
                    rider.confirm(&rider.quote(&ride).await.unwrap().id, None).await.unwrap();
                note(&trip);
                note(
                    &driver
                        .accept(&soon("an offer", offer(&mut phone, &trip)).await)
                        .await
                        .unwrap(),
                );
                for step in [Step::Arriving, Step::Arrived, Step::Start, Step::Complete] {
                    note(&driver.take_step(&trip.id, step).await.unwrap());
                }
            }
        };
        join_all(pairs.iter().enumerate().map(ride)).await;
    }

    /// Waits for more answers than can have been on their way, so the store has given some.
    async fn progress(&self) {
        let count = || self.answers.lock().unwrap().len();
        let wanted = count() + 4 * Self::PAIRS;
        until("trips to move", async || count() >= wanted).await;
    }

    async fn verify(self, city: &City, pairs: &[(Client, Client)]) {
        let (events, answers) = (city.events().await, self.answers.into_inner().unwrap());
        let logged: BTreeSet<_> =
            events.iter().map(|e| (e.trip_id.as_ref(), e.version, e.status)).collect();
        let mut trips = BTreeSet::new();
        for (n, TripView { id, version, status, quote, .. }) in &answers {
            assert!(logged.contains(&(Some(id), Some(*version), Some(*status))), "{id} {status}");
            if trips.insert(id) {
                let again = pairs[*n].0.confirm(&quote.id, None).await.unwrap();
                assert_eq!((&again.id, again.final_amount), (id, Some(quote.amount)));
            }
        }
        for once in [EventKind::TripRequested, EventKind::TripAccepted, EventKind::TripCompleted] {
            assert_eq!(events.iter().filter(|event| event.kind == once).count(), trips.len());
        }
    }
}

async fn offer(phone: &mut DriverStream, of: &TripView) -> hexhail_protocol::trip::OfferId {
    loop {
        match phone.event().await {
            Event::Offer(offer) if offer.trip_id == of.id => return offer.id,
            _ => {}
        }
    }
}

/// Kills each of `stores` in turn under load. `returns` says whether it is started again at once,
/// or only after trips have resumed without it.
async fn kill_under_load(mut city: City, stores: &[&str], returns: bool) {
    let (load, pairs) = (Load::default(), Load::pairs(&city).await);
    let faults = async {
        for store in stores {
            load.progress().await;
            city.cluster.signal(store, Signal::KILL).unwrap();
            let killed = Instant::now();
            if returns {
                city.cluster.restart(store).unwrap();
            }
            load.progress().await;
            println!("trips resumed {:?} after {store} was killed", killed.elapsed());
            if !returns {
                city.cluster.restart(store).unwrap();
            }
        }
        load.stopping.store(true, Relaxed);
    };
    tokio::join!(load.run(&pairs), faults);
    load.verify(&city, &pairs).await;
    city.audit().await;
}

pub async fn a_killed_store_loses_no_acknowledged_write(back_end: BackEnd) {
    kill_under_load(City::start(back_end, &[]).await, &["store", "store"], true).await;
}

/// Either may be the writer at first, so at least two of the three kills are of the writer.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn trips_resume_on_a_second_store_process() {
    let city = City::with_stores(BackEnd::Postgres, 2, &[]).await;
    kill_under_load(city, &["store", "store2", "store"], false).await;
}
