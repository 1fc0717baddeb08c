//! Keeps the board current, with one follower of the store's log for each shard.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use hexhail_protocol::{
    Code, Name, Problem, Span,
    ride::TripBrief,
    trip::{
        Actor, Change, Cursor, Follow, GetTrip, GroupByShard, Offer, OfferStatus, StoreCall, Trip,
        TripId, TripStatus, Watch,
    },
};
use tokio::time::sleep;

use super::{Board, brief};
use crate::shared::Shared;

/// Short, because a killed store is noticed only when an answer is overdue.
const WAIT: Span = Span::from_ms(500);
const PATIENCE: Duration = Duration::from_millis(1500);
/// A page of a snapshot is megabytes long.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const READS_AT_ONCE: usize = 32;

/// Starts a follower for each shard that has a market, now or later.
pub async fn follow_store(shared: Arc<Shared>) {
    let (cluster, known) = (shared.router.cluster(), &shared.board.markets);
    let mut editions = cluster.editions();
    loop {
        editions.mark_unchanged();
        let edition = cluster.first_edition().await;
        let mut markets: HashSet<_> = known.iter().map(|market| market.key().clone()).collect();
        markets.extend(edition.settings.markets.iter().map(|market| market.name.clone()));
        let Ok(groups) = shared.store(&GroupByShard(markets.into_iter().collect())).await else {
            sleep(RETRY_PAUSE).await;
            continue;
        };
        for group in groups {
            let running = group.iter().find_map(|market| Some(Arc::clone(&*known.get(market)?)));
            let heard = running.clone().unwrap_or_default();
            known_as(&shared.board, &group, &heard);
            if let (None, Some(first)) = (running, group.into_iter().next()) {
                let (watch, shared) = (Watch::ShardOf(first), Arc::clone(&shared));
                let follower = Follower { shared, watch, heard, after: None, snapshot: None };
                Arc::clone(&follower.shared).spawn(follower.run());
            }
        }
        if editions.changed().await.is_err() {
            return;
        }
    }
}

fn known_as(board: &Board, markets: &[Name], heard: &Arc<AtomicBool>) {
    for market in markets {
        board.markets.insert(market.clone(), Arc::clone(heard));
    }
}

struct Follower {
    shared: Arc<Shared>,
    watch: Watch,
    heard: Arc<AtomicBool>,
    after: Option<Cursor>,
    /// The active trips of a snapshot that is not yet on the board.
    snapshot: Option<Vec<Change>>,
}

impl Follower {
    async fn run(mut self) {
        loop {
            let step = self.step().await;
            self.heard.store(step == Ok(true), Relaxed);
            if let Err(problem) = step {
                tracing::debug!(%problem, "cannot follow the store's log");
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Returns whether the board is current.
    async fn step(&mut self) -> Result<bool, Problem> {
        let call = Follow { watch: self.watch.clone(), after: self.after.clone(), wait: WAIT };
        let steady = self.after.is_some() && self.snapshot.is_none();
        let patience = if steady { PATIENCE } else { SNAPSHOT_PATIENCE };
        let store = self.shared.router.cluster().store();
        let feed = store.call_within(&call.scope(), &call, patience).await?;
        if feed.reset {
            self.snapshot = Some(Vec::new());
        }
        let changes = feed.changes.into_iter().filter(|change| change.trip.is_some());
        match &mut self.snapshot {
            Some(snapshot) => snapshot.extend(changes),
            None => changes.for_each(|change| self.shared.board.apply(change)),
        }
        if let Some(snapshot) = self.snapshot.take_if(|_| feed.cursor.snapshot.is_none()) {
            self.after = None;
            self.catch_up(snapshot).await?;
        }
        self.after = Some(feed.cursor);
        Ok(feed.current)
    }

    /// A snapshot has only active trips, so the store is asked how the others ended.
    async fn catch_up(&self, snapshot: Vec<Change>) -> Result<(), Problem> {
        let board = &self.shared.board;
        let ours = |market: &Name| {
            board.markets.get(market).is_some_and(|heard| Arc::ptr_eq(&heard, &self.heard))
        };
        let active = snapshot.iter().filter_map(|change| change.trip.clone());
        let mut trips: Trips = active.map(|trip| (trip.id.clone(), Some(trip))).collect();
        let mut missing = board.trips_listened_to(ours);
        missing.retain(|trip| !trips.contains_key(trip));
        let read = |trip: TripId| async move {
            let actor = Actor::Ops("gateway".parse().expect("it is an id"));
            match self.shared.store(&GetTrip { trip: trip.clone(), actor }).await {
                Err(problem) if problem.code != Code::NotFound => Err(problem),
                found => Ok((trip, found.ok())),
            }
        };
        let mut reads = stream::iter(missing).map(read).buffer_unordered(READS_AT_ONCE);
        while let Some(read) = reads.next().await {
            trips.extend([read?]);
        }
        board.replace(ours, &trips, snapshot);
        Ok(())
    }
}

/// `None` is a trip that a restore has taken away.
pub(super) type Trips = HashMap<TripId, Option<Arc<Trip>>>;

impl Board {
    fn trips_listened_to(&self, ours: impl Fn(&Name) -> bool) -> HashSet<TripId> {
        let attended = self.desks.iter().filter(|desk| !desk.sessions.is_empty());
        let driven = attended.filter_map(|desk| Some(desk.work.trip_under_way()?.id.clone()));
        let subscribed = self.subscribers.iter().map(|entry| entry.key().clone());
        driven.chain(subscribed).filter(|trip| ours(trip.market())).collect()
    }

    /// Ends whatever of our markets is not in `snapshot`, and takes what is.
    pub(super) fn replace(
        &self,
        ours: impl Fn(&Name) -> bool,
        trips: &Trips,
        snapshot: Vec<Change>,
    ) {
        let state = |id: &TripId| trips.get(id).and_then(Option::as_ref);
        self.desks.retain(|(market, driver), desk| {
            if !ours(market) {
                return true;
            }
            if let Some(offer) = desk.work.open_offer()
                && state(&offer.trip).is_none_or(|trip| trip.offer.as_ref() != Some(&offer.id))
            {
                let status = OfferStatus::Withdrawn;
                desk.work.offer = Some(Arc::new(Offer { status, ..Offer::clone(offer) }));
            }
            if let Some(had) = desk.work.trip_under_way() {
                let lost = || TripBrief { status: TripStatus::Cancelled, ..TripBrief::clone(had) };
                let now = state(&had.id).map_or_else(|| lost().into(), |trip| brief(trip, driver));
                desk.work.trip = Some(now);
            }
            desk.wake();
            desk.is_needed()
        });
        for (id, trip) in trips {
            match trip {
                Some(trip) => self.publish(trip),
                None => drop(self.subscribers.remove(id)),
            }
        }
        snapshot.into_iter().for_each(|change| self.apply(change));
    }
}
