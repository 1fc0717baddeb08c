use std::sync::Arc;

use hexhail_protocol::{
    hold::{Acknowledge, LockVehicle, Pending, PlaceHold, StartRide, Terms},
    keeper::Step,
    ping::{Duty, Vehicle},
    ring::Handoff,
    settings,
    trip::{ClaimId, DriverRecord, UnlockId},
};

use super::*;
use crate::{claims::tests::*, handoff::Parcel};

fn after(secs: u64) -> Timestamp {
    now() + Span::from_secs(secs)
}

fn park(holdings: &mut Holdings, id: &DriverId, duty: Duty) {
    let product = holdings.edition.product_code(&Name::known("bike")).unwrap();
    ping_as(holdings, id, duty, Vehicle { product, ..Vehicle::default() });
}

fn owner_and_bike() -> (Holdings, DriverId) {
    let (mut owner, bike) = (worker("w1", &["w1"]), driver_of("w2", &["w1", "w2"]));
    park(&mut owner, &bike, Duty::Available);
    (owner, bike)
}

fn take(number: u128, rider: &str, bike: &DriverId) -> TakeVehicle {
    let pick = Pick { vehicle: bike.clone(), trips: 0 };
    TakeVehicle { id: HoldId::new(market(), now(), number), rider: rider.parse().unwrap(), pick }
}

fn lock(rider: &str, bike: &DriverId, hold: Option<u128>) -> LockVehicle {
    let TakeVehicle { id, rider, pick } = take(hold.unwrap_or(0), rider, bike);
    let terms = Terms { rider, key: "key".parse().unwrap(), digest: 1, payment_method: None };
    LockVehicle { id: UnlockId::new(market(), now(), 1 << 20), terms, pick, hold: hold.map(|_| id) }
}

fn ack(owner: &mut Holdings, of: &Pending, at: Timestamp) -> Result<Option<StartRide>, Problem> {
    owner.acknowledge(&Acknowledge { id: of.id.clone(), by: None }, ClaimId(at.ms() as u64), at)
}

fn code<T>(outcome: Result<T, Problem>) -> Option<Code> {
    outcome.err().map(|problem| problem.code)
}

#[test]
fn a_held_vehicle_is_one_riders_until_the_hold_runs_out() {
    let (mut owner, bike) = owner_and_bike();
    let held = owner.take_vehicle(take(1, "ann", &bike), now()).unwrap();
    let again = owner.take_vehicle(take(1, "ann", &bike), after(1)).unwrap();
    assert_eq!([held.expires_at, again.expires_at], [after(90); 2]);
    let taken = Some(Code::VehicleUnavailable);
    assert_eq!(code(owner.take_vehicle(take(2, "bob", &bike), now())), taken);
    assert_eq!(code(owner.lock_vehicle(lock("bob", &bike, None), now())), taken);
    owner.free_vehicle(&take(2, "bob", &bike).id, &bike);
    for (secs, listed) in [(89, false), (90, true)] {
        owner.lapse_all(after(secs));
        assert_eq!(is_listed(&mut owner, &bike), listed);
    }
    assert_eq!(owner.claims.holds.counts(), HoldCounts { expired: 1, ..HoldCounts::default() });
}

#[test]
fn no_rider_takes_a_hailed_car_and_no_dispatcher_a_held_vehicle() {
    let (mut owner, bike) = owner_and_bike();
    owner.take_vehicle(take(1, "ann", &bike), now()).unwrap();
    ping(&mut owner, &bike, Duty::Available);
    assert_eq!(owner.grant(&bid(1, &bike), now()), None);
    let taken = Some(Code::VehicleUnavailable);
    assert_eq!(code(owner.lock_vehicle(lock("ann", &bike, Some(1)), now())), taken);
    assert_eq!(code(owner.take_vehicle(take(2, "ann", &bike), now())), taken);
}

#[test]
fn an_id_from_before_a_trip_takes_nothing() {
    let (mut owner, bike) = owner_and_bike();
    owner.take_record(&Arc::new(DriverRecord { trips: 1, ..(*record(&bike, 2, false)).clone() }));
    let refusal = code(owner.take_vehicle(take(1, "ann", &bike), now()));
    assert_eq!(refusal, Some(Code::VehicleUnavailable));
}

#[test]
fn a_late_acknowledgement_or_a_late_copy_of_the_call_gets_no_lease_and_the_hold_stays() {
    let (mut owner, bike) = owner_and_bike();
    owner.take_vehicle(take(1, "ann", &bike), now()).unwrap();
    let pending = owner.lock_vehicle(lock("ann", &bike, Some(1)), now()).unwrap();
    assert_eq!(owner.check_unlock(&pending, after(14)), Ok(Some(Span::from_secs(1))));
    assert!(ack(&mut owner, &pending, after(15)).unwrap().is_none());
    assert_eq!(code(owner.check_unlock(&pending, after(15))), Some(Code::UnlockTimeout));
    let copy = owner.lock_vehicle(lock("ann", &bike, Some(1)), after(15));
    assert_eq!(code(copy), Some(Code::UnlockTimeout));
    // Even by a clock that has stepped back.
    assert!(ack(&mut owner, &pending, after(1)).unwrap().is_none());
    assert!(owner.held(&take(1, "ann", &bike).id, &bike, after(16)).is_some());
}

