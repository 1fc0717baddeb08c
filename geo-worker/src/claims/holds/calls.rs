//! What a worker answers about holds and unlocks, as a rider's owner and as a vehicle's.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use hexhail_protocol::{
    Code, Name, Problem, Span, Timestamp,
    hold::*,
    id::RiderId,
    link::Handlers,
    marketplace::OwnedCall,
    trip::Trip,
    worker::{Routed, WorkerReply},
};
use tokio::{sync::OwnedMutexGuard, task::yield_now, time::timeout};

use super::{
    errand::Errand,
    hold_expired, in_doubt,
    riders::{self, Tab},
};
use crate::{
    claims::calls::{attempt_id, resolve},
    holdings::Holdings,
    slice::Cursor,
    worker::{Outcome, Shared},
};

/// For letting a vehicle go. The next audit makes up for a call that is lost.
const PATIENCE: Duration = Duration::from_secs(1);
/// Leases for one acknowledgement. A second is needed when our copy of the record was behind.
const LEASES_MAX: usize = 3;
/// In one worker's part of a feed.
const PARKED_MAX: usize = 100_000;

pub(crate) fn register(worker: &Arc<Shared>, handlers: &mut Handlers) {
    handlers.on(worker, place).on(worker, show).on(worker, end).on(worker, begin_unlock);
    handlers.on(worker, note_ride).on(worker, audit);
    handlers.on(worker, take).on(worker, read).on(worker, free).on(worker, lock).on(worker, check);
    handlers.on(worker, acknowledge).on(worker, list_unlocks).on(worker, watch_unlocks);
    handlers.on(worker, find).on(worker, list_parked);
}

/// Returns a refusal from a handler whose own `?` is for the ring's.
macro_rules! granted {
    ($outcome:expr) => {
        match $outcome {
            Ok(value) => value,
            Err(problem) => return Ok(Err(problem)),
        }
    };
}

impl Errand<'_> {
    async fn on_tab<T>(
        &self,
        rider: &RiderId,
        work: impl FnOnce(&mut Tab, Timestamp) -> T,
    ) -> WorkerReply<T> {
        self.step(|holdings, now| work(holdings.claims.holds.tab(rider), now)).await
    }

    async fn turn_of(&self, rider: &RiderId) -> Outcome<OwnedMutexGuard<()>> {
        let turn = granted!(self.step(|holdings, _| holdings.claims.holds.turn_of(rider)).await?);
        Ok(Ok(turn.lock_owned().await))
    }
}

/// For what should be done whatever becomes of the epoch.
async fn ask<C, T>(worker: &Shared, call: &C) -> Result<T, Problem>
where
    C: OwnedCall<Answer = Result<T, Problem>>,
{
    worker.router.ask_owner(call.market(), call.key(), call).await?.1
}

async fn let_go(worker: &Shared, hold: Option<PlaceHold>) {
    if let Some(PlaceHold { id, pick, .. }) = hold {
        let _ = timeout(PATIENCE, ask(worker, &FreeVehicle { id, vehicle: pick.vehicle })).await;
    }
}

async fn place(worker: Arc<Shared>, call: Routed<PlaceHold>) -> Outcome<HoldView> {
    let ((errand, call), edition) = (Errand::of(&worker, call), worker.edition());
    let (rider, rules) = (&call.rider, edition.settings.holds_in(call.id.market()));
    let _turn = granted!(errand.turn_of(rider).await?);
    granted!(errand.on_tab(rider, |tab, now| tab.admit(rules, now)).await?);
    let take = TakeVehicle { id: call.id.clone(), rider: rider.clone(), pick: call.pick.clone() };
    let held = granted!(errand.ask_owner(&take).await?);
    let placed =
        errand.on_tab(rider, |tab, now| tab.place(call.clone(), held.left, rules.rest, now));
    let_go(&worker, placed.await?).await;
    Ok(Ok(riders::view(call, held)))
}

async fn show(worker: Arc<Shared>, call: Routed<ShowHold>) -> Outcome<Option<HoldView>> {
    let (errand, ShowHold(rider)) = Errand::of(&worker, call);
    let _turn = granted!(errand.turn_of(&rider).await?);
    let latest = errand.step(|holdings, _| holdings.claims.holds.latest_hold(&rider));
    let Some(hold) = latest.await? else { return Ok(Ok(None)) };
    let read = ReadVehicleHold { id: hold.id.clone(), vehicle: hold.pick.vehicle.clone() };
    Ok(Ok(granted!(errand.ask_owner(&read).await?).map(|held| riders::view(hold, held))))
}

