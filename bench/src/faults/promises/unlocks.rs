//! Riders who compete for a few self-service vehicles, and the vehicles' side.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use hexhail_client::Client;
use hexhail_protocol::{
    Code::{self, *},
    Name,
    hold::UnlockRequest,
    nearby::Nearby,
    trip::UnlockId,
};
use rand::{RngExt, seq::IndexedRandom};
use tokio::{task::JoinSet, time::sleep};

use super::{
    crowd::{Crowd, a_while},
    rides::{Driver, await_end},
};
use crate::fleet::Random;

const POLL_EVERY: Duration = Duration::from_millis(100);
const RIDE: Duration = Duration::from_millis(200);
/// A copy of a refused unlock may still go through, and so make its rider busy.
const FAIR: &[Code] = &[VehicleUnavailable, HoldExpired, HoldLimit, UnlockTimeout, RiderBusy];

/// Holds and unlocks until the crowd closes. `twin` is the same rider at another gateway.
pub async fn cycle(
    crowd: Arc<Crowd>,
    product: Name,
    [rider, twin]: [Client; 2],
    mut random: Random,
) {
    let query = Nearby { product: Some(product), limit: 2, ..Nearby::around(crowd.centre) };
    while crowd.is_open() {
        sleep(POLL_EVERY + a_while(&mut random, 400)).await;
        let Some(near) = crowd.ask("nearby", &[], || rider.nearby(&query)).await else { return };
        let Some(vehicle) = near.drivers.choose(&mut random) else { continue };
        let mut request = UnlockRequest::of_vehicle(&vehicle.id);
        if random.random_ratio(2, 3) {
            let held = crowd.ask("a hold", FAIR, || rider.hold(&vehicle.id)).await;
            let Some(hold) = held else { continue };
            crowd.tally("holds");
            request = UnlockRequest::of_hold(&hold.id);
        }
        let key = format!("{:x}", random.random::<u128>());
        let unlocked = crowd.see("an unlock", FAIR, || rider.unlock(&request, &key)).await;
        let Some(trip) = unlocked.map(|trip| trip.id) else { continue };
        await_end(&crowd, &rider, &trip).await;
        let again = crowd.see("an unlock's repeat", &[], || twin.unlock(&request, &key)).await;
        let given = again.iter().map(|again| &again.id).chain([&trip]).map(|id| id.to_string());
        crowd.history().keys.insert(key, given.collect());
    }
}

/// Hands each unlock that the fleet is told of to its vehicle, once.
pub async fn relay_unlocks(crowd: Arc<Crowd>, fleet: Client, vehicles: BTreeMap<String, Client>) {
    let (mut relayed, mut opening) = (BTreeSet::new(), JoinSet::new());
    while let Some(unlocks) = crowd.ask("the unlocks", &[], || fleet.unlocks()).await {
        for unlock in unlocks {
            if let Some((id, client)) = vehicles.get_key_value(unlock.vehicle_id.as_str())
                && relayed.insert(unlock.id.clone())
            {
                let (crowd, id, client) = (crowd.clone(), id.clone(), client.clone());
                opening.spawn(open(Driver { crowd, id, client }, unlock.id));
            }
        }
        while opening.try_join_next().is_some() {}
        sleep(POLL_EVERY).await;
    }
}

/// The vehicle ends the trip too, since its rider may never have heard of it.
async fn open(vehicle: Driver, unlock: UnlockId) {
    let Driver { crowd, id, client } = &vehicle;
    let what = format!("acknowledging {unlock}");
    let acknowledged = crowd.ask(&what, &[UnlockGone], || client.acknowledge(&unlock)).await;
    let Some(trip) = acknowledged.map(|unlocked| unlocked.trip_id) else { return };
    crowd.history().story(&trip).hold(id, None, crowd.now());
    if vehicle.drive(&trip, &[], RIDE).await {
        crowd.tally("unlocks ridden");
    }
}
