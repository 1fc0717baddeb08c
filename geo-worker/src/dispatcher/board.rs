//! A market's trips as its dispatcher knows them, mirrored into the matcher. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashMap;
use hexhail_dispatch::{BusyCar, Decision, Matcher, Request, Wait, Zones};
use hexhail_protocol::{
    DriverId, Name, Span, Timestamp,
    nearby::{Hit, Search},
    ping::Vehicle,
    settings::Edition,
    trip::{Event, EventKind, PAGE_MAX, Party, Trip, TripId, TripStatus, Waiting},
};

/// A forecast is written again only when it has moved by this much, and by a fifth.
const ETA_STEP_S: u32 = 30;
/// How many busy cars are looked for round a trip that knows of none.
const BUSY_SOUGHT: u16 = 4;

pub(super) enum News {
    /// A trip from the log, with the event that made it so, or from a snapshot.
    Logged(Arc<Trip>, Option<Arc<Event>>),
    /// It ended while the log was not being read.
    Gone(TripId),
    /// An [`Errand`] is over. `seen` is the trip as the store then had it, if it was reached.
    Done {
        trip: TripId,
        driver: Option<DriverId>,
        seen: Option<Arc<Trip>>,
    },
    /// The store will not give the trip to this driver, who has a booking that it would run into.
    Excluded(TripId, DriverId),
    /// A booking of this driver's is out of the way.
    Unbooked(DriverId),
    Settings,
}

/// What a round has decided for one trip.
pub(super) enum Errand {
    Offer(Pairing),
    GiveUp(Arc<Trip>),
}

pub(super) struct Pairing {
    pub trip: Arc<Trip>,
    pub driver: DriverId,
    pub wants: Vehicle,
    pub pickup_eta: Span,
}

pub(super) struct Board {
    pub matcher: Matcher<TripId>,
    market: Name,
    edition: Arc<Edition>,
    zones: Zones,
    /// One stays until the log says that it has ended, so that older news cannot bring it back.
    trips: BTreeMap<TripId, Entry>,
    /// The trip that each busy driver has, or has been offered.
    holding: HashMap<DriverId, TripId>,
    /// Trips that no car can ever take, since the settings no longer allow what they ask for.
    hopeless: Vec<TripId>,
}

struct Entry {
    trip: Arc<Trip>,
    stage: Stage,
    /// Drivers whom the store has ruled out.
    excluded: Vec<DriverId>,
    /// Those unbooked during the present errand, whose refusal may be older than that.
    unbooked: Vec<DriverId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It needs nothing from the dispatcher.
    Settled,
    Waiting,
    OnErrand,
}

pub(super) fn needs_offer(trip: &Trip) -> bool {
    trip.status == TripStatus::Matching && trip.offer.is_none()
}

fn holder(trip: &Trip) -> Option<&DriverId> {
    let offered = trip.offer.as_ref().and(trip.offered.last());
    offered.or(trip.driver.as_ref()).filter(|_| trip.status.is_active())
}

fn zones_of(edition: &Edition, market: &Name) -> Zones {
    // The store takes no settings whose zones cannot be read.
    edition.settings.market(market.as_str()).and_then(|m| Zones::new(m).ok()).unwrap_or_default()
}

impl Board {
    pub fn new(market: Name, edition: Arc<Edition>) -> Self {
        let matcher =
            Matcher::new(&edition.settings.dispatch, edition.settings.routing_in(&market));
        let (zones, (trips, holding, hopeless)) = (zones_of(&edition, &market), Default::default());
        Self { matcher, market, edition, zones, trips, holding, hopeless }
    }

    pub fn configure(&mut self, edition: Arc<Edition>) {
        self.matcher
            .configure(&edition.settings.dispatch, edition.settings.routing_in(&self.market));
        (self.zones, self.edition) = (zones_of(&edition, &self.market), edition);
    }

