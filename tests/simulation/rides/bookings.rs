//! Riders who book too few providers for the next few seconds, and change their minds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use hexhail_protocol::{
    Code, DriverId, Name, Problem, Span, Timestamp,
    booking::{BookingStatus::*, *},
    id::RiderId,
    store::StoreReply,
    trip::{Actor, Event, EventKind, PAGE_MAX, PaymentMethod, StoreCall, Watch},
};
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::sleep};

use super::{
    app::{App, ops, persist},
    bills::{self, Bill, Bills},
};

/// The last also drives a car, which must get no ride while it is booked.
const PROVIDERS: [&str; 2] = ["guide", "cab-3"];
const RIDERS: [&str; 3] = ["ann", "gus", "hal"];
const HOLD_TTL: Span = Span::from_secs(2);
/// A millisecond costs one minor unit.
const HOURLY_RATE: u64 = 3_600_000;

pub struct Agency {
    app: Arc<App>,
    /// Two of each provider, for the same hours.
    listings: Vec<Arc<Listing>>,
    told: Mutex<BTreeMap<(BookingId, u64), Arc<Booking>>>,
}

impl Agency {
    pub async fn start(app: &Arc<App>, riders: &mut JoinSet<()>) -> Arc<Self> {
        let (now, mut listings) = (app.world.network.now(), Vec::new());
        let draft = ListingRequest {
            kind: Name::known("hourly"),
            lat: 52.52,
            lng: 13.405,
            starts_at: now,
            ends_at: now + Span::from_secs(3600),
            hourly_rate: HOURLY_RATE,
            description: None,
        };
        for provider in PROVIDERS {
            let publish = Publish {
                provider: provider.parse().unwrap(),
                key: None,
                first: ListingId::new(app.market.clone(), now, app.random()),
                currency: Default::default(),
                drafts: vec![draft.clone(); 2],
            };
            listings.extend(app.store(publish).await.unwrap());
        }
        let agency = Arc::new(Self { app: Arc::clone(app), listings, told: Mutex::default() });
        for rider in RIDERS {
            riders.spawn(Arc::clone(&agency).book(rider.parse().unwrap()));
        }
        agency
    }

    fn note(&self, booking: &Arc<Booking>) {
        let mut told = self.told.lock();
        let first = told.entry((booking.id.clone(), booking.version)).or_insert(booking.clone());
        assert_eq!(first, booking, "one version of a booking was told in two ways");
    }

    async fn ask<C>(&self, call: impl Fn() -> C) -> Result<Arc<Booking>, Problem>
    where
        C: StoreCall<Reply = StoreReply<Arc<Booking>>>,
    {
        persist(|| self.app.store(call())).await.inspect(|booking| self.note(booking))
    }

    /// Takes the step after a while, unless it is too late by then.
    async fn step(&self, booking: &Booking, actor: Actor, step: BookingStep, within_ms: u64) {
        sleep(self.app.world.network.millis(0..within_ms)).await;
        let call = MoveBooking { booking: booking.id.clone(), actor, step };
        if let Err(problem) = self.ask(|| call.clone()).await {
            assert_eq!(problem.code, Code::IllegalTransition, "{problem}");
        }
    }

    async fn book(self: Arc<Self>, rider: RiderId) {
        let (app, network) = (&self.app, &self.app.world.network);
        while !app.closing.load(Relaxed) {
            sleep(network.millis(0..1000)).await;
            // Whole seconds, so that many spans only touch.
            let second = network.now().ms() / 1000 + 2 + network.below(10) as i64;
            let starts_at = Timestamp::from_ms(second * 1000);
            // The card is this request's alone, so it shows which request made a booking.
            let card = bills::card(app.random());
            let request = BookingRequest {
                listing_id: self.listings[network.below(self.listings.len())].id.clone(),
                starts_at,
                ends_at: starts_at + Span::from_secs(1 + network.below(3) as u64),
                payment_method: Some(card.clone()),
            };
            let reserve = || Reserve {
                rider: rider.clone(),
                key: card.as_str().parse().unwrap(),
                request: request.clone(),
                booking: BookingId::new(app.market.clone(), network.now(), app.random()),
                hold_ttl: HOLD_TTL,
                max_unanswered: 50,
                barred: None,
            };
            match self.ask(reserve).await {
                Ok(booking) => {
                    assert_eq!((booking.starts_at, booking.ends_at), (starts_at, request.ends_at));
                    self.see_through(&booking).await;
                    if network.chance(0.3) {
                        let again = self.ask(reserve).await.unwrap();
                        assert_eq!(again.id, booking.id, "a retry made a second booking");
                    }
                }
                Err(problem) if problem.code == Code::SlotTaken => {}
                Err(problem) => assert!(starts_at <= network.now(), "{problem}"),
            }
        }
    }

