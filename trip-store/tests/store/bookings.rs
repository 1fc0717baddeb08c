//! Listings, searches and bookings.

use std::sync::Arc;

use futures_util::future::join_all;
use hexhail_protocol::{
    Code, Point, Problem, Span, Timestamp,
    booking::{BookingStatus::*, *},
    trip::*,
};

use crate::rig::*;

const MINUTE: Span = Span::from_secs(60);
const HOUR: Span = Span::from_secs(3600);
const HOLD: Span = Span::from_secs(600);
pub const CONFIRM: BookingStep =
    BookingStep::Confirm { respond_within: Span::from_secs(86_400), payment_method: None };
pub const ACCEPT: BookingStep = BookingStep::Accept { buffer: Span::from_secs(600) };
pub const CANCEL: BookingStep = BookingStep::Cancel { reason: None };

/// Counted from the rig's start.
pub fn minutes(from: u32, to: u32) -> Window {
    let at = |count| Timestamp::from_ms(START) + MINUTE * count;
    Window { starts_at: at(from), ends_at: at(to) }
}

pub fn hours(from: u32, to: u32) -> Window {
    minutes(60 * from, 60 * to)
}

fn here() -> Point {
    Point::new(52.52, 13.405).unwrap()
}

pub fn publishing(rig: &Rig, provider: &str, windows: &[Window]) -> Publish {
    let draft = |&Window { starts_at, ends_at }: &Window| ListingRequest {
        kind: text("hourly"),
        lat: here().lat(),
        lng: here().lng(),
        starts_at,
        ends_at,
        hourly_rate: 6000,
        description: Some("Quiet, and knows the roads".into()),
    };
    Publish {
        provider: text(provider),
        key: None,
        first: ListingId::new(text("default"), rig.node.now(), rig.draw() << 16),
        currency: text("EUR"),
        drafts: windows.iter().map(draft).collect(),
    }
}

pub async fn publish(rig: &Rig, provider: &str, window: Window) -> Arc<Listing> {
    rig.call(publishing(rig, provider, &[window])).await.unwrap().remove(0)
}

pub fn reserving(rig: &Rig, rider: &str, listing: &Listing, span: Window) -> Reserve {
    let (listing_id, Window { starts_at, ends_at }) = (listing.id.clone(), span);
    let booking = BookingId::new(text("default"), rig.node.now(), rig.draw());
    Reserve {
        rider: text(rider),
        key: text(&booking.to_string()),
        request: BookingRequest {
            listing_id,
            starts_at,
            ends_at,
            payment_method: Some(text("card")),
        },
        booking,
        hold_ttl: HOLD,
        max_unanswered: 50,
        barred: None,
    }
}

pub async fn step(
    rig: &Rig,
    it: &Booking,
    actor: Actor,
    step: BookingStep,
) -> Result<Arc<Booking>, Problem> {
    rig.call(MoveBooking { booking: it.id.clone(), actor, step }).await
}

/// Reserves as `ann`, and goes on as far as `status`.
pub async fn book(
    rig: &Rig,
    listing: &Listing,
    span: Window,
    status: BookingStatus,
) -> Arc<Booking> {
    let mut booking = rig.call(reserving(rig, "ann", listing, span)).await.unwrap();
    for (actor, next) in
        [(rider("ann"), CONFIRM), (Actor::Driver(listing.provider.clone()), ACCEPT)]
    {
        if booking.status != status {
            booking = step(rig, &booking, actor, next).await.unwrap();
        }
    }
    booking
}

async fn reread(rig: &Rig, booking: &Booking) -> Arc<Booking> {
    rig.call(GetBooking { booking: booking.id.clone(), actor: ops() }).await.unwrap()
}

pub async fn search(rig: &Rig, span: Window) -> Vec<FoundListing> {
    let search = ListingSearch {
        centre: here(),
        radius_mm: 1_000_000,
        span,
        kind: None,
        after: None,
        limit: 100,
    };
    let call = SearchListings {
        market: text("default"),
        kinds: vec![text("hourly")],
        searches: vec![search],
    };
    let found = rig.call(call).await.unwrap().remove(0).unwrap().found;
    found.into_iter().map(|(_, listing)| listing).collect()
}

