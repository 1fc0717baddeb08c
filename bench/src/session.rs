//! What every benchmark does with the cluster that it is pointed at.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use hexhail_client::{Client, Error, Feed};
use hexhail_geo_index::Area;
use hexhail_protocol::{
    Point, Span,
    admin::{ClusterUsage, Usage},
    auth::{Role, TokenRequest},
    ping::{Duty, FleetReceipt},
    settings::Settings,
};

use crate::fleet::{Car, City, Ids};

/// Pings in one call of the feed.
pub const BATCH: usize = 1000;
/// Calls that a feed has in flight.
pub const PIPELINE: usize = 8;
/// Tokens or connections that are being made at once.
const SETUPS_MAX: usize = 32;
/// Points along each side of the grid that looks for a market's middle.
const GRID: u32 = 100;

/// A new caller in the first market, with a token that `ops` issues.
pub async fn caller(ops: &Client, role: Role, id: &str) -> Result<Client> {
    Ok(ops.with_token(&ops.issue_token(&TokenRequest::new(role, id.parse()?)).await?))
}

/// The same caller, on an HTTP connection of their own that is open already.
pub async fn connected(client: &Client) -> Result<Client> {
    let client = client.with_own_connection()?;
    ensure!(client.is_ready().await, "a phone cannot connect");
    Ok(client)
}

/// How long the drivers of a [`caller`] stay fresh: they are of the market's first product.
pub fn stale_after(settings: &Settings) -> Span {
    let offered = |name| settings.markets.first().is_some_and(|market| market.offers(name));
    let product = settings.products.iter().find(|product| offered(&product.name));
    product.and_then(|product| product.stale_after).unwrap_or(settings.location.stale_after)
}

/// A place well inside the first market, or Berlin if that covers the world.
pub fn centre(settings: &Settings) -> Result<Point> {
    let market = settings.markets.first().context("the cluster has no market")?;
    let Some(area) = &market.area else { return Ok(Point::new(52.52, 13.405)?) };
    let area = Area::from_geojson(area)?;
    let (low, high) = (area.bounds().south_west, area.bounds().north_east);
    let along = |from: f64, to: f64, n| from + (to - from) * (f64::from(n) + 0.5) / f64::from(GRID);
    let grid = (0..GRID * GRID).flat_map(|n| {
        Point::new(along(low.lat(), high.lat(), n / GRID), along(low.lng(), high.lng(), n % GRID))
    });
    let inside: Vec<_> = grid.filter(|point| area.contains(*point)).collect();
    let mean = |of: fn(Point) -> f64| {
        inside.iter().copied().map(of).sum::<f64>() / inside.len().max(1) as f64
    };
    // The mean itself may lie in a bay or a hole.
    let mean = Point::new(mean(Point::lat), mean(Point::lng))?;
    Ok(inside.iter().copied().min_by_key(|point| point.distance_m(mean) as u64).unwrap_or(low))
}

/// Sets up a caller for each item, a few at a time and in order, each with a socket to spare.
pub async fn set_up<I, T, F: Future<Output = Result<T>>>(
    items: impl IntoIterator<Item = I>,
    set_up_one: impl FnMut(I) -> F,
) -> Result<Vec<T>> {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Nofile).maximum;
    // If this is refused, the connection that finds no descriptor says so.
    let _ = setrlimit(Nofile, Rlimit { current: maximum, maximum });
    stream::iter(items).map(set_up_one).buffered(SETUPS_MAX).try_collect().await
}

/// The number of the first market's last event, found a bit at a time: an old store has millions.
pub async fn end_of_log(ops: &Client) -> Result<u64> {
    let mut end = 0;
    for stride in (0..32).rev().map(|bit| 1 << bit) {
        if !ops.events(None, end + stride - 1).await?.events.is_empty() {
            end += stride;
        }
    }
    Ok(end)
}

/// One run's drivers, as their fleet reports them.
#[derive(Clone)]
pub struct Depot {
    pub city: City,
    pub ids: Ids,
    pub feed: Feed,
}

