//! The simulated city of `hexhail up --demo`.

use std::time::Duration;

use hexhail_client::Client;
use hexhail_protocol::{
    Name, Point,
    auth::Role,
    ping::{FleetPing, Ping},
    settings::Settings,
};
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, MissedTickBehavior};

pub use crate::session::centre;
use crate::{fleet::Random, session::caller};

const CARS: usize = 2000;
const RADIUS_M: f64 = 7000.0;
const BLOCK_M: f64 = 250.0;
/// Cars take turns, so that something always moves and no instant carries the whole fleet.
const TURNS: usize = 20;
/// The token is renewed, and changed settings are taken up, this often.
const SHIFT: Duration = Duration::from_secs(60);

/// Drives the city until dropped. `client` is an operator's.
pub async fn run(client: Client) {
    let mut cars = Vec::new();
    loop {
        if let Err(error) = shift(&client, &mut cars).await {
            tracing::warn!("the demo's cars cannot report: {error:#}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn shift(client: &Client, cars: &mut Vec<Car>) -> anyhow::Result<()> {
    let settings = client.config().await?.settings;
    let feed = caller(client, Role::Fleet, "demo").await?.feed();
    let mut random = Random::seed_from_u64(if cars.is_empty() { 1 } else { rand::random() });
    if cars.is_empty() {
        let centre = centre(&settings)?;
        let parked: Vec<_> = (0..CARS).map(|n| Car::new(n, centre, &mut random)).collect();
        let pings = parked.iter().map(|car| car.entry(&settings));
        let receipt = feed.pings(pings.collect()).await?;
        anyhow::ensure!(receipt.applied > 0, "no ping was applied");
        *cars = parked;
    }
    let location = &settings.location;
    let cadence =
        location.cadence.duration().max(Duration::from_secs_f64(1.0 / location.pings_per_s));
    let mut ticks = tokio::time::interval(cadence / TURNS as u32);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let end = Instant::now() + SHIFT;
    while Instant::now() < end {
        for turn in cars.chunks_mut(CARS / TURNS) {
            ticks.tick().await;
            let pings = turn.iter_mut().map(|car| {
                if !car.product(&settings).1 {
                    car.drive(cadence.as_secs_f64(), &mut random);
                }
                car.entry(&settings)
            });
            feed.pings(pings.collect()).await?;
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
}

impl Car {
    fn new(number: usize, centre: Point, random: &mut Random) -> Self {
        // An even spread of distances crowds the middle.
        let at = centre.travel(random.random_range(0.0..360.0), random.random_range(0.0..RADIUS_M));
        let heading = 90.0 * f64::from(random.random_range(0..4));
        Self { number, home: at, at, heading, speed_mps: 0.0, to_corner_m: BLOCK_M }
    }

    /// Drives for `seconds` or to the next corner, where it may turn, or wait for the lights.
    fn drive(&mut self, seconds: f64, random: &mut Random) {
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
            ..FleetPing::new(&format!("demo-{}", self.number), ping)
        }
    }
}
