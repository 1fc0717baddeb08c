//! The cars that have an offer or a trip, and what a queued trip can hope of them.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use hexhail_protocol::{
    DriverId, Point, Span, Timestamp, ping::Vehicle, settings::marketplace::Routing,
};

use super::Request;
use crate::in_space;

/// A car that is later than this is no longer expected at any moment.
const OVERDUE_MAX: Span = Span::from_secs(60);
/// The forecast weighs only this many cars for a trip, of those in reach that come free first.
const FORECAST_CARS_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BusyCar {
    /// If its tags are not known, give those that its trip asked for.
    pub vehicle: Vehicle,
    /// Where it is, or failing that its trip's pickup. A trip can end early, so this counts too.
    pub near: Point,
    pub dropoff: Point,
    /// When its trip should end.
    pub free_at: Timestamp,
}

#[derive(Debug)]
struct Placed {
    vehicle: Vehicle,
    near: [f64; 3],
    dropoff: [f64; 3],
}

#[derive(Debug, Default)]
pub struct BusyCars {
    soonest_first: BTreeMap<(Timestamp, DriverId), Placed>,
    free_at: HashMap<DriverId, Timestamp>,
}

fn squared_m(a: [f64; 3], b: [f64; 3]) -> f64 {
    (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2) + (a[2] - b[2]).powi(2)
}

impl Placed {
    fn suits(&self, driver: &DriverId, request: &Request) -> bool {
        self.vehicle.product == request.wants.product
            && self.vehicle.tags.contains_all(request.wants.tags)
            && !request.barred.contains(driver)
    }

    fn is_within(&self, pickup: [f64; 3], radius_m: u32) -> bool {
        squared_m(self.near, pickup).min(squared_m(self.dropoff, pickup))
            <= f64::from(radius_m).powi(2)
    }
}

impl BusyCars {
    pub fn insert(&mut self, driver: DriverId, car: BusyCar) {
        self.remove(&driver);
        let (near, dropoff) = (in_space(car.near), in_space(car.dropoff));
        self.free_at.insert(driver.clone(), car.free_at);
        let placed = Placed { vehicle: car.vehicle, near, dropoff };
        self.soonest_first.insert((car.free_at, driver), placed);
    }

    pub fn remove(&mut self, driver: &DriverId) {
        if let Some((driver, free_at)) = self.free_at.remove_entry(driver) {
            self.soonest_first.remove(&(free_at, driver));
        }
    }

    pub fn contains(&self, driver: &DriverId) -> bool {
        self.free_at.contains_key(driver)
    }

    pub fn any_in_reach(&self, request: &Request, radius_m: u32) -> bool {
        let pickup = in_space(request.pickup);
        let mut cars = self.soonest_first.iter();
        cars.any(|((_, driver), car)| car.is_within(pickup, radius_m) && car.suits(driver, request))
    }

    /// Whether a car should end its trip within `radius_m` of the pickup, between now and `until`.
    pub fn frees_near(
        &self,
        request: &Request,
        radius_m: f64,
        now: Timestamp,
        until: Timestamp,
    ) -> bool {
        let pickup = in_space(request.pickup);
        let due = self.soonest_first.iter().skip_while(|((at, _), _)| *at < now - OVERDUE_MAX);
        due.take_while(|((at, _), _)| *at < until).any(|((_, driver), car)| {
            squared_m(car.dropoff, pickup) <= radius_m * radius_m && car.suits(driver, request)
        })
    }

    pub fn forecast<'a>(
        &'a self,
        routing: &'a Routing,
        radius_m: u32,
        now: Timestamp,
    ) -> Forecast<'a> {
        let cars = self.soonest_first.iter().enumerate().map(|(index, ((at, driver), car))| {
            ((at.since(now), index), (driver, car, car.dropoff))
        });
        Forecast { cars: cars.collect(), routing, radius_m }
    }
}

/// The busy cars, as they would be after serving the trips so far.
pub struct Forecast<'a> {
    /// By the time until each is free, with the place where it then is.
    cars: BTreeMap<(Span, usize), (&'a DriverId, &'a Placed, [f64; 3])>,
    routing: &'a Routing,
    radius_m: u32,
}

impl Forecast<'_> {
    /// Gives the trip the car that would be at its pickup first, and says how soon.
    pub fn serve(&mut self, request: &Request) -> Option<Span> {
        let pickup = in_space(request.pickup);
        let in_reach = self.cars.iter().filter(|(_, (driver, car, _))| {
            car.is_within(pickup, self.radius_m) && car.suits(driver, request)
        });
        let arrivals = in_reach.take(FORECAST_CARS_MAX).map(|(key, (.., place))| {
            (key.0 + self.routing.rough_time(squared_m(*place, pickup).sqrt()), *key)
        });
        let (arrival, key) = arrivals.min()?;
        let (driver, car, _) = self.cars.remove(&key)?;
        self.cars.insert((arrival + request.ride, key.1), (driver, car, in_space(request.dropoff)));
        Some(arrival)
    }
}
