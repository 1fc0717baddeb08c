use std::{cell::Cell, sync::Arc, time::Duration};

use futures_util::future::join_all;
use hexhail_protocol::{Code, trip::*};
use hexhail_trip_store::{Backend, StoreError};
use tokio::time::sleep;

use crate::rig::*;

/// Has twenty pairs ride for as long as `meanwhile` runs, which is handed a wait for more rides.
/// Every ride that was acknowledged must be there afterwards, once.
pub async fn under_load(rig: &Rig, meanwhile: impl AsyncFnOnce(&Cell<usize>)) -> Vec<Arc<Trip>> {
    let (done, rides) = (Cell::new(false), Cell::new(0));
    let pair = async |n| {
        let mut trips = Vec::new();
        while !done.get() {
            trips.push(rig.ride(&format!("r{n}"), &format!("d{n}")).await);
            rides.set(rides.get() + 1);
            // So that the pairs are at different steps.
            sleep(Duration::from_millis(n)).await;
        }
        trips
    };
    let disturb = async {
        meanwhile(&rides).await;
        done.set(true);
    };
    let trips = tokio::join!(join_all((0..20).map(pair)), disturb).0.concat();
    assert_eq!(join_all(trips.iter().map(|trip| rig.reread(trip))).await, trips);
    let counts = rig.assert_sound().await;
    assert_eq!((counts["trips"], counts["events"]), (trips.len() as u64, trips.len() as u64 * 7));
    trips
}

pub async fn more_rides(rides: &Cell<usize>, count: usize) {
    let enough = rides.get() + count;
    while rides.get() < enough {
        sleep(Duration::from_millis(1)).await;
    }
}

pub async fn crashes_under_load_lose_no_acknowledged_write(rig: &Rig) {
    under_load(rig, async |rides| {
        for _ in 0..5 {
            more_rides(rides, 7).await;
            rig.crash_and_restart().await;
        }
    })
    .await;
}

#[test]
fn the_same_calls_on_a_paused_clock_give_the_same_store() {
    let history = || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let rig = Rig::start(Site::memory()).await;
            crashes_under_load_lose_no_acknowledged_write(&rig).await;
            rig.events().await
        })
    };
    assert!(history() == history());
}

#[tokio::test(start_paused = true)]
async fn a_read_never_shows_a_write_that_is_then_lost() {
    let rig = Rig::start(Site::memory()).await;
    let trip = rig.request("r").await;
    let (store, id) = (text("a:1"), || trip.id.clone());
    let (cancel, get) =
        (Cancel { trip: id(), actor: ops(), reason: None }, GetTrip { trip: id(), actor: ops() });
    let patience = Duration::from_secs(1);
    let read_then_crash = async {
        // The cancel is decided by now, and its commit waits on the clock.
        for _ in 0..10 {
            tokio::task::yield_now().await;
        }
        tokio::join!(rig.node.call(&store, &get, patience), async {
            for _ in 0..10 {
                tokio::task::yield_now().await;
            }
            rig.crash_and_restart().await;
        })
    };
    let (cancelled, (read, ())) =
        tokio::join!(rig.node.call(&store, &cancel, patience), read_then_crash);
    assert!(!matches!(cancelled, Ok(Ok(_))) && !matches!(read, Ok(Ok(_))), "{read:?}");
    assert_eq!(rig.reread(&trip).await, trip);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_quotes_is_refused_at_once_while_accepts_go_on() {
    let rig = Rig::start(Site::memory()).await;
    let accept = rig.offer(&*rig.request("r").await, "d").await;
    let flood = join_all((0..7000).map(|_| rig.call(SaveQuote(rig.price("r").into()))));
    let flood = tokio::task::unconstrained(async { tokio::join!(flood, rig.call(accept)) });
    let (quotes, accepted) = flood.await;
    assert_eq!(accepted.unwrap().trip.status, TripStatus::Accepted);
    let refused: Vec<_> = quotes.into_iter().filter_map(Result::err).collect();
    assert!(!refused.is_empty() && refused.iter().all(|problem| problem.code == Code::Overloaded));
    assert_eq!(rig.assert_sound().await["quotes"], 7001 - refused.len() as u64);
}

#[tokio::test]
async fn a_folder_has_one_store_at_a_time() {
    let rig = Rig::start(Site::sled()).await;
    let Backend::Sled(dir) = &rig.site.backend else { unreachable!() };
    assert_eq!(rig.launch("b:1", &rig.site.backend).await, Err(StoreError::InUse(dir.clone())));
    let trip = rig.request("r").await;
    rig.assert_sound().await;
    rig.stop("a:1").await;
    rig.launch("b:1", &rig.site.backend).await.unwrap();
    assert_eq!(rig.reread(&trip).await, trip);
}
