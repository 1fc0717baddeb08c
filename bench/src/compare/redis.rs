//! Redis and Valkey, used as an expert would.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use hexhail_protocol::{Point, Timestamp, geo::EARTH_RADIUS_M, nearby::Nearby};
use redis::{AsyncConnectionConfig, Value, aio::MultiplexedConnection};
use tempfile::TempDir;

use super::{
    meter::Meter,
    work::{Positions, Work, succeeded},
};
use crate::{cluster::free_addr, fleet::Car, load::Outcome};

const START_PATIENCE: Duration = Duration::from_secs(30);
/// A pipeline of plain searches takes seconds.
const ANSWER_PATIENCE: Duration = Duration::from_secs(120);
/// Redis's metres are on a sphere of 6,372,797.56 m.
const THEIR_M_PER_M: f64 = 6_372_797.560_856 / EARTH_RADIUS_M;
/// Where the square Web Mercator map ends.
const LAT_MAX: f64 = 85.051_128_78;

/// A circle expected to hold this many seldom has to be doubled to find ten.
const CARS_AIMED_AT: f64 = 17.0;
/// The squares that cars are counted in, in ten-millionths of a degree: 50 m to 3 km high.
const SQUARE_BITS: [u32; 4] = [12, 14, 16, 18];
/// Fewer in a square say too little of its density.
const SQUARE_CARS_MIN: u32 = 16;

/// Every distinct `program` on the `PATH`.
pub fn installed(program: &str) -> Vec<PathBuf> {
    let (path, mut seen) = (std::env::var_os("PATH").unwrap_or_default(), BTreeSet::new());
    let mut found: Vec<_> = std::env::split_paths(&path).map(|dir| dir.join(program)).collect();
    // Started by the name that was found: Debian's is a link to a program that goes by its name.
    found.retain(|file| file.canonicalize().is_ok_and(|real| real.is_file() && seen.insert(real)));
    found
}

/// Such as `Valkey 9.1.0`. Valkey may be installed as `redis-server`.
pub fn name_of(program: &Path) -> Result<String> {
    let output = Command::new(program).arg("--version").output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let maker = text.split(' ').next().filter(|maker| ["Redis", "Valkey"].contains(maker));
    let version = text.split_whitespace().find_map(|word| word.strip_prefix("v="));
    let (maker, version) = maker.zip(version).context("its --version names no version")?;
    Ok(format!("{maker} {}", version.escape_default()))
}

/// A server of our own, without persistence. Dropping it stops it.
pub struct Server {
    child: Child,
    client: redis::Client,
    dir: TempDir,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Server {
    pub async fn start(program: &Path) -> Result<Self> {
        let (dir, port) = (TempDir::with_prefix("hexhail-redis-")?, free_addr()?.port());
        // Keeps the machine's other users out, and costs nothing once a connection is open.
        let password = format!("{:032x}", rand::random::<u128>());
        let config = format!("bind 127.0.0.1\nport {port}\nsave \"\"\nrequirepass {password}\n");
        fs::write(dir.path().join("config"), config)?;
        let client = redis::Client::open(format!("redis://:{password}@127.0.0.1:{port}"))?;
        let log = File::create(dir.path().join("log"))?;
        let mut command = Command::new(std::path::absolute(program)?);
        command.arg("./config").current_dir(&dir).stdin(Stdio::null());
        let child = command.stdout(log.try_clone()?).stderr(log).spawn()?;
        let mut server = Self { child, client, dir };
        let give_up = Instant::now() + START_PATIENCE;
        loop {
            // Its own log says when it is ready, so nothing goes to a port that may be another's.
            let log = fs::read_to_string(server.dir.path().join("log"))?;
            if log.contains("Ready to accept connections") {
                return Ok(server);
            }
            let starting = server.child.try_wait()?.is_none() && Instant::now() < give_up;
            ensure!(starting, "it did not start:\n{log}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub fn meter(&self) -> Meter {
        Meter::Processes(vec![self.child.id()])
    }

    pub async fn connect(&self, density: &Arc<Density>) -> Result<Link> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(START_PATIENCE))
            .set_response_timeout(Some(ANSWER_PATIENCE));
        let connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(Link { connection, density: Arc::clone(density) })
    }
}

/// How many cars each square has. GEOSEARCH reads everyone within its radius, however few it is
/// asked for, so it starts from a guess. Knowing this costs the server nothing. When it is empty,
/// every search is a plain one.
#[derive(Default)]
pub struct Density(HashMap<(u32, i32, i32), u32>);

fn square(bits: u32, point: Point) -> (u32, i32, i32) {
    (bits, point.e7().0 >> bits, point.e7().1 >> bits)
}

impl Density {
    pub fn of(work: &Work) -> Self {
        let mut counts = HashMap::new();
        for point in work.cars().iter().map(|car| work.city.position(car)) {
            for bits in SQUARE_BITS {
                *counts.entry(square(bits, point)).or_default() += 1;
            }
        }
        Self(counts)
    }