#[test]
fn an_acknowledged_unlock_is_not_over_until_the_store_has_had_its_say() {
    for written in [true, false] {
        let (mut owner, bike) = owner_and_bike();
        let pending = owner.lock_vehicle(lock("ann", &bike, None), now()).unwrap();
        let claim = ack(&mut owner, &pending, after(14)).unwrap().unwrap().claim;
        owner.lapse_all(after(20));
        assert_eq!(owner.check_unlock(&pending, after(20)), Ok(None));
        assert_eq!(ack(&mut owner, &pending, after(20)).unwrap().unwrap().claim, claim);
        owner.take_record(&record(&bike, 1, written));
        assert!(ack(&mut owner, &pending, after(21)).unwrap().is_none());
        assert_eq!(is_listed(&mut owner, &bike), !written);
    }
}

#[test]
fn a_late_copy_of_a_refused_unlock_is_refused_and_a_retry_is_not() {
    let (mut owner, bike) = owner_and_bike();
    owner.take_vehicle(take(1, "ann", &bike), now()).unwrap();
    let first = lock("bob", &bike, None);
    assert!(owner.lock_vehicle(first.clone(), now()).is_err());
    owner.free_vehicle(&take(1, "ann", &bike).id, &bike);
    assert_eq!(code(owner.lock_vehicle(first.clone(), after(1))), Some(Code::VehicleUnavailable));
    let retry = LockVehicle { id: UnlockId::new(market(), after(1), 0), ..first };
    assert_eq!(code(owner.lock_vehicle(retry, after(1))), None);
}

#[test]
fn a_vehicle_that_has_gone_offline_starts_no_trip() {
    let (mut owner, bike) = owner_and_bike();
    let pending = owner.lock_vehicle(lock("ann", &bike, None), now()).unwrap();
    park(&mut owner, &bike, Duty::Offline);
    assert!(ack(&mut owner, &pending, now()).unwrap().is_none());
    assert_eq!(code(owner.check_unlock(&pending, now())), Some(Code::VehicleUnavailable));
}

#[test]
fn a_successor_calls_an_unlock_over_only_once_its_dead_owner_can_write_nothing() {
    let (mut owner, bike) = owner_and_bike();
    owner.take_vehicle(take(1, "ann", &bike), now()).unwrap();
    let pending = owner.lock_vehicle(lock("ann", &bike, Some(1)), now()).unwrap();
    let mut successor = worker("w2", &["w1"]);
    successor.adopt(view(2, &["w2"], None), now());
    assert_eq!(code(successor.check_unlock(&pending, after(20))), Some(Code::Unavailable));
    assert_eq!(code(ack(&mut successor, &pending, after(2))), Some(Code::Unavailable));
    successor.claims.trust.settle(&market(), successor.view.ring.epoch);
    assert_eq!(code(successor.check_unlock(&pending, after(2))), Some(Code::HoldExpired));
}

#[test]
fn an_heir_gets_holds_and_unlocks_and_the_donor_never_revives_them() {
    let ((mut donor, bike), mut heir) = (owner_and_bike(), worker("w2", &["w1"]));
    donor.take_vehicle(take(1, "ann", &bike), now()).unwrap();
    let pending = donor.lock_vehicle(lock("ann", &bike, Some(1)), now()).unwrap();
    let closing = Some(Handoff::Closing { id: 1, previous: layout(&["w1"]) });
    let closing = view(2, &["w1", "w2"], closing);
    [&mut donor, &mut heir].into_iter().for_each(|it| it.adopt(Arc::clone(&closing), now()));
    let (step, from, claims) = (Step::Closing(1), donor.name.clone(), donor.bequests(&heir.name));
    let last = Parcel { step, from, number: 0, drivers: vec![], claims, last: true };
    heir.receive(last, now()).unwrap();
    park(&mut heir, &bike, Duty::Available);
    assert!(!is_listed(&mut heir, &bike));
    assert_eq!([&donor, &heir].map(|it| it.unlocks(0, |_| true, now()).len()), [0, 1]);
    assert!(ack(&mut heir, &pending, now()).unwrap().is_some());

    donor.adopt(view(3, &["w1"], None), now());
    assert_eq!(donor.claims.of(&market(), &bike).reservation, None);
}

#[test]
fn an_audit_spares_a_hold_that_was_asked_for_meanwhile() {
    let (mut owner, bike) = owner_and_bike();
    owner.take_vehicle(take(1, "ann", &bike), now()).unwrap();
    assert!(owner.holds_to_audit(now()).is_empty());
    for (secs, asked_again) in [(1, true), (2, false)] {
        let audited = owner.holds_to_audit(after(secs)).pop_first().unwrap().1;
        if asked_again {
            owner.take_vehicle(take(1, "ann", &bike), after(secs)).unwrap();
        }
        owner.disown(&audited[0]);
        assert_eq!(is_listed(&mut owner, &bike), !asked_again);
    }
}

#[test]
fn a_rider_holds_for_a_bounded_time_until_they_ride_or_rest() {
    let (rules, bike) = (settings::holds::Holds::default(), "bike".parse().unwrap());
    let hold = |tab: &mut Tab, secs: u64| {
        let TakeVehicle { id, rider, pick } = take(secs.into(), "ann", &bike);
        tab.admit(&rules, after(secs))?;
        let call = PlaceHold { id, rider, pick, alias: String::new() };
        tab.place(call, rules.ttl, rules.rest, after(secs));
        Ok(())
    };
    let mut tab = Tab::default();
    // Only the time held counts: 90 s of every 200.
    let granted = (0..9).filter(|turn| hold(&mut tab, turn * 200).is_ok()).count();
    assert_eq!(granted, 7);
    let rested = 6 * 200 + 90 + 1800;
    assert_eq!(code(hold(&mut tab.clone(), rested - 1)), Some(Code::HoldLimit));
    assert_eq!(code(hold(&mut tab.clone(), rested)), None);
    assert!(tab.ride(&UnlockId::new(market(), after(1700), 0)).is_some());
    assert_eq!(code(hold(&mut tab, 1800)), None);
}
