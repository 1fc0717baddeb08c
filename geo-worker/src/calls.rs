//! The calls that a worker answers about positions.

use std::sync::Arc;

use hexhail_protocol::{
    Span,
    link::{self, Handlers},
    ping::{Reports, Sighting, Verdict},
    worker::{
        Hello, Learn, PackedReports, Routed, Searched, Searches, Sight, Survey, Surveyed,
        WorkerReply,
    },
};

use crate::{claims, dispatcher, handoff::Parcel, holdings::Holdings, lookout, worker::Shared};

/// How long a search, and a greeting, wait for the store to settle whose claims we know.
const SEARCH_DOUBT_WAIT: Span = Span::from_ms(100);
const HELLO_DOUBT_WAIT: Span = Span::from_ms(500);

pub(crate) fn register(worker: &Arc<Shared>, handlers: &mut Handlers) {
    claims::calls::register(worker, handlers);
    claims::holds::calls::register(worker, handlers);
    dispatcher::calls::register(worker, handlers);
    crate::vitals::register(worker, handlers);
    crate::windows::register(worker, handlers);
    handlers
        .on(worker, pings)
        .on(worker, searches)
        .on(worker, sight)
        .on(worker, hello)
        .on(worker, parcel)
        .on(worker, lookout::roll_call)
        .on(worker, crate::trails::flush)
        .on(worker, learn)
        .on(worker, survey);
}

async fn pings(
    worker: Arc<Shared>,
    call: Routed<Vec<PackedReports>>,
) -> WorkerReply<Vec<Vec<Verdict>>> {
    let judge = |holdings: &mut Holdings, batch: Vec<PackedReports>, now| {
        let verdicts = batch.into_iter().map(|packed| {
            let of_market = &packed.unpack();
            let Reports { market, arrived, reports } = of_market;
            let mut verdicts = Vec::with_capacity(reports.len());
            holdings.slice(market).apply(reports, *arrived, now, &mut verdicts);
            holdings.served.pings += reports.len() as u64;
            holdings.gather_trails(of_market, &verdicts, now);
            if holdings.lookouts.observe(of_market, &verdicts) {
                worker.cluster.node().spawn(lookout::send(Arc::clone(&worker), market.clone()));
            }
            verdicts
        });
        verdicts.collect()
    };
    worker.serve(call, judge).await
}

async fn searches(worker: Arc<Shared>, call: Routed<Vec<Searches>>) -> WorkerReply<Vec<Searched>> {
    let search = |holdings: &mut Holdings, batch: Vec<Searches>, now| {
        let answers = batch.iter().map(|Searches { market, among, searches }| {
            holdings.served.searches += searches.len() as u64;
            let (_, partial) = holdings.listed_slice(market, now);
            let slice = holdings.slices.get_mut(market).expect("just listed");
            let trips = holdings.claims.standings.trips_in(market);
            let trips = trips.as_ref().map(|trips_of| trips_of as _);
            Searched { partial, ..slice.search(searches, *among, trips, now) }
        });
        answers.collect()
    };
    worker.wait_out_doubts(SEARCH_DOUBT_WAIT).await;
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
    // So that a gateway is not ready before its first pings can be listed.
    worker.wait_out_doubts(HELLO_DOUBT_WAIT).await;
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
    let census = worker.census(under.as_ref()).await;
    Surveyed {
        drivers: census.drivers.values().sum(),
        leaving: census.leaving.into_iter().collect(),
        copied: worker.with(|holdings| holdings.copied),
        usage: link::usage(),
    }
}
