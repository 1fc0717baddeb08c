//! Many wishes at once.

use std::collections::BTreeSet;

use futures_util::future::{join_all, select_all};

use crate::{city::*, rack::*, support::*};

/// Riders who take turns at the two gateways, each with their id for the first bike.
async fn crowd(city: &City, count: usize) -> Vec<(User, String)> {
    let rider = async |number: usize| {
        let rider = city.rider(&format!("rider-{number}")).await;
        (rider.through(&city.cluster.urls()[number % 2]), rider.sees(0).await)
    };
    join_all((0..count).map(rider)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_riders_racing_for_one_bike_give_one_hold_and_one_trip() {
    let city = City::of_bikes(&[]).await;
    let bike = city.bike(0).await;
    let riders = crowd(&city, 100).await;
    let holds = join_all(riders.iter().map(|(rider, alias)| rider.hold(alias))).await;
    let (won, lost): (Vec<_>, Vec<_>) =
        holds.iter().zip(&riders).partition(|it| it.0.status == 201);
    assert_eq!(won.len(), 1);
    lost.iter().for_each(|(reply, _)| assert_eq!(reply.refusal(), (409, "vehicle_unavailable")));
    won[0].1.0.release().await;
    city.until_free("bike-0").await;

    let unlock = |(rider, alias): &(User, String)| Box::pin(rider.unlock(&by_vehicle(alias), "k"));
    let mut waiting: Vec<_> = riders.iter().map(unlock).collect();
    while waiting.len() > 1 {
        let refused;
        (refused, _, waiting) = select_all(waiting).await;
        assert_eq!(refused.refusal(), (409, "vehicle_unavailable"));
    }
    let unlock = bike.next_unlock().await;
    let acks = join_all((0..10).map(|_| bike.ack(&unlock))).await;
    let trip = waiting.remove(0).await.expect(201);
    acks.into_iter().for_each(|ack| assert_eq!(ack.expect(200)["trip_id"], trip["id"]));
    assert_eq!(city.trips().await, 1);
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_rider_racing_for_bikes_on_every_worker_ends_with_one_hold() {
    let city = City::of_bikes(&[]).await;
    let (ann, mut aliases, mut owners) = (city.rider("ann").await, Vec::new(), BTreeSet::new());
    for number in 0..20 {
        city.bike(number).await;
        owners.insert(city.owner(&format!("bike-{number}")).await);
        aliases.push(ann.sees(number).await);
    }
    assert_eq!(owners.len(), 3);
    let phones = [ann.through(&city.cluster.urls()[1]), ann.clone()];
    let taps = aliases.iter().flat_map(|alias| phones.iter().map(|phone| phone.hold(alias)));
    join_all(taps).await.into_iter().for_each(|reply| drop(reply.expect(201)));
    until("one hold", async || city.parked().await.len() == 19).await;
    let held = ann.current().await.expect(200);
    let number = aliases.iter().position(|alias| *alias == held["vehicle_id"]).unwrap();
    assert!(!city.parked().await.contains(&format!("bike-{number}")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rider_unlocks_one_vehicle_at_a_time_and_not_once_they_have_hailed_a_car() {
    let city = City::of_bikes(&[]).await;
    let (bike, _, ann) = (city.bike(0).await, city.bike(1).await, city.rider("ann").await);
    let (first, second) = (by_vehicle(&ann.sees(0).await), by_vehicle(&ann.sees(1).await));
    let (reply, unlock) = (ann.unlock(&first, "k"), bike.next_unlock().await);
    assert_eq!(ann.unlock(&second, "k2").await.refusal(), (409, "rider_busy"));
    assert_eq!(ann.unlock(&second, "k").await.refusal(), (422, "key_reused"));

    let hailed = ann.hail(P).await;
    assert_eq!(bike.ack(&unlock).await.refusal(), (409, "unlock_gone"));
    assert_eq!(reply.await.refusal(), (409, "rider_busy"));
    ann.act(&hailed, "cancel").await.expect(200);
    assert_eq!(bike.ack(&unlock).await.refusal(), (409, "unlock_gone"));
    assert_eq!((city.parked().await.len(), city.trips().await), (2, 1));
    assert!(city.events().await.iter().all(|event| event.offer_id.is_none()));
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rider_and_vehicle_agree_on_an_acknowledgement_at_the_deadline() {
    let city = City::of_bikes(&["holds.unlock_ttl=3s"]).await;
    let race = async |number: usize| {
        let (bike, rider) = (city.bike(number).await, city.rider(&format!("r{number}")).await);
        let reply = rider.unlock(&by_vehicle(&rider.sees(number).await), "k");
        let unlock = bike.next_unlock().await;
        let left_ms = unlock["expires_in_ms"].as_u64().unwrap() + 10;
        let wait = std::time::Duration::from_millis(left_ms.saturating_sub(5 * number as u64));
        tokio::time::sleep(wait).await;
        let statuses = (bike.ack(&unlock).await.status, reply.await.status);
        assert!([(200, 201), (409, 504)].contains(&statuses), "{statuses:?}");
        usize::from(statuses.0 == 200)
    };
    let started: usize = join_all((0..20).map(race)).await.into_iter().sum();
    assert_eq!((city.trips().await, city.parked().await.len()), (started, 20 - started));
    city.audit().await;
}
