//! The drivers of a fault run, and the record of what the cluster told them.

use std::{
    collections::BTreeSet,
    iter::StepBy,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use hexhail_client::{Client, DriverStream, Event, Feed, Transport};
use hexhail_protocol::{
    Name, Point,
    auth::{Role, TokenRequest},
    nearby::Nearby,
    ping::{Duty, FleetPing, Verdict},
    public::Down,
};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval_at},
};

use super::Args;
use crate::{
    fleet::{Car, City, Ids},
    load::Outcome,
    session::{caller, centre, set_up},
};

/// Fewer than one answer can list, so that a doubled driver pushes nobody out.
const PROBES_MAX: usize = 900;
/// A cycle's pings go out in this many calls, evenly spread.
const CALLS_PER_CYCLE: usize = 200;

/// How a driver reports. Each is also the tag of that kind's probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// On a connection of their own, where they can be asked to ping.
    Streaming,
    /// Once, before the fault.
    Quiet,
    /// Through the feed, on a timer.
    Timer,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Streaming, Self::Quiet, Self::Timer];

    pub fn tag(self) -> Name {
        Name::known(["streaming", "quiet", "timer"][self as usize])
    }
}

pub fn tags_setting() -> String {
    format!("tags={:?}", Kind::ALL.map(Kind::tag))
}

/// The drivers of one kind.
#[derive(Clone, Debug)]
pub struct Group {
    pub kind: Kind,
    numbers: Range<u32>,
}

impl Group {
    fn stride(&self) -> usize {
        self.numbers.len().div_ceil(PROBES_MAX).max(1)
    }

    /// The sample that carries the kind's tag, so that one query lists it whole.
    pub fn probes(&self) -> StepBy<Range<u32>> {
        self.numbers.clone().step_by(self.stride())
    }

    fn tags_of(&self, car: &Car) -> Vec<Name> {
        let is_probe = ((car.number() - self.numbers.start) as usize).is_multiple_of(self.stride());
        is_probe.then(|| self.kind.tag()).into_iter().collect()
    }
}

/// Where a driver who reports through the feed may rightly be listed.
#[derive(Clone, Copy, Debug)]
pub struct Whereabouts {
    pub acknowledged: Point,
    pub sent: Point,
}

/// What the drivers and those who watch them share.
pub struct World {
    pub city: City,
    pub centre: Point,
    pub ids: Ids,
    pub groups: Vec<Group>,
    ledger: Mutex<Ledger>,
}

pub struct Ledger {
    /// By driver number.
    pub whereabouts: Vec<Whereabouts>,
    pings: Outcome,
}

impl World {
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("no driver panicked")
    }
}

/// The drivers' side of a run.
pub struct Audit {
    /// Applied pings of the feed, and refused ones of any kind.
    pub pings: Outcome,
    /// Drivers of the feed who at the end are not at their last acknowledged ping.
    pub misplaced: u64,
}

pub struct Traffic {
    pub world: Arc<World>,
    feed: Feed,
    stop: watch::Sender<()>,
    tasks: JoinSet<()>,
}

impl Traffic {
    pub async fn start(ops: &Client, args: &Args, streaming: u32, quiet: u32) -> Result<Self> {
        let settings = ops.config().await?.settings;
        let (centre, cycle) = (centre(&settings)?, settings.location.cadence.duration());
        let (city, ids) = (City::new(centre, args.seed), Ids::fresh());
        let cars = city.cars(args.drivers);
        let ends = [0, streaming, streaming + quiet, args.drivers];
        let groups = Kind::ALL
            .map(|kind| Group { kind, numbers: ends[kind as usize]..ends[kind as usize + 1] });
        let at_home = cars.iter().map(|car| city.position(car));
        let whereabouts = at_home.map(|at| Whereabouts { acknowledged: at, sent: at }).collect();
        let ledger = Mutex::new(Ledger { whereabouts, pings: Outcome::default() });
        let present = groups.iter().filter(|group| !group.numbers.is_empty()).cloned().collect();
        let world = Arc::new(World { city, centre, ids, groups: present, ledger });
        let cars_of =
            |group: &Group| &cars[group.numbers.start as usize..group.numbers.end as usize];

        let mut feeds = Vec::new();
        for _ in 0..args.gateways {
            feeds.push(caller(ops, Role::Fleet, "bench").await?.feed());
        }
        let phones = &groups[Kind::Streaming as usize];
        let streams = set_up(cars_of(phones), |&car| async move {
            let plain = TokenRequest::new(Role::Driver, ids.id(car.number()).parse()?);
            let token = ops
                .issue_token(&TokenRequest { tags: Some(phones.tags_of(&car)), ..plain })
                .await?;
            let transport = if rand::random() { Transport::Quic } else { Transport::WebSocket };
            let mut stream = ops.with_token(&token).driver_stream(transport);
            match stream.event().await {
                Event::Disconnected(error) => Err(error.into()),
                _ => Ok((car, stream)),
            }
        });
        let streams = streams.await?;

        let (stop, mut tasks, start) = (watch::Sender::new(()), JoinSet::new(), Instant::now());
        for (n, (car, stream)) in (0..).zip(streams) {
            let first = start + cycle * n / streaming;
            tasks.spawn(phone(Arc::clone(&world), car, stream, first, cycle, stop.subscribe()));
        }
        for group in &groups[Kind::Quiet as usize..] {
            let batches =
                cars_of(group).chunks(group.numbers.len().div_ceil(CALLS_PER_CYCLE).max(1));
            let calls = batches.len() as u32;
            for ((n, cars), feed) in (0..).zip(batches).zip(feeds.iter().cycle()) {
                let (world, feed) = (Arc::clone(&world), feed.clone());
                let batch = Batch { world, feed, group: group.clone(), cars: cars.into() };
                tasks.spawn(batch.run(start + cycle * n / calls, cycle, stop.subscribe()));
            }
        }
        Ok(Self { world, feed: feeds.swap_remove(0), stop, tasks })
    }

