//! What a worker answers about the vehicles in a window.

use std::sync::Arc;

use hexhail_protocol::{
    Name, Timestamp,
    link::Handlers,
    within::{Enumerate, Enumerated, Glance, Glimpse},
    worker::{Routed, WorkerReply},
};

use crate::{
    holdings::Holdings,
    slice::{Slice, window::Walk},
    worker::Shared,
};

pub(crate) fn register(worker: &Arc<Shared>, handlers: &mut Handlers) {
    handlers.on(worker, enumerate).on(worker, glance);
}

async fn enumerate(worker: Arc<Shared>, call: Routed<Enumerate>) -> WorkerReply<Enumerated> {
    let Routed { epoch, generation, request } = call;
    let (mut walk, mut partial) = (Walk::default(), false);
    let mut step = |holdings: &mut Holdings, (), now| {
        let (slice, hides) = holdings.listed_slice(&request.window.market, now);
        partial |= hides;
        slice.enumerate(&request, &mut walk, now)
    };
    while !worker.serve(Routed { epoch, generation, request: () }, &mut step).await? {
        // Pings and searches go first.
        tokio::task::yield_now().await;
    }
    Ok(Enumerated { vehicles: walk.finish(), partial })
}

async fn glance(worker: Arc<Shared>, call: Routed<Glance>) -> WorkerReply<Glimpse> {
    let look = |holdings: &mut Holdings, call: Glance, now| {
        let (slice, partial) = holdings.listed_slice(&call.window.market, now);
        Glimpse { partial, ..slice.glance(&call, now) }
    };
    worker.serve(call, look).await
}

impl Holdings {
    /// A market's slice, kept to the drivers whose claims are known, and whether that hides any.
    fn listed_slice(&mut self, market: &Name, now: Timestamp) -> (&Slice, bool) {
        let known = self.claims.trust.doubt(market, now).map(|doubt| Arc::clone(&doubt.known));
        let slice = self.slice(market, now);
        let hides = slice.list_only(known);
        (slice, hides)
    }
}
