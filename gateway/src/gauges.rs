//! The dispatchers' and the store's gauges, fetched at each scrape.

use std::{sync::atomic::AtomicU64, time::Duration};

use futures_util::future::join_all;
use hexhail_protocol::{
    marketplace::{MarketGauges, ReadGauges},
    oversight::{Backlog, ReadBacklog},
    trip::GroupByShard,
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::time::timeout;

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

    async fn backlogs(&self) -> Option<Vec<(hexhail_protocol::Name, Backlog)>> {
        let markets =
            self.edition().ok()?.settings.markets.iter().map(|m| m.name.clone()).collect();
        let groups = timeout(PATIENCE, self.store(&GroupByShard(markets))).await.ok()?.ok()?;
        let calls: Vec<_> =
            groups.iter().filter_map(|it| it.first().cloned().map(ReadBacklog)).collect();
        let answers = join_all(calls.iter().map(|call| timeout(PATIENCE, self.store(call)))).await;
        Some(answers.into_iter().flatten().flatten().flatten().collect())
    }

    pub async fn store_gauges(&self) -> Registry {
        let (markets, mut registry) =
            (self.backlogs().await, Registry::with_prefix("hexhail_store"));
        let mut gauge = |name, help, read: fn(&Backlog) -> u64| {
            let family = Family::<Label, Gauge>::default();
            for (market, backlog) in markets.iter().flatten() {
                family.get_or_create(&[("market", market.to_string())]).set(read(backlog) as i64);
            }
            registry.register(name, help, family);
        };
        gauge("payments_due", "Payments that need a call to the vendor", |of| of.payments_due);
        gauge("payments_failed", "Payments that wait for ops", |of| of.payments_failed);
        gauge("events_undelivered", "Events past the webhooks' cursors", |of| {
            of.events_undelivered
        });
        gauge("dead_letters", "Events that a webhook never took", |of| of.dead_letters);
        gauge("silent_cars", "Cars that fell silent on the way to a pickup", |of| of.silent_cars);
        registry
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
