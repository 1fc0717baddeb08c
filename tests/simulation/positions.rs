//! Drivers who ping, riders who ask, and the judge of what the riders are told.

use std::{collections::BTreeMap, sync::Arc};

use hexhail_protocol::{
    DriverId, Name, Point,
    nearby::{Found, Hit, Search, millimetres},
    ping::{Duty, Fix, Heading, Report, Reports, Verdict},
    ring::Handoff,
};
use hexhail_ring::{Router, View};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    faults::Weather,
    world::{GATEWAYS, MARKETS, World},
};

const DRIVERS_PER_MARKET: usize = 40;
const ANSWERS_MIN: usize = 20;
const RADIUS_MM: u32 = 100_000_000;

pub struct Positions {
    world: Arc<World>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Orders what happens within one millisecond.
    clock: u64,
    sent: BTreeMap<(Name, DriverId), Vec<Sent>>,
    /// No failure and no `partial` is allowed to what starts after this.
    healthy_from: Option<u64>,
    complete_answers: usize,
    stopped: bool,
}

struct Sent {
    point: Point,
    duty: Duty,
    /// The gateway's ring revision at sending.
    revision: u64,
    acknowledged: Option<u64>,
}

impl State {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn must_succeed(&self, started: u64) -> bool {
        self.healthy_from.is_some_and(|from| started > from)
    }
}

fn centre() -> Point {
    Point::new(52.52, 13.405).unwrap()
}

fn revision(router: &Router) -> u64 {
    router.cluster().view().map_or(0, |view| view.ring.revision)
}

impl Positions {
    pub fn start(world: &Arc<World>, weather: Weather) -> Arc<Self> {
        let healthy_from = (weather == Weather::Calm).then_some(0);
        let state = Mutex::new(State { healthy_from, ..Default::default() });
        let positions = Arc::new(Self { world: Arc::clone(world), state });
        for market in MARKETS.map(Name::known) {
            for n in 0..DRIVERS_PER_MARKET {
                tokio::spawn(Arc::clone(&positions).drive(market.clone(), n));
            }
            tokio::spawn(Arc::clone(&positions).ask(market));
        }
        positions
    }

    pub fn expect_health(&self) {
        let mut state = self.state.lock();
        (state.healthy_from, state.complete_answers) = (Some(state.clock), 0);
    }

    pub fn assert_exercised(&self) {
        assert!(self.state.lock().complete_answers >= ANSWERS_MIN, "too few answers were checked");
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
    }

    /// One driver in four pings only once, so that only a handoff can keep them listed.
    async fn drive(self: Arc<Self>, market: Name, n: usize) {
        let (network, id) = (&self.world.network, format!("car-{n}").parse::<DriverId>().unwrap());
        let key = (market.clone(), id.clone());
        let home = centre().travel(n as f64 * 37.0, 100.0 * n as f64);
        for step in 0..if n.is_multiple_of(4) { 1 } else { u32::MAX } {
            sleep(network.millis(if step == 0 { 0..500 } else { 500..4000 })).await;
            if self.state.lock().stopped {
                return;
            }
            // Each fix is its own point, so an answer shows which ping it came from.
            let point = home.travel(f64::from(step) * 47.0, 10.0 + f64::from(step % 80));
            let duty = if network.chance(0.1) { Duty::Offline } else { Duty::Available };
            let fix = Ok(Fix { point, heading: Heading::UNKNOWN, age: Some(Default::default()) });
            let report =
                Report { id: id.clone(), fix, duty, vehicle: Default::default(), follows: false };
            let reports =
                Reports { market: market.clone(), arrived: network.now(), reports: vec![report] };
            let started = self.state.lock().tick();
            let ping = |router: Router| {
                let sent = Sent { point, duty, revision: revision(&router), acknowledged: None };
                self.state.lock().sent.entry(key.clone()).or_default().push(sent);
                async move { router.report(reports).await[0] }
            };
            let verdict = self.world.through(network.pick(&GATEWAYS), ping).await;
            let mut state = self.state.lock();
            if verdict == Some(Verdict::Applied) {
                let now = state.tick();
                state.sent.get_mut(&key).unwrap().last_mut().unwrap().acknowledged = Some(now);
            } else {
                assert!(!state.must_succeed(started), "a ping of {key:?} got {verdict:?}");
            }
        }
    }

