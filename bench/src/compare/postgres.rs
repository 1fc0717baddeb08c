//! PostgreSQL and PostGIS, used as an expert would.

use anyhow::{Result, ensure};
use hexhail_protocol::{Point, geo::EARTH_RADIUS_M, nearby::Nearby};
use hexhail_trip_store::ScratchPostgres;
use sqlx::{Connection, PgConnection, Row};

use super::{
    meter::Meter,
    work::{Positions, Work, centre, succeeded},
};
use crate::{fleet::Car, load::Outcome};

/// Everything fits in memory and nothing is planned twice. Commits stay durable.
const TUNING: [&str; 8] = [
    // The kind whose resident size `/proc` gives.
    "shared_memory_type = sysv",
    "shared_buffers = '2GB'",
    "maintenance_work_mem = '512MB'",
    "max_wal_size = '8GB'",
    "random_page_cost = 1.1",
    "jit = off",
    "max_parallel_workers_per_gather = 0",
    "plan_cache_mode = force_generic_plan",
];

/// A server of our own with one empty database. Dropping it stops it.
pub struct Server {
    scratch: ScratchPostgres,
    pub url: String,
}

impl Server {
    pub fn start() -> Result<Self> {
        let mut scratch = ScratchPostgres::start()?;
        let url = scratch.create_database()?;
        for setting in TUNING {
            scratch.sql(&url, &format!("alter system set {setting}"))?;
        }
        scratch.sql(&url, "checkpoint")?;
        scratch.resume()?;
        Ok(Self { scratch, url })
    }

    /// Runs in a session of its own, whose memory goes with it.
    fn sql(&self, sql: &str) -> Result<String> {
        Ok(self.scratch.sql(&self.url, sql)?)
    }

    pub fn name(&self) -> Result<String> {
        Ok(format!("PostgreSQL {}", self.sql("select split_part(version(), ' ', 2)")?))
    }

    pub async fn meter(&self) -> Result<Meter> {
        let Link(mut connection) = self.connect().await?;
        let pid = sqlx::query_scalar("select pg_backend_pid()").fetch_one(&mut connection);
        Meter::family_of(i32::cast_unsigned(pid.await?))
    }

    pub async fn connect(&self) -> Result<Link> {
        Ok(Link(PgConnection::connect(&self.url).await?))
    }

    /// Gives PostGIS's name and version. Fails if it is not installed.
    pub fn add_postgis(&self) -> Result<String> {
        let version = self.sql(
            "create extension postgis;
             create extension pg_prewarm;
             create unlogged table cars (
                 id text collate \"C\" not null,
                 place geometry not null,
                 seen timestamptz not null default now()
             );
             select postgis_lib_version()",
        )?;
        Ok(format!("PostGIS {version}"))
    }

    /// Fills the table, and only then indexes it, which is many times faster.
    pub async fn load_cars(&self, work: &Work, cars: &[Car]) -> Result<()> {
        const INSERT: &str = "
            insert into cars (id, place)
            select id, st_makepoint(x, y) from unnest($1, $2, $3) as ping (id, x, y)";
        let mut link = self.connect().await?;
        for cars in cars.chunks(10_000) {
            link.write(INSERT, work, cars).await?;
        }
        link.0.close().await?;
        self.sql("alter table cars add primary key (id)")?;
        self.sql("create index cars_place on cars using gist (place)")?;
        self.sql("vacuum analyze cars")?;
        self.sql("select pg_prewarm('cars'), pg_prewarm('cars_pkey'), pg_prewarm('cars_place')")?;
        Ok(())
    }

    /// Makes `count` trips, numbered from 0, each with an offer open to a driver of its own.
    pub fn open_offers(&self, count: u64) -> Result<()> {
        // Room on each page and no index on what changes, so that an update touches no index.
        self.sql(&format!(
            "drop table if exists trips, offers, drivers, events;
             create table trips (id bigint primary key, status text not null, rider text not null,
                 driver bigint, version bigint not null) with (fillfactor = 70);
             create table offers (id bigint primary key, status text not null, trip bigint not null,
                 driver bigint not null, expires_at timestamptz not null) with (fillfactor = 70);
             create table drivers (id bigint primary key, trip bigint, version bigint not null)
                 with (fillfactor = 70);
             create table events (seq bigint generated always as identity primary key,
                 at timestamptz not null, type text not null, trip bigint, driver bigint);
             create temporary table numbers as select generate_series(0, {count} - 1) as n;
             insert into trips select n, 'matching', 'rider-' || n, null, 1 from numbers;
             insert into offers select n, 'open', n, n, now() + interval '1 day' from numbers;
             insert into drivers select n, null, 1 from numbers"
        ))?;
        self.sql("vacuum analyze trips, offers, drivers")?;
        Ok(())
    }
}