/// Every page, two at a time.
pub async fn list(rig: &Rig, actor: Actor, active: Option<bool>) -> Vec<Arc<Booking>> {
    let mut all = Vec::<Arc<Booking>>::new();
    loop {
        let (watch, before) = (Watch::ShardOf(text("default")), all.last().map(|it| it.id.clone()));
        let call = ListBookings { watch, actor: actor.clone(), active, before, limit: 2 };
        let page = rig.call(call).await.unwrap();
        all.extend(page.iter().take(2).cloned());
        if page.len() <= 2 {
            return all;
        }
    }
}

pub async fn a_booking_goes_from_held_to_its_end_with_an_event_for_each_step(rig: &Rig) {
    rig.name(Person::Rider(text("ann")), "Ann").await.unwrap();
    rig.name(Person::Driver(text("default"), text("p")), "Pat").await.unwrap();
    let listing = publish(rig, "p", hours(48, 56)).await;
    let booking = book(rig, &listing, minutes(3000, 3090), Confirmed).await;
    assert_eq!((booking.status, booking.price, booking.expires_at), (Confirmed, 9000, None));
    let names =
        [&booking.rider_profile, &booking.provider_profile].map(|it| &it.as_ref().unwrap().name);
    assert_eq!(names, ["Ann", "Pat"]);

    rig.skip(HOUR * 50);
    assert_eq!(code(step(rig, &booking, rider("ann"), CANCEL).await), Code::IllegalTransition);
    rig.skip(HOUR * 2);
    assert_eq!(code(step(rig, &booking, ops(), CANCEL).await), Code::IllegalTransition);
    assert_eq!(list(rig, rider("ann"), Some(false)).await[0].status, Confirmed);
    let events = rig.events().await;
    use EventKind::*;
    let kinds: Vec<_> = events.iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [BookingHeld, BookingPending, BookingConfirmed, BookingEnded]);
    assert!(events.iter().all(|event| event.booking_id.as_ref() == Some(&booking.id)));

    rig.skip(HOUR * 6);
    assert_eq!(
        code(rig.call(GetListing { listing: listing.id.clone(), actor: ops() }).await),
        Code::NotFound
    );
    assert!(!rig.assert_sound().await.contains_key("listings"), "an ended listing is forgotten");
}

pub async fn a_hundred_riders_and_one_provider_give_one_booking_across_all_listings(rig: &Rig) {
    let listings = rig.call(publishing(rig, "p", &[hours(24, 40), hours(20, 36)])).await.unwrap();
    let race = (0..100).map(|n| {
        let span = minutes(1500 + n % 50, 1560 + n % 7);
        rig.call(reserving(rig, &format!("r{n}"), &listings[n as usize % 2], span))
    });
    let (won, lost): (Vec<_>, Vec<_>) = join_all(race).await.into_iter().partition(Result::is_ok);
    assert_eq!(won.len(), 1);
    assert!(lost.into_iter().all(|outcome| code(outcome) == Code::SlotTaken));

    rig.crash_and_restart().await;
    let (Window { starts_at, ends_at }, ms) = (won[0].as_ref().unwrap().window(), Span::from_ms(1));
    let reserve = async |starts_at, ends_at| {
        rig.call(reserving(rig, "ann", &listings[1], Window { starts_at, ends_at })).await
    };
    assert_eq!(code(reserve(ends_at - ms, ends_at + HOUR).await), Code::SlotTaken);
    assert_eq!(code(reserve(starts_at - HOUR, starts_at + ms).await), Code::SlotTaken);
    assert_eq!(code(reserve(starts_at - HOUR, ends_at + HOUR).await), Code::SlotTaken);
    reserve(ends_at, ends_at + HOUR).await.unwrap();
    reserve(starts_at - HOUR, starts_at).await.unwrap();
    let other = publish(rig, "q", hours(24, 40)).await;
    book(rig, &other, Window { starts_at, ends_at }, Held).await;
}

