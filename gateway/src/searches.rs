//! Listing searches on their way to the store. Each market has one batch in flight, and the next
//! is whatever gathered meanwhile: there is no timer, so a lone search leaves at once.

use std::{collections::HashMap, sync::Arc};

use hexhail_protocol::{
    Code, Name, Problem,
    booking::{Finds, ListingSearch, SearchListings},
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::shared::Shared;

/// For one market.
const WAITING_MAX: usize = 4096;
/// A batch is closed when its limits add up to this, which bounds its time and its answer.
const BATCH_LISTINGS: usize = 2048;

type Job = (ListingSearch, oneshot::Sender<Result<Finds, Problem>>);

#[derive(Default)]
pub struct Searches(Mutex<HashMap<Name, mpsc::Sender<Job>>>);

impl Shared {
    pub async fn search_listings(
        self: &Arc<Self>,
        market: &Name,
        search: ListingSearch,
    ) -> Result<Finds, Problem> {
        let (reply, answer) = oneshot::channel();
        let open = || {
            let (jobs, queue) = mpsc::channel(WAITING_MAX);
            self.spawn(carry(Arc::clone(self), market.clone(), queue));
            jobs
        };
        let sent = self
            .searches
            .0
            .lock()
            .entry(market.clone())
            .or_insert_with(open)
            .try_send((search, reply));
        sent.map_err(|_| Code::Overloaded.because("too many searches are waiting"))?;
        answer.await.map_err(|_| Code::Unavailable.because("this gateway is stopping"))?
    }
}

async fn carry(shared: Arc<Shared>, market: Name, mut queue: mpsc::Receiver<Job>) {
    while let Some(first) = queue.recv().await {
        let (mut listings, mut jobs) = (usize::from(first.0.limit), vec![first]);
        while listings < BATCH_LISTINGS
            && let Ok(job) = queue.try_recv()
        {
            listings += usize::from(job.0.limit);
            jobs.push(job);
        }
        let (searches, replies): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        let ask = async {
            let kinds = shared.edition()?.settings.bookings.kinds.clone();
            shared.store(&SearchListings { market: market.clone(), kinds, searches }).await
        };
        match ask.await {
            Ok(answers) => {
                replies.into_iter().zip(answers).for_each(|(reply, answer)| _ = reply.send(answer));
            }
            // Those who queued meanwhile would each wait as long again to hear the same.
            Err(problem) => {
                let queued = std::iter::from_fn(|| queue.try_recv().ok()).take(WAITING_MAX);
                let all = replies.into_iter().chain(queued.map(|(_, reply)| reply));
                all.for_each(|reply| _ = reply.send(Err(problem.clone())));
            }
        }
    }
}
