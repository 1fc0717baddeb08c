//! Times one system, the same way whichever it is.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use hexhail_protocol::Point;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{
    meter::Meter,
    report::{Figures, Speed},
    work::{Positions, Work},
};
use crate::{
    fleet::Car,
    load::{
        Outcome,
        runner::{self, Caller, Schedule, Timing},
    },
    output::breakdown,
};

/// How a load is put to a system.
#[derive(Clone, Copy, Debug)]
pub struct Calls {
    /// Calls in flight, each on a link of its own.
    pub lanes: usize,
    /// Operations in each.
    pub size: usize,
    /// Operations a second. Without it, each call follows the last.
    pub rate: Option<f64>,
}

impl Calls {
    pub const fn flat_out(lanes: usize, size: usize) -> Self {
        Self { lanes, size, rate: None }
    }

    /// Runs `callers`, and counts what they cost the processes of `meter`.
    pub async fn time(
        self,
        callers: Vec<impl Caller>,
        duration: Duration,
        meter: &Meter,
    ) -> Result<Speed> {
        let schedule = Schedule { duration, rate: self.rate, lanes: self.lanes, limit: None };
        let before_s = meter.cpu_s()?;
        let Timing { outcome, latencies, elapsed, .. } = runner::run(callers, schedule).await;
        let cpu_s = meter.cpu_s()? - before_s;
        ensure!(outcome.ops > 0, "nothing succeeded: {}", breakdown(&outcome.errors));
        let latencies = [0.5, 0.99, 1.0].map(|quantile| latencies.ms(quantile));
        Ok(Speed::new(outcome, self.size, elapsed.as_secs_f64(), Some(cpu_s), latencies))
    }
}

/// A running system, and the fleet as it was last reported to it.
pub struct Trial {
    pub work: Arc<Work>,
    pub cars: Vec<Car>,
    pub meter: Meter,
    duration: Duration,
    empty_bytes: u64,
}

impl Trial {
    /// Call it while the system is still empty.
    pub fn new(work: &Arc<Work>, meter: Meter, duration: Duration) -> Result<Self> {
        let empty_bytes = meter.resident_bytes()?;
        Ok(Self { work: Arc::clone(work), cars: work.cars(), meter, duration, empty_bytes })
    }

    /// Reports every car once, in the order in which [`Self::pings`] goes round with these `calls`.
    pub async fn load<P: Positions>(
        &self,
        connect: impl AsyncFn() -> Result<P>,
        calls: Calls,
    ) -> Result<()> {
        let load = async |share: &[Car]| {
            let mut link = connect().await?;
            for cars in share.chunks(calls.size) {
                let Outcome { errors, .. } = link.report(&self.work, cars).await?;
                ensure!(errors.is_empty(), "first pings were refused: {}", breakdown(&errors));
            }
            Ok(())
        };
        try_join_all(shares(&self.cars, calls).map(load)).await.map(drop)
    }

    /// How far the system's resident memory has grown.
    pub fn bytes_per_driver(&self) -> Result<f64> {
        let grown = self.meter.resident_bytes()?.saturating_sub(self.empty_bytes);
        Ok(grown as f64 / f64::from(self.work.drivers))
    }

    /// Moves the cars for as long as the trial lasts, and checks where they end up.
    pub async fn pings<P: Positions>(
        &mut self,
        connect: impl AsyncFn() -> Result<P>,
        calls: Calls,
    ) -> Result<Figures> {
        self.pings_of(self.cars.len(), connect, calls).await
    }

    /// The same, with only the first `count` cars moving.
    pub async fn pings_of<P: Positions>(
        &mut self,
        count: usize,
        connect: impl AsyncFn() -> Result<P>,
        calls: Calls,
    ) -> Result<Figures> {
        let (figures, moved) = self.time_pings(count, &connect, calls).await?;
        self.cars[..count].copy_from_slice(&moved);
        let checked = self.work.check(&mut connect().await?, &self.cars, &self.work.riders).await;
        let errors = figures.speed.iter().map(|speed| breakdown(&speed.counts.errors_by_reason));
        checked
            .with_context(|| format!("after pings with {} errors", String::from_iter(errors)))?;
        Ok(figures)
    }