pub struct Link(PgConnection);

impl Link {
    async fn write(&mut self, sql: &'static str, work: &Work, cars: &[Car]) -> Result<Outcome> {
        let ids: Vec<_> = cars.iter().map(|car| work.entry(car).id).collect();
        let ids: Vec<_> = ids.iter().map(|id| id.as_str()).collect();
        let (x, y): (Vec<_>, Vec<_>) = cars.iter().map(|car| flat(work.city.position(car))).unzip();
        let done = sqlx::query(sql).bind(ids).bind(x).bind(y).execute(&mut self.0).await?;
        Ok(succeeded(done.rows_affected() as usize))
    }

    /// One durable statement that moves offer, trip and driver together, and writes the event.
    pub async fn accept(&mut self, offer: u64) -> Result<()> {
        const ACCEPT: &str = "
            with offer as (
                update offers set status = 'accepted'
                where id = $1 and driver = $1 and status = 'open' and expires_at > now()
                returning trip, driver
            ), trip as (
                update trips set status = 'accepted', driver = offer.driver, version = version + 1
                from offer where id = offer.trip and status = 'matching'
                returning id, offer.driver
            ), driver as (
                update drivers set trip = trip.id, version = version + 1
                from trip where drivers.id = trip.driver and drivers.trip is null
                returning drivers.id, drivers.trip
            )
            insert into events (at, type, trip, driver)
            select now(), 'accepted', trip, id from driver";
        let done = sqlx::query(ACCEPT).bind(offer.cast_signed()).execute(&mut self.0).await?;
        ensure!(done.rows_affected() == 1, "an open offer could not be accepted");
        Ok(())
    }
}

impl Positions for Link {
    /// What [`flat`] stretches 2 km by, in a corner of the city.
    const ROUNDING_M: f64 = 0.03;

    async fn report(&mut self, work: &Work, cars: &[Car]) -> Result<Outcome> {
        const UPDATE: &str = "
            update cars set place = st_makepoint(x, y), seen = now()
            from unnest($1, $2, $3) as ping (id, x, y) where cars.id = ping.id";
        self.write(UPDATE, work, cars).await
    }

    async fn nearest(
        &mut self,
        riders: &[Point],
        mut found: impl FnMut(usize, &str, f64) + Send,
    ) -> Result<Outcome> {
        const NEAREST: &str = "
            select number, id, st_x(place), st_y(place)
            from unnest($1, $2) with ordinality as rider (x, y, number), lateral (
                select id, place from cars order by place <-> st_makepoint(x, y) limit 10
            ) as nearest";
        let (x, y): (Vec<_>, Vec<_>) = riders.iter().map(|rider| flat(*rider)).unzip();
        for row in sqlx::query(NEAREST).bind(&x).bind(&y).fetch_all(&mut self.0).await? {
            let rider = row.try_get::<i64, _>(0)? as usize - 1;
            let (east, north): (f64, f64) = (row.try_get(2)?, row.try_get(3)?);
            let distance_m = (east - x[rider]).hypot(north - y[rider]);
            if distance_m <= Nearby::DEFAULT_RADIUS_M {
                found(rider, row.try_get(1)?, distance_m);
            }
        }
        Ok(succeeded(riders.len()))
    }
}

/// Metres east and north on the city's own stereographic map. PostGIS is much faster on a plane
/// than on the sphere, and this one keeps the order of distances.
fn flat(point: Point) -> (f64, f64) {
    let (sin_lat, cos_lat) = point.lat().to_radians().sin_cos();
    let (sin_centre, cos_centre) = centre().lat().to_radians().sin_cos();
    let (sin_lng, cos_lng) = (point.lng() - centre().lng()).to_radians().sin_cos();
    let scale =
        2.0 * EARTH_RADIUS_M / (1.0 + sin_centre * sin_lat + cos_centre * cos_lat * cos_lng);
    (scale * cos_lat * sin_lng, scale * (cos_centre * sin_lat - sin_centre * cos_lat * cos_lng))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn buffers_filled_by_a_backend_that_has_ended_count_once() {
        let Ok(server) = Server::start() else { return eprintln!("PostgreSQL is not installed") };
        let meter = server.meter().await.unwrap();
        let before = meter.resident_bytes().unwrap();
        let filled = server.sql(
            "create unlogged table filler (line text);
             insert into filler select repeat('x', 1000) from generate_series(1, 50000);
             select pg_relation_size('filler')",
        );
        let filled: f64 = filled.unwrap().parse().unwrap();
        let grown = meter.resident_bytes().unwrap().saturating_sub(before) as f64;
        assert!((0.7..1.5).contains(&(grown / filled)), "{grown} for {filled}");
    }
}
