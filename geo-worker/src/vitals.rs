//! What a worker tells a scrape. Only pings and searches are counted here: the rest is read when
//! asked.

use std::sync::Arc;

use hexhail_protocol::{
    link::{self, Handlers, Tallies},
    vitals::{ReadWorkerVitals, SliceVitals, WorkerVitals},
};

use crate::worker::Shared;

#[derive(Default)]
pub(crate) struct Served {
    pub pings: u64,
    pub searches: u64,
}

pub(crate) fn register(worker: &Arc<Shared>, handlers: &mut Handlers) {
    handlers.on(&Arc::new((Arc::clone(worker), handlers.tallies())), vitals);
}

async fn vitals(state: Arc<(Arc<Shared>, Tallies)>, _: ReadWorkerVitals) -> WorkerVitals {
    let (worker, tallies) = &*state;
    let drivers = worker.census(None).await.drivers;
    let (usage, calls) = (link::usage(), tallies.read());
    let store_silence_s = worker.pulse.keeper_silence().as_secs_f64();
    worker.with(|holdings| {
        let slices = holdings.slices.iter().map(|(market, slice)| SliceVitals {
            market: market.clone(),
            drivers: drivers.get(market).copied().unwrap_or(0),
            bytes: slice.bytes() as u64,
        });
        let Served { pings, searches } = holdings.served;
        let (slices, holds) = (slices.collect(), holdings.claims.holds.counts());
        WorkerVitals { usage, calls, pings, searches, store_silence_s, slices, holds }
    })
}
