//! What a worker answers as the dispatcher of a market.

use std::sync::Arc;

use hexhail_protocol::{
    link::Handlers,
    marketplace::{ControlSurge, MakeQuote, MarketGauges, ReadGauges, ReadZones, ZoneReport},
    surge::SurgeReport,
    trip::{Quote, TripStatus},
    worker::{Routed, WorkerReply},
};

use super::{align, desk::idle_gauges, desk_of};
use crate::{
    lookout::Crossings,
    worker::{Outcome, Shared},
};

pub(crate) fn register(worker: &Arc<Shared>, handlers: &mut Handlers) {
    handlers.on(worker, quote).on(worker, surge).on(worker, zones).on(worker, crossings);
    handlers.on(worker, gauges);
}

async fn quote(worker: Arc<Shared>, call: Routed<MakeQuote>) -> Outcome<Arc<Quote>> {
    let quote = async |call: MakeQuote| desk_of(&worker, call.id.market()).await?.quote(call).await;
    worker.undertake(call, quote).await
}

async fn surge(worker: Arc<Shared>, call: Routed<ControlSurge>) -> Outcome<SurgeReport> {
    let obey = async |ControlSurge { market, order }| {
        desk_of(&worker, &market).await?.order_surge(order).await
    };
    worker.undertake(call, obey).await
}

async fn zones(worker: Arc<Shared>, call: Routed<ReadZones>) -> Outcome<ZoneReport> {
    let read = async |ReadZones { market }| Ok(desk_of(&worker, &market).await?.zone_report());
    worker.undertake(call, read).await
}

async fn crossings(worker: Arc<Shared>, call: Routed<Crossings>) -> Outcome<()> {
    let take = async |Crossings { market, events }| {
        desk_of(&worker, &market).await?.take_crossings(events).await
    };
    worker.undertake(call, take).await
}

async fn gauges(worker: Arc<Shared>, call: Routed<ReadGauges>) -> WorkerReply<Vec<MarketGauges>> {
    worker.admit(call).await?;
    align(&worker);
    let (desks, now) = (&worker.desks, worker.now());
    let seats: Vec<_> = desks
        .state
        .lock()
        .seats
        .iter()
        .map(|(name, seat)| (name.clone(), seat.desk.clone()))
        .collect();
    let gauges = seats.into_iter().map(|(market, desk)| {
        let mut gauges =
            desk.as_ref().map_or_else(|| idle_gauges(&market), |d| d.gauges.lock().clone());
        desks.read(&market, |trips| {
            for trip in trips.filter(|trip| trip.status == TripStatus::Matching) {
                gauges.matching += 1;
                gauges.oldest_unmatched =
                    gauges.oldest_unmatched.max(now.since(trip.matching_since));
            }
        });
        if gauges.matching == 0 {
            (gauges.window, gauges.greedy) = Default::default();
        }
        gauges.routing_fallback = desks.travel(&market).is_falling_back();
        gauges.surge_variance = desk.map_or(0.0, |desk| desk.surge(|s| s.report(now).variance));
        gauges
    });
    Ok(gauges.collect())
}
