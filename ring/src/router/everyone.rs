//! One call to every worker of a market, for reads that are too large for a search's lane.

use std::time::Duration;

use futures_util::future::join_all;
use hexhail_protocol::{Name, Problem, worker::WorkerCall};
use tokio::time::{Instant, timeout_at};

use super::{Patience, Router, not_ready};
use crate::Miss;

/// What such a read may take beyond a search's deadline.
const ALLOWANCE: Duration = Duration::from_millis(500);

impl Router {
    /// The answers of one epoch, by worker. Also says whether drivers may be missing from them,
    /// because a worker is silent or its slice is filling again.
    pub async fn ask_everyone<C: WorkerCall>(
        &self,
        market: &Name,
        request: &C,
    ) -> Result<(Vec<(Name, C::Answer)>, bool), Problem> {
        let cluster = self.cluster();
        let patience = Patience::of(cluster).ok_or_else(not_ready)?.search + ALLOWANCE;
        let (asked_at, deadline) = (cluster.node().now(), Instant::now() + patience);
        loop {
            let view = &cluster.view().ok_or_else(not_ready)?;
            let ask = |worker| async move {
                let call = cluster.call_while_alive(view, worker, request, patience);
                timeout_at(deadline, call).await.unwrap_or(Err(Miss::Unable))
            };
            let workers = view.table(market).workers();
            let outcomes = join_all(workers.iter().map(ask)).await;
            let outdated = outcomes.iter().any(|outcome| matches!(outcome, Err(Miss::Outdated)));
            if outdated && Instant::now() < deadline {
                continue;
            }
            let answered = workers.iter().cloned().zip(outcomes);
            let answers: Vec<_> =
                answered.filter_map(|(worker, outcome)| Some((worker, outcome.ok()?))).collect();
            let whole = !answers.is_empty() && answers.len() == workers.len();
            return Ok((answers, !whole || view.ring.is_refilling(market, asked_at)));
        }
    }
}
