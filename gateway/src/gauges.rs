//! The metrics of the ring, the workers, the dispatchers and the store, fetched at each scrape.

use std::{fmt::Debug, sync::atomic::AtomicU64, time::Duration};

use futures_util::future::join_all;
use hexhail_protocol::{
    Name,
    admin::Usage,
    link,
    marketplace::ReadGauges,
    oversight::{Backlog, ReadBacklog},
    ring::Member,
    trip::GroupByShard,
    vitals::{CallCount, ReadStoreVitals, ReadWorkerVitals},
};
use prometheus_client::{
    encoding::{EncodeCounterValue, EncodeGaugeValue},
    metrics::{
        counter::{self, Counter},
        family::Family,
        gauge::{self, Gauge},
    },
    registry::Registry,
};
use tokio::time::timeout;

use crate::shared::Shared;

/// A scrape leaves out a node that takes longer.
const PATIENCE: Duration = Duration::from_millis(500);

type Labels = Vec<(&'static str, String)>;

/// Things of one kind, each with the labels that tell it from the others.
struct Rows<T>(Vec<(Labels, T)>);

impl<T> Rows<T> {
    fn one(row: T) -> Self {
        Self(vec![(Vec::new(), row)])
    }

    fn by<K: ToString>(label: &'static str, rows: impl IntoIterator<Item = (K, T)>) -> Self {
        Self(rows.into_iter().map(|(key, row)| (vec![(label, key.to_string())], row)).collect())
    }

    /// The parts of each row, under one more label.
    fn parts<'a, P>(
        &'a self,
        label: &'static str,
        parts: impl Fn(&'a T) -> &'a [P],
        key: impl Fn(&P) -> String,
    ) -> Rows<&'a P> {
        let of_row = |(labels, row): &'a (Labels, T)| {
            parts(row).iter().map(|part| ([&labels[..], &[(label, key(part))]].concat(), part))
        };
        Rows(self.0.iter().flat_map(of_row).collect())
    }

    fn gauge<N>(&self, into: &mut Registry, name: &str, help: &str, read: impl Fn(&T) -> N)
    where
        N: EncodeGaugeValue + Debug + Send + Sync + 'static,
        AtomicU64: gauge::Atomic<N>,
    {
        let family = Family::<Labels, Gauge<N, AtomicU64>>::default();
        for (labels, row) in &self.0 {
            family.get_or_create(labels).set(read(row));
        }
        into.register(name, help, family);
    }

    fn counter<N>(&self, into: &mut Registry, name: &str, help: &str, read: impl Fn(&T) -> N)
    where
        N: EncodeCounterValue + Debug + Send + Sync + 'static,
        AtomicU64: counter::Atomic<N>,
    {
        let family = Family::<Labels, Counter<N, AtomicU64>>::default();
        for (labels, row) in &self.0 {
            family.get_or_create(labels).inc_by(read(row));
        }
        into.register(name, help, family);
    }

    fn usage(&self, into: &mut Registry, read: fn(&T) -> Usage) {
        self.counter(into, "cpu_seconds", "CPU time of its process", |of| read(of).cpu_s);
        self.gauge(into, "resident_bytes", "Memory of its process", |of| read(of).resident_bytes);
    }

    fn calls(&self, into: &mut Registry, read: fn(&T) -> &[CallCount]) {
        let calls = self.parts("call", read, |call| call.name.clone());
        calls.counter(into, "calls", "Calls answered; a batch is one", |of| of.ended);
        calls.counter(into, "call_seconds", "Time that those calls took", |of| of.seconds);
        calls.gauge(into, "open_calls", "Calls being answered", |of| of.open);
    }
}

impl<T> Rows<Option<T>> {
    /// Records who answered, and keeps those.
    fn up(self, into: &mut Registry) -> Rows<T> {
        self.gauge(into, "up", "1 if it answered this scrape", |of| u64::from(of.is_some()));
        Rows(self.0.into_iter().filter_map(|(labels, row)| Some((labels, row?))).collect())
    }
}

impl Shared {
    /// This gateway's metrics as OpenMetrics text, and the rest of the cluster's if asked.
    pub async fn scrape(&self, with_cluster: bool) -> String {
        let mut others = vec![self.own_gauges(), self.hold_counters()];
        if with_cluster {
            let (workers, dispatchers, stores, backlogs) = tokio::join!(
                self.worker_gauges(),
                self.dispatch_gauges(),
                self.store_gauges(),
                self.backlog_gauges()
            );
            others.extend([self.ring_gauges(), workers, dispatchers, stores, backlogs]);
        }
        self.metrics.render(&others)
    }

    fn own_gauges(&self) -> Registry {
        let mut registry = Registry::with_prefix("hexhail_gateway");
        let (into, gateway) = (&mut registry, Rows::one(self));
        gateway.usage(into, |_| link::usage());
        gateway.gauge(into, "ready", "1 while a ping can be applied", |of| {
            u64::from(of.router.is_ready())
        });
        gateway.gauge(into, "settings_version", "Of the cluster's settings that it has", |of| {
            of.edition().map_or(0, |edition| edition.version)
        });
        registry
    }

