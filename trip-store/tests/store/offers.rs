use futures_util::future::join_all;
use hexhail_protocol::{Code, Span, trip::*};

use crate::rig::*;

pub async fn two_hundred_riders_and_one_driver_give_one_accepted_trip(rig: &Rig) {
    let prepare = async |n| rig.offering(&*rig.request(&format!("r{n}")).await, "d").await;
    let offerings = join_all((0..200).map(prepare)).await;
    let race = async |offering: WriteOffer| {
        let accept = Accept { offer: offering.offer.clone(), driver: text("d") };
        (rig.call(offering).await.unwrap().unmet, rig.call(accept).await.is_ok())
    };
    let outcomes = join_all(offerings.into_iter().map(race)).await;
    let count = |outcome| outcomes.iter().filter(|seen| **seen == outcome).count();
    assert_eq!((count((None, true)), count((Some(Unmet::DriverBusy), false))), (1, 199));
}

pub async fn cancel_and_accept_together_never_leave_a_busy_driver(rig: &Rig) {
    let race = async |n: u32| {
        let (r, d) = (format!("r{n}"), format!("d{n}"));
        let trip = rig.request(&r).await;
        let accept = rig.offer(&trip, &d).await;
        let cancel = async {
            // Half the cancels set off a little later.
            if n.is_multiple_of(2) {
                rig.reread(&trip).await;
            }
            rig.cancel(&trip, rider(&r)).await.unwrap()
        };
        let (cancelled, accepted) = tokio::join!(cancel, rig.call(accept));
        assert_eq!(cancelled.driver.is_some(), accepted.is_ok());
        assert_eq!(rig.reread(&trip).await.status, TripStatus::Cancelled);
        assert_eq!(rig.driver(&trip, &d).await.record.busy, None);
        accepted.is_ok()
    };
    let accepted = join_all((0..200).map(race)).await;
    assert!(accepted.contains(&true) && accepted.contains(&false));
}

pub async fn a_late_accept_loses_and_the_last_lost_offer_ends_the_trip(rig: &Rig) {
    let trip = rig.request("r").await;
    let late = rig.offer(&trip, "d1").await;
    assert_eq!(rig.driver(&trip, "d1").await.offer.unwrap().id, late.offer);
    rig.skip(TTL);
    assert_eq!(code(rig.call(late).await), Code::OfferGone);
    assert_eq!(rig.driver(&trip, "d1").await.record.busy, None);

    for (id, status) in [("d2", TripStatus::Matching), ("d3", TripStatus::Unfulfilled)] {
        let accept = rig.offer(&*rig.reread(&trip).await, id).await;
        let decline = Decline { offer: accept.offer.clone(), driver: text(id) };
        let declined = rig.call(decline.clone()).await.unwrap();
        assert_eq!((declined.trip.status, &declined.driver.busy), (status, &None));
        assert_eq!(rig.call(decline).await, Ok(declined));
        assert_eq!(code(rig.call(accept).await), Code::OfferGone);
    }
}

pub async fn no_trip_stays_in_matching_past_its_budget(rig: &Rig) {
    let trip = rig.request("r").await;
    rig.skip(Span::from_ms(PATIENCE.budget().ms() - TTL.ms() / 2));
    rig.offer(&trip, "d").await;
    rig.crash_and_restart().await;
    let watch = Watch::Market(text("default"));
    let follow = async |after| {
        rig.call(Follow { watch: watch.clone(), after, wait: Span::from_secs(1) }).await.unwrap()
    };
    let mut feed = follow(None).await;
    rig.skip(TTL / 2);
    // Only the writer's own clock is left to notice.
    while feed.reset || feed.changes.is_empty() {
        feed = follow(Some(feed.cursor)).await;
    }
    let kinds: Vec<_> =
        feed.changes.iter().map(|change| change.event.as_ref().unwrap().kind).collect();
    assert_eq!(kinds, [EventKind::OfferExpired, EventKind::TripUnfulfilled]);
    assert_eq!(rig.driver(&trip, "d").await.record.busy, None);
}