    async fn ask(self: Arc<Self>, market: Name) {
        while !self.state.lock().stopped {
            let exercised = self.state.lock().complete_answers >= ANSWERS_MIN;
            self.world.rest(if exercised { 800 } else { 150 }).await;
            tokio::spawn(Arc::clone(&self).ask_once(market.clone()));
        }
    }

    async fn ask_once(self: Arc<Self>, market: Name) {
        let network = &self.world.network;
        let search = Search {
            centre: centre().travel(network.below(360) as f64, network.below(4000) as f64),
            radius_mm: RADIUS_MM,
            limit: network.pick(&[5, 12, 1000]),
            product: None,
            tags: Default::default(),
        };
        // A batch is enough to make the router ask each worker for less than the limit.
        let searches = vec![search; if network.chance(0.01) { 30 } else { 1 }];
        let started = self.state.lock().tick();
        let ask = |router: Router| {
            let market = market.clone();
            async move { (revision(&router), router.search(&market, searches).await) }
        };
        let answer = self.world.through(network.pick(&GATEWAYS), ask).await;
        let mut state = self.state.lock();
        let Some((revision, Ok(found))) = answer else {
            return assert!(!state.must_succeed(started), "a search failed: {answer:?}");
        };
        let Found { hits, partial } = &found[0];
        assert!(!(*partial && state.must_succeed(started)), "a healthy cluster said partial");
        assert!(hits.is_sorted_by(|a, b| a.order(b).is_lt()), "out of order: {hits:?}");
        let listed: BTreeMap<_, _> = hits.iter().map(|hit| (&hit.id, hit)).collect();
        assert_eq!(listed.len(), hits.len(), "a driver is listed twice: {hits:?}");
        if *partial || self.asked_only_the_removed(&market, revision) {
            return;
        }
        let cut_off = hits.last().filter(|_| hits.len() == usize::from(search.limit));
        for ((_, id), sent) in state.sent.iter().filter(|((of, _), _)| *of == market) {
            let last =
                sent.iter().rposition(|ping| ping.acknowledged.is_some_and(|at| at < started));
            let lost = last.is_none_or(|last| self.was_lost(&market, id, sent[last].revision));
            // After a loss, an older ping that was still on its way may be the first to arrive.
            let mut possible = sent[last.filter(|_| !lost).unwrap_or(0)..].iter();
            let unlisted = |ping: &Sent| {
                let rank = (millimetres(search.centre.distance_m(ping.point)), id.as_str());
                ping.duty == Duty::Offline
                    || cut_off.is_some_and(|last| (last.distance_mm, last.id.as_str()) < rank)
            };
            let right = match listed.get(id) {
                Some(Hit { point, .. }) => {
                    possible.any(|p| p.point == *point && p.duty == Duty::Available)
                }
                None => lost || possible.any(unlisted),
            };
            assert!(right, "at {}, {market}/{id} is wrong: {:?}", network.now(), listed.get(id));
        }
        state.complete_answers += 1;
    }

    /// Whether a death since `revision` took this driver's position. Such a driver is owed back
    /// only by their next ping.
    fn was_lost(&self, market: &Name, id: &DriverId, revision: u64) -> bool {
        let life = |view: &View| {
            let owner = view.owner(market, id.as_str())?;
            Some((owner.clone(), view.ring.members[owner].generation))
        };
        self.world.rings_from(revision).windows(2).any(|pair| {
            let (before, after) = (&pair[0], &pair[1]);
            let closing = matches!(before.ring.handoff, Some(Handoff::Closing { .. }));
            before.ring.refills.get(market) != after.ring.refills.get(market)
                && (closing || life(before) != life(after))
        })
    }

    /// A gateway that is cut off together with removed workers cannot know that they were removed.
    fn asked_only_the_removed(&self, market: &Name, revision: u64) -> bool {
        let (rings, latest) = (self.world.rings_from(revision), self.world.latest());
        let removed =
            |name: &Name| !latest.ring.admits(name, rings[0].ring.members[name].generation);
        let workers = rings[0].table(market).workers();
        rings[0].ring.refills.get(market) != latest.ring.refills.get(market)
            && workers.iter().any(removed)
    }
}