pub async fn a_repeated_call_lists_books_and_cancels_nothing_more_even_after_a_crash(rig: &Rig) {
    let keyed = |windows| Publish { key: Some(text("k")), ..publishing(rig, "p", windows) };
    let windows = [hours(24, 30), hours(48, 50)];
    let (listings, bare) =
        (rig.call(keyed(&windows)).await.unwrap(), publishing(rig, "p", &windows));
    let reserve = reserving(rig, "ann", &listings[0], hours(25, 26));
    let fresh = || Reserve {
        key: reserve.key.clone(),
        ..reserving(rig, "ann", &listings[0], hours(25, 26))
    };
    let copies = join_all((0..10).map(|_| rig.call(fresh()))).await;
    assert!(copies.iter().all(|copy| *copy == copies[0]));
    let (booking, unkeyed) = (copies[0].clone().unwrap(), rig.call(bare.clone()).await);

    rig.crash_and_restart().await;
    assert_eq!(
        (rig.call(keyed(&windows)).await.unwrap(), rig.call(bare).await),
        (listings.clone(), unkeyed)
    );
    assert_eq!(code(rig.call(keyed(&windows[..1])).await), Code::KeyReused);
    let longer =
        Reserve { key: reserve.key.clone(), ..reserving(rig, "ann", &listings[0], hours(25, 27)) };
    assert_eq!(code(rig.call(longer).await), Code::KeyReused);
    for (actor, next) in [(rider("ann"), CONFIRM), (driver("p"), ACCEPT), (driver("p"), CANCEL)] {
        let first = step(rig, &booking, actor.clone(), next.clone()).await.unwrap();
        assert_eq!(step(rig, &booking, actor, next).await.unwrap(), first);
    }
    let barred = Some(Code::DriverBlocked.because("since the first copy"));
    assert_eq!(rig.call(Reserve { barred, ..fresh() }).await.unwrap().status, Cancelled);
    let counts = rig.assert_sound().await;
    assert_eq!([counts["listings"], counts["bookings"], counts["events"]], [4, 1, 4]);

    let accepted = book(rig, &listings[0], hours(26, 27), Confirmed).await;
    assert_eq!(step(rig, &accepted, rider("ann"), CONFIRM).await.unwrap(), accepted);
    rig.call(DeleteListing { listing: listings[1].id.clone(), actor: ops() }).await.unwrap();
    for _ in ["deleted", "forgotten"] {
        assert_eq!(rig.call(keyed(&windows)).await.unwrap()[1].id, listings[1].id);
        let found = search(rig, hours(48, 49)).await;
        assert!(found.len() == 1 && found[0].id != listings[1].id, "it came back");
        rig.skip(HOUR * 2);
    }
}

pub async fn a_late_copy_of_a_refused_reservation_makes_at_most_a_free_hold(rig: &Rig) {
    let listing = publish(rig, "p", hours(24, 30)).await;
    let first = book(rig, &listing, hours(25, 26), Held).await;
    let call = reserving(rig, "bo", &listing, hours(25, 26));
    assert_eq!(code(rig.call(call.clone()).await), Code::SlotTaken);
    step(rig, &first, rider("ann"), CANCEL).await.unwrap();

    let late = rig.call(call).await.unwrap();
    assert_eq!((late.status, late.payment_status), (Held, PaymentStatus::None));
    assert_eq!(list(rig, rider("bo"), Some(true)).await[0], late);
    rig.skip(HOLD + MINUTE);
    assert_eq!(reread(rig, &late).await.status, Expired);
}