impl Depot {
    pub async fn open(ops: &Client, settings: &Settings, seed: u64) -> Result<Self> {
        let feed = caller(ops, Role::Fleet, "bench").await?.feed();
        Ok(Self { city: City::new(centre(settings)?, seed), ids: Ids::fresh(), feed })
    }

    /// Reports the cars where they are, in one call.
    pub async fn report(&self, cars: &[Car], duty: Duty) -> Result<FleetReceipt, Error> {
        let entry = |car: &Car| self.ids.entry(car.number(), self.city.ping(car, duty));
        self.feed.pings(cars.iter().map(entry).collect()).await
    }

    /// Puts every car on the map, or fails.
    pub async fn load(&self, cars: &[Car]) -> Result<()> {
        let load = |batch| async move {
            match self.report(batch, Duty::Available).await?.rejected.first() {
                Some(refused) => bail!("a driver's first ping was refused: {}", refused.reason),
                None => Ok(()),
            }
        };
        stream::iter(cars.chunks(BATCH).map(Ok)).try_for_each_concurrent(PIPELINE, load).await
    }

    /// Takes the cars off the map, which `offline` does even in a ping that is refused.
    pub async fn clear(&self, cars: &[Car]) -> Result<()> {
        let clear = |batch| async move { self.report(batch, Duty::Offline).await.map(drop) };
        let batches = stream::iter(cars.chunks(BATCH).map(Ok));
        batches.try_for_each_concurrent(PIPELINE, clear).await.context("cannot clear the drivers")
    }
}

/// What the cluster's processes have used, each counted once whatever its roles.
pub struct Footprint {
    all: BTreeMap<u32, Usage>,
    workers: BTreeMap<u32, Usage>,
}

impl Footprint {
    pub async fn of(ops: &Client) -> Result<Self> {
        let ClusterUsage { gateway, store, workers } = ops.usage().await?;
        let by_process = |usage: Usage| (usage.process, usage);
        let all = workers.iter().copied().chain(store).chain([gateway]).map(by_process).collect();
        Ok(Self { all, workers: workers.into_iter().map(by_process).collect() })
    }

    /// `None` if the processes are not the same ones, as behind a load balancer.
    pub fn cpu_s_since(&self, earlier: &Self) -> Option<f64> {
        let total = |footprint: &Self| footprint.all.values().map(|usage| usage.cpu_s).sum::<f64>();
        self.all.keys().eq(earlier.all.keys()).then(|| total(self) - total(earlier))
    }

    /// How far the workers' resident memory has grown, if it has.
    pub fn worker_bytes_since(&self, earlier: &Self) -> Option<u64> {
        let total = |it: &Self| it.workers.values().map(|usage| usage.resident_bytes).sum::<u64>();
        total(self).checked_sub(total(earlier)).filter(|bytes| *bytes > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_centre_is_inside_a_market_with_a_hole_in_its_middle() {
        let area = r#"{"type": "Polygon", "coordinates": [
            [[10, 40], [11, 40], [11, 41], [10, 41], [10, 40]],
            [[10.3, 40.3], [10.7, 40.3], [10.7, 40.7], [10.3, 40.7], [10.3, 40.3]]]}"#;
        let mut settings = Settings::default();
        settings.markets[0].area = Some(area.into());
        assert!(Area::from_geojson(area).unwrap().contains(centre(&settings).unwrap()));
    }

    #[test]
    fn cpu_time_is_given_only_for_the_same_processes() {
        let footprint = |process, cpu_s| {
            let all =
                BTreeMap::from([(process, Usage { process, pid: 1, cpu_s, resident_bytes: 0 })]);
            Footprint { workers: all.clone(), all }
        };
        assert_eq!(footprint(7, 3.0).cpu_s_since(&footprint(7, 1.0)), Some(2.0));
        assert_eq!(footprint(8, 3.0).cpu_s_since(&footprint(7, 1.0)), None);
    }
}
