//! What a driver's owner answers about claims, and its care of leases that nobody ends.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use hexhail_protocol::{
    Code, Problem, Span, Timestamp,
    link::Handlers,
    marketplace::{AnswerOffer, AssignDriver, DriverClaim, ReadClaim},
    ping::Vehicle,
    trip::{
        Accept, Answered, Assign, Claim, ClaimId, Decline, DriverRecord, GetDriver, ResolveClaim,
        Trip, TripId,
    },
    worker::{Routed, WorkerCall, WorkerReply},
};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Bid;
use crate::{
    holdings::Holdings,
    worker::{Outcome, Shared},
};

const REVIEW_EVERY: Duration = Duration::from_millis(500);
const RESOLVE_AT_ONCE_MAX: usize = 512;
/// An assignment waits out a dispatcher's lease, or a change of epoch, for about this many pauses.
const ASSIGN_TRIES: usize = 6;
const ASSIGN_PAUSE: Duration = Duration::from_millis(50);

/// A dispatcher's bids for drivers of one owner.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bids(pub Vec<Bid>);

impl WorkerCall for Bids {
    const NAME: &'static str = "bids";
    type Answer = Vec<Option<Claim>>;
}

/// The store refused the one write that was tried under a lease, and always will.
#[derive(Serialize, Deserialize)]
pub(crate) struct Release {
    pub id: ClaimId,
    pub record: Arc<DriverRecord>,
}

impl WorkerCall for Release {
    const NAME: &'static str = "release";
    type Answer = ();
}

pub(crate) fn register(worker: &Arc<Shared>, handlers: &mut Handlers) {
    handlers.on(worker, bids).on(worker, release).on(worker, answer).on(worker, assign);
    handlers.on(worker, read);
}

/// An id for one attempt at a trip. The trip's id is random, and nothing else need be.
pub(crate) fn attempt_id(worker: &Shared, trip: &TripId) -> ClaimId {
    let mut hasher = DefaultHasher::new();
    (trip, &worker.name, worker.now().ms(), worker.next_serial()).hash(&mut hasher);
    ClaimId(hasher.finish())
}

async fn bids(worker: Arc<Shared>, call: Routed<Bids>) -> WorkerReply<Vec<Option<Claim>>> {
    let grant = |holdings: &mut Holdings, Bids(bids), now| {
        bids.iter().map(|bid| holdings.grant(bid, now)).collect()
    };
    worker.serve(call, grant).await
}

async fn release(worker: Arc<Shared>, call: Routed<Release>) -> WorkerReply<()> {
    worker.serve(call, |holdings, Release { id, record }, _| holdings.release(id, &record)).await
}

async fn read(worker: Arc<Shared>, call: Routed<ReadClaim>) -> Outcome<DriverClaim> {
    worker.serve(call, |holdings, call, _| Ok(holdings.claims.of(&call.market, &call.driver))).await
}

async fn answer(worker: Arc<Shared>, call: Routed<AnswerOffer>) -> Outcome<Answered> {
    let pass_on = async |AnswerOffer { offer, driver, accept }| {
        let answered = if accept {
            worker.ask_store(&Accept { offer, driver }).await?
        } else {
            worker.ask_store(&Decline { offer, driver }).await?
        };
        worker.with(|holdings| holdings.take_record(&answered.driver));
        Ok(answered)
    };
    worker.undertake(call, pass_on).await
}

async fn assign(worker: Arc<Shared>, call: Routed<AssignDriver>) -> Outcome<Arc<Trip>> {
    let assign = async |call: AssignDriver| {
        for _ in 0..ASSIGN_TRIES {
            if let Some(trip) = try_to_assign(&worker, &call).await? {
                return Ok(trip);
            }
            sleep(ASSIGN_PAUSE).await;
        }
        Err(Code::Unavailable.because("driver_id: they could not be claimed just now"))
    };
    worker.undertake(call, assign).await
}

/// `None` when another try may go differently.
async fn try_to_assign(worker: &Shared, call: &AssignDriver) -> Result<Option<Arc<Trip>>, Problem> {
    let AssignDriver { trip, driver, operator } = call.clone();
    // Our copy may not know yet that ops have just ended this driver's last trip.
    let state = worker.ask_store(&GetDriver { market: trip.market().clone(), driver }).await?;
    let id = attempt_id(worker, &trip);
    let claim = worker.with(|holdings| {
        holdings.take_record(&state.record);
        claim_for_ops(holdings, call, id, worker.now())
    });
    let Some(claim) = claim? else { return Ok(None) };
    match worker.ask_store(&Assign { trip: trip.clone(), operator, claim: claim.clone() }).await {
        Ok(attempt) if attempt.unmet.is_none() => {
            worker.with(|holdings| holdings.take_record(&attempt.driver));
            Ok(Some(attempt.trip))
        }
        Err(problem) if problem.code.is_passing() => Err(problem),
        refused => {
            // A late copy of the call could still succeed, if the trip returned to `matching`.
            resolve(worker, &trip, claim).await;
            refused.map(|_| None)
        }
    }
}

fn claim_for_ops(
    holdings: &mut Holdings,
    AssignDriver { trip, driver, .. }: &AssignDriver,
    id: ClaimId,
    now: Timestamp,
) -> Result<Option<Claim>, Problem> {
    let (market, wants) = (trip.market(), Vehicle::default());
    let bid = Bid { id, driver: driver.clone(), trip: trip.clone(), wants, offer_ttl: Span::ZERO };
    match holdings.claims.standings.of(market, driver).busy() {
        // They are claimed for this very trip, and stay so for as long as the terms hold.
        Some(busy) if busy.trip == *trip => return Ok(Some(holdings.terms(&bid, now))),
        Some(_) => return Err(Code::DriverBusy.because("driver_id: they have an offer or a trip")),
        None => {}
    }
    let Some(wants) = holdings.on_duty(market, driver, now) else {
        let ours = holdings.owns(market, driver.as_str());
        let may_return = !ours || holdings.view.ring.is_refilling(market, now);
        let absent = Code::NotFound.because("driver_id: they are not on duty at a fresh position");
        return if may_return { Ok(None) } else { Err(absent) };
    };
    let edition = &holdings.edition;
    if edition.product_name(wants.product).is_some_and(|it| edition.settings.is_self_service(it)) {
        return Err(Code::Invalid.because("driver_id: it is a self-service vehicle"));
    }
    Ok(holdings.grant(&Bid { wants, ..bid }, now))
}

/// Has the store rule out any further write under `claim`, and frees the driver unless there was one.
pub(super) async fn resolve(worker: &Shared, trip: &TripId, claim: Claim) {
    let (id, market) = (claim.id, trip.market().clone());
    if let Ok(record) = worker.ask_store(&ResolveClaim { market, claim }).await {
        worker.with(|holdings| holdings.release(id, &record));
    }
}

/// While the store is down, an overdue lease stays: an offer may have been written under it.
pub(crate) async fn review_leases(worker: Arc<Shared>) {
    loop {
        let overdue: Vec<_> = worker.with(|h| h.claims.overdue(worker.now()).cloned().collect());
        for leases in overdue.chunks(RESOLVE_AT_ONCE_MAX) {
            join_all(leases.iter().map(|l| resolve(&worker, &l.trip, l.claim.clone()))).await;
        }
        sleep(REVIEW_EVERY).await;
    }
}
