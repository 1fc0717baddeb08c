//! Hexhail alone, with one thing changed at a time, to show any cliff.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hexhail_protocol::{
    Point,
    nearby::{LIMIT_MAX, Nearby, RADIUS_M_MAX},
    public::HITS_PER_CALL_MAX,
};
use rand::{RngExt, seq::SliceRandom};

use super::{
    Plan,
    ours::{Link, PINGS, QUERIES, Server, UNLIMITED, workers},
    report::{Report, Topic, grouped},
    trial::{Calls, Trial},
    work::{Work, centre, rare_tag},
};

const DURATION: Duration = Duration::from_secs(1);
const JSON_QUERIES: Calls = Calls::flat_out(32, 1);
/// From the centre: beyond the city's corners, and out to where only its edge is in reach.
const DESERT_M: std::ops::Range<f64> = 50_000.0..130_000.0;

/// A loaded cluster.
struct Stage<'a> {
    report: &'a mut Report,
    trial: Trial,
    link: Link,
    _server: Server,
}

impl<'a> Stage<'a> {
    /// Times pings and then the nearest 10, which so meets a fleet that has moved.
    async fn open(
        plan: &Plan,
        report: &'a mut Report,
        name: &str,
        work: &Arc<Work>,
        workers: usize,
    ) -> Result<Self> {
        let server = Server::start(plan, workers, &UNLIMITED).await?;
        let link = server.link().await?;
        let trial = Trial::new(work, server.all.clone(), plan.duration.unwrap_or(DURATION))?;
        trial.load(link.clones(), PINGS).await.context(name.to_owned())?;
        let mut stage = Self { report, trial, link, _server: server };
        stage.pings(name, work.drivers as usize).await?;
        stage.nearest(name, QUERIES, &work.riders).await?;
        Ok(stage)
    }

    async fn pings(&mut self, name: &str, cars: usize) -> Result<()> {
        let figures = self.trial.pings_of(cars, self.link.clones(), PINGS).await;
        self.report.add_ours(Topic::SweepPings, name, figures.context(name.to_owned())?);
        Ok(())
    }

    async fn nearest(&mut self, name: &str, calls: Calls, riders: &Arc<[Point]>) -> Result<()> {
        let figures = self.trial.nearest(self.link.clones(), calls, riders).await;
        self.report.add_ours(Topic::SweepNearest, name, figures.context(name.to_owned())?);
        Ok(())
    }

    async fn vary(mut self) -> Result<()> {
        let (work, plain) = (Arc::clone(&self.trial.work), self.link.clone());
        let (all, mut random) = (self.trial.cars.len(), work.city.random(2));
        let mut in_desert =
            |_| centre().travel(random.random_range(0.0..360.0), random.random_range(DESERT_M));
        let desert = work.riders.iter().map(&mut in_desert).collect();
        let far = Nearby { radius_m: RADIUS_M_MAX, ..plain.query.clone() };
        let limited = |limit| Nearby { limit, ..plain.query.clone() };
        for (name, query, riders) in [
            ("Limit 1", limited(1), &work.riders),
            ("Limit 1,000", limited(LIMIT_MAX.into()), &work.riders),
            ("In a desert, to 100 km", far.clone(), &desert),
            ("1 car in 1,000, to 100 km", Nearby { tags: vec![rare_tag()], ..far }, &work.riders),
        ] {
            let size = QUERIES.size.min(HITS_PER_CALL_MAX / query.limit as usize);
            self.link.query = query;
            self.nearest(name, Calls { size, ..QUERIES }, riders).await?;
        }

        self.link = plain.clone();
        self.link.feed = None;
        self.pings("JSON calls", all).await?;
        self.nearest("JSON calls", JSON_QUERIES, &work.riders).await?;

        self.link = plain;
        self.trial.cars.shuffle(&mut random);
        self.pings("In another order than they came", all).await?;

        // The city parks every hundredth car in its lot.
        self.trial.cars.sort_by_key(|car| car.number() % 100 != 99);
        let lot = self.trial.cars[..all / 100].iter().map(|car| work.city.position(car)).collect();
        self.pings("In the packed lot", all / 100).await?;
        self.nearest("In the packed lot", QUERIES, &lot).await
    }
}

pub async fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let (work, drivers) = (&plan.work, plan.work.drivers);
    let named = |drivers: u32| format!("{} drivers", grouped(Some(drivers.into())));
    let base = format!("{}, {}", named(drivers), workers(3));
    Stage::open(plan, report, &base, work, 3).await?.vary().await?;
    for count in [1, 10] {
        Stage::open(plan, report, &workers(count), work, count).await?;
    }
    let mut with_uuids = Work::new(drivers, plan.seed);
    with_uuids.uuids = true;
    Stage::open(plan, report, "UUIDs for ids", &Arc::new(with_uuids), 3).await?;
    for drivers in [drivers / 1000, drivers / 10, drivers * 10] {
        Stage::open(plan, report, &named(drivers), &plan.fleet_of(drivers), 3).await?;
    }
    Ok(())
}