pub async fn only_the_right_party_moves_a_booking_and_only_in_order(rig: &Rig) {
    let listing = publish(rig, "p", hours(24, 40)).await;
    let booking = book(rig, &listing, hours(25, 26), Held).await;
    let refusal = async |actor, next| code(step(rig, &booking, actor, next).await);
    assert_eq!(refusal(driver("p"), ACCEPT).await, Code::IllegalTransition);
    assert_eq!(refusal(driver("p"), CONFIRM).await, Code::IllegalTransition);
    for stranger in [rider("p"), driver("ann")] {
        assert_eq!(refusal(stranger.clone(), CANCEL).await, Code::NotFound);
        assert_eq!(list(rig, stranger.clone(), None).await, []);
        let delete = DeleteListing { listing: listing.id.clone(), actor: stranger };
        assert_eq!(code(rig.call(delete).await), Code::NotFound);
    }
    step(rig, &booking, rider("ann"), CONFIRM).await.unwrap();
    assert_eq!(refusal(rider("ann"), ACCEPT).await, Code::IllegalTransition);
    assert_eq!(
        step(rig, &booking, driver("p"), BookingStep::Reject).await.unwrap().status,
        Rejected
    );
    assert_eq!(refusal(driver("p"), ACCEPT).await, Code::IllegalTransition);
    assert_eq!(refusal(rider("ann"), CANCEL).await, Code::IllegalTransition);

    for (who, span) in
        [("p", hours(25, 26)), ("r", hours(23, 25)), ("r", hours(39, 41)), ("r", hours(26, 26))]
    {
        assert_eq!(code(rig.call(reserving(rig, who, &listing, span)).await), Code::Invalid);
    }
    let begun = book(rig, &listing, hours(25, 26), Confirmed).await;
    rig.skip(HOUR * 25);
    assert_eq!(step(rig, &begun, ops(), CANCEL).await.unwrap().status, Cancelled);
}

pub async fn what_nobody_answers_runs_out_by_the_writers_clock_and_frees_its_span(rig: &Rig) {
    let listing = publish(rig, "p", hours(0, 100)).await;
    let held = book(rig, &listing, hours(50, 51), Held).await;
    let pending = book(rig, &listing, hours(51, 52), Pending).await;
    let imminent = book(rig, &listing, hours(2, 3), Pending).await;
    let statuses = async || {
        let all = join_all([&held, &pending, &imminent].map(|it| reread(rig, it))).await;
        all.iter().map(|booking| booking.status).collect::<Vec<_>>()
    };
    rig.skip(MINUTE * 5);
    assert_eq!(statuses().await, [Held, Pending, Pending]);
    assert_eq!(search(rig, hours(50, 51)).await, []);
    rig.crash_and_restart().await;
    rig.skip(MINUTE * 5);
    assert_eq!(code(step(rig, &held, rider("ann"), CONFIRM).await), Code::IllegalTransition);
    assert_eq!(search(rig, hours(50, 51)).await.len(), 1);
    rig.skip(HOUR * 2);
    assert_eq!(statuses().await, [Expired, Pending, Expired]);
    rig.skip(HOUR * 22);
    assert_eq!(code(step(rig, &pending, driver("p"), ACCEPT).await), Code::IllegalTransition);
    assert_eq!(statuses().await, [Expired; 3]);
    book(rig, &listing, hours(50, 52), Confirmed).await;
}

pub async fn a_search_sees_every_acknowledged_write_and_a_changed_listing_keeps_its_bookings(
    rig: &Rig,
) {
    let listings = rig.call(publishing(rig, "p", &[hours(24, 30), hours(26, 34)])).await.unwrap();
    let prices = async |span| search(rig, span).await.iter().map(|it| it.price).collect::<Vec<_>>();
    assert_eq!(
        (prices(hours(26, 28)).await, prices(hours(25, 31)).await),
        (vec![12_000; 2], vec![])
    );
    let booking = book(rig, &listings[0], hours(27, 28), Confirmed).await;
    assert_eq!((prices(hours(26, 28)).await, prices(hours(28, 29)).await), (vec![], vec![6000; 2]));

    let (listing, actor) = (listings[0].id.clone(), driver("p"));
    let patch = ListingPatch {
        hourly_rate: Some(100),
        ends_at: Some(hours(0, 40).ends_at),
        ..Default::default()
    };
    rig.call(EditListing { listing: listing.clone(), actor: actor.clone(), patch }).await.unwrap();
    rig.name(Person::Driver(text("default"), text("p")), "Pat").await.unwrap();
    for _ in 0..2 {
        assert_eq!((prices(hours(33, 36)).await, prices(hours(27, 36)).await), (vec![300], vec![]));
        assert_eq!(search(rig, hours(33, 36)).await[0].provider.name.as_deref(), Some("Pat"));
        rig.crash_and_restart().await;
    }
    for _ in 0..2 {
        rig.call(DeleteListing { listing: listing.clone(), actor: actor.clone() }).await.unwrap();
    }
    assert_eq!(
        code(rig.call(reserving(rig, "bo", &listings[0], hours(24, 25))).await),
        Code::NotFound
    );
    assert_eq!(
        (prices(hours(27, 28)).await, reread(rig, &booking).await),
        (vec![], booking.clone())
    );
    step(rig, &booking, rider("ann"), CANCEL).await.unwrap();
    assert_eq!(prices(hours(27, 28)).await, [6000]);
}

