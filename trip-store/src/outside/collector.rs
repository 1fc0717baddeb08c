//! Calls the vendor for each payment that is due, and records what came of it.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hexhail_protocol::payment::{Payment, PaymentStatus};
use tokio::time::{sleep, timeout};

use super::{IDLE, Retries, vendor::Vendor};
use crate::{
    rules::payments::{NextPayments, RecordOutcome, next_order},
    service::Service,
};

const CALLS_AT_ONCE: usize = 32;

pub async fn run(service: Arc<Service>, shard: usize, vendor: Arc<dyn Vendor>, retries: Retries) {
    let (shard, vendor) = (&service.shards[shard], &*vendor);
    let collect = async |asked: Arc<Payment>| {
        let id = asked.id.clone();
        let Some(order) = next_order(&asked) else { return id };
        let outcome = vendor.carry_out(&asked, order).await;
        match shard.ask(RecordOutcome { asked, outcome, retries }).await {
            Ok(now) if now.status == PaymentStatus::Failed => {
                tracing::warn!(payment = %id, cause = now.cause, "a payment waits for ops");
            }
            Ok(_) => {}
            // It is still due, so the shard's writer will ask the vendor how it went.
            Err(_) => sleep(IDLE).await,
        }
        id
    };
    let (mut calls, mut calling) = (FuturesUnordered::new(), BTreeSet::new());
    loop {
        // A call that ends meanwhile is not polled, so it cannot be made again from an old copy.
        let Ok((next, position)) = shard.ask(NextPayments(CALLS_AT_ONCE)).await else {
            (calls, calling) = Default::default();
            sleep(IDLE).await;
            continue;
        };
        let (now, mut nap) = (service.node.now(), IDLE);
        for payment in next {
            let wait = payment.due_at.unwrap_or(now).since(now).duration();
            if !wait.is_zero() {
                nap = nap.min(wait);
            } else if calling.len() < CALLS_AT_ONCE && calling.insert(payment.id.clone()) {
                calls.push(collect(payment));
            }
        }
        tokio::select! {
            biased;
            Some(id) = calls.next() => { calling.remove(&id); }
            _ = timeout(nap, shard.logged_past(position)) => {}
        }
    }
}
