//! The calls that a worker answers about positions.

use std::sync::Arc;

use hexhail_protocol::{
    link::{self, Handlers},
    nearby::Hit,
    ping::{Reports, Sighting, Verdict},
    worker::{Among, Hello, Learn, Routed, Searches, Sight, Survey, Surveyed, WorkerReply},
};

use crate::{handoff::Parcel, holdings::Holdings, slice::Listing, worker::Shared};

pub(crate) fn register(worker: &Arc<Shared>, handlers: &mut Handlers) {
    handlers
        .on(worker, pings)
        .on(worker, searches)
        .on(worker, sight)
        .on(worker, hello)
        .on(worker, parcel)
        .on(worker, learn)
        .on(worker, survey);
}

async fn pings(worker: Arc<Shared>, call: Routed<Vec<Reports>>) -> WorkerReply<Vec<Vec<Verdict>>> {
    let judge = |holdings: &mut Holdings, batch: Vec<Reports>, now| {
        let verdicts = batch.iter().map(|Reports { market, arrived, reports }| {
            let mut verdicts = Vec::with_capacity(reports.len());
            holdings.slice(market, now).apply(reports, *arrived, now, &mut verdicts);
            verdicts
        });
        verdicts.collect()
    };
    worker.serve(call, judge).await
}

async fn searches(
    worker: Arc<Shared>,
    call: Routed<Vec<Searches>>,
) -> WorkerReply<Vec<Vec<Vec<Hit>>>> {
    let search = |holdings: &mut Holdings, batch: Vec<Searches>, now| {
        let answers = batch.iter().map(|Searches { market, among, searches }| {
            let slice = holdings.slice(market, now);
            let listing = if *among == Among::Free { Listing::Free } else { Listing::Claimed };
            let hits = searches.iter().map(|search| {
                let mut hits = Vec::new();
                slice.search(search, listing, now, &mut hits);
                hits
            });
            hits.collect()
        });
        answers.collect()
    };
    worker.serve(call, search).await
}

async fn sight(worker: Arc<Shared>, call: Routed<Sight>) -> WorkerReply<Option<Sighting>> {
    worker
        .serve(call, |holdings, sight, now| {
            holdings.slices.get(&sight.market)?.sighting(&sight.id, now)
        })
        .await
}

async fn hello(worker: Arc<Shared>, call: Routed<Hello>) -> WorkerReply<()> {
    worker.serve(call, |_, _, _| ()).await
}

async fn parcel(worker: Arc<Shared>, call: Routed<Parcel>) -> WorkerReply<()> {
    let last = call.request.last;
    worker.with(|holdings| {
        holdings.accepts(call.epoch, call.generation)?;
        holdings.receive(call.request, worker.now())
    })?;
    if last {
        worker.changed.notify_waiters();
    }
    Ok(())
}

async fn learn(worker: Arc<Shared>, Learn(ring): Learn) {
    worker.cluster.learn(ring);
}

async fn survey(worker: Arc<Shared>, Survey { under }: Survey) -> Surveyed {
    let now = worker.now();
    worker.with(|holdings| Surveyed {
        drivers: holdings.slices.values().map(|slice| slice.fresh(now)).sum(),
        leaving: under.iter().flat_map(|layout| holdings.leaving_under(layout, now)).collect(),
        copied: holdings.copied,
        usage: link::usage(),
    })
}