pub async fn no_driver_gets_a_trip_that_would_run_into_their_confirmed_booking(rig: &Rig) {
    // The ride takes 11 minutes with its pickup, and 10 more are kept clear.
    for (id, from, status, unmet) in [
        ("soon", 20, Confirmed, Some(Unmet::Excluded)),
        ("later", 30, Confirmed, None),
        ("undecided", 20, Pending, None),
    ] {
        book(rig, &*publish(rig, id, hours(0, 5)).await, minutes(from, 120), status).await;
        let attempt = rig.call(rig.offering(&*rig.request(&format!("for {id}")).await, id).await);
        assert_eq!(attempt.await.unwrap().unmet, unmet, "{id}");
    }
    let trip = rig.request("r").await;
    assert!(rig.driver(&trip, "undecided").await.offer.is_some());
    let undecided = list(rig, driver("undecided"), None).await.remove(0);
    step(rig, &undecided, driver("undecided"), ACCEPT).await.unwrap();
    assert_eq!(rig.driver(&trip, "undecided").await.record.busy, None, "the offer is withdrawn");

    rig.skip(MINUTE * 30);
    let claim = rig.claim(&trip, "soon").await;
    let assign = Assign { trip: trip.id.clone(), operator: text("desk"), claim };
    assert_eq!(code(rig.call(assign).await), Code::DriverBusy);
    rig.skip(MINUTE * 90);
    rig.ride("afterwards", "soon").await;
}

pub async fn lists_page_through_bookings_and_listings_newest_first(rig: &Rig) {
    let listings = rig.call(publishing(rig, "p", &[hours(24, 40); 3])).await.unwrap();
    let mut made = Vec::new();
    for hour in 24..31 {
        let booking = book(rig, &listings[0], hours(hour, hour + 1), Held).await;
        let ended = if hour % 2 == 0 {
            step(rig, &booking, rider("ann"), CANCEL).await
        } else {
            Ok(booking)
        };
        made.insert(0, ended.unwrap());
    }
    for actor in [rider("ann"), driver("p"), ops()] {
        for active in [None, Some(true), Some(false)] {
            let mut wanted = made.clone();
            wanted.retain(|it| active.is_none_or(|active| active == (it.status == Held)));
            assert_eq!(list(rig, actor.clone(), active).await, wanted);
        }
    }
    let before = Some(listings[2].id.clone());
    let own = ListListings { market: text("default"), provider: text("p"), before, limit: 5 };
    assert_eq!(rig.call(own).await.unwrap(), [listings[1].clone(), listings[0].clone()]);
}

pub async fn nobody_has_more_listings_or_bookings_than_their_bound(rig: &Rig) {
    let hundred: Vec<_> = (24..124).map(|hour| hours(hour, hour + 1)).collect();
    let mut listings = Vec::new();
    while listings.len() < LISTINGS_PER_PROVIDER_MAX {
        listings.extend(rig.call(publishing(rig, "p", &hundred)).await.unwrap());
    }
    assert_eq!(code(rig.call(publishing(rig, "p", &hundred[..1])).await), Code::Conflict);
    rig.call(DeleteListing { listing: listings[0].id.clone(), actor: ops() }).await.unwrap();
    let mut longest = publishing(rig, "p", &hundred[..1]);
    longest.drafts[0].description = Some("\"".repeat(TEXT_BYTES_MAX + 1));
    assert_eq!(code(rig.call(longest.clone()).await), Code::Invalid);
    longest.drafts[0].description.as_mut().unwrap().pop();
    rig.call(longest).await.unwrap();

    let listing = publish(rig, "q", hours(24, 48)).await;
    let minute =
        |rider: &str, n| rig.call(reserving(rig, rider, &listing, minutes(1440 + n, 1441 + n)));
    let all = (0..BOOKINGS_PER_PERSON_MAX as u32).map(|n| minute(&format!("r{}", n / 50), n));
    let all: Vec<_> = join_all(all).await.into_iter().map(Result::unwrap).collect();
    assert!(minute("late", 600).await.unwrap_err().detail.contains("500 bookings"));
    step(rig, &all[0], ops(), CANCEL).await.unwrap();
    assert!(minute("r1", 600).await.unwrap_err().detail.contains("bookings.max_unanswered"));
    minute("r0", 600).await.unwrap();
}