    /// Also gives the cars as they end up.
    pub async fn time_pings<P: Positions>(
        &self,
        count: usize,
        connect: impl AsyncFn() -> Result<P>,
        calls: Calls,
    ) -> Result<(Figures, Vec<Car>)> {
        let shares = shares(&self.cars[..count], calls);
        let shares: Vec<_> = shares.map(|cars| Arc::new(Mutex::new(cars.to_vec()))).collect();
        let calls = Calls { size: calls.size.min(count.div_ceil(calls.lanes)), ..calls };
        let mut callers = Vec::new();
        for share in &shares {
            let (work, cars) = (Arc::clone(&self.work), Arc::clone(share).lock_owned().await);
            let (mut link, size) = (connect().await?, calls.size);
            // A link's first call loads code and plans statements.
            link.report(&work, &cars[..1]).await?;
            callers.push(Reporter { link, work, cars, size, next: 0, sent: size });
        }
        let figures = self.time(callers, calls).await?;
        let mut moved = Vec::with_capacity(count);
        for share in shares {
            moved.append(&mut *share.lock().await);
        }
        Ok((figures, moved))
    }

    /// Checks some answers to `riders`, and then times them.
    pub async fn nearest<P: Positions>(
        &self,
        connect: impl AsyncFn() -> Result<P>,
        calls: Calls,
        riders: &Arc<[Point]>,
    ) -> Result<Figures> {
        self.work.check(&mut connect().await?, &self.cars, riders).await?;
        self.time_nearest(connect, calls, riders).await
    }

    pub async fn time_nearest<P: Positions>(
        &self,
        connect: impl AsyncFn() -> Result<P>,
        calls: Calls,
        riders: &Arc<[Point]>,
    ) -> Result<Figures> {
        let calls = Calls { size: calls.size.min(riders.len()), ..calls };
        let mut callers = Vec::new();
        for lane in 0..calls.lanes {
            let (mut link, next) = (connect().await?, lane * riders.len() / calls.lanes);
            link.nearest(&riders[..1], |_, _, _| ()).await?;
            callers.push(Asker { link, riders: Arc::clone(riders), size: calls.size, next });
        }
        self.time(callers, calls).await
    }

    async fn time(&self, callers: Vec<impl Caller>, calls: Calls) -> Result<Figures> {
        let speed = calls.time(callers, self.duration, &self.meter).await?;
        Ok(Figures { speed: Some(speed), resident_bytes_each: Some(self.bytes_per_driver()?) })
    }
}

/// Each lane has cars of its own, so that none is in two calls at once.
fn shares(cars: &[Car], calls: Calls) -> std::slice::Chunks<'_, Car> {
    cars.chunks(cars.len().div_ceil(calls.lanes))
}

/// Adds what became of a call of `ops` operations.
pub async fn tally(call: Result<Outcome>, ops: usize, outcome: &mut Outcome) {
    match call {
        Ok(more) => outcome.add(more),
        Err(error) => outcome.fail(&error.root_cause().to_string(), ops as u64),
    }
    // A broken link fails without waiting, and must not starve the others.
    tokio::task::consume_budget().await;
}

struct Reporter<P> {
    link: P,
    work: Arc<Work>,
    cars: OwnedMutexGuard<Vec<Car>>,
    size: usize,
    next: usize,
    /// In the last call, which is short at the end of a round.
    sent: usize,
}

impl<P: Positions> Caller for Reporter<P> {
    fn ops(&self) -> u64 {
        self.sent as u64
    }

    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        let (first, all) = (self.next, self.cars.len());
        self.sent = self.size.min(all - first);
        self.next = (first + self.sent) % all;
        let cars = &mut self.cars[first..first + self.sent];
        cars.iter_mut().for_each(Car::advance);
        tally(self.link.report(&self.work, cars).await, self.sent, outcome).await;
        true
    }
}

struct Asker<P> {
    link: P,
    riders: Arc<[Point]>,
    size: usize,
    next: usize,
}

impl<P: Positions> Caller for Asker<P> {
    fn ops(&self) -> u64 {
        self.size as u64
    }

    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        let first = if self.next + self.size <= self.riders.len() { self.next } else { 0 };
        self.next = first + self.size;
        let answers = self.link.nearest(&self.riders[first..self.next], |_, _, _| ()).await;
        tally(answers, self.size, outcome).await;
        true
    }
}
