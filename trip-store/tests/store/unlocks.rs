use std::sync::Arc;

use futures_util::future::join_all;
use hexhail_protocol::{
    Code, Span,
    hold::{FindRide, StartRide, Terms},
    trip::*,
};

use crate::rig::*;

/// The write that follows `vehicle`'s acknowledgement of `rider`'s unlock under `key`.
pub async fn starting(rig: &Rig, rider: &str, vehicle: &str, key: &str) -> StartRide {
    let (quote, now) = (rig.price(rider), rig.node.now());
    let (market, driver) = (quote.id.market().clone(), text(vehicle));
    let (key, payment_method) = (text(key), Some(text("card")));
    let terms = Terms { rider: text(rider), key, digest: 7, payment_method };
    let state = rig.call(GetDriver { market: market.clone(), driver }).await.unwrap();
    let (id, driver_version) = (ClaimId(rig.draw() as u64), state.record.version);
    let claim = Claim { id, driver: text(vehicle), driver_version, deadline: now + TTL, epoch: 1 };
    let quote = Quote { id: terms.quote_id(market.clone(), now), self_service: true, ..quote };
    StartRide { trip: TripId::new(market, now, rig.draw()), terms, quote: Arc::new(quote), claim }
}

async fn started(rig: &Rig, calls: Vec<StartRide>) -> usize {
    join_all(calls.into_iter().map(|call| rig.call(call))).await.iter().flatten().count()
}

pub async fn a_vehicle_a_rider_and_a_key_each_start_one_trip_at_once(rig: &Rig) {
    let names: Vec<_> = (0..20).map(|n| format!("n{n}")).collect();
    let one_vehicle = join_all(names.iter().map(|rider| starting(rig, rider, "bike", "k"))).await;
    assert_eq!(started(rig, one_vehicle).await, 1);
    let one_rider = join_all(names.iter().map(|name| starting(rig, "ann", name, name))).await;
    assert_eq!(started(rig, one_rider).await, 1);

    let (first, second) =
        (starting(rig, "bo", "a", "k").await, starting(rig, "bo", "b", "k").await);
    let trip = rig.call(first.clone()).await.unwrap().trip;
    rig.step(&trip, rider("bo"), Step::Complete).await.unwrap();
    rig.crash_and_restart().await;
    assert_eq!(code(rig.call(second).await), Code::KeyReused);
    let again = rig.call(first.clone()).await.unwrap();
    assert_eq!((again.trip.status, &again.driver.busy), (TripStatus::Completed, &None));
    let find = |terms| rig.call(FindRide { market: trip.id.market().clone(), terms });
    assert_eq!(find(first.terms.clone()).await.unwrap(), Some(again.trip));
    assert_eq!(code(find(Terms { digest: 8, ..first.terms }).await), Code::KeyReused);
}

pub async fn no_ride_starts_under_a_lease_that_is_over(rig: &Rig) {
    let call = starting(rig, "ann", "bike", "k").await;
    let market = call.trip.market().clone();
    rig.call(ResolveClaim { market: market.clone(), claim: call.claim.clone() }).await.unwrap();
    assert_eq!(code(rig.call(call).await), Code::Conflict);

    let call = starting(rig, "ann", "bike", "k").await;
    rig.skip(TTL + Span::from_secs(1));
    assert_eq!(code(rig.call(call).await), Code::Conflict);

    rig.call(RaiseEpoch { market, epoch: 2 }).await.unwrap();
    assert_eq!(code(rig.call(starting(rig, "ann", "bike", "k").await).await), Code::Conflict);
    assert!(rig.events().await.iter().all(|event| event.trip_id.is_none()));
}