    pub fn hear(&mut self, news: News, now: Timestamp) {
        match news {
            News::Logged(trip, event) => {
                if let Some(Event { kind, by, driver_id: Some(driver), .. }) = event.as_deref() {
                    let accepted = (*kind, *by) == (EventKind::TripAccepted, Party::Driver);
                    if accepted
                        || matches!(kind, EventKind::OfferDeclined | EventKind::OfferExpired)
                    {
                        self.matcher.answered(driver, accepted, now);
                    }
                }
                if trip.status.is_active() {
                    self.take(trip, now)
                } else {
                    self.drop(&trip.id, now)
                }
            }
            News::Gone(id) => self.drop(&id, now),
            News::Done { trip, driver, seen } => {
                seen.into_iter().for_each(|seen| self.update(seen, now));
                if let Some(driver) = driver.filter(|driver| !self.holding.contains_key(driver)) {
                    self.matcher.free(&driver, now);
                }
                if let Some(entry) =
                    self.trips.get_mut(&trip).filter(|e| e.stage == Stage::OnErrand)
                {
                    entry.stage = Stage::Settled;
                    entry.unbooked.clear();
                    self.queue(&trip);
                }
            }
            News::Excluded(trip, driver) => {
                let entry = self.trips.get_mut(&trip);
                if let Some(entry) = entry.filter(|entry| !entry.unbooked.contains(&driver)) {
                    entry.excluded.push(driver);
                }
            }
            News::Unbooked(driver) => self.readmit(&driver),
            News::Settings => {}
        }
    }

    fn readmit(&mut self, driver: &DriverId) {
        let mut waiting = Vec::new();
        for (id, entry) in &mut self.trips {
            let was_excluded = entry.excluded.extract_if(.., |it| *it == *driver).count() > 0;
            match entry.stage {
                Stage::OnErrand => entry.unbooked.push(driver.clone()),
                Stage::Waiting if was_excluded => waiting.push(id.clone()),
                _ => {}
            }
        }
        waiting.iter().for_each(|id| self.queue(id));
    }

    /// Takes a trip from one of the store's answers, which may be ahead of the log or behind it.
    pub fn update(&mut self, trip: Arc<Trip>, now: Timestamp) {
        if self.trips.contains_key(&trip.id) {
            self.take(trip, now);
        }
    }

    fn take(&mut self, trip: Arc<Trip>, now: Timestamp) {
        let id = trip.id.clone();
        let mut stage = Stage::Settled;
        if let Some(Entry { trip: old, stage: was, .. }) = self.trips.get(&id) {
            if old.version >= trip.version {
                return;
            }
            let wait =
                |t: &Trip| (needs_offer(t), t.matching_since, t.offered.len(), t.quote.id.clone());
            // A mark must not start the wait afresh.
            if *was == Stage::OnErrand || wait(old) == wait(&trip) {
                stage = *was;
            }
            if let Some(driver) = holder(old).filter(|old| holder(&trip) != Some(old)).cloned() {
                self.let_go(&driver, &id, now);
            }
        }
        if let Some(driver) = holder(&trip) {
            self.holding.insert(driver.clone(), id.clone());
            let vehicle = self.wants(&trip).unwrap_or_default();
            self.matcher.busy(driver.clone(), outlook(&trip, vehicle, now));
        }
        let (excluded, unbooked) =
            self.trips.remove(&id).map(|old| (old.excluded, old.unbooked)).unwrap_or_default();
        self.trips.insert(id.clone(), Entry { trip, stage, excluded, unbooked });
        if stage == Stage::Settled {
            self.queue(&id);
        }
    }

    fn drop(&mut self, id: &TripId, now: Timestamp) {
        self.matcher.forget(id);
        if let Some(driver) = self.trips.remove(id).and_then(|entry| holder(&entry.trip).cloned()) {
            self.let_go(&driver, id, now);
        }
    }

    fn let_go(&mut self, driver: &DriverId, trip: &TripId, now: Timestamp) {
        if self.holding.get(driver) == Some(trip) {
            self.holding.remove(driver);
            self.matcher.free(driver, now);
        }
    }

    /// What the trip's car must be, unless no car that takes offers can be that.
    fn wants(&self, trip: &Trip) -> Option<Vehicle> {
        let (edition, quote) = (&self.edition, &trip.quote);
        edition.settings.product(quote.product.as_str()).filter(|product| !product.self_service)?;
        let product = edition.product_code(&quote.product).ok()?;
        Some(Vehicle { product, tags: edition.tag_set(&quote.tags).ok()? })
    }

    /// Puts a settled trip in the matcher if it needs an offer, and takes it out if not.
    fn queue(&mut self, id: &TripId) {
        let Entry { trip, excluded, .. } = &self.trips[id];
        if !needs_offer(trip) {
            return self.matcher.forget(id);
        }
        if let Some(wants) = self.wants(trip) {
            let rider = trip.rider.as_str().parse().ok();
            let had_it = trip.offered.iter().chain(&trip.quit);
            let request = Request {
                pickup: trip.quote.pickup,
                dropoff: trip.quote.dropoff,
                ride: Span::from_secs(trip.quote.estimate_s.into()),
                wants,
                since: trip.matching_since,
                offers: trip.offers_made,
                barred: had_it.chain(excluded).cloned().chain(rider).collect(),
                queue_zone: self.zones.queue_at(trip.quote.pickup).cloned(),
            };
            self.matcher.wait(id.clone(), request);
        } else {
            self.matcher.forget(id);
            self.hopeless.push(id.clone());
        }
        self.trips.get_mut(id).expect("just read").stage = Stage::Waiting;
    }

