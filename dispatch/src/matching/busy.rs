//! The cars that have an offer or a trip, and what a queued trip can hope of them.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use hexhail_protocol::{
    DriverId, Point, Span, Timestamp, ping::Vehicle, settings::marketplace::Routing,
};

use super::Request;
use crate::place::in_space;

/// A car that is later than this is no longer expected at any moment.
const OVERDUE_MAX: Span = Span::from_secs(60);
/// How many busy cars a round weighs for each trip.
const COMING_MAX: usize = 4;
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
    dropoff_point: Point,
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
        let placed = Placed { vehicle: car.vehicle, near, dropoff, dropoff_point: car.dropoff };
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

    /// The cars that should end their trips within `horizon`.
    pub fn due(&self, now: Timestamp, horizon: Span) -> Due<'_> {
        let cars = self.soonest_first.iter().take_while(|((at, _), _)| *at < now + horizon);
        let cars = cars.filter(|((at, _), _)| now.since(*at) < OVERDUE_MAX);
        // A late car is expected to take as long again.
        let cars = cars.map(|((at, driver), car)| {
            (car.dropoff, Coming { driver, car, free_in: at.since(now) + now.since(*at) })
        });
        Due(cars.collect())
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

/// A busy car that is about to come free.
#[derive(Clone, Copy)]
pub struct Coming<'a> {
    pub driver: &'a DriverId,
    pub free_in: Span,
    car: &'a Placed,
}

impl Coming<'_> {
    pub fn dropoff(&self) -> Point {
        self.car.dropoff_point
    }
}

pub struct Due<'a>(Vec<([f64; 3], Coming<'a>)>);

impl<'a> Due<'a> {
    /// Those that come free in time and within a drive of `near`, the first to the pickup first.
    pub fn best_for(
        &self,
        request: &Request,
        time_left: Span,
        near: Span,
        routing: &Routing,
    ) -> Vec<Coming<'a>> {
        let pickup = in_space(request.pickup);
        let radius_m = 1000.0 * near.secs() / routing.rough_time(1000.0).secs();
        let cars = self.0.iter().filter(|(dropoff, coming)| {
            squared_m(*dropoff, pickup) <= radius_m * radius_m
                && coming.free_in < time_left
                && coming.car.suits(coming.driver, request)
        });
        let mut cars: Vec<_> = cars.collect();
        cars.sort_by_cached_key(|(dropoff, coming)| {
            coming.free_in + routing.rough_time(squared_m(*dropoff, pickup).sqrt())
        });
        cars.into_iter().take(COMING_MAX).map(|(_, coming)| *coming).collect()
    }
}

/// The busy cars, as they would be after serving the trips so far.
pub struct Forecast<'a> {
    /// By the time until each is free, with the place where it then is.
    cars: BTreeMap<(Span, usize), (&'a DriverId, &'a Placed, [f64; 3])>,
    routing: &'a Routing,
    radius_m: u32,
}

/// What a queued trip can hope of the busy cars.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// A car should be at the pickup after this long.
    For(Span),
    /// There are cars in reach, but none should come free near it before the trip is given up.
    TooLong,
    NobodyInReach,
}

impl Forecast<'_> {
    /// Gives the trip the car that would be at its pickup first, of those that come free within
    /// `time_left` and within a drive of `reach`.
    pub fn serve(&mut self, request: &Request, time_left: Span, reach: Span) -> Wait {
        let pickup = in_space(request.pickup);
        let in_reach = self.cars.iter().filter(|(_, (driver, car, _))| {
            car.is_within(pickup, self.radius_m) && car.suits(driver, request)
        });
        let mut in_reach = in_reach.take(FORECAST_CARS_MAX).peekable();
        if in_reach.peek().is_none() {
            return Wait::NobodyInReach;
        }
        let in_time = in_reach.take_while(|((free_in, _), _)| *free_in < time_left);
        let arrivals = in_time.filter_map(|(key, (.., place))| {
            let away_m = squared_m(*place, pickup).sqrt();
            let drive = self.routing.rough_time(away_m);
            (away_m <= f64::from(self.radius_m) && drive <= reach).then_some((key.0 + drive, *key))
        });
        let Some((arrival, key)) = arrivals.min() else { return Wait::TooLong };
        let (driver, car, _) = self.cars.remove(&key).expect("just found");
        self.cars.insert((arrival + request.ride, key.1), (driver, car, in_space(request.dropoff)));
        Wait::For(arrival)
    }
}
