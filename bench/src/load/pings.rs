//! `bench pings`: moving drivers, through any of the four interfaces.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use hexhail_client::{Client, Connection, Error, Transport};
use hexhail_protocol::{
    auth::Role,
    ping::{Duty, Ping},
    public::{Down, Up},
};

use super::{Limit, Load, Outcome, Report, Stage, Via, runner::Caller};
use crate::{
    fleet::Car,
    session::{BATCH, Depot, caller, connected, set_up},
};

/// One streamed ping in this many is followed to its verdict. Real phones ask for none, and asking
/// for all would measure the answers.
const SAMPLE_EVERY: u64 = 16;
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(ops: &Client, load: &Load) -> Result<Report> {
    let settings = ops.config().await?.settings;
    let drivers = load.drivers.unwrap_or(if load.via == Via::Feed { 1_000_000 } else { 5000 });
    let limit = Limit::of_a_driver(&settings);
    if let Some(rate) = load.rate {
        limit.admit(rate, drivers, load.duration.duration(), "--drivers")?;
    }
    let depot = Arc::new(Depot::open(ops, &settings, load.seed).await?);
    let cars = depot.city.cars(drivers);
    let timed = time(ops, load, limit, &depot, &cars).await;
    let cleared = depot.clear(&cars).await;
    timed.and_then(|report| cleared.map(|()| report))
}

async fn time(
    ops: &Client,
    load: &Load,
    limit: Limit,
    depot: &Arc<Depot>,
    cars: &[Car],
) -> Result<Report> {
    let stage = Stage::load(ops, load.via, depot, cars).await?;
    let schedule = load.schedule(Some(limit));
    let phone = |&car: &Car| async move {
        let client = caller(ops, Role::Driver, &depot.ids.id(car.number())).await?;
        anyhow::Ok((client, Driver { depot: Arc::clone(depot), car }))
    };
    let transport = match load.via {
        Via::Quic => Transport::Quic,
        Via::Ws => Transport::WebSocket,
        Via::Feed => {
            // A slow run reaches only the first drivers.
            let reached =
                load.rate.map_or(usize::MAX, |rate| (rate * load.duration.secs()) as usize);
            let size = super::batch(load.rate, BATCH);
            let batches = cars.chunks(size).take((reached / size).saturating_add(1));
            let batches = batches.map(|cars| Batch { depot: Arc::clone(depot), cars: cars.into() });
            return stage.time(batches.collect(), schedule).await;
        }
        Via::Http => {
            let phones = set_up(cars, |car| async move {
                let (client, driver) = phone(car).await?;
                Ok(HttpPhone { driver, client: connected(&client).await? })
            });
            return stage.time(phones.await?, schedule).await;
        }
    };
    let phones = set_up(cars, |car| async move {
        let (client, driver) = phone(car).await?;
        let connection = client.connect(transport).await?;
        Ok(StreamPhone { driver, connection, sent: 0, accounted: 0, applied: 0 })
    });
    stage.time(phones.await?, schedule).await
}

/// Drivers who are always reported together, so that none is in two calls at once.
struct Batch {
    depot: Arc<Depot>,
    cars: Vec<Car>,
}

impl Caller for Batch {
    fn ops(&self) -> u64 {
        self.cars.len() as u64
    }

    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        self.cars.iter_mut().for_each(Car::advance);
        outcome.receipt(&self.depot.report(&self.cars, Duty::Available).await, self.cars.len());
        true
    }
}

struct Driver {
    depot: Arc<Depot>,
    car: Car,
}

impl Driver {
    fn next_ping(&mut self) -> Ping {
        self.car.advance();
        self.depot.city.ping(&self.car, Duty::Available)
    }
}

struct HttpPhone {
    driver: Driver,
    client: Client,
}

impl Caller for HttpPhone {
    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        match self.client.ping(&self.driver.next_ping()).await {
            Ok(receipt) => outcome.verdict(receipt.verdict),
            Err(error) => outcome.error(&error, 1),
        }
        true
    }
}

struct StreamPhone {
    driver: Driver,
    connection: Connection,
    sent: u64,
    /// Pings that are known to be applied or refused.
    accounted: u64,
    /// As the last receipt had it.
    applied: u64,
}

impl StreamPhone {
    /// Counts what has become of the pings so far. Returns whether the gateway said.
    async fn settle(&mut self, outcome: &mut Outcome) -> bool {
        let receipt = async {
            self.connection.send(&Up::Receipt {}).await?;
            loop {
                match self.connection.receive().await? {
                    Down::Receipt { applied } => return Ok::<_, Error>(applied),
                    Down::Rejected { reason } => {
                        outcome.verdict(reason);
                        self.accounted += 1;
                    }
                    _ => {}
                }
            }
        };
        let Ok(Ok(applied)) = tokio::time::timeout(RECEIPT_TIMEOUT, receipt).await else {
            return false;
        };
        let more = applied.saturating_sub(std::mem::replace(&mut self.applied, applied));
        outcome.ops += more;
        self.accounted += more;
        true
    }
}

impl Caller for StreamPhone {
    async fn call(&mut self, turn: u64, outcome: &mut Outcome) -> bool {
        self.sent += 1;
        let sent = self.connection.send_lossy(&Up::Ping(self.driver.next_ping())).await;
        // A broken connection fails without waiting, and must not starve the others.
        tokio::task::consume_budget().await;
        sent.is_ok() && turn.is_multiple_of(SAMPLE_EVERY) && self.settle(outcome).await
    }

    async fn finish(&mut self, outcome: &mut Outcome) {
        if self.accounted < self.sent {
            self.settle(outcome).await;
        }
        outcome.fail("lost", self.sent.saturating_sub(self.accounted));
    }
}
