use std::sync::Arc;

use hexhail_protocol::{Code, Point, Span, fare::Multiplier, trip::*};

use crate::{rig::*, trails::drive};

pub async fn a_ride_goes_from_quote_to_completion_with_an_event_for_each_step(rig: &Rig) {
    rig.name(Person::Rider(text("r")), "Rider").await.unwrap();
    rig.name(Person::Driver(text("default"), text("d")), "Driver").await.unwrap();
    let trip = rig.ride("r", "d").await;
    assert_eq!((trip.status, trip.final_amount), (TripStatus::Completed, Some(1150)));
    let names =
        [&trip.rider_profile, &trip.driver_profile].map(|p| p.clone().unwrap().name.clone());
    assert_eq!(names, ["Rider", "Driver"]);
    assert_eq!(rig.reread(&trip).await, trip);
    let record = rig.driver(&trip, "d").await.record;
    assert_eq!((&record.busy, record.trips), (&None, 1));

    use EventKind::*;
    let kinds = [
        TripRequested,
        OfferMade,
        TripAccepted,
        TripArriving,
        TripArrived,
        TripStarted,
        TripCompleted,
    ];
    let logged: Vec<_> = rig.events().await.iter().map(|event| (event.seq, event.kind)).collect();
    assert_eq!(logged, (1..).zip(kinds).collect::<Vec<_>>());
    let after =
        async |after| rig.call(ListEvents { market: text("default"), after, limit: 1 }).await;
    assert_eq!(after(6).await.unwrap()[0].amount, Some(1150));
    assert_eq!(after(u64::MAX).await, Ok(vec![]));
}

pub async fn a_retry_gives_the_first_result_even_after_a_crash(rig: &Rig) {
    let quote = rig.price("r");
    let confirm = rig.save(quote.clone()).await;
    let trip = rig.call(confirm.clone()).await.unwrap();
    let offering = rig.offering(&trip, "d").await;
    let attempt = rig.call(offering.clone()).await.unwrap();
    rig.crash_and_restart().await;
    assert_eq!(rig.call(offering.clone()).await.unwrap(), attempt);

    let accept = Accept { offer: offering.offer, driver: text("d") };
    let accepted = rig.call(accept.clone()).await.unwrap();
    assert_eq!(rig.call(accept).await.unwrap(), accepted);
    for step in [Step::Arriving, Step::Start, Step::Complete] {
        let first = rig.step(&trip, driver("d"), step).await.unwrap();
        assert_eq!(rig.step(&trip, driver("d"), step).await.unwrap(), first);
    }
    assert_eq!(code(rig.step(&trip, driver("d"), Step::Start).await), Code::IllegalTransition);
    assert_eq!(code(rig.cancel(&trip, rider("r")).await), Code::IllegalTransition);
    assert_eq!(
        code(rig.call(Confirm { key: text("new"), ..rig.save(quote).await }).await),
        Code::QuoteUsed
    );

    rig.skip(TTL * 2);
    rig.crash_and_restart().await;
    let fresh = TripId::new(text("default"), rig.node.now(), rig.draw());
    assert_eq!(rig.call(Confirm { trip: fresh, ..confirm.clone() }).await.unwrap().id, trip.id);
    assert_eq!(code(rig.call(Confirm { payment_method: None, ..confirm }).await), Code::KeyReused);
    assert_eq!(rig.events().await.len(), 6);
}

pub async fn a_quote_is_good_once_for_its_rider_until_it_expires(rig: &Rig) {
    let confirm = rig.save(rig.price("r")).await;
    let stolen = Confirm { rider: text("other"), ..confirm.clone() };
    assert_eq!(code(rig.call(stolen).await), Code::NotFound);
    let unsaved = Confirm { quote: rig.price("r").id, ..confirm.clone() };
    assert_eq!(code(rig.call(unsaved).await), Code::NotFound);
    assert_eq!(rig.assert_sound().await.get("quotes"), Some(&1));

    rig.skip(TTL + Span::from_secs(1));
    assert_eq!(code(rig.call(confirm).await), Code::QuoteExpired);
    assert_eq!(rig.assert_sound().await.get("quotes"), None);
}

