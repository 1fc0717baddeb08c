//! The live dispatcher's logic, with the simulated city in place of the cluster.

use std::collections::BTreeMap;

use hexhail_dispatch::{Decision, Matcher, Occupancy, Request};
use hexhail_protocol::{
    DriverId, Timestamp,
    nearby::{Found, Hit, Search},
    ping::{Heading, Vehicle},
    settings::Settings,
};

use super::world::{Dispatcher, Ride, World};

pub struct Batch {
    matcher: Matcher<usize>,
    /// The drivers who have declined each waiting ride.
    declined: BTreeMap<usize, Vec<DriverId>>,
    /// Each car's id is its number.
    ids: Vec<DriverId>,
}

impl Batch {
    pub fn new(settings: &Settings, fleet: u32) -> Self {
        let ids = (0..fleet).map(|car| car.to_string().parse().expect("a number is an id"));
        let matcher = Matcher::new(&settings.dispatch, &settings.routing);
        Self { matcher, declined: BTreeMap::new(), ids: ids.collect() }
    }

    fn search(&self, world: &mut World, search: &Search) -> Found {
        let cars = world.nearest(search.centre, search.radius_mm, search.limit.into());
        let hits = cars.into_iter().map(|(distance_mm, car)| Hit {
            id: self.ids[car as usize].clone(),
            point: world.place(car),
            heading: Heading::UNKNOWN,
            product: Vehicle::default().product,
            distance_mm,
            age_ms: 0,
            trips: 0,
        });
        Found { hits: hits.collect(), partial: false }
    }
}

impl Dispatcher for Batch {
    fn requested(&mut self, world: &mut World, ride: usize) {
        let Ride { at, pickup, dropoff, takes } = world.rides[ride];
        let barred = self.declined.get(&ride).cloned().unwrap_or_default();
        let request = Request {
            pickup,
            dropoff,
            ride: takes,
            wants: Vehicle::default(),
            since: at,
            offers: barred.len() as u32,
            barred,
            queue_zone: None,
        };
        self.matcher.wait(ride, request);
    }

    fn freed(&mut self, world: &mut World, car: u32) {
        self.matcher.free(&self.ids[car as usize], world.now);
    }

    fn left(&mut self, ride: usize) {
        self.matcher.forget(&ride);
        self.declined.remove(&ride);
    }

    fn next_turn(&self) -> Option<Timestamp> {
        self.matcher.next_round()
    }

    fn turn(&mut self, world: &mut World) {
        let now = world.now;
        let round = self.matcher.begin(now);
        let found = round.searches().iter().map(|search| self.search(world, search)).collect();
        let shortlist = self.matcher.shortlist(round, found, &Occupancy::default());
        let lookup = world.router.pickups(shortlist.legs(), now);
        let times = world.router.finish_pickups(lookup, &[], now);
        for decision in self.matcher.decide(shortlist, &times, now) {
            let Decision::Offer { trip: ride, driver, .. } = decision else { continue };
            let accepted = world.offer(ride, driver.as_str().parse().expect("an id is a number"));
            self.matcher.answered(&driver, accepted, now);
            if !accepted {
                self.matcher.free(&driver, now);
                self.declined.entry(ride).or_default().push(driver);
                self.requested(world, ride);
            }
        }
    }
}