    fn ring_gauges(&self) -> Registry {
        let mut registry = Registry::with_prefix("hexhail_ring");
        let Some(view) = self.router.cluster().view() else { return registry };
        let (into, ring) = (&mut registry, Rows::one(&view.ring));
        ring.gauge(into, "epoch", "Rises whenever drivers change owner", |of| of.epoch.number);
        ring.gauge(into, "settled", "1 while no change is under way", |of| u64::from(of.settled));
        let state = |(name, member): (&Name, &Member)| match member.alive {
            false => "dead",
            true if view.ring.layout.workers.contains_key(name) => "active",
            true => "standby",
        };
        let count = |wanted| view.ring.members.iter().filter(|&it| state(it) == wanted).count();
        let states = Rows::by("state", ["active", "standby", "dead"].map(|it| (it, count(it))));
        states.gauge(into, "workers", "Workers, by state", |count| *count as u64);
        registry
    }

    async fn worker_gauges(&self) -> Registry {
        let (cluster, mut registry) =
            (self.router.cluster(), Registry::with_prefix("hexhail_worker"));
        let Some(view) = cluster.view() else { return registry };
        let mut calls = Vec::new();
        for (name, Member { alive, addr, .. }) in &view.ring.members {
            let call = cluster.node().call(addr, &ReadWorkerVitals, PATIENCE);
            // Another worker may have a dead one's address by now.
            calls.push(async move { (name, if *alive { call.await.ok() } else { None }) });
        }
        let into = &mut registry;
        let workers = Rows::by("worker", join_all(calls).await).up(into);
        workers.usage(into, |of| of.usage);
        workers.calls(into, |of| &of.calls);
        workers.counter(into, "pings", "Pings judged", |of| of.pings);
        workers.counter(into, "searches", "Searches of the index", |of| of.searches);
        workers.gauge(into, "store_silence_seconds", "Since a heartbeat was answered", |of| {
            of.store_silence_s
        });
        workers.gauge(into, "holds", "Vehicles that are held", |of| of.holds.open);
        workers.counter(into, "holds_ridden", "Holds that became a trip", |of| of.holds.ridden);
        workers.counter(into, "holds_expired", "Holds that ran out", |of| of.holds.expired);
        workers.counter(into, "holds_released", "Holds let go early", |of| of.holds.released);
        let slices = workers.parts("market", |of| &of.slices, |slice| slice.market.to_string());
        slices.gauge(into, "drivers", "Drivers with a fresh position", |of| of.drivers);
        slices.gauge(into, "index_bytes", "Memory reserved for drivers", |of| of.bytes);
        registry
    }

    async fn dispatch_gauges(&self) -> Registry {
        let (cluster, mut registry) =
            (self.router.cluster(), Registry::with_prefix("hexhail_dispatch"));
        let Some(view) = cluster.view() else { return registry };
        let workers = view.ring.layout.workers.keys();
        let calls = workers.map(|worker| cluster.call_worker(&view, worker, &ReadGauges, PATIENCE));
        let markets = join_all(calls).await.into_iter().flatten().flatten();
        let (into, markets) =
            (&mut registry, Rows::by("market", markets.map(|of| (of.market.clone(), of))));
        markets.gauge(into, "matching_trips", "Trips that are looking for a driver", |of| {
            of.matching as f64
        });
        markets.gauge(into, "oldest_unmatched_seconds", "The longest wait of those", |of| {
            of.oldest_unmatched.secs()
        });
        markets.gauge(into, "window_seconds", "How long trips are gathered into a batch", |of| {
            of.window.secs()
        });
        markets.gauge(into, "greedy", "1 while overload makes matching greedy", |of| {
            f64::from(of.greedy)
        });
        markets.gauge(into, "surge_variance", "Variance of the cells' multipliers", |of| {
            of.surge_variance
        });
        markets.gauge(into, "routing_fallback", "1 while the routing server fails", |of| {
            f64::from(of.routing_fallback)
        });
        markets.counter(into, "offers", "Offers made", |of| of.offers_made);
        markets.counter(into, "claims_lost", "Claims that came to nothing", |of| of.claims_lost);
        registry
    }

    async fn store_gauges(&self) -> Registry {
        let (cluster, mut registry) =
            (self.router.cluster(), Registry::with_prefix("hexhail_store"));
        let mut calls = Vec::new();
        for addr in cluster.store().addrs() {
            let call = cluster.node().call(addr, &ReadStoreVitals, PATIENCE);
            calls.push(async move { (addr, call.await.ok()) });
        }
        let into = &mut registry;
        let stores = Rows::by("store", join_all(calls).await).up(into);
        stores.usage(into, |of| of.usage);
        stores.calls(into, |of| &of.calls);
        let shards = stores.parts("shard", |of| &of.shards, |(shard, _)| shard.to_string());
        shards.gauge(into, "writer", "1 if the process writes the shard", |(_, fence)| {
            u64::from(fence.is_some())
        });
        shards.gauge(into, "fence", "The writer's, raised by each takeover", |(_, fence)| {
            fence.unwrap_or(0)
        });
        registry
    }

    async fn backlogs(&self) -> Option<Vec<(Name, Backlog)>> {
        let markets =
            self.edition().ok()?.settings.markets.iter().map(|m| m.name.clone()).collect();
        let groups = timeout(PATIENCE, self.store(&GroupByShard(markets))).await.ok()?.ok()?;
        let calls: Vec<_> =
            groups.iter().filter_map(|it| it.first().cloned().map(ReadBacklog)).collect();
        let answers = join_all(calls.iter().map(|call| timeout(PATIENCE, self.store(call)))).await;
        Some(answers.into_iter().flatten().flatten().flatten().collect())
    }

    async fn backlog_gauges(&self) -> Registry {
        let markets = Rows::by("market", self.backlogs().await.unwrap_or_default());
        let mut registry = Registry::with_prefix("hexhail_store");
        let mut gauge = |name, help, read: fn(&Backlog) -> u64| {
            markets.gauge(&mut registry, name, help, read);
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
