//! Once a rider or a vehicle is told that an unlock is off, it must stay off.

use hexhail_protocol::hold::{
    Acknowledge, BeginUnlock, CheckUnlock, LockVehicle, Pick, RIDERS, Target, Terms,
};

use super::*;
use crate::rides::bikes::BIKE;

#[test]
fn an_unlock_is_not_refused_on_the_word_of_a_worker_that_was_replaced() {
    scenario(async |app, world| {
        let (view, victim) = (world.latest(), app.dispatcher());
        let is_victims = |id: &String| view.owner(&RIDERS, id).unwrap().as_str() == victim;
        let rider = (0..).map(|n| format!("rider-{n}")).find(is_victims).unwrap().parse().unwrap();
        let vehicle: DriverId = app.name_car(true).parse().unwrap();
        let island = [GATEWAYS[0], victim];
        for (ours, theirs) in world.everyone().flat_map(|a| world.everyone().map(move |b| (a, b))) {
            if island.contains(&ours) != island.contains(&theirs) {
                world.network.cut(&world.process(ours).addr, &world.process(theirs).addr);
            }
        }
        until("it is replaced", 5000, async || app.dispatcher() != victim).await;
        let terms = Terms { rider, key: "k".parse().unwrap(), digest: 0, payment_method: None };
        let unknown = UnlockId::new(app.market.clone(), world.network.now(), 1).on(&vehicle);
        let acknowledge = async || {
            let call = Acknowledge { id: unknown.clone(), by: None };
            let ask = async move |router: Router| router.acknowledge(&call).await;
            world.through(GATEWAYS[0], ask).await.unwrap().map_err(|problem| problem.code)
        };
        let target = Target::Vehicle(Pick { vehicle, trips: 0 });
        let refusal = async || {
            let id = UnlockId::new(app.market.clone(), world.network.now(), app.random());
            let begin = BeginUnlock { id, terms: terms.clone(), target: target.clone() };
            let ask = async move |router: Router| router.ask_owner_for_certain(&begin).await;
            world.through(GATEWAYS[0], ask).await.unwrap().unwrap_err().code
        };
        assert_eq!(refusal().await, Code::Unavailable);
        assert_eq!(acknowledge().await, Err(Code::Unavailable));
        world.network.mend();
        until("it is sure", 5000, async || refusal().await == Code::VehicleUnavailable).await;
        assert_eq!(acknowledge().await, Ok(None));
    });
}

#[test]
fn a_late_copy_of_a_retry_does_not_revive_the_unlock_that_it_joined() {
    scenario(async |app, world| {
        let new_id = || UnlockId::new(app.market.clone(), world.network.now(), app.random());
        for (name, by_tab) in [("one", true), ("two", false)] {
            let pick = Pick { vehicle: name.parse().unwrap(), trips: 0 };
            assert!(app.ping_as(BIKE, &pick.vehicle, spot(0.0, 0.0), Duty::Available).await);
            let (rider, key) = (name.parse().unwrap(), "k".parse().unwrap());
            let terms = Terms { rider, key, digest: 0, payment_method: None };
            let ask = async |id| {
                let (terms, pick) = (terms.clone(), pick.clone());
                match by_tab {
                    true => {
                        app.owner(BeginUnlock { id, terms, target: Target::Vehicle(pick) }).await
                    }
                    false => app.owner(LockVehicle { id, terms, pick, hold: None }).await,
                }
            };
            let first = ask(new_id()).await.unwrap();
            wait(1500).await;
            let retry = new_id();
            assert_eq!(ask(retry.clone()).await.unwrap().id, first.id);
            wait(600).await;
            if let Ok(pending) = ask(retry).await {
                assert_eq!(
                    app.owner(CheckUnlock(pending)).await.unwrap_err().code,
                    Code::UnlockTimeout
                );
            }
            assert_ne!(ask(new_id()).await.unwrap().id, first.id, "a new try begins afresh");
        }
    });
}
