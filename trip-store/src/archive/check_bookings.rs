//! The invariants of bookings, judged from the stored records alone.

use std::collections::BTreeMap;

use hexhail_protocol::{
    booking::{Booking, BookingStatus::*},
    payment::PaymentId,
    trip::PaymentStatus,
};

use super::Report;
use crate::record::Live;

pub fn check_one(booking: &Booking, report: &mut Report) {
    let Booking { id, status, starts_at, ends_at, expires_at, ended_at, .. } = booking;
    let mut require = |holds, fault| report.require(holds, || format!("{id} ({status}): {fault}"));
    let unanswered = matches!(status, Held | Pending);
    require(starts_at < ends_at, "its span is empty");
    require(expires_at.is_some() == unanswered, "its deadline does not fit");
    require(*status == Confirmed || ended_at.is_none() == unanswered, "its end does not fit");
    let cancelled = matches!(status, Cancelled | Refunded);
    require(booking.cancellation.is_some() == cancelled, "its cancellation does not fit");
    let given_back = booking.payment_status == PaymentStatus::Refunded;
    require(*status != Refunded || given_back, "its payment was not refunded");
}

pub fn check_live(live: &Live, report: &mut Report) {
    let mut in_order: Vec<_> = live.bookings.values().collect();
    in_order.sort_by_key(|booking| booking.starts_at);
    let mut busy_until = BTreeMap::new();
    for booking in in_order {
        let Booking { id, provider, starts_at, ends_at, .. } = &**booking;
        let mut require = |holds, fault| report.require(holds, || format!("{id}: {fault}"));
        let until = busy_until.entry((id.market(), provider)).or_insert(starts_at);
        require(*until <= starts_at, "its provider has another booking at that time");
        *until = ends_at.max(until);
        let owed = live.payments.get(&PaymentId::from(id)).and_then(|payment| payment.owed);
        let is_due = |owed| booking.status == Confirmed && owed == booking.price;
        require(owed.is_none_or(is_due), "what is being charged for it does not fit");
    }
    for (id, listing) in &live.listings {
        let known = live.providers.contains_key(&(id.market().clone(), listing.provider.clone()));
        report.require(known, || format!("{id}: its provider has no record"));
    }
}
