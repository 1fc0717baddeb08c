//! A ride of a new rider with a new driver, so far from all others that the offer can only be theirs.

use std::time::Duration;

use anyhow::{Context, Result};
use hexhail_client::{Client, Error};
use hexhail_protocol::{
    Point,
    auth::Role,
    ping::{Duty, Ping},
    ride::{OfferView, QuoteRequest},
    trip::Step,
};
use tokio::time::{sleep, timeout};

use crate::session::caller;

const OFFER_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_EVERY: Duration = Duration::from_millis(50);

pub struct Ride {
    pub driver: Client,
    pub offer: OfferView,
}

impl Ride {
    /// Takes it as far as the offer. Each `spot` is a degree from the next, on the equator.
    pub async fn offered(ops: &Client, id: &str, spot: u8) -> Result<Self> {
        let place = Point::new(0.5, f64::from(spot) - 128.0)?;
        let driver = caller(ops, Role::Driver, id).await?;
        let rider = caller(ops, Role::Rider, &format!("rider-{id}")).await?;
        driver.ping(&Ping::at_point(place)).await?;
        let quote = rider.quote(&QuoteRequest::between(place, place)).await?;
        rider.confirm(&quote.id, None).await?;
        let poll = async {
            loop {
                sleep(POLL_EVERY).await;
                if let Some(offer) = driver.offer().await.transpose() {
                    return offer;
                }
            }
        };
        let offer = timeout(OFFER_TIMEOUT, poll).await.context("no offer came")??;
        Ok(Self { driver, offer })
    }

    pub async fn accept(&self) -> Result<(), Error> {
        self.driver.accept(&self.offer.id).await.map(drop)
    }

    /// Drives it to its end, and ends the driver's shift.
    pub async fn finish(&self) -> Result<(), Error> {
        for step in [Step::Arriving, Step::Start, Step::Complete] {
            self.driver.take_step(&self.offer.trip_id, step).await?;
        }
        let last = Ping { duty: Duty::Offline, ..Ping::at_point(self.offer.dropoff) };
        self.driver.ping(&last).await.map(drop)
    }
}
