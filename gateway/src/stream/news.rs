//! What a driver must be told, to go from the work that they know of to the work that they have.

use hexhail_protocol::{
    Timestamp,
    public::Down,
    ride::{OfferEnd, OfferView, TripBrief},
    trip::OfferStatus,
};

use crate::board::Work;

/// Endings come first, since the driver has one thing at a time.
pub fn between(told: &Work, work: &Work, now: Timestamp) -> Vec<Down> {
    let mut news = Vec::new();
    let (was_open, open) = (told.open_offer(), work.open_offer());
    let same_offer = was_open.map(|offer| &offer.id) == open.map(|offer| &offer.id);
    if let Some(was) = was_open.filter(|_| !same_offer) {
        let ended = work.offer.as_ref().filter(|offer| offer.id == was.id);
        let status = ended.map_or(OfferStatus::Withdrawn, |offer| offer.status);
        // The trip that follows says it.
        if status != OfferStatus::Accepted {
            news.push(Down::OfferGone(OfferEnd { id: was.id.clone(), status }));
        }
    }
    if let Some(trip) = work.trip.as_ref().filter(|_| work.trip != told.trip) {
        news.push(Down::Trip(TripBrief::clone(trip)));
    }
    // An open offer changes when its trip gets a new drop-off.
    if let Some(offer) = open.filter(|offer| open != was_open && now < offer.expires_at) {
        news.push(Down::Offer(OfferView::new(offer, now)));
    }
    news
}

/// What a driver who has just connected need not be told: whatever has ended.
pub fn old(work: &Work) -> Work {
    Work { offer: None, trip: work.trip.clone().filter(|trip| !trip.is_under_way()) }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::trip::{OfferStatus::*, TripStatus};

    use super::*;
    use crate::{
        board::tests::{driven, offer},
        caller::tests::now,
    };

    fn kinds(told: &Work, work: &Work) -> Vec<String> {
        let kind = |down| match down {
            Down::Offer(offer) => format!("offer for {} ms", offer.expires_in_ms),
            Down::OfferGone(end) => format!("{:?}", end.status),
            Down::Trip(trip) => trip.status.to_string(),
            other => panic!("{other:?}"),
        };
        between(told, work, now()).into_iter().map(kind).collect()
    }

    #[test]
    fn a_driver_hears_each_change_once_and_endings_first() {
        let work = |number, status, trip| Work { offer: Some(offer(number, status)), trip };
        let offered = work(1, Open, None);
        let riding = work(1, Accepted, Some(driven(TripStatus::Accepted, 3)));
        let next = work(2, Open, Some(driven(TripStatus::Cancelled, 4)));
        assert!(kinds(&offered, &offered).is_empty());
        assert_eq!(kinds(&offered, &work(1, Expired, None)), ["Expired"]);
        assert_eq!(kinds(&offered, &work(2, Open, None)), ["Withdrawn", "offer for 1000 ms"]);
        assert_eq!(kinds(&offered, &riding), ["accepted"]);
        assert_eq!(kinds(&riding, &next), ["cancelled", "offer for 1000 ms"]);
        assert_eq!(kinds(&old(&riding), &riding), ["accepted"]);
        assert_eq!(kinds(&old(&next), &next), ["offer for 1000 ms"]);
    }
}
