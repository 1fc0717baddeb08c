//! The dispatchers of the markets whose names this worker owns.
//!
//! Each works at a [`Desk`], which opens and closes with the ring. It keeps nothing that it cannot
//! reload: trips come from the log, and surge and zones from checkpoints. Every write names the
//! epoch in which the market was last seen to be ours, so a deposed dispatcher commits nothing.

mod board;
pub mod calls;
mod checkpoint;
mod desk;
mod lines;
mod offers;
mod quotes;
mod rounds;
mod search;
mod surge;
#[cfg(test)]
mod tests;
mod travel;
mod zones;

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use hexhail_protocol::{
    Code, Name, Problem,
    ring::{Epoch, Generation},
    settings::Edition,
    trip::{Change, Event, EventKind, Trip, TripId},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::timeout,
};

use self::{
    board::News,
    desk::Desk,
    travel::{Travel, Travels},
};
use crate::worker::Shared;

/// How long a call waits for a new dispatcher to load.
const OPENING_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Desks {
    state: Mutex<State>,
    /// Rung when a desk opens, or may never.
    opened: Notify,
}

#[derive(Default)]
struct State {
    /// The active trips of every market, so that a new dispatcher has its own at once.
    trips: BTreeMap<Name, BTreeMap<TripId, Arc<Trip>>>,
    seats: BTreeMap<Name, Seat>,
    /// What `seats` was last worked out from.
    basis: Option<(Generation, Epoch, Arc<Edition>)>,
    travels: Travels,
}

struct Seat {
    /// `None` while it loads.
    desk: Option<Arc<Desk>>,
    /// Dropping it stops the dispatcher.
    _stop: oneshot::Sender<()>,
}

/// Moves the dispatchers with the ring and the settings.
pub(crate) async fn keep_desks(worker: Arc<Shared>) {
    let (mut views, mut editions) = (worker.cluster.views(), worker.cluster.editions());
    loop {
        align(&worker);
        tokio::select! {
            biased;
            _ = views.changed() => {}
            _ = editions.changed() => {}
        }
    }
}

fn align(worker: &Arc<Shared>) {
    let (generation, view, edition) =
        worker.with(|h| (h.generation, Arc::clone(&h.view), Arc::clone(&h.edition)));
    let (state, epoch) = (&mut *worker.desks.state.lock(), view.ring.epoch);
    if let Some((life, before, older)) = &state.basis {
        let same_edition = Arc::ptr_eq(older, &edition);
        if (*life, *before) == (generation, epoch) && same_edition {
            return;
        }
        // In an epoch that we missed, another dispatcher may have moved the checkpoints on.
        if *life != generation || before.store != epoch.store || epoch.number > before.number + 1 {
            state.seats.clear();
        }
        if !same_edition {
            state.seats.values().flat_map(|seat| &seat.desk).for_each(|desk| desk.reconfigure());
        }
    }
    let admitted = view.ring.admits(&worker.name, generation);
    let markets = edition.settings.markets.iter().map(|market| &market.name);
    let ours =
        |market: &&Name| admitted && view.owner(market, market.as_str()) == Some(&worker.name);
    let ours: BTreeSet<_> = markets.filter(ours).collect();
    state.seats.retain(|market, _| ours.contains(market));
    for market in ours {
        state.seats.entry(market.clone()).or_insert_with(|| {
            let (_stop, stopped) = oneshot::channel();
            let dispatch = desk::dispatch(Arc::clone(worker), market.clone());
            worker.cluster.node().spawn(async move {
                tokio::select! {
                    biased;
                    _ = stopped => {}
                    () = dispatch => {}
                }
            });
            Seat { desk: None, _stop }
        });
    }
    state.travels.configure(&edition.settings);
    state.basis = Some((generation, epoch, edition));
    worker.desks.opened.notify_waiters();
}

/// The desk of a market that this worker owns, once it has loaded.
async fn desk_of(worker: &Arc<Shared>, market: &Name) -> Result<Arc<Desk>, Problem> {
    align(worker);
    let opened = async {
        loop {
            let mut opened = pin!(worker.desks.opened.notified());
            opened.as_mut().enable();
            match worker.desks.state.lock().seats.get(market) {
                Some(Seat { desk: None, .. }) => {}
                seat => return seat.and_then(|seat| seat.desk.clone()),
            }
            opened.await;
        }
    };
    timeout(OPENING_WAIT, opened).await.ok().flatten().ok_or_else(|| {
        match worker.edition().settings.market(market.as_str()) {
            Some(_) => Code::Unavailable.because("the market's dispatcher has not loaded yet"),
            None => Code::NotFound.because(format!("market: there is none named {market}")),
        }
    })
}

impl Desks {
    /// Puts a loaded desk in its seat, and tells it of the market's trips.
    fn open(&self, desk: &Arc<Desk>) {
        let State { trips, seats, .. } = &mut *self.state.lock();
        if let Some(seat) = seats.get_mut(&desk.market) {
            let trips = trips.get(&desk.market).into_iter().flat_map(BTreeMap::values);
            trips.for_each(|trip| desk.tell(News::Logged(Arc::clone(trip), None)));
            seat.desk = Some(Arc::clone(desk));
        }
        self.opened.notify_waiters();
    }

    pub fn has_any(&self) -> bool {
        !self.state.lock().seats.is_empty()
    }

    fn travel(&self, market: &Name) -> Arc<Travel> {
        self.state.lock().travels.of(market)
    }

    /// Reads the market's active trips.
    fn read<T>(&self, market: &Name, read: impl FnOnce(&mut dyn Iterator<Item = &Trip>) -> T) -> T {
        let state = self.state.lock();
        read(&mut state.trips.get(market).into_iter().flat_map(BTreeMap::values).map(|t| &**t))
    }

    pub fn trips_of(&self, markets: &BTreeSet<Name>) -> BTreeSet<TripId> {
        let state = self.state.lock();
        let trips = markets.iter().filter_map(|market| state.trips.get(market));
        trips.flat_map(BTreeMap::keys).cloned().collect()
    }

    pub fn take_changes(&self, changes: Vec<Change>) {
        let State { trips, seats, .. } = &mut *self.state.lock();
        for Change { event, trip, .. } in changes {
            if let Some(Event { kind, market, driver_id: Some(driver), .. }) = event.as_deref()
                && matches!(kind, EventKind::BookingCancelled | EventKind::BookingEnded)
                && let Some(desk) = seats.get(market).and_then(|seat| seat.desk.as_ref())
            {
                desk.tell(News::Unbooked(driver.clone()));
            }
            let Some(trip) = trip else { continue };
            let market = trip.id.market();
            let active = trips.entry(market.clone()).or_default();
            if !trip.status.is_active() {
                active.remove(&trip.id);
            } else {
                let kept = active.entry(trip.id.clone()).or_insert_with(|| Arc::clone(&trip));
                if kept.version < trip.version {
                    *kept = Arc::clone(&trip);
                }
            }
            if let Some(desk) = seats.get(market).and_then(|seat| seat.desk.as_ref()) {
                desk.tell(News::Logged(trip, event));
            }
        }
    }

    /// Forgets trips that ended unseen.
    pub fn drop_trips(&self, ended: BTreeSet<TripId>) {
        for id in ended {
            let State { trips, seats, .. } = &mut *self.state.lock();
            trips.get_mut(id.market()).and_then(|active| active.remove(&id));
            if let Some(desk) = seats.get(id.market()).and_then(|seat| seat.desk.as_ref()) {
                desk.tell(News::Gone(id));
            }
        }
    }
}