pub async fn one_rider_confirming_two_quotes_at_once_gets_one_trip(rig: &Rig) {
    let (first, second) = (rig.save(rig.price("r")).await, rig.save(rig.price("r")).await);
    let (won, lost) = match tokio::join!(rig.call(first.clone()), rig.call(second.clone())) {
        (Ok(won), lost) => (won, (second, lost)),
        (lost, won) => (won.unwrap(), (first, lost)),
    };
    assert_eq!(code(lost.1), Code::RiderBusy);
    // The refusal used up neither the key nor the quote.
    rig.cancel(&won, rider("r")).await.unwrap();
    assert_eq!(rig.call(lost.0).await.unwrap().status, TripStatus::Matching);
}

pub async fn a_full_queue_refuses_with_no_capacity(rig: &Rig) {
    let waiting = rig.request("r1").await;
    rig.crash_and_restart().await;
    let confirm = Confirm { queue_max: 1, ..rig.save(rig.price("r2")).await };
    assert_eq!(code(rig.call(confirm.clone()).await), Code::NoCapacity);
    rig.pair(&waiting, "d").await;
    rig.call(confirm).await.unwrap();
}

pub async fn nobody_reads_or_changes_what_is_not_theirs(rig: &Rig) {
    let trip = rig.request("r").await;
    let accept = rig.offer(&trip, "d").await;
    let (offer, thief) = (accept.offer.clone(), text::<hexhail_protocol::DriverId>("other"));
    assert_eq!(
        code(rig.call(Accept { offer: offer.clone(), driver: thief.clone() }).await),
        Code::NotFound
    );
    assert_eq!(code(rig.call(Decline { offer, driver: thief }).await), Code::NotFound);
    let get = async |actor| rig.call(GetTrip { trip: trip.id.clone(), actor }).await;
    assert_eq!(code(get(driver("d")).await), Code::NotFound, "an offer is not yet a trip");

    let accepted = rig.call(accept).await.unwrap().trip;
    let missing = GetTrip { trip: TripId::new(text("default"), rig.node.now(), 0), actor: ops() };
    let missing = rig.call(missing).await;
    for stranger in [rider("other"), rider("d"), driver("other"), driver("r")] {
        assert_eq!(get(stranger.clone()).await, missing);
        assert_eq!(rig.cancel(&trip, stranger.clone()).await, missing);
        assert_eq!(rig.step(&trip, stranger.clone(), Step::Arriving).await, missing);
        assert_eq!(list(rig, Watch::ShardOf(text("default")), stranger, None).await, []);
    }
    let quote = rig.save(rig.price("other")).await.quote;
    assert_eq!(
        rig.call(ChangeDropoff { trip: trip.id.clone(), rider: text("other"), quote }).await,
        missing
    );
    assert_eq!(code(rig.step(&trip, rider("r"), Step::Arriving).await), Code::IllegalTransition);
    assert_eq!(get(rider("r")).await, Ok(accepted));
}

pub async fn a_driver_who_cancels_is_replaced_and_never_sees_by_whom(rig: &Rig) {
    let trip = rig.request("r").await;
    let accept = rig.offer(&trip, "d1").await;
    rig.call(accept.clone()).await.unwrap();
    rig.skip(PATIENCE.budget());
    let trip = rig.cancel(&trip, driver("d1")).await.unwrap();
    assert_eq!((trip.status, &trip.driver), (TripStatus::Matching, &None));
    let left = rig.events().await.pop().unwrap();
    assert_eq!(
        (left.kind, left.reason.as_deref()),
        (EventKind::TripRematching, Some("changed plans"))
    );
    assert_eq!(
        rig.call(rig.offering(&trip, "d1").await).await.unwrap().unmet,
        Some(Unmet::Excluded)
    );
    assert_eq!(
        rig.call(rig.offering(&trip, "r").await).await.unwrap().unmet,
        Some(Unmet::Excluded)
    );

    let trip = rig.pair(&trip, "d2").await;
    assert_eq!(rig.cancel(&trip, driver("d1")).await.unwrap().driver, None);
    assert_eq!(code(rig.call(accept).await), Code::OfferGone);
    assert_eq!(rig.reread(&trip).await, trip);

    let mut quote = rig.price("r2");
    quote.tariff.driver_cancel_ends_trip = true;
    let trip = rig.pair(&rig.call(rig.save(quote).await).await.unwrap(), "d1").await;
    assert_eq!(rig.cancel(&trip, driver("d1")).await.unwrap().status, TripStatus::Cancelled);
}