pub async fn a_dispatcher_that_wakes_late_commits_nothing(rig: &Rig) {
    let (market, trip) = (|| text("default"), rig.request("r").await);
    let unmet = async |offering: WriteOffer| rig.call(offering).await.unwrap().unmet;

    let offering = rig.offering(&trip, "d").await;
    let resolve = ResolveClaim { market: market(), claim: offering.claim.clone() };
    let freed = rig.call(resolve.clone()).await.unwrap();
    assert_eq!(rig.call(resolve).await, Ok(freed));
    assert_eq!(unmet(offering).await, Some(Unmet::DriverChanged));

    let offering = rig.offering(&trip, "d").await;
    rig.skip(TTL * 2);
    assert_eq!(unmet(offering).await, Some(Unmet::ClaimExpired));

    let trips = vec![Waiting { trip: trip.id.clone(), queued: true, eta_s: Some(400) }];
    let mark = MarkWaiting { market: market(), epoch: 1, trips };
    let marked = rig.call(mark.clone()).await.unwrap();
    assert_eq!(rig.call(mark.clone()).await.unwrap(), marked);
    assert_eq!(unmet(rig.offering(&trip, "d").await).await, Some(Unmet::TripChanged));
    let give_up = |trip_version, epoch| GiveUp { trip: trip.id.clone(), trip_version, epoch };
    assert!(rig.call(give_up(trip.version, 1)).await.unwrap().queued);

    assert_eq!(rig.call(RaiseEpoch { market: market(), epoch: 2 }).await, Ok(2));
    rig.crash_and_restart().await;
    assert_eq!(rig.call(RaiseEpoch { market: market(), epoch: 1 }).await, Ok(2));
    let old_claim = WriteOffer { epoch: 2, ..rig.offering(&marked[0], "d").await };
    let claim = Claim { epoch: 2, ..old_claim.claim.clone() };
    assert_eq!(
        unmet(WriteOffer { epoch: 1, claim, ..old_claim.clone() }).await,
        Some(Unmet::Epoch(2))
    );
    assert_eq!(unmet(old_claim).await, Some(Unmet::Epoch(2)));
    assert_eq!(code(rig.call(mark).await), Code::Conflict);
    assert_eq!(code(rig.call(give_up(marked[0].version, 1)).await), Code::Conflict);
    assert_eq!(rig.reread(&trip).await, marked[0]);
    assert_eq!(
        rig.call(give_up(marked[0].version, 2)).await.unwrap().status,
        TripStatus::Unfulfilled
    );
}

pub async fn an_assignment_withdraws_the_open_offer(rig: &Rig) {
    let assigning = async |trip: &Trip, id| Assign {
        trip: trip.id.clone(),
        operator: text("desk"),
        claim: rig.claim(trip, id).await,
    };
    let (first, second) = (rig.request("r1").await, rig.request("r2").await);
    let accept = rig.offer(&first, "d1").await;
    assert_eq!(
        rig.call(assigning(&second, "d1").await).await.unwrap().unmet,
        Some(Unmet::DriverBusy)
    );
    assert_eq!(code(rig.call(assigning(&first, "r1").await).await), Code::Invalid);

    let assign = assigning(&first, "d2").await;
    let assigned = rig.call(assign.clone()).await.unwrap();
    assert_eq!((assigned.unmet, &assigned.trip.driver), (None, &Some(text("d2"))));
    assert_eq!(rig.call(assign).await, Ok(assigned));
    assert_eq!(code(rig.call(accept).await), Code::OfferGone);
    assert_eq!(code(rig.call(assigning(&first, "d1").await).await), Code::IllegalTransition);

    rig.offer(&second, "d1").await;
    assert_eq!(rig.call(assigning(&second, "d1").await).await.unwrap().unmet, None);
}

pub async fn a_checkpoint_is_replaced_only_by_whoever_saw_it_last(rig: &Rig) {
    let save = async |replaces, value: &str| {
        let (market, name, value) = (text("default"), text("surge"), value.into());
        rig.call(SaveCheckpoint { market, name, epoch: 1, replaces, value }).await
    };
    let load = async || {
        let kept = rig.call(LoadCheckpoint { market: text("default"), name: text("surge") }).await;
        kept.unwrap().map(|kept| kept.value.clone())
    };
    let largest = "é".repeat(CHECKPOINT_BYTES_MAX / 2);
    assert_eq!(load().await, None);
    assert_eq!((save(0, &largest).await, save(0, &largest).await), (Ok(1), Ok(1)));
    assert_eq!(code(save(0, "other").await), Code::Conflict);
    assert_eq!(code(save(1, &format!("{largest}!")).await), Code::Invalid);
    rig.crash_and_restart().await;
    assert!(load().await == Some(largest));

    assert_eq!(save(1, "small").await, Ok(2));
    rig.call(RaiseEpoch { market: text("default"), epoch: 2 }).await.unwrap();
    assert_eq!(code(save(2, "late").await), Code::Conflict);
    assert_eq!(load().await.as_deref(), Some("small"));
}