async fn end(worker: Arc<Shared>, call: Routed<EndHold>) -> Outcome<()> {
    let ((errand, EndHold(rider)), edition) = (Errand::of(&worker, call), worker.edition());
    let _turn = granted!(errand.turn_of(&rider).await?);
    let ended = errand.on_tab(&rider, |tab, now| {
        let rest = edition.settings.holds_in(tab.hold.as_ref()?.call.id.market()).rest;
        tab.end(rest, now)
    });
    let_go(&worker, ended.await?).await;
    Ok(Ok(()))
}

async fn begin_unlock(worker: Arc<Shared>, call: Routed<BeginUnlock>) -> Outcome<Pending> {
    let (errand, BeginUnlock { id, terms, target }) = Errand::of(&worker, call);
    let rider = &terms.rider;
    let _turn = granted!(errand.turn_of(rider).await?);
    let Tab { hold, unlock, turned_away, .. } = errand.on_tab(rider, |tab, _| tab.clone()).await?;
    // A late copy of a call that gave way to another unlock must not begin one of its own.
    let is_echo = id.at() <= turned_away;
    let give_way = |tab: &mut Tab, _| tab.turned_away = turned_away.max(id.at());
    let mut busy = is_echo;
    if let Some((first, pending)) = unlock {
        // One at a time, or a rider could hide a whole street's vehicles.
        match errand.ask_owner(&CheckUnlock(pending.clone())).await? {
            Err(unknown) if unknown.code.is_passing() => return Ok(Err(unknown)),
            Err(_) if first == terms && is_echo => return Ok(Ok(pending)),
            Err(_) => {}
            Ok(_) if first == terms => {
                errand.on_tab(rider, give_way).await?;
                return Ok(Ok(pending));
            }
            Ok(_) if first.key == terms.key => {
                return Ok(Err(Code::KeyReused.because("Idempotency-Key: it has another body")));
            }
            // An acknowledged one may have been ridden without its vehicle's owner having heard.
            Ok(left) => busy |= left.is_some(),
        }
    }
    if busy {
        errand.on_tab(rider, give_way).await?;
        return Ok(Err(Code::RiderBusy.because("this rider is already waiting for an unlock")));
    }
    let lock = |pick, hold| LockVehicle { id: id.clone(), terms: terms.clone(), pick, hold };
    let pending = granted!(match (target, hold.map(|hold| hold.call)) {
        (Target::Vehicle(pick), _) => errand.ask_owner(&lock(pick, None)).await?,
        (Target::Hold(id), Some(hold)) if hold.id == id => {
            errand.ask_owner(&lock(hold.pick, Some(id))).await?
        }
        (Target::Hold(id), _) => trace(&errand, id.market(), &terms).await?,
    });
    errand.on_tab(rider, |tab, _| tab.unlock = Some((terms.clone(), pending.clone()))).await?;
    if pending.id.at() != id.at() {
        errand.on_tab(rider, give_way).await?;
    }
    Ok(Ok(pending))
}

/// An unlock outlives the tab that began it. Its rider must not be refused while it can succeed.
async fn trace(errand: &Errand<'_>, market: &Name, terms: &Terms) -> Outcome<Pending> {
    let call = TraceUnlock { market: market.clone(), terms: terms.clone() };
    let view = errand.view().await?;
    let workers = view.table(market).workers().iter();
    for found in join_all(workers.map(|worker| errand.ask(&view, worker, &call))).await {
        if let Some(pending) = granted!(found?) {
            return Ok(Ok(pending));
        }
    }
    Ok(Err(hold_expired()))
}

async fn find(worker: Arc<Shared>, call: Routed<TraceUnlock>) -> Outcome<Option<Pending>> {
    worker.serve(call, Holdings::trace_unlock).await
}

async fn note_ride(worker: Arc<Shared>, call: Routed<NoteRide>) -> Outcome<()> {
    let (errand, NoteRide { rider, unlock }) = Errand::of(&worker, call);
    let _turn = granted!(errand.turn_of(&rider).await?);
    let_go(&worker, errand.on_tab(&rider, |tab, _| tab.ride(&unlock)).await?).await;
    Ok(Ok(()))
}

async fn audit(worker: Arc<Shared>, call: Routed<AuditHolds>) -> WorkerReply<Vec<bool>> {
    let answer = |holdings: &mut Holdings, AuditHolds(holds), _| {
        holds.iter().map(|(rider, id)| holdings.claims.holds.counts_on(rider, id)).collect()
    };
    worker.serve(call, answer).await
}

async fn take(worker: Arc<Shared>, call: Routed<TakeVehicle>) -> Outcome<Held> {
    worker.serve(call, Holdings::take_vehicle).await
}