pub async fn fares_and_fees_follow_the_frozen_tariff(rig: &Rig) {
    let mut quote = rig.price("r");
    (quote.tariff.metered_cap, quote.tariff.per_minute) =
        (Some(Multiplier::from_hundredths(200)), 100);
    let trip = rig.pair(&rig.call(rig.save(quote).await).await.unwrap(), "d").await;
    rig.step(&trip, driver("d"), Step::Arriving).await.unwrap();
    rig.step(&trip, driver("d"), Step::Start).await.unwrap();
    assert_eq!(code(rig.cancel(&trip, rider("r")).await), Code::IllegalTransition);
    rig.skip(Span::from_secs(3600));
    assert_eq!(rig.step(&trip, ops(), Step::Complete).await.unwrap().final_amount, Some(2300));
    assert_eq!(rig.events().await.last().unwrap().operator, Some(text("desk")));

    for (by, late, fee) in [(rider("r"), false, 0), (rider("r"), true, 500), (ops(), true, 0)] {
        let trip = rig.pair(&*rig.request("r").await, "d").await;
        rig.skip(trip.quote.tariff.free_cancellation * u32::from(late));
        let cancelled = rig.cancel(&trip, by.clone()).await.unwrap();
        assert_eq!(cancelled.cancellation.as_ref().map(|c| (c.by, c.fee)), Some((by.party(), fee)));
        assert_eq!(rig.cancel(&trip, by).await, Ok(cancelled));
    }
}

pub async fn a_new_dropoff_needs_a_quote_for_the_whole_ride(rig: &Rig) {
    let trip = rig.pair(&*rig.request("r").await, "d").await;
    let far = Point::new(52.7, 13.405).unwrap();
    let change = async |quote| {
        let quote = rig.save(quote).await.quote;
        rig.call(ChangeDropoff { trip: trip.id.clone(), rider: text("r"), quote }).await
    };
    assert_eq!(code(change(Quote { pickup: far, ..rig.price("r") }).await), Code::Invalid);
    assert_eq!(code(change(Quote { product: text("xl"), ..rig.price("r") }).await), Code::Invalid);
    assert_eq!(code(change(rig.price("r@other")).await), Code::Invalid);
    let quote = Quote {
        dropoff: far,
        amount: 4000,
        estimate_m: 20_000,
        estimate_s: 2700,
        ..rig.price("r")
    };
    let changed = change(quote.clone()).await.unwrap();
    assert_eq!(*changed.quote, quote);
    assert_eq!(change(quote).await, Ok(changed));

    for step in [Step::Arriving, Step::Start, Step::Complete] {
        rig.step(&trip, driver("d"), step).await.unwrap();
    }
    assert_eq!(rig.reread(&trip).await.final_amount, Some(4000));
    assert_eq!(code(change(rig.price("r")).await), Code::IllegalTransition);
}