    /// When the next round is due, which may be past.
    pub fn next_round(&self) -> Option<Timestamp> {
        if self.hopeless.is_empty() {
            self.matcher.next_round()
        } else {
            Some(Timestamp::default())
        }
    }

    /// Each errand must be answered with [`News::Done`].
    pub fn errands(&mut self, decisions: Vec<Decision<TripId>>, now: Timestamp) -> Vec<Errand> {
        let hopeless = std::mem::take(&mut self.hopeless).into_iter().map(|trip| (trip, None));
        let decided = decisions.into_iter().map(|decision| match decision {
            Decision::Offer { trip, driver, pickup_eta, .. } => (trip, Some((driver, pickup_eta))),
            Decision::Unfulfilled { trip, .. } => (trip, None),
        });
        let errand = |(id, offer): (TripId, Option<(DriverId, Span)>)| {
            let entry = self.trips.get_mut(&id).filter(|entry| entry.stage == Stage::Waiting)?;
            entry.stage = Stage::OnErrand;
            let trip = Arc::clone(&entry.trip);
            Some(match (offer, self.wants(&trip)) {
                (Some((driver, pickup_eta)), Some(wants)) => {
                    Errand::Offer(Pairing { trip, driver, wants, pickup_eta })
                }
                (offer, _) => {
                    offer.iter().for_each(|(driver, _)| self.matcher.free(driver, now));
                    Errand::GiveUp(trip)
                }
            })
        };
        decided.chain(hopeless).filter_map(errand).collect()
    }

    /// What queued riders would notice a change in, and searches among the busy cars for the trips
    /// that know of none in reach.
    pub fn review(&self, now: Timestamp) -> (Vec<Waiting>, Vec<Search>) {
        let (mut marks, mut searches) = (Vec::new(), Vec::new());
        for (id, wait) in self.matcher.waits(now) {
            let trip = &self.trips[&id].trip;
            if let (Wait::NobodyInReach, Some(Vehicle { product, tags })) = (wait, self.wants(trip))
            {
                let radius_mm = self.edition.settings.dispatch.max_radius_m * 1000;
                let (centre, product) = (trip.quote.pickup, Some(product));
                searches.push(Search { centre, radius_mm, limit: BUSY_SOUGHT, product, tags });
            }
            let (queued, eta_s) = match wait {
                Wait::For(span) => (true, Some(whole_seconds(span))),
                Wait::TooLong => (true, None),
                Wait::NobodyInReach => (false, None),
            };
            let moved = match (trip.eta_s, eta_s) {
                (Some(told), Some(eta)) => told.abs_diff(eta) > ETA_STEP_S.max(told / 5),
                (told, eta) => told != eta,
            };
            if (trip.queued != queued || moved) && marks.len() < PAGE_MAX as usize {
                marks.push(Waiting { trip: id, queued, eta_s });
            }
        }
        (marks, searches)
    }

    /// A busy car was found by `search`. Its trip alone says neither where it is nor all its tags.
    pub fn spot(&mut self, search: &Search, hit: Hit, now: Timestamp) {
        if let Some(entry) = self.holding.get(&hit.id).and_then(|trip| self.trips.get(trip)) {
            let vehicle = Vehicle { product: hit.product, tags: search.tags };
            let car = BusyCar { near: hit.point, ..outlook(&entry.trip, vehicle, now) };
            self.matcher.busy(hit.id, car);
        }
    }
}

pub(super) fn whole_seconds(span: Span) -> u32 {
    span.secs().round() as u32
}

fn outlook(trip: &Trip, vehicle: Vehicle, now: Timestamp) -> BusyCar {
    let to_pickup = Span::from_secs(trip.eta_s.unwrap_or(0).into());
    let starts = trip.started_at.unwrap_or((trip.accepted_at.unwrap_or(now) + to_pickup).max(now));
    let free_at = starts + Span::from_secs(trip.quote.estimate_s.into());
    BusyCar { vehicle, near: trip.quote.pickup, dropoff: trip.quote.dropoff, free_at }
}
