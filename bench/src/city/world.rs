//! The simulated city, which is the same for every policy: riders, cars, and the clock.

use std::{cmp::Reverse, collections::BinaryHeap};

use hexhail_dispatch::Router;
use hexhail_geo_index::{CellTree, Probe, Shortlist};
use hexhail_protocol::{Point, Span, Timestamp, nearby::millimetres, settings::Index};
use rand::{
    RngExt, SeedableRng,
    rngs::{ChaCha8Rng, Xoshiro256PlusPlus},
};

use super::requests::Asked;

/// A rider who has no driver after this long leaves.
pub const PATIENCE: Span = Span::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub struct Ride {
    pub at: Timestamp,
    pub pickup: Point,
    pub dropoff: Point,
    pub takes: Span,
}

impl Ride {
    pub fn new(Asked { at, pickup, dropoff }: Asked, router: &mut Router) -> Self {
        Self { at, pickup, dropoff, takes: drive(router, pickup, dropoff) }
    }
}

fn drive(router: &mut Router, from: Point, to: Point) -> Span {
    let lookup = router.route(from, to, Timestamp::default());
    let estimate = router.finish_route(lookup, None, Timestamp::default());
    estimate.expect("the simulator allows rough times").time
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub fleet: u32,
    pub declines: f64,
    pub seed: u64,
}

/// A policy. It learns of a ride only when it is requested.
pub trait Dispatcher {
    fn requested(&mut self, world: &mut World, ride: usize);
    fn freed(&mut self, world: &mut World, car: u32);
    /// The rider's patience is over, whether or not they were served.
    fn left(&mut self, ride: usize);

    fn next_turn(&self) -> Option<Timestamp> {
        None
    }

    fn turn(&mut self, _world: &mut World) {}
}

pub struct World<'a> {
    /// In order of time.
    pub rides: &'a [Ride],
    pub router: &'a mut Router,
    pub now: Timestamp,
    scenario: Scenario,
    /// Where each car is, or will be when it is next free. A free car stays where it is.
    places: Vec<Point>,
    free: CellTree,
    shortlist: Shortlist,
    drop_offs: BinaryHeap<Reverse<(Timestamp, u32)>>,
    waits: Vec<Option<Span>>,
}

/// In the order in which those of one instant happen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    DropOff,
    Request,
    Turn,
    Leave,
}

impl<'a> World<'a> {
    /// Cars start at randomly drawn pickups.
    pub fn new(rides: &'a [Ride], router: &'a mut Router, scenario: Scenario) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(scenario.seed);
        let start = |_| rides[rng.random_range(0..rides.len())].pickup;
        let places: Vec<_> = (0..scenario.fleet).map(start).collect();
        let now = Timestamp::default();
        let mut free = CellTree::new(Index::default().resolution);
        (0..).zip(&places).for_each(|(car, place)| free.set(car, *place, 0, now));
        let (shortlist, drop_offs) = Default::default();
        let waits = vec![None; rides.len()];
        Self { rides, router, now, scenario, places, free, shortlist, drop_offs, waits }
    }

    pub fn play(&mut self, mut dispatcher: impl Dispatcher) {
        let (mut requested, mut left) = (0, 0);
        while let Some(oldest) = self.rides.get(left) {
            let others = [
                self.drop_offs.peek().map(|Reverse((at, _))| (*at, Event::DropOff)),
                self.rides.get(requested).map(|ride| (ride.at, Event::Request)),
                dispatcher.next_turn().map(|at| (at.max(self.now), Event::Turn)),
            ];
            let leave = (oldest.at + PATIENCE, Event::Leave);
            let (at, event) = others.into_iter().flatten().fold(leave, Ord::min);
            self.now = at;
            match event {
                Event::DropOff => {
                    let Reverse((_, car)) = self.drop_offs.pop().expect("it was just seen");
                    self.free.set(car, self.place(car), 0, Timestamp::default());
                    self.free.tidy(self.places.len());
                    dispatcher.freed(self, car);
                }
                Event::Request => {
                    dispatcher.requested(self, requested);
                    requested += 1;
                }
                Event::Turn => dispatcher.turn(self),
                Event::Leave => {
                    dispatcher.left(left);
                    left += 1;
                }
            }
        }
    }

    pub fn place(&self, car: u32) -> Point {
        self.places[car as usize]
    }

    /// The nearest free cars by straight line, each after its distance in millimetres.
    pub fn nearest(&mut self, centre: Point, radius_mm: u32, count: usize) -> Vec<(u32, u32)> {
        let probe = Probe { centre, radius_mm, traits: 0, since: Timestamp::default() };
        self.free.nearest(&probe, count, &mut self.shortlist);
        let measured = |car| (millimetres(self.place(car).distance_m(centre)), car);
        let mut cars: Vec<_> = self.shortlist.keys().map(measured).collect();
        cars.retain(|(distance_mm, _)| *distance_mm <= radius_mm);
        cars.sort_unstable();
        cars.truncate(count);
        cars
    }

    /// Offers a waiting ride to a free car, whose driver says at once whether they take it.
    pub fn offer(&mut self, ride: usize, car: u32) -> bool {
        let Ride { at, pickup, dropoff, takes } = self.rides[ride];
        assert!(self.waits[ride].is_none() && self.now <= at + PATIENCE, "the rider has gone");
        // Drawn from the pair alone, so that a driver gives every policy the same answer.
        let pair = (ride as u64) << 32 | u64::from(car);
        let salt: u64 = Xoshiro256PlusPlus::seed_from_u64(self.scenario.seed).random();
        if Xoshiro256PlusPlus::seed_from_u64(salt ^ pair).random_bool(self.scenario.declines) {
            return false;
        }
        let picked_up = self.now + drive(self.router, self.places[car as usize], pickup);
        self.waits[ride] = Some(picked_up.since(at));
        self.free.remove(car);
        self.places[car as usize] = dropoff;
        self.drop_offs.push(Reverse((picked_up + takes, car)));
        true
    }

    /// Of those who were served, in rising order.
    pub fn into_waits_s(mut self) -> Vec<f64> {
        self.waits.sort_unstable();
        self.waits.into_iter().flatten().map(Span::secs).collect()
    }
}
