//! The simulated city of `hexhail up --demo`.

mod plan;
mod rides;

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hexhail_client::Client;
use hexhail_protocol::{
    DriverId, Name, Point,
    auth::Role,
    ping::{FleetPing, Ping},
    settings::Settings,
};
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, MissedTickBehavior};

pub use self::plan::add_zones;
pub use crate::session::centre;
use crate::{fleet::Random, session::caller};

const CARS: usize = 2000;
const ID_PREFIX: &str = "demo-";
const TRIP_SPEED_MPS: f64 = 14.0;
const BLOCK_M: f64 = 250.0;
/// Cars take turns, so that something always moves and no instant carries the whole fleet.
const TURNS: usize = 20;
/// The token is renewed, and changed settings are taken up, this often.
const SHIFT: Duration = Duration::from_secs(60);

/// Drives the city until dropped. `client` is an operator's.
pub async fn run(client: Client) {
    let cars = Mutex::default();
    let surge = async {
        if let Err(error) = plan::fill_stadium(&client).await {
            tracing::warn!("the demo has no surge: {error:#}");
        }
    };
    tokio::join!(report(&client, &cars), rides::run(&client, &cars), surge);
}

fn lock(cars: &Mutex<Vec<Car>>) -> MutexGuard<'_, Vec<Car>> {
    cars.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn report(client: &Client, cars: &Mutex<Vec<Car>>) {
    loop {
        if let Err(error) = shift(client, cars).await {
            tracing::warn!("the demo's cars cannot report: {error:#}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn shift(client: &Client, cars: &Mutex<Vec<Car>>) -> anyhow::Result<()> {
    let settings = client.config().await?.settings;
    let feed = caller(client, Role::Fleet, "demo").await?.feed();
    let is_first = lock(cars).is_empty();
    let mut random = Random::seed_from_u64(if is_first { 1 } else { rand::random() });
    if is_first {
        let centre = centre(&settings)?;
        let parked: Vec<_> = (0..CARS).map(|n| Car::new(n, centre, &mut random)).collect();
        let pings = parked.iter().map(|car| car.entry(&settings));
        let receipt = feed.pings(pings.collect()).await?;
        anyhow::ensure!(receipt.applied > 0, "no ping was applied");
        *lock(cars) = parked;
    }
    let location = &settings.location;
    let cadence =
        location.cadence.duration().max(Duration::from_secs_f64(1.0 / location.pings_per_s));
    let mut ticks = tokio::time::interval(cadence / TURNS as u32);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let end = Instant::now() + SHIFT;
    while Instant::now() < end {
        for first in (0..CARS).step_by(CARS / TURNS) {
            ticks.tick().await;
            let drive = |car: &mut Car| {
                if !car.product(&settings).1 {
                    car.drive(cadence.as_secs_f64(), &mut random);
                }
                car.entry(&settings)
            };
            let pings = lock(cars)[first..].iter_mut().take(CARS / TURNS).map(drive).collect();
            feed.pings(pings).await?;
        }
    }
    Ok(())
}

/// A vehicle on a grid of streets.
struct Car {
    number: usize,
    home: Point,
    at: Point,
    heading: f64,
    speed_mps: f64,
    to_corner_m: f64,
    /// Where its trip needs it.
    goal: Option<Point>,
}

impl Car {
    fn new(number: usize, centre: Point, random: &mut Random) -> Self {
        let at = plan::home(number, centre, random);
        let heading = 90.0 * f64::from(random.random_range(0..4));
        Self { number, home: at, at, heading, speed_mps: 0.0, to_corner_m: BLOCK_M, goal: None }
    }

    fn number_of(id: &DriverId) -> Option<usize> {
        id.as_str().strip_prefix(ID_PREFIX)?.parse().ok().filter(|number| *number < CARS)
    }

    /// Drives north or south to the goal's street, and then along it.
    fn approach(&mut self, goal: Point, seconds: f64) {
        let corner = Point::new(goal.lat(), self.at.lng()).unwrap_or(goal);
        let next = if self.at.distance_m(corner) > BLOCK_M / 10.0 { corner } else { goal };
        let (left_m, metres) = (self.at.distance_m(next), TRIP_SPEED_MPS * seconds);
        self.speed_mps = left_m.min(metres) / seconds;
        if left_m > 0.0 {
            let bearing = self.at.bearing_deg(next);
            self.heading = (bearing / 90.0).round() * 90.0 % 360.0;
            self.at = if left_m > metres { self.at.travel(bearing, metres) } else { next };
        }
    }

    /// Drives for `seconds` or to the next corner, where it may turn, or wait for the lights.
    fn drive(&mut self, seconds: f64, random: &mut Random) {
        if let Some(goal) = self.goal {
            return self.approach(goal, seconds);
        }
        if self.to_corner_m <= 0.0 {
            if random.random_bool(0.4) {
                self.speed_mps = 0.0;
                return;
            }
            self.heading = match self.at.distance_m(self.home) > 4.0 * BLOCK_M {
                true => (self.at.bearing_deg(self.home) / 90.0).round() * 90.0,
                false => self.heading + [0.0, 0.0, 90.0, 270.0][random.random_range(0..4)],
            } % 360.0;
            self.to_corner_m = BLOCK_M;
        }
        self.speed_mps = (self.speed_mps + random.random_range(-2.0..4.0)).clamp(5.0, 14.0);
        let metres = (self.speed_mps * seconds).min(self.to_corner_m);
        self.at = self.at.travel(self.heading, metres);
        self.to_corner_m -= metres;
    }

    /// Two in three are of the market's first product. Also says whether it waits to be rented.
    fn product<'a>(&self, settings: &'a Settings) -> (&'a Name, bool) {
        let offered = || settings.products.iter().filter(|p| settings.markets[0].offers(&p.name));
        let others = offered().count().saturating_sub(1);
        let nth = if self.number % 3 == 2 && others > 0 { 1 + self.number / 3 % others } else { 0 };
        let product = offered().nth(nth).unwrap_or(&settings.products[0]);
        (&product.name, product.self_service)
    }

    fn entry(&self, settings: &Settings) -> FleetPing {
        let (heading, speed_mps) = (Some(self.heading as f32), Some(self.speed_mps as f32));
        let ping = Ping { heading, speed_mps, ..Ping::at_point(self.at) };
        let (product, self_service) = self.product(settings);
        let tagged = self.number.is_multiple_of(20) && !self_service;
        FleetPing {
            product: Some(product.clone()),
            tags: settings.tags.iter().take(usize::from(tagged)).cloned().collect(),
            ..FleetPing::new(&format!("{ID_PREFIX}{}", self.number), ping)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_car_ends_exactly_at_its_goal_and_never_jumps() {
        let (centre, mut random) = (Point::new(52.52, 13.405).unwrap(), Random::seed_from_u64(1));
        for number in 0..20 {
            let goal = centre.travel(18.0 * number as f64, 3000.0);
            let mut car = Car { goal: Some(goal), ..Car::new(number, centre, &mut random) };
            for _ in 0..300 {
                let before = car.at;
                car.drive(4.0, &mut random);
                assert!(before.distance_m(car.at) < 4.0 * TRIP_SPEED_MPS + 1.0);
            }
            assert_eq!((car.at, car.speed_mps), (goal, 0.0));
        }
    }
}