pub async fn no_provider_crowds_the_index_by_overlaps_or_the_shard_by_deleting(rig: &Rig) {
    rig.call(publishing(rig, "p", &[hours(24, 48); LISTINGS_AT_ONCE_MAX])).await.unwrap();
    assert_eq!(code(rig.call(publishing(rig, "p", &[hours(47, 49)])).await), Code::Conflict);
    let listing = publish(rig, "p", hours(48, 49)).await.id.clone();
    let patch = ListingPatch { starts_at: Some(hours(47, 49).starts_at), ..Default::default() };
    assert_eq!(code(rig.call(EditListing { listing, actor: ops(), patch }).await), Code::Conflict);

    let fifty = || rig.call(publishing(rig, "q", &[hours(24, 48); 50]));
    for _ in 0..2 * LISTINGS_PER_PROVIDER_MAX / 50 {
        let delete =
            |it: Arc<Listing>| rig.call(DeleteListing { listing: it.id.clone(), actor: ops() });
        join_all(fifty().await.unwrap().into_iter().map(delete)).await;
    }
    assert!(fifty().await.unwrap_err().detail.contains("deleted in the last hour"));
}

pub async fn no_rider_keeps_providers_held_for_ever_or_for_years(rig: &Rig) {
    let year = 366 * 24;
    let listing = publish(rig, "p", hours(24, 3 * year)).await;
    let hold = |rider: &str, span| rig.call(reserving(rig, rider, &listing, span));
    hold("bo", hours(year, 2 * year)).await.unwrap();
    assert!(hold("bo", hours(30, 31)).await.unwrap_err().detail.contains("366d in all"));

    for _ in 0..6 {
        // Holds that run at the same time count once, and a short one hides no long one.
        hold("ann", hours(50, 51)).await.unwrap();
        rig.skip(MINUTE * 9);
        let brief = hold("ann", hours(51, 52)).await.unwrap();
        step(rig, &brief, rider("ann"), CANCEL).await.unwrap();
        rig.skip(MINUTE * 2);
    }
    assert!(hold("ann", hours(50, 51)).await.unwrap_err().detail.contains("may hold again at"));
    hold("cy", hours(50, 51)).await.unwrap();
    rig.skip(HOUR * 6);
    for hour in 50..60 {
        let booking = hold("ann", hours(hour, hour + 1)).await.unwrap();
        rig.skip(MINUTE * 9);
        step(rig, &booking, rider("ann"), CONFIRM).await.unwrap();
        step(rig, &booking, driver("p"), ACCEPT).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_database_itself_refuses_an_overlap_and_the_check_finds_one() {
    let rig = Rig::start(Site::postgres()).await;
    let listings = rig.call(publishing(&rig, "p", &[hours(24, 40); 2])).await.unwrap();
    book(&rig, &listings[0], hours(25, 26), Confirmed).await;
    book(&rig, &listings[1], hours(26, 27), Held).await;
    let damage = "update bookings set ends_at = ends_at + '1ms'";
    assert!(rig.site.sql(damage).unwrap_err().to_string().contains("bookings_never_overlap"));
    rig.site.sql("alter table bookings drop constraint bookings_never_overlap").unwrap();
    rig.site.sql(damage).unwrap();
    let faults = hexhail_trip_store::check(rig.contents().await).await.unwrap().faults;
    assert!(faults.len() == 1 && faults[0].contains("another booking"), "{faults:?}");
}