    /// The probes that `worker` owns.
    pub async fn probes_of(&self, ops: &Client, worker: &str) -> Result<BTreeSet<u32>> {
        let owned = set_up(self.world.groups.iter().flat_map(Group::probes), |n| async move {
            let owner = ops.ring_owner(&self.world.ids.id(n).parse()?, None).await?;
            Ok((owner.worker.as_str() == worker).then_some(n))
        });
        Ok(owned.await?.into_iter().flatten().collect())
    }

    /// Lets the pings in flight finish, and then looks for every driver of the feed.
    pub async fn stop(self) -> Result<Audit> {
        let Self { world, feed, stop, tasks } = self;
        drop(stop);
        tasks.join_all().await;
        let fed = world.groups.iter().filter(|group| group.kind != Kind::Streaming);
        let fed: Vec<_> = fed.flat_map(|group| group.numbers.clone()).collect();
        let mut misplaced = 0;
        for numbers in fed.chunks(200) {
            let at = |n: &u32| world.ledger().whereabouts[*n as usize].acknowledged;
            let queries = numbers.iter().map(|n| Nearby { radius_m: 0.0, ..Nearby::around(at(n)) });
            for (n, answer) in numbers.iter().zip(feed.nearby(queries.collect()).await?) {
                let listed =
                    answer?.drivers.into_iter().filter(|d| world.ids.number(&d.id) == Some(*n));
                misplaced += u64::from(listed.count() != 1);
            }
        }
        let pings = std::mem::take(&mut world.ledger().pings);
        Ok(Audit { pings, misplaced })
    }
}

/// Hands the stream a fix twice a cycle, as a phone's GPS would. The SDK decides when to ping.
async fn phone(
    world: Arc<World>,
    mut car: Car,
    mut stream: DriverStream,
    first: Instant,
    cycle: Duration,
    mut stop: watch::Receiver<()>,
) {
    let mut fixes = interval_at(first, cycle / 2);
    fixes.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        tokio::select! {
            _ = stop.changed() => return,
            _ = fixes.tick() => {
                car.advance();
                stream.update(world.city.ping(&car, Duty::Available));
            }
            event = stream.event() => match event {
                // The same fix again, after a reconnect, may look a moment older than itself.
                Event::Message(Down::Rejected { reason }) if reason != Verdict::OutOfOrder => {
                    world.ledger().pings.verdict(reason);
                }
                _ => {}
            },
        }
    }
}

/// Drivers who are reported in one call.
struct Batch {
    world: Arc<World>,
    feed: Feed,
    group: Group,
    cars: Vec<Car>,
}

impl Batch {
    async fn run(mut self, first: Instant, cycle: Duration, mut stop: watch::Receiver<()>) {
        let mut ticks = interval_at(first, cycle);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                _ = stop.changed() => return,
                _ = ticks.tick() => self.report().await,
            }
            if self.group.kind == Kind::Quiet {
                return;
            }
        }
    }

    async fn report(&mut self) {
        let Self { world, feed, group, cars } = self;
        let entry = |car: &mut Car| {
            car.advance();
            world.ledger().whereabouts[car.number() as usize].sent = world.city.position(car);
            let ping = world.city.ping(car, Duty::Available);
            FleetPing { tags: group.tags_of(car), ..world.ids.entry(car.number(), ping) }
        };
        let receipt = feed.pings(cars.iter_mut().map(entry).collect()).await;
        let mut ledger = world.ledger();
        ledger.pings.receipt(&receipt, cars.len());
        let Ok(receipt) = receipt else { return };
        let refused: BTreeSet<_> = receipt.rejected.iter().map(|refused| refused.index).collect();
        for (_, car) in (0..).zip(cars).filter(|(index, _)| !refused.contains(index)) {
            let whereabouts = &mut ledger.whereabouts[car.number() as usize];
            whereabouts.acknowledged = whereabouts.sent;
        }
    }
}
