//! What a worker answers about the vehicles in a window.

use std::sync::Arc;

use hexhail_protocol::{
    link::Handlers,
    within::{Enumerate, Enumerated, Glance, Glimpse},
    worker::{Routed, WorkerReply},
};

use crate::{holdings::Holdings, slice::window::Walk, worker::Shared};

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
