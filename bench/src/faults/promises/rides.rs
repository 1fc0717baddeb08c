//! Riders and drivers, who decline, cancel, dawdle and ask twice.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use hexhail_client::Client;
use hexhail_protocol::{
    Code,
    ride::QuoteRequest,
    trip::{EventKind, OfferId, Step, TripId},
};
use rand::{RngExt, SeedableRng};
use tokio::{
    sync::Mutex,
    task::JoinSet,
    time::{Interval, sleep},
};

use super::{
    crowd::{Crowd, a_while, card},
    history::Promise,
};
use crate::fleet::Random;

const LOG_POLL_EVERY: Duration = Duration::from_millis(15);
const FIRST_LOOK_AFTER: Duration = Duration::from_millis(250);
const LOOK_EVERY_MAX: Duration = Duration::from_secs(1);

/// Takes rides until the crowd closes. `twin` is the same rider at another gateway.
pub async fn ride(
    crowd: Arc<Crowd>,
    [rider, twin]: [Client; 2],
    turns: Arc<Mutex<Interval>>,
    mut random: Random,
) {
    while crowd.is_open() {
        turns.lock().await.tick().await;
        let wanted = QuoteRequest::between(crowd.place(&mut random), crowd.place(&mut random));
        let Some(quote) = crowd.ask("a quote", &[], || rider.quote(&wanted)).await else { return };
        let good = match random.random_range(0..100) {
            0 => Some(false),
            1..25 => Some(true),
            _ => None,
        };
        let confirm = async |by: &Client| {
            let call = || by.confirm(&quote.id, good.map(card));
            crowd.see(&format!("confirming {}", quote.id), &[Code::QuoteExpired], call).await
        };
        let at_once = random.random_ratio(1, 10).then(|| confirm(&twin));
        let (first, second) = tokio::join!(confirm(&rider), OptionFuture::from(at_once));
        let Some(trip) = first.or(second.flatten()).map(|trip| trip.id) else { continue };
        crowd.history().story(&trip).on_a_good_card = good == Some(true);
        crowd.history().story(&trip).quoted = Some(quote.amount);
        if good == Some(false) {
            crowd.history().story(&trip).doomed = Some(Duration::ZERO);
        }
        if random.random_ratio(1, 20) {
            sleep(a_while(&mut random, 200)).await;
            crowd.history().story(&trip).doomed.get_or_insert(crowd.now());
            let (what, late) = (format!("cancelling {trip}"), [Code::IllegalTransition]);
            if crowd.see(&what, &late, || rider.cancel(&trip, None)).await.is_some() {
                crowd.tally("cancels by riders");
            }
        }
        await_end(&crowd, &rider, &trip).await;
        if random.random_ratio(1, 20) {
            confirm(&twin).await;
        }
    }
}

pub async fn await_end(crowd: &Crowd, rider: &Client, trip: &TripId) {
    let (what, mut pause) = (format!("reading {trip}"), FIRST_LOOK_AFTER);
    loop {
        sleep(pause).await;
        let seen = crowd.see(&what, &[], || rider.trip(trip)).await;
        if seen.is_none_or(|trip| !trip.status.is_active()) {
            return;
        }
        pause = (pause * 2).min(LOOK_EVERY_MAX);
    }
}

/// Hands each offer in the event log to its driver, as a fleet's back end would. A driver answers
/// even while on a trip, so only the cluster keeps them to one.
pub async fn relay_offers(crowd: Arc<Crowd>, cars: BTreeMap<String, Client>, mut random: Random) {
    let (mut after, mut answering) = (0, JoinSet::new());
    while let Some(page) = crowd.ask("the log", &[], || crowd.ops.events(None, after)).await {
        for event in page.events {
            if event.seq != std::mem::replace(&mut after, event.seq) + 1 {
                let gap = format!("the event log has a gap before {after}");
                crowd.history().breach(Promise::WritesSurvive, gap);
            }
            crowd.history().read(&event);
            if event.kind == EventKind::OfferMade
                && let Some((offer, id)) = event.offer_id.zip(event.driver_id)
                && let Some((id, client)) = cars.get_key_value(id.as_str())
            {
                let driver =
                    Driver { crowd: crowd.clone(), id: id.clone(), client: client.clone() };
                answering.spawn(driver.answer(offer, Random::from_rng(&mut random)));
            }
        }
        while answering.try_join_next().is_some() {}
        if page.next_cursor.is_none() {
            sleep(LOG_POLL_EVERY).await;
        }
    }
}

pub struct Driver {
    pub crowd: Arc<Crowd>,
    pub id: String,
    pub client: Client,
}

impl Driver {
    async fn answer(self, offer: OfferId, mut random: Random) {
        let Self { crowd, id, client } = &self;
        let (what, gone) = (format!("answering {offer}"), [Code::OfferGone]);
        match random.random_range(0..100) {
            0 => return crowd.tally("offers ignored"),
            // About when it runs out.
            1 => sleep(super::trial::OFFER_TTL.mul_f64(random.random_range(0.95..1.0))).await,
            2..8 => {
                crowd.ask(&what, &gone, || client.decline(&offer)).await;
                return crowd.tally("offers declined");
            }
            _ => {}
        }
        let accepted = crowd.see(&what, &gone, || client.accept(&offer)).await;
        let Some(trip) = accepted.filter(|trip| trip.status.is_active()) else { return };
        let trip = trip.id;
        crowd.history().story(&trip).hold(id, None, crowd.now());
        if random.random_ratio(1, 20) {
            crowd.see(&what, &[], || client.accept(&offer)).await;
        }
        if random.random_ratio(1, 30) {
            crowd.history().story(&trip).release(id, crowd.now(), true);
            // Not kept: one who has left is no longer shown the trip as it is.
            let quit = || client.cancel(&trip, None);
            crowd.ask(&format!("leaving {trip}"), &[Code::IllegalTransition], quit).await;
            crowd.history().story(&trip).rematched = Some(crowd.now());
            return crowd.tally("cancels by drivers");
        }
        let steps = [Step::Arriving, Step::Start];
        if self.drive(&trip, &steps, a_while(&mut random, 100)).await {
            crowd.tally("trips completed");
        }
    }

    /// Takes `steps`, and completes the trip after `ride`. False if it was cancelled first.
    pub async fn drive(&self, trip: &TripId, steps: &[Step], ride: Duration) -> bool {
        let Self { crowd, id, client } = self;
        for &step in steps.iter().chain(&[Step::Complete]) {
            if step == Step::Complete {
                sleep(ride).await;
                crowd.history().story(trip).release(id, crowd.now(), false);
            }
            let (what, late) = (format!("{step:?} on {trip}"), [Code::IllegalTransition]);
            if crowd.see(&what, &late, || client.take_step(trip, step)).await.is_none() {
                crowd.history().story(trip).refused = true;
                return false;
            }
        }
        true
    }
}
