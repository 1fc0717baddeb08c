//! A new drop-off, and what the trip then costs.

use std::sync::Arc;

use hexhail_dispatch::{fare, meter};
use hexhail_protocol::{Code, Span, trip::*};

use super::{
    Class, Command, check_market,
    entry::Entry,
    refuse, trails,
    trips::{find_own, usable_quote, use_up},
};
use crate::books::{Books, Halt};

/// How far a new drop-off's quote may start from the trip's pickup.
const SAME_PICKUP_M: f64 = 200.0;
/// A trail whose last fix is older than this cannot show that a ride has become shorter.
const SILENCE_MAX: Span = Span::from_secs(30);

impl Command for ChangeDropoff {
    type Output = Arc<Trip>;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Arc<Trip>, Halt> {
        let trip = find_own(books, &self.trip, &Actor::Rider(self.rider.clone()))?;
        let old = &trip.quote;
        if old.id == self.quote {
            return Ok(trip);
        }
        if !trip.status.is_active() {
            let detail = format!("the trip is {}, so its drop-off cannot change", trip.status);
            return refuse(Code::IllegalTransition, detail);
        }
        if old.self_service {
            return refuse(
                Code::IllegalTransition,
                "a self-service trip ends where its rider does",
            );
        }
        check_market("quote_id", self.quote.market(), trip.id.market())?;
        let new = usable_quote(books, &self.quote, &self.rider)?;
        // It prices the whole ride, so it must be of the whole ride.
        if new.pickup.distance_m(old.pickup) > SAME_PICKUP_M {
            return refuse(Code::Invalid, "quote_id: it must start at the trip's pickup");
        }
        if new.product != old.product {
            return refuse(Code::Invalid, format!("quote_id: it must be for {}", old.product));
        }

        let (estimate_m, estimate_s) = route(books, &trip, &new)?;
        let time = Span::from_secs(estimate_s.into());
        let amount = fare::quote_amount(&old.tariff, estimate_m, time);

        use_up(books, &new);
        let mut entry = Entry { amount: Some(amount), ..Entry::new(&trip) };
        let (pickup, tags, tariff) = (old.pickup, old.tags.clone(), old.tariff.clone());
        let quote =
            Quote { pickup, tags, tariff, amount, estimate_m, estimate_s, ..(*new).clone() };
        entry.trip.quote = Arc::new(quote);
        // Withdrawing it would cost the rider this car, since nobody is offered a trip twice.
        let offer = trip.offer.as_ref().and_then(|id| books.live().offers.get(id));
        entry.offer = offer.map(|offer| Offer { dropoff: new.dropoff, ..(**offer).clone() });
        Ok(entry.post(books, EventKind::DropoffChanged, Party::Rider))
    }
}

/// The metres and seconds to charge: the new quote's, unless the ride is already bound to be longer.
fn route(books: &mut Books, trip: &Trip, new: &Quote) -> Result<(u32, u32), Halt> {
    let (old, quoted) = (&*trip.quote, (new.estimate_m, new.estimate_s));
    let onward_m = old.dropoff.distance_m(new.dropoff);
    let goes_further = new.estimate_m >= old.estimate_m.saturating_add(onward_m as u32);
    let Some(started_at) = trip.started_at.filter(|_| !goes_further) else { return Ok(quoted) };

    let longer = if new.estimate_m > old.estimate_m { new } else { old };
    let s_per_m = f64::from(longer.estimate_s) / f64::from(longer.estimate_m.max(1));
    let fixes = trails::of_ride(books, trip)?;
    let (seen, seen_at) = fixes.last().map_or((old.pickup, started_at), |fix| (fix.point, fix.at));
    // The meter leaves out whatever is in doubt.
    let ridden_m = f64::from(meter::distance_m(&fixes)).max(old.pickup.distance_m(seen));
    // Since it was last seen, the car is taken to have covered this share of what was left.
    let (silence, left_m) = (books.now.since(seen_at), seen.distance_m(old.dropoff));
    let share = (silence.secs() / (left_m * s_per_m).max(1.0)).min(1.0);
    let rest_m = (1.0 - share) * seen.distance_m(new.dropoff) + share * (left_m + onward_m);

    let mut least_m = (ridden_m + rest_m) as u32;
    if fixes.is_empty() || silence > SILENCE_MAX {
        least_m = least_m.max(old.estimate_m);
    }
    let least_s = (f64::from(least_m) * s_per_m).round() as u32;
    Ok(if least_m > new.estimate_m { (least_m, least_s.max(new.estimate_s)) } else { quoted })
}