    fn radius_m(&self, point: Point) -> Option<f64> {
        SQUARE_BITS.into_iter().find_map(|bits| {
            let cars = self.0.get(&square(bits, point)).filter(|cars| **cars >= SQUARE_CARS_MIN)?;
            let high_m = (f64::from(1 << bits) / 1e7).to_radians() * EARTH_RADIUS_M;
            let area_each = high_m * high_m * point.lat().to_radians().cos() / f64::from(*cars);
            Some((CARS_AIMED_AT * area_each / std::f64::consts::PI).sqrt())
        })
    }
}

pub struct Link {
    connection: MultiplexedConnection,
    density: Arc<Density>,
}

impl Positions for Link {
    /// Half the diagonal of a 52-bit geohash's cell.
    const ROUNDING_M: f64 = 0.34;

    async fn report(&mut self, work: &Work, cars: &[Car]) -> Result<Outcome> {
        let (mut places, mut times) = (redis::cmd("GEOADD"), redis::cmd("ZADD"));
        places.arg("places");
        // What a sweep of stale drivers would read.
        times.arg("times");
        let now = Timestamp::now().ms().to_string();
        for car in cars {
            let entry = work.entry(car);
            places.arg(entry.ping.lng).arg(entry.ping.lat).arg(entry.id.as_str());
            times.arg(&now).arg(entry.id.as_str());
        }
        let mut both = redis::pipe();
        both.add_command(places).add_command(times).exec_async(&mut self.connection).await?;
        Ok(succeeded(cars.len()))
    }

    async fn nearest(
        &mut self,
        riders: &[Point],
        mut found: impl FnMut(usize, &str, f64) + Send,
    ) -> Result<Outcome> {
        let (limit, widest_m) = (Nearby::DEFAULT_LIMIT as usize, Nearby::DEFAULT_RADIUS_M);
        let first_m = |at: &Point| self.density.radius_m(*at).unwrap_or(widest_m).min(widest_m);
        let mut open: Vec<_> = riders.iter().map(first_m).enumerate().collect();
        while !open.is_empty() {
            let mut searches = redis::Pipeline::with_capacity(open.len());
            for &(rider, radius_m) in &open {
                let at = riders[rider];
                // To the centimetre, since the server pays for each digit that it reads.
                let radius = (radius_m * THEIR_M_PER_M * 100.0).round() / 100.0;
                let search = searches.cmd("GEOSEARCH").arg("places").arg("FROMLONLAT");
                search.arg(at.lng()).arg(at.lat()).arg("BYRADIUS").arg(radius).arg("m");
                // The hash is an integer, and far cheaper to print than coordinates.
                search.arg("ASC").arg("COUNT").arg(limit).arg("WITHHASH");
            }
            let answers: Vec<Value> = searches.query_async(&mut self.connection).await?;
            for ((rider, radius_m), answer) in std::mem::take(&mut open).into_iter().zip(answers) {
                let hits = answer.as_sequence().context("GEOSEARCH gave no list")?;
                if hits.len() < limit && radius_m < widest_m {
                    open.push((rider, (radius_m * 2.0).min(widest_m)));
                    continue;
                }
                for hit in hits {
                    let Some([Value::BulkString(id), Value::Int(hash)]) = hit.as_sequence() else {
                        bail!("GEOSEARCH gave {hit:?} for a member and its hash");
                    };
                    found(rider, str::from_utf8(id)?, riders[rider].distance_m(unhash(*hash)?));
                }
            }
        }
        Ok(succeeded(riders.len()))
    }
}

/// The middle of a geohash's cell. The even bits are the latitude's.
fn unhash(hash: i64) -> Result<Point> {
    let side = |bits: i64| {
        let cell = (0..26).fold(0, |cell, bit| cell | (bits >> (2 * bit) & 1) << bit);
        (cell as f64 + 0.5) / f64::from(1 << 25) - 1.0
    };
    Ok(Point::new(side(hash) * LAT_MAX, side(hash >> 1) * 180.0)?)
}
