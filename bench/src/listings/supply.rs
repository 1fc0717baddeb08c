//! The providers of `bench listings`: a month of their windows, and the bookings made of them.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use hexhail_client::Client;
use hexhail_protocol::{
    Name, Point, Span, Timestamp,
    auth::Role,
    booking::{BookingRequest, ListingRequest, Window},
    trip::Profile,
};
use rand::{RngExt, seq::IndexedRandom};

use crate::{
    fleet::{City, Random},
    session::caller,
};

const LISTINGS_EACH: u32 = 50;
const PROVIDERS_AT_ONCE: usize = 32;
const DAYS: u32 = 30;
const HALF_HOUR: Span = Span::from_secs(1800);
const DAY: Span = Span::from_secs(86_400);

/// The month that is on offer. It starts at a midnight that no run reaches.
#[derive(Clone, Copy)]
pub struct Month(Timestamp);

impl Month {
    pub fn next() -> Self {
        let day_ms = DAY.ms() as i64;
        Self(Timestamp::from_ms(Timestamp::now().ms() / day_ms * day_ms) + DAY * 3)
    }

    fn window(self, day: u32, from: u32, half_hours: u32) -> Window {
        let starts_at = self.0 + DAY * day + HALF_HOUR * from;
        Window { starts_at, ends_at: starts_at + HALF_HOUR * half_hours }
    }

    /// A shift of 2 to 10 hours by day, or for one in a thousand some days on end.
    fn offered(self, random: &mut Random) -> Window {
        let lengths = if random.random_ratio(1, 1000) { 48..=480 } else { 4..=20 };
        self.window(
            random.random_range(0..DAYS),
            random.random_range(12..=28),
            random.random_range(lengths),
        )
    }

    /// One to four hours by day, or for one in four in the small hours, when hardly anyone is free.
    pub fn wanted(self, random: &mut Random) -> Window {
        let from = if random.random_ratio(1, 4) { 0..=8 } else { 14..=36 };
        self.window(
            random.random_range(0..DAYS),
            random.random_range(from),
            random.random_range(2..=8),
        )
    }
}

pub struct Supply<'a> {
    pub ops: &'a Client,
    pub city: &'a City,
    pub places: &'a [Point],
    pub kinds: &'a [Name],
    pub month: Month,
}

impl Supply<'_> {
    /// Lists `count` windows. Every provider has a profile, and every fourth a confirmed booking.
    pub async fn load(&self, count: u32) -> Result<()> {
        let providers = stream::iter(0..count.div_ceil(LISTINGS_EACH));
        let each =
            |number| self.provider(number, LISTINGS_EACH.min(count - number * LISTINGS_EACH));
        providers.map(each).buffer_unordered(PROVIDERS_AT_ONCE).try_collect().await
    }

    async fn provider(&self, number: u32, listings: u32) -> Result<()> {
        let random = &mut self.city.random(u64::from(number) + 2);
        let provider = caller(self.ops, Role::Driver, &format!("provider-{number}")).await?;
        let profile = Profile {
            name: format!("Provider {number}"),
            vehicle: Some("Black saloon".into()),
            description: None,
            picture_url: Some(format!("https://pictures.example/{number}.jpg")),
        };
        provider.set_profile(&profile).await?;
        let draft = |_| {
            let Window { starts_at, ends_at } = self.month.offered(random);
            let place = self.places.choose(random).expect("there is a place");
            let place =
                place.travel(random.random_range(0.0..360.0), random.random_range(0.0..5.0));
            ListingRequest {
                kind: self.kinds.choose(random).expect("there is a kind").clone(),
                lat: place.lat(),
                lng: place.lng(),
                starts_at,
                ends_at,
                hourly_rate: random.random_range(2000..9000),
                description: None,
            }
        };
        let listed = provider.publish_all((0..listings).map(draft).collect()).await?;
        if let Some(listing) = listed.first().filter(|_| number.is_multiple_of(4)) {
            let rider = caller(self.ops, Role::Rider, &format!("customer-{number}")).await?;
            let request = BookingRequest {
                listing_id: listing.id.clone(),
                starts_at: listing.starts_at + HALF_HOUR,
                ends_at: listing.starts_at + HALF_HOUR * 3,
                payment_method: None,
            };
            let booking = rider.reserve(&"bench".parse()?, &request).await?.id;
            rider.confirm_booking(&booking, None).await?;
            provider.accept_booking(&booking).await?;
        }
        Ok(())
    }
}
