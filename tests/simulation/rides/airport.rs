//! Taxis that come to a queue and leave it, far from all the other cars.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hexhail_protocol::{
    DriverId, Name, Point, Span, Timestamp,
    marketplace::{CrossingKind, ReadZones},
    ping::Duty,
    settings::marketplace::Zone,
    trip::Cancel,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::app::{App, ops, persist};
use crate::FAULTS_FOR;

const AREA: &str = r#"{"type": "Polygon", "coordinates":
    [[[13.40, 54.30], [13.41, 54.30], [13.41, 54.32], [13.40, 54.32], [13.40, 54.30]]]}"#;
const TAXIS: usize = 5;
/// A roll call, and then some.
const NOTICED_WITHIN: Span = Span::from_secs(3);

pub fn zone() -> Zone {
    Zone { name: Name::known("terminal"), area: AREA.into(), queue: true }
}

fn edge() -> Point {
    Point::new(54.32, 13.405).unwrap()
}

pub struct Airport {
    app: Arc<App>,
    /// Whether each taxi is inside, and when it first said so.
    places: Mutex<BTreeMap<DriverId, (bool, Timestamp)>>,
}

impl Airport {
    pub fn start(app: &Arc<App>) -> Arc<Self> {
        let airport = Arc::new(Self { app: Arc::clone(app), places: Mutex::default() });
        (0..TAXIS).for_each(|n| drop(tokio::spawn(Arc::clone(&airport).drive(n))));
        tokio::spawn(Arc::clone(&airport).watch());
        airport
    }

    /// The first two never leave.
    async fn drive(self: Arc<Self>, n: usize) {
        let (app, network) = (&self.app, &self.app.world.network);
        let id: DriverId = format!("taxi-{n}").parse().unwrap();
        let (parks_at, mut inside, mut pings) = (Instant::now() + FAULTS_FOR, true, 0);
        sleep(network.millis(0..3000)).await;
        self.places.lock().insert(id.clone(), (inside, network.now()));
        loop {
            let (bearing, metres) = if inside { (180.0, 10.0 + n as f64) } else { (0.0, 130.0) };
            app.ping(&id, edge().travel(bearing, metres), Duty::Available).await;
            sleep(network.millis(2500..4000)).await;
            pings += 1;
            if n >= 2 && pings >= 2 && Instant::now() < parks_at && network.chance(0.5) {
                (inside, pings) = (!inside, 0);
                self.places.lock().insert(id.clone(), (inside, network.now()));
            }
        }
    }

    async fn line(&self) -> Vec<DriverId> {
        let read = || self.app.owner(ReadZones { market: self.app.market.clone() });
        let (mut report, mut inside) = (persist(read).await.unwrap(), BTreeMap::new());
        for (event, seq) in report.events.iter().zip(1..) {
            let enters = event.kind == CrossingKind::Enter;
            let was_inside = inside.insert(&event.driver_id, enters).unwrap_or(false);
            assert!(event.seq == seq && was_inside != enters, "out of turn: {:?}", report.events);
        }
        let line = report.zones.remove(0).drivers;
        let mut listed: Vec<_> = line.iter().collect();
        listed.sort();
        inside.retain(|_, inside| *inside);
        assert_eq!(listed, inside.into_keys().collect::<Vec<_>>(), "the events tell otherwise");
        line
    }

    /// Whether `line` has just those inside, leaving aside who has crossed a moment ago.
    fn is_whole(&self, line: &[DriverId], asked: Timestamp) -> bool {
        let places = self.places.lock();
        let mut noticed = places.iter().filter(|(_, (_, since))| *since + NOTICED_WITHIN < asked);
        noticed.all(|(id, (inside, _))| line.contains(id) == *inside)
    }

    /// A place can be lost with a worker, but never by a planned change.
    async fn watch(self: Arc<Self>) {
        let network = &self.app.world.network;
        loop {
            sleep(network.millis(500..2000)).await;
            let (asked, line) = (network.now(), self.line().await);
            if self.app.calm {
                let places = self.places.lock().clone();
                assert!(self.is_whole(&line, asked), "at {asked}, {line:?} is not {places:?}");
                let came = line
                    .iter()
                    .map(|id| places[id])
                    .filter(|(is, at)| *is && *at + NOTICED_WITHIN < asked);
                assert!(came.is_sorted(), "a taxi jumped the queue: {line:?}, {places:?}");
            }
        }
    }

    /// Once the cluster is healthy, the line is right, and a trip goes to its head.
    pub async fn finish(&self) {
        let (app, network) = (&self.app, &self.app.world.network);
        let (deadline, mut line) = (network.now() + Span::from_secs(8), self.line().await);
        while !self.is_whole(&line, deadline) {
            assert!(network.now() < deadline, "{line:?} is not {:?}", self.places.lock());
            sleep(Duration::from_millis(500)).await;
            line = self.line().await;
        }
        let trip = app.hail("flyer", edge().travel(180.0, 500.0)).await;
        let mut offered = Vec::new();
        while offered.is_empty() {
            sleep(Duration::from_millis(100)).await;
            let trip = app.trip(&trip.id).await;
            assert!(trip.status.is_active(), "nobody in the line had the trip");
            offered.clone_from(&trip.offered);
        }
        assert_eq!(offered[0], line[0], "the trip did not go to the head of {line:?}");
        app.about_trip(Cancel { trip: trip.id.clone(), actor: ops(), reason: None }).await.unwrap();
    }
}
