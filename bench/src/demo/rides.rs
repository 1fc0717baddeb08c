//! The demo's riders, and its cars' part in every trip, a visitor's included.
//!
//! Each round acts on what the cluster says now, so a restart, a cancel, a new drop-off or an
//! assignment by ops needs no case of its own.

use std::{sync::Mutex, time::Duration};

use anyhow::Result;
use futures_util::future::join_all;
use hexhail_client::{Client, TripQuery};
use hexhail_protocol::{
    Code, DriverId, Point,
    auth::Role,
    ride::{QuoteRequest, TripView},
    trip::{EventKind, PAGE_MAX, Profile, Step, TripStatus},
};
use rand::{random_bool, random_range, seq::IndexedRandom};
use tokio::time::sleep;

use super::{Car, lock};
use crate::session::{caller, end_of_log};

const ROUND_EVERY: Duration = Duration::from_secs(1);
/// The chance of a new rider in each round. It keeps about sixty trips under way.
const DEMAND: f64 = 0.3;
const RIDERS: u32 = 1000;

pub async fn run(ops: &Client, cars: &Mutex<Vec<Car>>) {
    let mut read = None;
    loop {
        sleep(ROUND_EVERY).await;
        if let Err(error) = round(ops, cars, &mut read).await {
            tracing::warn!("the demo's trips are held up: {error:#}");
        }
    }
}

/// `read` is the last event that has been acted on.
async fn round(ops: &Client, cars: &Mutex<Vec<Car>>, read: &mut Option<u64>) -> Result<()> {
    let after = match *read {
        Some(after) => after,
        // A little before the end, since a visitor may have been quicker than this round.
        None => end_of_log(ops).await?.saturating_sub(100),
    };
    let events = ops.events(None, after).await?.events;
    *read = Some(events.last().map_or(after, |event| event.seq));
    let offers = events.iter().filter(|event| event.kind == EventKind::OfferMade);
    let offered = offers.filter_map(|event| event.driver_id.as_ref());
    let accepts = join_all(offered.map(|driver| take_offer(ops, driver))).await;

    let query = TripQuery { active: Some(true), limit: Some(PAGE_MAX), ..TripQuery::default() };
    let trips = ops.trips(&query).await?.trips;
    let due = steer(&mut lock(cars), &trips);
    let steps = due.into_iter().map(async |(trip, driver, step)| {
        caller(ops, Role::Driver, driver.as_str()).await?.take_step(&trip.id, step).await?;
        Ok(())
    });
    let steps = join_all(steps).await;
    let near = lock(cars).choose(&mut rand::rng()).map(|car| car.home);
    let hailed = match near.filter(|_| random_bool(DEMAND)) {
        Some(near) => hail(ops, near).await,
        None => Ok(()),
    };
    accepts.into_iter().chain(steps).chain([hailed]).try_for_each(unless_overtaken)
}

/// A rider may cancel, or an offer run out, between the look and the call.
fn unless_overtaken(outcome: Result<()>) -> Result<()> {
    let code =
        outcome.as_ref().err().and_then(|e| e.downcast_ref::<hexhail_client::Error>()?.code());
    match code {
        Some(Code::OfferGone | Code::IllegalTransition | Code::RiderBusy) => Ok(()),
        // The market's area may cover only part of the city.
        Some(Code::OutsideServiceArea) => Ok(()),
        _ => outcome,
    }
}

/// Points each car at where its trip needs it, and returns the steps that are due.
fn steer<'a>(cars: &mut [Car], trips: &'a [TripView]) -> Vec<(&'a TripView, &'a DriverId, Step)> {
    cars.iter_mut().for_each(|car| car.goal = None);
    let due = |trip: &'a TripView| {
        let driver = trip.driver_id.as_ref()?;
        let car = cars.get_mut(Car::number_of(driver)?)?;
        let (goal, step) = match trip.status {
            TripStatus::Accepted => (trip.pickup, Step::Arriving),
            TripStatus::Arriving => (trip.pickup, Step::Arrived),
            TripStatus::Arrived => (trip.pickup, Step::Start),
            _ => (trip.dropoff, Step::Complete),
        };
        car.goal = Some(goal);
        // As the rider sees it, and not as the car knows it.
        let seen = trip.driver.as_ref().and_then(|driver| driver.location);
        let there = seen.is_some_and(|at| (at.lat, at.lng) == (goal.lat(), goal.lng()));
        (there || matches!(step, Step::Arriving | Step::Start)).then_some((trip, driver, step))
    };
    trips.iter().filter_map(due).collect()
}

fn profile(name: String, vehicle: Option<&str>) -> Profile {
    Profile { name, vehicle: vehicle.map(str::to_owned), description: None, picture_url: None }
}

async fn take_offer(ops: &Client, driver: &DriverId) -> Result<()> {
    let Some(number) = Car::number_of(driver) else { return Ok(()) };
    let driver = caller(ops, Role::Driver, driver.as_str()).await?;
    if let Some(offer) = driver.offer().await? {
        let vehicle = ["White saloon", "Black estate", "Silver van"][number % 3];
        driver.set_profile(&profile(format!("Demo driver {number}"), Some(vehicle))).await?;
        driver.accept(&offer.id).await?;
    }
    Ok(())
}

async fn hail(ops: &Client, near: Point) -> Result<()> {
    let number = random_range(0..RIDERS);
    let rider = caller(ops, Role::Rider, &format!("demo-rider-{number}")).await?;
    rider.set_profile(&profile(format!("Demo rider {number}"), None)).await?;
    let pickup = near.travel(random_range(0.0..360.0), random_range(0.0..500.0));
    let dropoff = pickup.travel(random_range(0.0..360.0), random_range(500.0..2000.0));
    let quote = rider.quote(&QuoteRequest::between(pickup, dropoff)).await?;
    rider.confirm(&quote.id, None).await?;
    Ok(())
}
