//! Hexhail's marketplace logic: matching, travel times, fares, surge and zones.
//!
//! It does no I/O and reads no clock. The live dispatcher and the city simulator each hand it the
//! time, fetch what it asks for, and carry out what it decides. For each market they keep:
//!
//! | Type | Holds | After a crash |
//! |---|---|---|
//! | [`Matcher`] | Waiting trips, busy cars, drivers' habits | Told again from the store |
//! | [`Router`] | The road graph, or OSRM's cached answers | Built from the settings |
//! | [`Surge`] | A multiplier for each coarse cell | [`Surge::checkpoint`], [`Surge::resume`] |
//! | [`Occupancy`] | Who is in which of the [`Zones`], in order | Told again by [`Occupancy::apply`] |
//!
//! # Matching
//!
//! Mirror the store with [`Matcher::wait`] (a trip is in `matching` with no open offer),
//! [`Matcher::forget`], [`Matcher::busy`], [`Matcher::free`] and [`Matcher::answered`]. They may be
//! called in the middle of a round. Run one round at a time, once [`Matcher::next_round`] is due:
//!
//! ```text
//! let round = matcher.begin(now);
//! let found = /* a `Found` for each of round.searches(): the nearest free cars */;
//! let shortlist = matcher.shortlist(round, found, &occupancy);
//! let lookup = router.pickups(shortlist.legs(), now);
//! let bodies = /* GET each of lookup.urls(), of which only OSRM has any */;
//! let times = router.finish_pickups(lookup, &bodies, now);
//! for decision in matcher.decide(shortlist, &times, now) { /* claim and offer, or give up */ }
//! ```
//!
//! A decided trip leaves the matcher and an offered car counts as busy. So when the claim or the
//! offer fails, call `free` for the car and `wait` for the trip. [`Matcher::waits`] forecasts the
//! wait of those who are queued. The store enforces `dispatch.max_queue`, at confirm.
//!
//! # Quotes
//!
//! [`Router::route`] and [`Router::finish_route`] give the distance and time,
//! [`Surge::multiplier`] the surge, and [`fare`] the tariff and the amount.
//!
//! # Surge
//!
//! Call [`Surge::request`] for each new trip. Every `surge.interval`, run the searches of
//! [`Surge::survey`], hand their counts to [`Surge::adjust`], and save a checkpoint if it says so.

pub mod assignment;
pub mod fare;
mod matching;
pub mod meter;
mod place;
mod recent;
mod surge;
mod travel;
mod zones;

use hexhail_protocol::settings::{BadSetting, Settings};

pub use self::{
    matching::{BusyCar, Decision, Gauges, Matcher, Request, Round, Shortlist, Unserved, Wait},
    surge::{Surge, SurgeCheckpoint, Survey},
    travel::{Estimate, Leg, Mode, PickupLookup, RouteLookup, Router},
    zones::{Crossing, Occupancy, ZoneEvent, Zones},
};

/// Reads the roads and the zones, which [`Settings::validate`] leaves unread.
pub fn check(settings: &Settings) -> Result<(), BadSetting> {
    Router::new("routing", &settings.routing)?;
    for market in &settings.markets {
        if let Some(own) = &market.routing {
            Router::new(&format!("markets.{}.routing", market.name), own)?;
        }
        Zones::new(market)?;
    }
    Ok(())
}
