//! Carrying out a round's decisions: claim each driver at their owner, then write the offer.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use hexhail_protocol::{
    Name,
    store::StoreReply,
    trip::{Attempt, Claim, GiveUp, OfferId, StoreCall, Trip, Unmet, WriteOffer},
};
use hexhail_ring::{Miss, View};
use tokio::time::{sleep, timeout};

use super::{
    board::{Errand, News, Pairing, whole_seconds},
    desk::Desk,
};
use crate::claims::{
    Bid,
    calls::{Bids, Release, attempt_id},
};

/// For a call to an owner. A lease whose news is lost is settled by the owner.
const OWNER_PATIENCE: Duration = Duration::from_millis(500);
/// Before a trip is tried again, when the same would fail the same way.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Starts the errands, which run beside the next rounds. A trip has one at a time.
pub(super) fn run(desk: &Arc<Desk>, errands: Vec<Errand>) {
    let (node, view) = (desk.worker.cluster.node(), desk.worker.with(|h| Arc::clone(&h.view)));
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for errand in errands {
        match errand {
            Errand::GiveUp(trip) => node.spawn(give_up(Arc::clone(desk), trip)),
            Errand::Offer(pairing) => {
                let owner = view.owner(&desk.market, pairing.driver.as_str());
                // With nobody serving, any worker refuses.
                by_owner.entry(owner.unwrap_or(&desk.worker.name)).or_default().push(pairing);
            }
        }
    }
    for (owner, pairings) in by_owner {
        node.spawn(claim(Arc::clone(desk), Arc::clone(&view), owner.clone(), pairings));
    }
}

async fn claim(desk: Arc<Desk>, view: Arc<View>, owner: Name, pairings: Vec<Pairing>) {
    let bid = |Pairing { trip, driver, wants, .. }: &Pairing| Bid {
        id: attempt_id(&desk.worker, &trip.id),
        driver: driver.clone(),
        trip: trip.id.clone(),
        wants: *wants,
        offer_ttl: trip.patience.offer_ttl,
    };
    let bids = Bids(pairings.iter().map(bid).collect());
    let claims = match desk.epoch() {
        Ok(_) => desk.worker.cluster.call_worker(&view, &owner, &bids, OWNER_PATIENCE).await,
        Err(_) => Err(Miss::Unable),
    };
    if matches!(claims, Err(Miss::Unable | Miss::Link(_))) {
        sleep(RETRY_PAUSE).await;
    }
    let claims = claims.unwrap_or_default().into_iter().chain(std::iter::repeat(None));
    join_all(pairings.into_iter().zip(claims).map(|(pairing, claim)| offer(&desk, pairing, claim)))
        .await;
}

async fn offer(desk: &Desk, pairing: Pairing, claim: Option<Claim>) {
    let attempt = match claim {
        Some(claim) => write(desk, &pairing, claim).await,
        None => None,
    };
    match attempt {
        Some(Attempt { unmet: None, .. }) => desk.gauges.lock().offers_made += 1,
        _ => desk.gauges.lock().claims_lost += 1,
    }
    let (trip, seen) = (pairing.trip.id.clone(), attempt.map(|attempt| attempt.trip));
    desk.tell(News::Done { trip, driver: Some(pairing.driver), seen });
}

async fn write(desk: &Desk, pairing: &Pairing, claim: Claim) -> Option<Attempt> {
    let (Pairing { trip, driver, pickup_eta, .. }, id) = (pairing, claim.id);
    let call = WriteOffer {
        offer: OfferId::new(
            desk.market.clone(),
            desk.worker.now(),
            trip.id.token() ^ u128::from(id.0),
        ),
        trip: trip.id.clone(),
        trip_version: trip.version,
        claim,
        epoch: desk.epoch().unwrap_or(0),
        eta_s: Some(whole_seconds(*pickup_eta)),
    };
    let attempt = insist(desk, &call).await?;
    if let Some(unmet) = attempt.unmet {
        let release = Release { id, record: Arc::clone(&attempt.driver) };
        let release = desk.worker.router.ask_owner(&desk.market, driver.as_str(), &release);
        let _ = timeout(OWNER_PATIENCE, release).await;
        if unmet == Unmet::Excluded {
            desk.tell(News::Excluded(trip.id.clone(), driver.clone()));
        } else if unmet != Unmet::DriverChanged && attempt.trip.version == trip.version {
            sleep(RETRY_PAUSE).await;
        }
    }
    Some(attempt)
}

async fn give_up(desk: Arc<Desk>, trip: Arc<Trip>) {
    let mut seen = None;
    // A refusal means that the epoch has risen. Asking again keeps the trip from a second wait.
    while let (None, Ok(epoch), false) = (&seen, desk.epoch(), desk.is_closed()) {
        seen = insist(&desk, &GiveUp { trip: trip.id.clone(), trip_version: trip.version, epoch })
            .await;
        if desk.epoch() == Ok(epoch) {
            break;
        }
    }
    desk.tell(News::Done { trip: trip.id.clone(), driver: None, seen });
}

/// Repeats a write until the store answers. Trying another car instead would lease one more at
/// each try, and a store that is down would empty the map.
async fn insist<C, T>(desk: &Desk, call: &C) -> Option<T>
where
    C: StoreCall<Reply = StoreReply<T>>,
{
    loop {
        let problem = match desk.worker.ask_store(call).await {
            Ok(answer) => return Some(answer),
            Err(problem) => problem,
        };
        sleep(RETRY_PAUSE).await;
        if !problem.code.is_passing() || desk.is_closed() {
            return None;
        }
    }
}
