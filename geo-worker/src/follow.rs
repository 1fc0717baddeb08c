//! Following the store's log, once for each shard, on behalf of the claims and the dispatchers.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use hexhail_protocol::{
    Name, Problem, Span,
    ring::Epoch,
    trip::{Cursor, Feed, Follow, GroupByShard, RaiseEpoch, StoreCall, TripId, Watch},
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::{claims::fence, holdings::Holdings, worker::Shared};

/// Short, because a store that died is noticed only when a call to it times out.
const POLL_WAIT: Span = Span::from_secs(1);
const POLL_PATIENCE: Duration = Duration::from_millis(2500);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A worker that dispatches nothing hears only of drivers who are free again, which may lag. It
/// rests this long after news, or each commit would cost a call from every worker.
const REST: Duration = Duration::from_millis(20);

/// The markets of one shard. It only grows.
type Group = Arc<Mutex<BTreeSet<Name>>>;

/// Starts a follower for each shard that any market of the settings is in.
pub(crate) async fn follow_shards(worker: Arc<Shared>) {
    let (mut editions, mut groups) = (worker.cluster.editions(), Vec::<Group>::new());
    let (mut markets, mut grouped) = (BTreeSet::new(), 0);
    loop {
        let edition = editions.borrow_and_update().clone();
        let listed = edition.iter().flat_map(|edition| &edition.settings.markets);
        markets.extend(listed.map(|market| market.name.clone()));
        if markets.len() == grouped {
            let _ = editions.changed().await;
            continue;
        }
        let Ok(found) = worker.ask_store(&GroupByShard(markets.iter().cloned().collect())).await
        else {
            sleep(RETRY_PAUSE).await;
            continue;
        };
        for members in found {
            let same = |group: &&Group| members.iter().any(|market| group.lock().contains(market));
            if let Some(group) = groups.iter().find(same) {
                group.lock().extend(members);
            } else if let Some(watch) = members.first().cloned().map(Watch::ShardOf) {
                let group = Arc::new(Mutex::new(members.into_iter().collect()));
                groups.push(Arc::clone(&group));
                let (cursor, unseen, fenced, era) = Default::default();
                let shared = Arc::clone(&worker);
                let follower =
                    Follower { worker: shared, watch, group, cursor, unseen, fenced, era };
                worker.cluster.node().spawn(follower.run());
            }
        }
        grouped = markets.len();
        worker.changed.notify_waiters();
    }
}

struct Follower {
    worker: Arc<Shared>,
    watch: Watch,
    group: Group,
    cursor: Option<Cursor>,
    /// The trips from before a snapshot that is under way, and that it has not shown yet.
    unseen: BTreeSet<TripId>,
    /// Markets that refuse what is older than this epoch, and wait for the log to be current.
    fenced: Option<(Epoch, Vec<Name>)>,
    /// The ring's store id when the cursor was begun. The holdings forget their copy with it.
    era: u64,
}

impl Follower {
    async fn run(mut self) {
        loop {
            match self.step().await {
                Ok(true) if !self.worker.desks.has_any() => {
                    let is_needed = self.worker.until(|h| !self.unsettled(h).is_empty());
                    let _ = timeout(REST, is_needed).await;
                }
                Ok(_) => {}
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    fn unsettled(&self, holdings: &Holdings) -> Vec<Name> {
        let group = self.group.lock();
        holdings
            .claims
            .trust
            .unsettled()
            .filter(|market| group.contains(*market))
            .cloned()
            .collect()
    }

    /// Returns whether the copy is current.
    async fn step(&mut self) -> Result<bool, Problem> {
        let worker = Arc::clone(&self.worker);
        let (epoch, unsettled) = worker.with(|h| (h.view.ring.epoch, self.unsettled(h)));
        if std::mem::replace(&mut self.era, epoch.store) != epoch.store {
            self.cursor = None;
        }
        self.fenced.take_if(|(fenced_in, _)| *fenced_in != epoch);
        if self.fenced.is_none() && !unsettled.is_empty() {
            let raise = async |market: &Name| {
                worker.ask_store(&RaiseEpoch { market: market.clone(), epoch: fence(epoch) }).await
            };
            try_join_all(unsettled.iter().map(raise)).await?;
            self.fenced = Some((epoch, unsettled));
        }
        let wait = if self.fenced.is_some() { Span::ZERO } else { POLL_WAIT };
        let call = Follow { watch: self.watch.clone(), after: self.cursor.clone(), wait };
        let (store, scope) = (worker.cluster.store(), call.scope());
        let feed = tokio::select! {
            biased;
            feed = store.call_within(&scope, &call, POLL_PATIENCE) => feed?,
            () = worker.until(|h| !self.unsettled(h).is_empty()), if self.fenced.is_none() => {
                return Ok(false);
            }
        };
        let current = feed.current;
        self.take(feed);
        Ok(current)
    }

    fn take(&mut self, Feed { reset, changes, current, cursor }: Feed) {
        let (worker, group) = (&self.worker, &self.group);
        let restored = self.cursor.as_ref().is_some_and(|old| old.store != cursor.store);
        let fenced = self.fenced.take_if(|_| current || restored).filter(|_| !restored);
        let taken = worker.with(|holdings| {
            if holdings.view.ring.epoch.store != self.era {
                return false;
            }
            if restored {
                group.lock().iter().for_each(|market| holdings.forget_claims(market, worker.now()));
            }
            // Within one store versions only rise, so a snapshot needs nobody freed first.
            let records = changes.iter().filter_map(|change| change.driver.as_ref());
            records.for_each(|record| holdings.take_record(record));
            if let Some((epoch, markets)) = &fenced {
                markets.iter().for_each(|market| holdings.claims.trust.settle(market, *epoch));
            }
            true
        });
        if !taken {
            return;
        }
        if fenced.is_some() {
            worker.changed.notify_waiters();
        }
        if reset {
            self.unseen = worker.desks.trips_of(&group.lock());
        }
        if reset && (restored || self.cursor.is_none()) {
            worker.desks.drop_trips(std::mem::take(&mut self.unseen));
        }
        if !self.unseen.is_empty() {
            changes
                .iter()
                .flat_map(|change| &change.trip)
                .for_each(|t| _ = self.unseen.remove(&t.id));
        }
        worker.desks.take_changes(changes);
        if cursor.snapshot.is_none() {
            worker.desks.drop_trips(std::mem::take(&mut self.unseen));
        }
        self.cursor = Some(cursor);
    }
}