    async fn see_through(&self, booking: &Booking) {
        let network = &self.app.world.network;
        let rider = || Actor::Rider(booking.rider.clone());
        let provider = || Actor::Driver(booking.provider.clone());
        if network.chance(0.1) {
            return;
        }
        let confirm = BookingStep::Confirm { respond_within: HOLD_TTL, payment_method: None };
        self.step(booking, rider(), confirm, network.pick(&[300, 300, 2500])).await;
        let answer = async {
            match network.below(8) {
                0 => {}
                1 => self.step(booking, provider(), BookingStep::Reject, 500).await,
                _ => {
                    self.step(booking, provider(), BookingStep::Accept { buffer: Span::ZERO }, 500)
                        .await
                }
            }
        };
        let regret = async {
            if network.chance(0.4) {
                let actor = [rider(), provider(), ops()][network.below(3)].clone();
                self.step(booking, actor, BookingStep::Cancel { reason: None }, 1500).await;
            }
        };
        tokio::join!(answer, regret);
    }

    /// Every booking, once none waits for an answer, and none for a card that may call it off.
    async fn all(&self) -> Vec<Arc<Booking>> {
        let (app, watch) = (&self.app, Watch::Market(self.app.market.clone()));
        let list =
            ListBookings { watch, actor: ops(), active: None, before: None, limit: PAGE_MAX };
        loop {
            let all = persist(|| app.store(list.clone())).await.unwrap();
            let now = app.world.network.now();
            let undecided = |it: &&Arc<Booking>| {
                let paid = it.payment_status == hexhail_protocol::trip::PaymentStatus::Captured;
                it.expires_at.is_some() || it.status == Confirmed && !paid && now <= it.starts_at
            };
            let Some(open) = all.iter().find(undecided) else { return all };
            let overdue = open.expires_at.is_some_and(|at| now.since(at) > HOLD_TTL);
            assert!(!overdue, "past its deadline: {open:?}");
            sleep(HOLD_TTL.duration()).await;
        }
    }

    /// Holds the bookings as they ended against what was told of them, and prices them.
    pub async fn finish(&self) -> Bills {
        let (all, mut cards) = (self.all().await, BTreeSet::<PaymentMethod>::new());
        let mut bills = Bills::new();
        for booking in &all {
            let card = booking.payment_method.clone().unwrap();
            assert!(cards.insert(card), "a retry made a second booking: {booking:?}");
            let told = self.told.lock();
            let told = told.range((booking.id.clone(), 0)..=(booking.id.clone(), u64::MAX));
            let told: Vec<_> = told.map(|(_, it)| it).collect();
            // A late copy of a request that was refused may take a span that has come free.
            assert!(!told.is_empty() || booking.status == Expired, "nobody knows of {booking:?}");
            let price = booking.window().length().ms();
            for it in &told {
                assert_eq!((it.window(), it.price), (booking.window(), price));
                assert!(it.version <= booking.version, "a write was lost: {it:?}");
            }
            let was_accepted = told.iter().any(|it| it.status == Confirmed);
            assert!(was_accepted || booking.status != Confirmed, "nobody accepted {booking:?}");
            let owed = if booking.status == Confirmed { price } else { 0 };
            // Its provider may have been told only that it has since been cancelled.
            let most = if matches!(booking.status, Cancelled | Refunded) { price } else { owed };
            bills.insert((&booking.id).into(), Bill::new(owed, most));
        }
        all.iter().for_each(|booking| self.note(booking));
        self.app.world.count("bookings", all.len() as u64);
        let kept = all.iter().filter(|booking| booking.status == Confirmed).count();
        assert!(!self.app.calm || all.len() >= 5 && kept > 0, "too few bookings were checked");
        bills
    }

    /// Checks that the log has all that was told, and that no provider ever had two things at once.
    pub fn audit(&self, events: &[Arc<Event>]) {
        let told = self.told.lock();
        let known: BTreeMap<_, _> = told.values().map(|it| (&it.id, it)).collect();
        let (mut taken, mut logged) = (BTreeMap::new(), BTreeMap::new());
        for event in events {
            let of_provider = |(_, (it, _)): &(_, &(&Arc<Booking>, BookingStatus))| {
                Some::<&DriverId>(&it.provider) == event.driver_id.as_ref()
            };
            let Some((id, status)) = event.booking_id.as_ref().zip(event.booking_status) else {
                let booked = taken.iter().filter(of_provider).any(|(_, (_, is))| *is == Confirmed);
                let sent = matches!(event.kind, EventKind::OfferMade | EventKind::TripAccepted);
                assert!(!(sent && booked), "a ride runs into a booking: {event:?}");
                continue;
            };
            logged.insert((id.clone(), event.version.unwrap()), status);
            let booking = *known.get(id).unwrap_or_else(|| panic!("{id} is in no list"));
            if event.kind == EventKind::BookingHeld {
                for (_, (other, _)) in taken.iter().filter(of_provider) {
                    let apart =
                        other.ends_at <= booking.starts_at || booking.ends_at <= other.starts_at;
                    assert!(apart, "two bookings overlap: {booking:?} and {other:?}");
                }
                taken.insert(id, (booking, status));
            } else if !status.takes_time() || event.kind == EventKind::BookingEnded {
                taken.remove(id);
            } else if let Some((_, is)) = taken.get_mut(id) {
                *is = status;
            }
        }
        for (key, booking) in &*told {
            assert_eq!(logged.get(key), Some(&booking.status), "the log lacks {booking:?}");
        }
    }
}
