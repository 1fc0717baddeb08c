//! Asks nearby throughout a run, as riders do and for all the probes, and keeps what it was told.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use hexhail_client::{Client, Error, Feed};
use hexhail_protocol::{
    Point,
    auth::Role,
    nearby::{LIMIT_MAX, Nearby, NearbyAnswer, RADIUS_M_MAX},
};
use tokio::{
    sync::oneshot,
    task::{JoinHandle, JoinSet},
    time::{Instant, MissedTickBehavior, interval},
};

use super::traffic::{Group, Kind, Traffic, World};
use crate::session::caller;

const QUERY_EVERY: Duration = Duration::from_millis(10);
/// Each kind's probes are counted once in this many queries.
const CENSUS_EVERY: usize = 5;

/// One nearby call.
pub struct Look {
    pub asked: Instant,
    pub answered: Instant,
    /// Whether the answer was partial, or why there was none.
    pub partial: Result<bool, Error>,
    /// Drivers listed more than once.
    pub doubled: u64,
    /// For a call that asked for one kind's probes.
    pub census: Option<Census>,
}

#[derive(Clone, Copy, Debug)]
pub struct Census {
    pub kind: Kind,
    pub probes: Share,
    /// The probes of the worker that is killed.
    pub victims: Share,
    /// Listed at a place older than their last acknowledged ping.
    pub outdated: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub visible: u64,
    pub of: u64,
}

pub struct Watch {
    stop: oneshot::Sender<()>,
    looks: JoinHandle<Vec<Look>>,
}

impl Watch {
    pub async fn start(ops: &Client, traffic: &Traffic, victims: BTreeSet<u32>) -> Result<Self> {
        // One after the other, so that they are at different gateways.
        let client = caller(ops, Role::Fleet, "riders").await?;
        let feed = caller(ops, Role::Fleet, "census").await?.feed();
        let (world, victims) = (Arc::clone(&traffic.world), Arc::new(victims));
        let (stop, mut stopped) = oneshot::channel();
        let looks = tokio::spawn(async move {
            // No call waits for another, and the client's timeout bounds how many are open.
            let (mut calls, mut random) = (JoinSet::new(), world.city.random(2));
            let mut ticks = interval(QUERY_EVERY);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            for turn in (0..CENSUS_EVERY).cycle() {
                tokio::select! {
                    _ = &mut stopped => break,
                    _ = ticks.tick() => {}
                }
                let (client, query) =
                    (client.clone(), Nearby::around(world.city.rider(&mut random)));
                calls.spawn(async move { Look::new(Instant::now(), &client.nearby(&query).await) });
                if let Some(group) = world.groups.get(turn).cloned() {
                    calls.spawn(census(
                        Arc::clone(&world),
                        feed.clone(),
                        group,
                        Arc::clone(&victims),
                    ));
                }
            }
            calls.join_all().await
        });
        Ok(Self { stop, looks })
    }

    /// Every call, in the order asked.
    pub async fn stop(self) -> Vec<Look> {
        drop(self.stop);
        let mut looks = self.looks.await.expect("no call panicked");
        looks.sort_by_key(|look| look.asked);
        looks
    }
}

impl Look {
    fn new(asked: Instant, answer: &Result<NearbyAnswer, Error>) -> Self {
        let (answered, listed) = (Instant::now(), answer.iter().flat_map(|answer| &answer.drivers));
        let distinct: BTreeSet<_> = listed.clone().map(|driver| &driver.id).collect();
        let doubled = (listed.count() - distinct.len()) as u64;
        let partial = answer.as_ref().map(|answer| answer.partial).map_err(Error::clone);
        Self { asked, answered, partial, doubled, census: None }
    }
}

async fn census(world: Arc<World>, feed: Feed, group: Group, victims: Arc<BTreeSet<u32>>) -> Look {
    let whereabouts = || {
        let ledger = world.ledger();
        group.probes().map(|n| ledger.whereabouts[n as usize]).collect::<Vec<_>>()
    };
    let (radius_m, limit, tags) = (RADIUS_M_MAX, LIMIT_MAX.into(), vec![group.kind.tag()]);
    let query = Nearby { radius_m, limit, tags, ..Nearby::around(world.centre) };
    let (before, asked) = (whereabouts(), Instant::now());
    let answer = feed.nearby(vec![query]).await.and_then(|mut one| Ok(one.swap_remove(0)?));
    let look = Look::new(asked, &answer);
    let Ok(answer) = answer else { return look };

    let listed = answer.drivers.iter().filter_map(|driver| {
        Some((world.ids.number(&driver.id)?, Point::new(driver.lat, driver.lng).ok()?))
    });
    let listed: BTreeMap<_, _> = listed.collect();
    let (probes, victims_seen) = Default::default();
    let mut census = Census { kind: group.kind, probes, victims: victims_seen, outdated: 0 };
    for ((n, before), after) in group.probes().zip(before).zip(whereabouts()) {
        let (at, is_victim) = (listed.get(&n), victims.contains(&n));
        census.probes.of += 1;
        census.probes.visible += u64::from(at.is_some());
        census.victims.of += u64::from(is_victim);
        census.victims.visible += u64::from(is_victim && at.is_some());
        let rightly = [before.acknowledged, before.sent, after.acknowledged, after.sent];
        let is_outdated =
            group.kind != Kind::Streaming && at.is_some_and(|at| !rightly.contains(at));
        census.outdated += u64::from(is_outdated);
    }
    Look { census: Some(census), ..look }
}
