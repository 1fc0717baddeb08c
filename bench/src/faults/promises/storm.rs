//! Carries out a plan of faults, and restarts what dies, as a service manager would.

use std::{collections::BTreeMap, fmt::Write, time::Duration};

use anyhow::Result;
use hexhail_trip_store::ScratchPostgres;
use tokio::time::{Instant, sleep};

use super::{
    crowd::Crowd,
    ground::Ground,
    history::Promise,
    plan::{Fault, Planned},
};
use crate::cluster::{Cluster, Signal};

const TICK: Duration = Duration::from_millis(50);
/// Between the starts of two faults, unless the second joins the first.
const GAP_MIN: Duration = Duration::from_secs(1);
const RESTART_EVERY: Duration = Duration::from_millis(500);
/// A cluster that is left alone this long, and completes no trip, has not recovered.
const STALL_MAX: Duration = Duration::from_secs(60);
const PROGRESS_EVERY: usize = 25;

/// The fields are dropped in order, so the disk goes last.
pub struct Stage {
    pub cluster: Cluster,
    pub names: Vec<String>,
    pub postgres: Option<ScratchPostgres>,
    pub ground: Option<Ground>,
}

pub struct Storm<'a> {
    stage: &'a mut Stage,
    crowd: &'a Crowd,
    /// The faults in force and their ends. Each keeps its place until then.
    slots: Vec<Option<(Fault, Instant)>>,
    restarted: Instant,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Tally {
    pub faults: BTreeMap<String, u64>,
    /// Those that began while another was in force.
    pub overlapping: u64,
    /// A store stops by itself when its disk is full, or its database is away at its start.
    pub store_exits: u64,
    pub timeline: String,
}

impl<'a> Storm<'a> {
    pub fn new(stage: &'a mut Stage, crowd: &'a Crowd) -> Self {
        Self { stage, crowd, slots: Vec::new(), restarted: Instant::now(), tally: Tally::default() }
    }

    /// Spreads `plan` over `trips`, so that no fault finds the cluster idle or long dead. Returns
    /// with all mended, once the trips are completed or the cluster has stalled.
    pub async fn rage(&mut self, plan: &[Planned], trips: u64, label: &str) -> Result<()> {
        let (mut next, mut began) = (0, Instant::now());
        let (mut completed, mut stirred) = (0, Instant::now());
        while next < plan.len() || completed < trips || self.in_force().next().is_some() {
            self.tick().await?;
            let before = std::mem::replace(&mut completed, self.crowd.count("trips completed"));
            if completed > before || self.in_force().next().is_some() {
                stirred = Instant::now();
            } else if stirred.elapsed() > STALL_MAX {
                let stall = format!("no trip was completed in {STALL_MAX:?} after fault {next}");
                self.crowd.history().breach(Promise::Recovers, stall);
                break;
            }
            let Some(planned) = plan.get(next) else { continue };
            let has_load = completed > trips * next as u64 / plan.len() as u64;
            let is_due = match planned.joins_after.filter(|_| next > 0) {
                Some(after) => began.elapsed() >= after,
                None => has_load && began.elapsed() >= GAP_MIN,
            };
            if is_due && !self.in_force().any(|other| planned.fault.clashes_with(other)) {
                if !self.begin(planned)? {
                    continue;
                }
                (next, began) = (next + 1, Instant::now());
                if next % PROGRESS_EVERY == 0 {
                    let (at, breaches) = (self.crowd.now(), self.crowd.history().breaches.len());
                    eprintln!(
                        "{label}: {next} faults, {completed} trips, {breaches} breaches, {at:.0?}"
                    );
                }
            }
        }
        Ok(())
    }

    /// Keeps the cluster running while `work` does.
    pub async fn tend<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                ticked = self.tick() => ticked?,
            }
        }
    }

    fn in_force(&self) -> impl Iterator<Item = &Fault> {
        self.slots.iter().flatten().map(|(fault, _)| fault)
    }

    fn note(&mut self, what: std::fmt::Arguments) {
        let (at, wall) = (self.crowd.now().as_secs_f64(), hexhail_protocol::Timestamp::now());
        let trips = self.crowd.count("trips completed");
        let _ = writeln!(self.tally.timeline, "{wall} {at:9.3} s {trips:7} trips  {what}");
    }

    fn ground(&self) -> &Ground {
        self.stage.ground.as_ref().expect("such a fault is planned only with one")
    }

    /// False if its process is not running just now.
    fn begin(&mut self, Planned { fault, kind, lasts, .. }: &Planned) -> Result<bool> {
        let slot = self.slots.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        match fault {
            Fault::Kill(name) | Fault::Pause(name) => {
                let kills = matches!(fault, Fault::Kill(_));
                let signal = if kills { Signal::KILL } else { Signal::STOP };
                if self.stage.cluster.signal(name, signal).is_err() {
                    return Ok(false);
                }
            }
            Fault::Cut(cut) => self.ground().cut(cut, slot)?,
            Fault::FullDisk => self.ground().fill_disk()?,
            Fault::RestartPostgres => self.stage.postgres.iter_mut().for_each(|it| it.crash()),
        }
        self.tally.overlapping += u64::from(self.slots.iter().any(Option::is_some));
        *self.tally.faults.entry((*kind).into()).or_default() += 1;
        self.slots[slot] = Some((fault.clone(), Instant::now() + *lasts));
        self.note(format_args!("{fault}, for {lasts:?}"));
        Ok(true)
    }

    async fn tick(&mut self) -> Result<()> {
        sleep(TICK).await;
        for slot in 0..self.slots.len() {
            match self.slots[slot].take_if(|(_, end)| *end <= Instant::now()).map(|it| it.0) {
                Some(Fault::Kill(name)) => self.stage.cluster.restart(&name)?,
                // It may have been on its way out, which is noticed below.
                Some(Fault::Pause(name)) => drop(self.stage.cluster.signal(&name, Signal::CONT)),
                Some(Fault::Cut(cut)) => self.ground().mend(&cut, slot)?,
                Some(Fault::FullDisk) => self.ground().free_disk()?,
                Some(Fault::RestartPostgres) | None => {}
            }
        }
        if self.restarted.elapsed() >= RESTART_EVERY {
            self.restart_the_dead()?;
            self.restarted = Instant::now();
        }
        Ok(())
    }

    fn restart_the_dead(&mut self) -> Result<()> {
        if !self.in_force().any(|fault| matches!(fault, Fault::RestartPostgres | Fault::FullDisk))
            && let Some(postgres) = &mut self.stage.postgres
            && !postgres.is_running()
        {
            postgres.resume()?;
            self.note(format_args!("postgres is back"));
        }
        for name in self.stage.names.clone() {
            if self.in_force().any(|fault| fault.clashes_with(&Fault::Kill(name.clone()))) {
                continue;
            }
            let Some(status) = self.stage.cluster.ended(&name)? else { continue };
            self.note(format_args!("{name} ended with {status}"));
            if name.starts_with("store") && status.code() == Some(1) {
                self.tally.store_exits += 1;
            } else {
                let end =
                    format!("{name} ended with {status}:\n{}", self.stage.cluster.log_tail(&name));
                self.crowd.history().breach(Promise::Recovers, end);
            }
            self.stage.cluster.restart(&name)?;
        }
        Ok(())
    }
}
