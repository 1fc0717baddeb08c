use std::collections::BTreeMap;

use futures_util::future::join_all;
use hexhail_protocol::{Span, trip::*};

use crate::rig::*;

pub async fn follow(rig: &Rig, watch: &Watch, after: Option<&Feed>) -> Feed {
    let (after, wait) = (after.map(|feed| feed.cursor.clone()), Span::from_ms(20));
    rig.call(Follow { watch: watch.clone(), after, wait }).await.unwrap()
}

pub async fn a_follower_sees_every_change_in_order_and_reloads_when_it_cannot(rig: &Rig) {
    let (market, shard) = (Watch::Market(text("default")), Watch::ShardOf(text("default")));
    let trip = rig.request("r").await;
    let accept = rig.offer(&trip, "d").await;
    let snapshot = follow(rig, &market, None).await;
    assert!(snapshot.reset && snapshot.current);
    let [held, offered] = &snapshot.changes[..] else { panic!("{snapshot:?}") };
    assert!(held.driver.as_ref().unwrap().busy.is_some());
    assert_eq!(offered.offer.as_ref().unwrap().id, accept.offer);

    let elsewhere = rig.request("r@other").await;
    let Answered { trip, offer, driver } = rig.call(accept).await.unwrap();
    let event = rig.events().await.pop();
    let change =
        Change { event, trip: Some(trip.clone()), offer: Some(offer), driver: Some(driver) };
    let feed = follow(rig, &market, Some(&snapshot)).await;
    assert_eq!((feed.reset, &feed.changes), (false, &vec![change.clone()]));
    let both = follow(rig, &shard, Some(&snapshot)).await.changes;
    assert_eq!((&both[0].trip, &both[1..]), (&Some(elsewhere), &[change][..]));

    rig.crash_and_restart().await;
    assert_eq!(follow(rig, &market, Some(&feed)).await, Feed { changes: vec![], ..feed });
    let reloaded = follow(rig, &market, Some(&snapshot)).await;
    assert!(reloaded.reset);
    assert_eq!(reloaded.changes.last().unwrap().trip, Some(trip));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_of_several_pages_misses_nothing_that_changes_between_them() {
    let rig = &Rig::start(Site::memory()).await;
    let trip = rig.request("r").await;
    let record = async |n| {
        let claim = rig.claim(&trip, &format!("d{n:04}")).await;
        rig.call(ResolveClaim { market: text("default"), claim }).await.unwrap();
    };
    for wave in 0..5 {
        join_all((wave * 1000..wave * 1000 + 1000).map(record)).await;
    }

    let watch = Watch::ShardOf(text("default"));
    let mut feeds = vec![follow(rig, &watch, None).await];
    assert!(!feeds[0].current);
    rig.pair(&trip, "d0000").await;
    rig.pair(&*rig.request("r2").await, "d4999").await;
    while !feeds.last().unwrap().current {
        feeds.push(follow(rig, &watch, feeds.last()).await);
    }
    let mut drivers = BTreeMap::new();
    for record in feeds.iter().flat_map(|feed| &feed.changes).flat_map(|change| &change.driver) {
        drivers.insert(record.id.as_str(), record.busy.is_some());
    }
    assert_eq!(drivers.len(), 5000);
    drivers.retain(|_, busy| *busy);
    assert_eq!(drivers.into_keys().collect::<Vec<_>>(), ["d0000", "d4999"]);
    assert_eq!(feeds.iter().filter(|feed| feed.reset).count(), 1);
}