pub async fn a_new_dropoff_during_the_ride_never_costs_less_than_the_way_driven(rig: &Rig) {
    // The ride is quoted at 1150 for 5 km and 600 s, which is 180 a km above the base of 250.
    let north = |metres: f64| rig.price("r").pickup.travel(0.0, metres);
    for (case, ride_s, fixes, lag_s, dropoff, quoted_m, least, most) in [
        ("back to the pickup after 4 km", 300, 101, 0, north(0.0), 0, 1685, 1730),
        ("stopping here", 300, 101, 0, north(4000.0), 4500, 1060, 1060),
        ("further on", 300, 101, 0, north(9000.0), 10_000, 2050, 2050),
        ("further on, unseen", 900, 0, 0, north(9000.0), 10_000, 2050, 2050),
        ("no trail", 1, 0, 0, north(0.0), 0, 1150, 1150),
        ("an old trail", 10, 2, 60, north(0.0), 0, 1150, 1150),
        ("back from the end, unseen", 900, 0, 0, north(0.0), 0, 1895, 1905),
    ] {
        let trip = rig.pair(&*rig.request("r").await, "d").await;
        for step in [Step::Arriving, Step::Start] {
            rig.step(&trip, driver("d"), step).await.unwrap();
        }
        rig.skip(Span::from_secs(ride_s));
        drive(rig, &trip, "d", fixes).await;
        rig.skip(Span::from_secs(lag_s));
        let (estimate_m, estimate_s) = (quoted_m, quoted_m * 12 / 100);
        let quote =
            rig.save(Quote { dropoff, estimate_m, estimate_s, ..rig.price("r") }).await.quote;
        let change = ChangeDropoff { trip: trip.id.clone(), rider: text("r"), quote };
        let shown = rig.call(change).await.unwrap().quote.amount;
        assert!((least..=most).contains(&shown), "{case}: {shown}");
        let ended = rig.step(&trip, driver("d"), Step::Complete).await.unwrap();
        assert_eq!(ended.final_amount, Some(shown), "{case}");
    }
}

/// Every page, of two trips each.
pub async fn list(rig: &Rig, watch: Watch, actor: Actor, active: Option<bool>) -> Vec<Arc<Trip>> {
    let (mut call, mut all) = (ListTrips { watch, actor, active, before: None, limit: 2 }, vec![]);
    loop {
        let page = rig.call(call.clone()).await.unwrap();
        all.extend(page.trips);
        let Some(next) = page.next else { return all };
        call.before = Some(next);
    }
}

pub async fn lists_page_through_active_and_ended_trips_newest_first(rig: &Rig) {
    let mut all = vec![rig.request("r@zulu").await];
    for (rider, driver) in [("r", "d"), ("r@alpha", "d"), ("r2", "d"), ("r", "d2"), ("r", "d")] {
        all.insert(0, rig.ride(rider, driver).await);
    }
    all.insert(0, rig.pair(&*rig.request("r").await, "d").await);

    for watch in [Watch::ShardOf(text("default")), Watch::Market(text("default"))] {
        for actor in [rider("r"), driver("d"), ops()] {
            for active in [None, Some(true), Some(false)] {
                let mut expected = all.clone();
                expected.retain(|trip| {
                    let anywhere = actor.party() != Party::Driver && watch.covers(trip.id.market());
                    (anywhere || trip.id.market().as_str() == "default")
                        && trip.is_visible_to(&actor)
                        && active.is_none_or(|active| active == trip.status.is_active())
                });
                let listed = list(rig, watch.clone(), actor.clone(), active).await;
                assert!(listed == expected, "{watch:?} {actor:?} {active:?}");
            }
        }
    }
    for limit in [0, PAGE_MAX + 1] {
        let watch = Watch::Market(text("default"));
        let call = ListTrips { watch, actor: ops(), active: None, before: None, limit };
        assert_eq!(code(rig.call(call).await), Code::Invalid);
    }
}

pub async fn any_text_but_a_nul_is_kept_as_it_came(rig: &Rig) {
    for odd in ["NULL", "o'\"\\u0000{,}%\n;--\u{1}é🚕", &"é".repeat(64)] {
        rig.name(Person::Rider(text(odd)), odd).await.unwrap();
        let trip = rig.ride(odd, &odd.replace('é', "è").to_lowercase()).await;
        assert_eq!(trip.rider_profile.as_ref().unwrap().name, odd);
        assert_eq!(list(rig, Watch::ShardOf(text("default")), rider(odd), None).await, [trip]);
    }
    let refusal = rig.name(Person::Rider(text("r")), "a\0b").await.unwrap_err();
    assert_eq!(refusal.detail, "name: must not contain a NUL character");
    let trip = rig.request("r").await.id.clone();
    let reason = Some("x".repeat(TEXT_BYTES_MAX + 1));
    assert_eq!(code(rig.call(Cancel { trip, actor: rider("r"), reason }).await), Code::Invalid);
}
