//! Putting a trip and a driver together, which is where nobody may be assigned twice.

use std::sync::Arc;

use hexhail_protocol::{Code, DriverId, Name, trip::*};

use super::{
    Class, Command, bookings, check_move,
    entry::{Entry, bare_event, driver},
    not_found, refuse, trips,
};
use crate::{
    books::{Books, Halt},
    record::Market,
};

impl Command for RaiseEpoch {
    type Output = u64;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<u64, Halt> {
        let market = books.market(&self.market);
        if self.epoch <= market.min_epoch {
            return Ok(market.min_epoch);
        }
        Ok(books.put(Market { min_epoch: self.epoch, ..market }).min_epoch)
    }
}

/// Why nothing may be written under `claim` by a caller of `epoch`.
pub fn flaw(books: &Books, claim: &Claim, epoch: u64, driver: &DriverRecord) -> Option<Unmet> {
    let min_epoch = books.market(&driver.market).min_epoch;
    let flaws = [
        (claim.epoch.min(epoch) < min_epoch, Unmet::Epoch(min_epoch)),
        (driver.busy.is_some(), Unmet::DriverBusy),
        (driver.version != claim.driver_version, Unmet::DriverChanged),
        (claim.deadline <= books.now, Unmet::ClaimExpired),
    ];
    flaws.into_iter().find_map(|(found, flaw)| found.then_some(flaw))
}

pub fn attempt(books: &Books, unmet: Option<Unmet>, trip: Arc<Trip>, claim: &Claim) -> Attempt {
    Attempt { unmet, driver: driver(books, trip.id.market(), &claim.driver), trip, offer: None }
}

impl Command for WriteOffer {
    type Output = Attempt;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Attempt, Halt> {
        let Self { offer: id, claim, .. } = self;
        if id.market() != self.trip.market() {
            return refuse(Code::Invalid, "offer: it must be of the trip's market");
        }
        let trip = trips::find(books, &self.trip)?;
        if trip.offered.contains(&claim.driver)
            && let offer @ Some(_) = books.get::<Offer>(id)?
        {
            return Ok(Attempt { offer, ..attempt(books, None, trip, claim) });
        }
        let record = driver(books, id.market(), &claim.driver);
        let as_seen = trip.version == self.trip_version && trip.offer.is_none();
        let open = trip.status == TripStatus::Matching && books.now < trip.matching_deadline();
        let booked = bookings::is_in_the_way(books, &trip, &claim.driver, self.eta_s);
        let unmet = flaw(books, claim, self.epoch, &record)
            .or((!as_seen || !open).then_some(Unmet::TripChanged))
            .or((booked || !trip.may_go_to(&claim.driver)).then_some(Unmet::Excluded));
        if unmet.is_some() {
            return Ok(attempt(books, unmet, trip, claim));
        }

        let mut entry = Entry::new(&trip);
        let ttl_ends = books.now + trip.patience.offer_ttl;
        entry.offer = Some(Offer {
            id: id.clone(),
            status: OfferStatus::Open,
            trip: trip.id.clone(),
            driver: claim.driver.clone(),
            pickup: trip.quote.pickup,
            dropoff: trip.quote.dropoff,
            eta_s: self.eta_s,
            created_at: books.now,
            expires_at: ttl_ends.min(claim.deadline).min(trip.matching_deadline()),
            ended_at: None,
        });
        let busy = Busy { claim: claim.id, trip: trip.id.clone(), offer: Some(id.clone()) };
        entry.driver = Some(DriverRecord { busy: Some(busy), ..(*record).clone() });
        entry.trip.offer = Some(id.clone());
        entry.trip.offered.push(claim.driver.clone());
        entry.trip.offers_made += 1;
        (entry.trip.queued, entry.trip.eta_s) = (false, self.eta_s);
        let trip = entry.post(books, EventKind::OfferMade, Party::System);
        Ok(Attempt { offer: books.get::<Offer>(id)?, ..attempt(books, None, trip, claim) })
    }
}

pub fn profile(
    books: &mut Books,
    market: &Name,
    id: &DriverId,
) -> Result<Option<Arc<Profile>>, Halt> {
    GetProfile(Person::Driver(market.clone(), id.clone())).decide(books)
}

/// `trip` with `record`'s driver on it, under `claim`.
pub fn pair(
    books: &Books,
    trip: &Trip,
    record: &DriverRecord,
    claim: ClaimId,
    profile: Option<Arc<Profile>>,
) -> Entry {
    let mut entry = Entry::new(trip);
    (entry.trip.status, entry.trip.accepted_at) = (TripStatus::Accepted, Some(books.now));
    (entry.trip.driver, entry.trip.driver_profile) = (Some(record.id.clone()), profile);
    entry.trip.offer = None;
    let busy = Some(Busy { claim, trip: trip.id.clone(), offer: None });
    entry.driver = Some(DriverRecord { busy, ..record.clone() });
    entry
}

