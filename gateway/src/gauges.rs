//! The dispatchers' gauges, fetched from the workers at each scrape.

use std::{sync::atomic::AtomicU64, time::Duration};

use futures_util::future::join_all;
use hexhail_protocol::marketplace::{MarketGauges, ReadGauges};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::shared::Shared;

/// A scrape leaves out the markets of a worker that takes longer.
const PATIENCE: Duration = Duration::from_millis(500);

type Label = [(&'static str, String); 1];

impl Shared {
    pub async fn dispatch_gauges(&self) -> Registry {
        let cluster = self.router.cluster();
        let Some(view) = cluster.view() else { return registry(&[]) };
        let workers = view.ring.layout.workers.keys();
        let calls = workers.map(|worker| cluster.call_worker(&view, worker, &ReadGauges, PATIENCE));
        registry(&join_all(calls).await.into_iter().flatten().flatten().collect::<Vec<_>>())
    }
}

fn registry(markets: &[MarketGauges]) -> Registry {
    let mut registry = Registry::with_prefix("hexhail_dispatch");
    let label = |market: &MarketGauges| [("market", market.market.to_string())];
    let mut gauge = |name, help, read: fn(&MarketGauges) -> f64| {
        let family = Family::<Label, Gauge<f64, AtomicU64>>::default();
        for market in markets {
            family.get_or_create(&label(market)).set(read(market));
        }
        registry.register(name, help, family);
    };
    gauge("matching_trips", "Trips that are looking for a driver", |of| of.matching as f64);
    gauge("oldest_unmatched_seconds", "The longest wait of those", |of| of.oldest_unmatched.secs());
    gauge("window_seconds", "How long trips are gathered into a batch", |of| of.window.secs());
    gauge("greedy", "1 while overload makes matching greedy", |of| of.greedy.into());
    gauge("surge_variance", "Variance of the cells' multipliers", |of| of.surge_variance);
    gauge("routing_fallback", "1 while the routing server fails", |of| of.routing_fallback.into());

    let mut counter = |name, help, read: fn(&MarketGauges) -> u64| {
        let family = Family::<Label, Counter>::default();
        for market in markets {
            family.get_or_create(&label(market)).inc_by(read(market));
        }
        registry.register(name, help, family);
    };
    counter("offers", "Offers made", |of| of.offers_made);
    counter("claims_lost", "Claims that came to nothing", |of| of.claims_lost);
    registry
}
