//! Starts the clients, and sees them home.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use hexhail_client::Client;
use hexhail_protocol::{
    Name, Point,
    auth::{Role, TokenRequest},
    nearby::{LIMIT_MAX, Nearby},
    ping::{FleetPing, Ping},
    settings::Settings,
};
use rand::SeedableRng;
use tokio::{
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};

use super::{
    Args,
    bookings::{self, Agency},
    crowd::Crowd,
    history::Promise,
    rides, unlocks,
};
use crate::{fleet::Random, session::set_up};

const PING_EVERY: Duration = Duration::from_secs(1);
/// For each thing that a cluster which is left alone must finish.
const SETTLE_MAX: Duration = Duration::from_secs(60);
const BOOKERS: u32 = 3;
const CYCLISTS: u32 = 4;
const BIKES: u32 = 6;

/// The clients, who stop when this is dropped.
pub struct Town {
    riders: JoinSet<()>,
    vehicles: BTreeSet<String>,
    _fleet: JoinSet<()>,
}

impl Town {
    pub async fn start(
        crowd: &Arc<Crowd>,
        settings: &Settings,
        args: &Args,
        seed: u64,
    ) -> Result<Self> {
        let mut random = Random::seed_from_u64(!seed);
        let product = |self_service: bool| {
            let found = settings.products.iter().find(|it| it.self_service == self_service);
            found.map(|it| &it.name).context("products: one must be self-service, and one not")
        };
        let (car, bike) = (product(false)?, product(true)?);
        let cars = vehicles(crowd, car, args.riders * 2).await?;
        let bikes = vehicles(crowd, bike, BIKES).await?;
        let (mut pings, mut vehicles) = (Vec::new(), BTreeSet::new());
        for (product, all) in [(car, &cars), (bike, &bikes)] {
            for id in all.keys() {
                let (ping, product) =
                    (Ping::at_point(crowd.place(&mut random)), Some(product.clone()));
                pings.push(FleetPing { id: id.as_str().into(), ping, product, tags: Vec::new() });
                vehicles.insert(id.clone());
            }
        }
        let mut fork = || Random::from_rng(&mut random);

        let (mut fleet, mut riders) = (JoinSet::new(), JoinSet::new());
        let depot = crowd.caller(&TokenRequest::new(Role::Fleet, "depot".parse()?)).await?;
        fleet.spawn(keep_pinging(depot.clone(), pings));
        fleet.spawn(rides::relay_offers(crowd.clone(), cars, fork()));
        fleet.spawn(unlocks::relay_unlocks(crowd.clone(), depot, bikes));
        let agency = Arc::new(Agency::open(crowd, &settings.bookings.kinds[0]).await?);
        let mut turns = interval(Duration::from_secs(1) / args.rate);
        turns.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let turns = Arc::new(tokio::sync::Mutex::new(turns));
        let everyone = set_up(0..BOOKERS + CYCLISTS + args.riders, |n| rider(crowd, n)).await?;
        for (rider, n) in everyone.into_iter().zip(0u32..) {
            let (crowd, random) = (crowd.clone(), fork());
            if n < BOOKERS {
                riders.spawn(bookings::book(crowd, agency.clone(), rider, random));
            } else if n < BOOKERS + CYCLISTS {
                riders.spawn(unlocks::cycle(crowd, bike.clone(), rider, random));
            } else {
                riders.spawn(rides::ride(crowd, rider, turns.clone(), random));
            }
        }
        Ok(Self { riders, vehicles, _fleet: fleet })
    }

    /// Every rider must get home, and then every vehicle be listed as free.
    pub async fn settle(&mut self, crowd: &Crowd) {
        crowd.close();
        let home = async {
            while let Some(rider) = self.riders.join_next().await {
                rider.expect("no rider panicked");
            }
        };
        if timeout(SETTLE_MAX, home).await.is_err() {
            let waiting = format!("{} riders are still waiting", self.riders.len());
            crowd.history().breach(Promise::NobodyStuck, waiting);
        }
        let stuck = until_none(|| stuck(&crowd.patient, crowd.centre, &self.vehicles)).await;
        for id in stuck {
            crowd.history().breach(Promise::NobodyStuck, format!("{id} is not listed as free"));
        }
    }
}

/// By their ids.
async fn vehicles(crowd: &Crowd, product: &Name, count: u32) -> Result<BTreeMap<String, Client>> {
    let one = async |n: u32| {
        let (id, product) = (format!("{product}-{n}"), Some(product.clone()));
        let request = TokenRequest { product, ..TokenRequest::new(Role::Driver, id.parse()?) };
        Ok((id, crowd.caller(&request).await?))
    };
    Ok(set_up(0..count, one).await?.into_iter().collect())
}

/// One rider, twice: callers take turns at the gateways.
async fn rider(crowd: &Crowd, n: u32) -> Result<[Client; 2]> {
    let request = TokenRequest::new(Role::Rider, format!("rider-{n}").parse()?);
    let token = crowd.patient.issue_token(&request).await?;
    let mut both = [(); 2].map(|()| crowd.ops.with_token(&token));
    both.rotate_left(n as usize % 2);
    Ok(both)
}

async fn keep_pinging(depot: Client, pings: Vec<FleetPing>) {
    loop {
        // One that fails is replaced by the next.
        let _ = tokio::join!(depot.fleet_pings(&pings), sleep(PING_EVERY));
    }
}

async fn stuck(ops: &Client, centre: Point, vehicles: &BTreeSet<String>) -> Vec<String> {
    let query = Nearby { limit: LIMIT_MAX.into(), ..Nearby::around(centre) };
    let listed = ops.nearby(&query).await.into_iter().flat_map(|answer| answer.drivers);
    vehicles.difference(&listed.map(|it| it.id.to_string()).collect()).cloned().collect()
}

/// What is still amiss after [`SETTLE_MAX`], if anything is.
pub async fn until_none<T, F: Future<Output = Vec<T>>>(amiss: impl Fn() -> F) -> Vec<T> {
    let give_up = Instant::now() + SETTLE_MAX;
    loop {
        sleep(Duration::from_millis(500)).await;
        let amiss = amiss().await;
        if amiss.is_empty() || Instant::now() > give_up {
            return amiss;
        }
    }
}