impl Command for Assign {
    type Output = Attempt;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Attempt, Halt> {
        let (claim, market) = (&self.claim, self.trip.market());
        let profile = profile(books, market, &claim.driver);
        let (trip, profile) = (trips::find(books, &self.trip)?, profile?);
        if trip.status.is_active() && trip.driver.as_ref() == Some(&claim.driver) {
            return Ok(attempt(books, None, trip, claim));
        }
        check_move(&trip, TripStatus::Accepted, Party::Ops)?;
        if claim.driver.as_str() == trip.rider.as_str() {
            return refuse(Code::Invalid, "driver_id: nobody may drive their own trip");
        }
        if bookings::is_in_the_way(books, &trip, &claim.driver, trip.eta_s) {
            return refuse(Code::DriverBusy, "driver_id: the trip would run into their booking");
        }
        let record = driver(books, market, &claim.driver);
        // The trip's own offer is about to be withdrawn, so it does not make its driver busy.
        let offered = record.busy.as_ref().is_some_and(|busy| busy.trip == trip.id);
        let judged =
            DriverRecord { busy: record.busy.clone().filter(|_| !offered), ..(*record).clone() };
        if let unmet @ Some(_) = flaw(books, claim, claim.epoch, &judged) {
            return Ok(attempt(books, unmet, trip, claim));
        }

        let trip = close(books, trip, OfferStatus::Withdrawn);
        let record = driver(books, market, &claim.driver);
        let mut entry = pair(books, &trip, &record, claim.id, profile);
        (entry.operator, entry.trip.eta_s) = (Some(self.operator.clone()), None);
        let trip = entry.post(books, EventKind::TripAccepted, Party::Ops);
        Ok(attempt(books, None, trip, claim))
    }
}

impl Command for ResolveClaim {
    type Output = Arc<DriverRecord>;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Arc<DriverRecord>, Halt> {
        let record = driver(books, &self.market, &self.claim.driver);
        if record.version != self.claim.driver_version {
            return Ok(record);
        }
        // Our clock and the owner's differ, so only a new version stops a write still on its way.
        let record = books.put(DriverRecord { version: record.version + 1, ..(*record).clone() });
        let event = bare_event(&self.market, books.now, EventKind::ClaimLapsed, Party::System);
        let change = Change { driver: Some(Arc::clone(&record)), ..Change::default() };
        books.log(Event { driver_id: Some(record.id.clone()), ..event }, change);
        Ok(record)
    }
}

/// One of this driver's offers, with its trip and their record.
fn find_own(books: &mut Books, id: &OfferId, owner: &DriverId) -> Result<Answered, Halt> {
    let offer = books.get::<Offer>(id)?.filter(|offer| offer.driver == *owner);
    let offer = offer.ok_or_else(|| not_found("offer"))?;
    let trip = trips::find(books, &offer.trip)?;
    Ok(Answered { trip, offer, driver: driver(books, id.market(), owner) })
}

/// The claim that an offer was written under, if it may still be answered.
fn still_open(books: &Books, Answered { offer, driver, .. }: &Answered) -> Result<ClaimId, Halt> {
    // The deadline decides, whether or not the expiry has had its turn.
    match &driver.busy {
        Some(busy) if busy.offer.as_ref() == Some(&offer.id) && books.now < offer.expires_at => {
            Ok(busy.claim)
        }
        _ => refuse(Code::OfferGone, "the offer is no longer open"),
    }
}

impl Command for Accept {
    type Output = Answered;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Answered, Halt> {
        let profile = profile(books, self.offer.market(), &self.driver);
        let (before, profile) = (find_own(books, &self.offer, &self.driver)?, profile?);
        let Answered { trip, offer, driver } = &before;
        if offer.status == OfferStatus::Accepted && trip.driver.as_ref() == Some(&self.driver) {
            return Ok(before);
        }
        let claim = still_open(books, &before)?;
        check_move(trip, TripStatus::Accepted, Party::Driver)?;

        let mut entry = pair(books, trip, driver, claim, profile);
        let (status, ended_at) = (OfferStatus::Accepted, Some(books.now));
        entry.offer = Some(Offer { status, ended_at, ..(**offer).clone() });
        entry.post(books, EventKind::TripAccepted, Party::Driver);
        find_own(books, &self.offer, &self.driver)
    }
}

impl Command for Decline {
    type Output = Answered;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Answered, Halt> {
        let before = find_own(books, &self.offer, &self.driver)?;
        if before.offer.status == OfferStatus::Declined {
            return Ok(before);
        }
        still_open(books, &before)?;
        lose(books, before.trip, OfferStatus::Declined);
        find_own(books, &self.offer, &self.driver)
    }
}

/// Ends the trip's open offer, if it has one, and frees that driver.
pub fn close(books: &mut Books, trip: Arc<Trip>, status: OfferStatus) -> Arc<Trip> {
    let Some(offer) = trip.offer.as_ref().and_then(|id| books.live().offers.get(id)) else {
        return trip;
    };
    let (kind, by) = match status {
        OfferStatus::Declined => (EventKind::OfferDeclined, Party::Driver),
        OfferStatus::Expired => (EventKind::OfferExpired, Party::System),
        _ => (EventKind::OfferWithdrawn, Party::System),
    };
    let mut entry = Entry::new(&trip);
    entry.trip.offer = None;
    let record = driver(books, trip.id.market(), &offer.driver);
    entry.driver = Some(DriverRecord { busy: None, ..(*record).clone() });
    entry.offer = Some(Offer { status, ended_at: Some(books.now), ..(**offer).clone() });
    entry.post(books, kind, by)
}

/// Ends the trip's offer, and the trip too if that was its last.
fn lose(books: &mut Books, trip: Arc<Trip>, status: OfferStatus) {
    let trip = close(books, trip, status);
    if trip.offers_made >= trip.patience.max_offers {
        trips::give_up(books, trip);
    }
}

pub fn expire(books: &mut Books, id: &OfferId) {
    let live = books.live();
    if let Some(trip) = live.offers.get(id).and_then(|offer| live.trips.get(&offer.trip)).cloned() {
        lose(books, trip, OfferStatus::Expired);
    }
}
