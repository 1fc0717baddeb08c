//! Raises the alert for silent cars, and deletes the trails whose time is up.

use std::{sync::Arc, time::Duration};

use hexhail_protocol::{Timestamp, store::StoreReply};
use hexhail_ring::Cluster;
use tokio::time::{Instant, sleep};

use crate::{
    ledger::Query,
    record::{Filed, Trail},
    rules::trails::{DeleteTrails, FindSilent},
    service::Service,
    shard::Shard,
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const PURGE_EVERY: Duration = Duration::from_secs(60);
const TRAILS_PER_PURGE: usize = 64;

pub async fn run(service: Arc<Service>, shard: usize, cluster: Cluster) {
    let shard = &service.shards[shard];
    let (mut writer_since, mut purged) = (Instant::now(), None::<Instant>);
    loop {
        sleep(LOOK_EVERY).await;
        let Some(edition) = cluster.edition().filter(|_| shard.term().is_ok()) else {
            writer_since = Instant::now();
            continue;
        };
        let trails = &edition.settings.trails;
        // After an outage, workers first need time to send what they have gathered.
        if writer_since.elapsed() > (trails.flush_every * 2).duration() {
            for trip in shard.ask(FindSilent(trails.silent_after)).await.unwrap_or_default() {
                tracing::warn!(%trip, silent_for = %trails.silent_after, "a car is silent before its pickup");
            }
        }
        if purged.is_none_or(|at| at.elapsed() >= PURGE_EVERY.min(trails.retention.duration())) {
            let done = purge(shard, service.node.now() - trails.retention).await;
            purged = done.is_ok().then(Instant::now);
        }
    }
}

async fn purge(shard: &Shard, ended_by: Timestamp) -> StoreReply<()> {
    loop {
        let old = shard.select(Query::Trails { ended_by, limit: TRAILS_PER_PURGE }).await?;
        if old.is_empty() {
            return Ok(());
        }
        let trips = old.iter().filter_map(Trail::of).map(|trail| trail.trip.clone());
        shard.ask(DeleteTrails(trips.collect())).await?;
    }
}