async fn read(worker: Arc<Shared>, call: Routed<ReadVehicleHold>) -> Outcome<Option<Held>> {
    worker.serve(call, |holdings, call, now| Ok(holdings.held(&call.id, &call.vehicle, now))).await
}

async fn free(worker: Arc<Shared>, call: Routed<FreeVehicle>) -> Outcome<()> {
    worker.serve(call, |holdings, it, _| holdings.free_vehicle(&it.id, &it.vehicle)).await.map(Ok)
}

async fn lock(worker: Arc<Shared>, call: Routed<LockVehicle>) -> Outcome<Pending> {
    let pending = granted!(worker.serve(call, Holdings::lock_vehicle).await?);
    worker.changed.notify_waiters();
    Ok(Ok(pending))
}

async fn check(worker: Arc<Shared>, call: Routed<CheckUnlock>) -> Outcome<Option<Span>> {
    worker.serve(call, |holdings, call, now| holdings.check_unlock(&call.0, now)).await
}

async fn acknowledge(worker: Arc<Shared>, call: Routed<Acknowledge>) -> Outcome<Option<Arc<Trip>>> {
    let (errand, call) = Errand::of(&worker, call);
    for _ in 0..LEASES_MAX {
        let claim = attempt_id(&worker, &call.id.trip());
        let leased = errand.step(|holdings, now| holdings.acknowledge(&call, claim, now));
        let Some(start) = granted!(leased.await?) else { return Ok(Ok(None)) };
        match worker.ask_store(&start).await {
            Ok(attempt) => {
                worker.with(|holdings| holdings.take_record(&attempt.driver));
                let (shared, rider, unlock) = (Arc::clone(&worker), start.terms.rider, call.id);
                let note = async move { drop(ask(&shared, &NoteRide { rider, unlock }).await) };
                worker.cluster.node().spawn(note);
                return Ok(Ok(Some(attempt.trip)));
            }
            Err(problem) if problem.code.is_passing() => return Ok(Err(problem)),
            Err(problem) => {
                if problem.code != Code::Conflict {
                    worker.with(|holdings| holdings.drop_unlock(&call.id));
                }
                // A late copy of the call could still succeed, once the rider is free.
                resolve(&worker, &start.trip, start.claim).await;
            }
        }
    }
    Ok(Err(in_doubt()))
}

async fn list_unlocks(
    worker: Arc<Shared>,
    call: Routed<ListUnlocks>,
) -> WorkerReply<Vec<UnlockView>> {
    let list = |holdings: &mut Holdings, ListUnlocks { market, vehicle }, now| {
        let is_wanted = |id: &_| vehicle.as_ref().is_none_or(|vehicle| vehicle == id);
        holdings.unlocks(0, |(of, id)| *of == market && is_wanted(id), now)
    };
    worker.serve(call, list).await
}

async fn watch_unlocks(
    worker: Arc<Shared>,
    call: Routed<WatchUnlocks>,
) -> WorkerReply<(u64, Vec<UnlockView>)> {
    let (errand, WatchUnlocks { after, wait }) = Errand::of(&worker, call);
    errand.step(|_, _| ()).await?;
    let news = worker.until(|holdings| holdings.claims.holds.serial > after);
    let _ = timeout(wait.duration(), news).await;
    errand.step(|it, now| (it.claims.holds.serial, it.unlocks(after, |_| true, now))).await
}

async fn list_parked(worker: Arc<Shared>, call: Routed<ListParked>) -> Outcome<Vec<Parked>> {
    let (errand, ListParked { market, products }) = Errand::of(&worker, call);
    let (mut found, mut cursor, mut done) = (BTreeMap::new(), Cursor::default(), false);
    while !done {
        let read = errand.step(|holdings, now| {
            if holdings.claims.trust.doubt(&market, now).is_some() {
                return Err(in_doubt());
            }
            let Some(slice) = holdings.slices.get(&market) else { return Ok(true) };
            slice.visit_listed(&mut cursor, &products, now, |vehicle, point, product| {
                let state = holdings.claims.of(&market, &vehicle);
                let pick = Pick { vehicle: vehicle.clone(), trips: state.trips as u32 };
                let reserved = state.reservation.is_some();
                if state.claim.is_none() {
                    found.insert(vehicle, Parked { pick, point, product, reserved });
                }
            });
            Ok(cursor.is_done())
        });
        done = granted!(read.await?);
        if found.len() > PARKED_MAX {
            let detail = format!("a worker has over {PARKED_MAX} vehicles of this feed");
            return Ok(Err(Code::Overloaded.because(detail)));
        }
        yield_now().await;
    }
    Ok(Ok(found.into_values().collect()))
}
