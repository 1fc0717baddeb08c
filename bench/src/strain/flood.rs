//! The callers of `bench overload`. Each repeats one call that it has made ready, since together
//! they must outrun the cluster.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use hexhail_client::{Client, Error, Feed};
use hexhail_protocol::{
    auth::{Role, TokenRequest},
    nearby::Nearby,
    ping::{Duty, FleetPing},
    ride::QuoteRequest,
};
use serde::Serialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::Instant,
};

use crate::{
    fleet::Car,
    load::{Latencies, Outcome, runner::Caller},
    session::{BATCH, Depot, caller, set_up},
};

const QUERIES_PER_CALL: usize = 100;
/// Below what a connection carries at once, so that no call waits in the generator.
const CALLERS_PER_FEED: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Fleets' batches, on feeds
    Pings,
    /// Batches of queries, on feeds
    Nearby,
    /// Riders' quotes, each a durable write, on HTTP
    Quotes,
}

/// How long after it was sent each call came back.
#[derive(Default)]
pub struct Waits {
    pub served: Latencies,
    /// Wholly or in part, or answered `partial`.
    pub refused: Latencies,
}

pub struct Flooder {
    call: Call,
    waits: Arc<Mutex<Waits>>,
}

enum Call {
    Pings(Feed, Arc<[FleetPing]>),
    Nearby(Feed, Vec<Nearby>),
    /// By hand, since an HTTP client spends more on a call than the gateway on refusing it.
    Quote(TcpStream, String),
}

pub struct Target<'a> {
    pub ops: &'a Client,
    pub url: &'a str,
    pub depot: &'a Depot,
    pub cars: &'a [Car],
}

impl Target<'_> {
    /// Connected, and ready to call.
    pub async fn flooders(
        &self,
        kind: Kind,
        count: usize,
        waits: &Arc<Mutex<Waits>>,
    ) -> Result<Vec<Flooder>> {
        let Self { ops, url, depot, cars } = self;
        let feeds = set_up(0..count.div_ceil(CALLERS_PER_FEED), async |number| {
            let feed = caller(ops, Role::Fleet, &format!("flood-{number}")).await?.feed();
            Ok(feed.pings(Vec::new()).await.map(|_| feed)?)
        });
        let feeds = feeds.await?;
        let entry =
            |car: &Car| depot.ids.entry(car.number(), depot.city.ping(car, Duty::Available));
        let batches: Vec<Arc<[_]>> =
            cars.chunks(BATCH).map(|cars| cars.iter().map(entry).collect()).collect();
        set_up(0..count, async |number| {
            let mut random = depot.city.random(number as u64 + 1);
            let mut place = || depot.city.rider(&mut random);
            let feed = feeds[number / CALLERS_PER_FEED].clone();
            let call = match kind {
                Kind::Pings => Call::Pings(feed, Arc::clone(&batches[number % batches.len()])),
                Kind::Nearby => {
                    let queries = (0..QUERIES_PER_CALL).map(|_| Nearby::around(place()));
                    Call::Nearby(feed, queries.collect())
                }
                Kind::Quotes => {
                    let rider = TokenRequest::new(Role::Rider, format!("flood-{number}").parse()?);
                    let token = ops.issue_token(&rider).await?;
                    let body = serde_json::to_string(&QuoteRequest::between(place(), place()))?;
                    let request = format!(
                        "POST /v1/quotes HTTP/1.1\r\nHost: bench\r\nContent-Length: {}\r\n\
                         Authorization: Bearer {token}\r\n\r\n{body}",
                        body.len()
                    );
                    let mut socket = TcpStream::connect(url.trim_start_matches("http://")).await?;
                    // A connection that has asked nothing yet is soon closed.
                    exchange(&mut socket, "GET /v1/quic HTTP/1.1\r\nHost: bench\r\n\r\n").await?;
                    Call::Quote(socket, request)
                }
            };
            Ok(Flooder { call, waits: Arc::clone(waits) })
        })
        .await
    }
}

/// The status of the answer, which is a JSON object with none inside it.
async fn exchange(socket: &mut TcpStream, request: &str) -> Result<u16> {
    socket.write_all(request.as_bytes()).await?;
    let mut answer = Vec::with_capacity(1024);
    while !answer.ends_with(b"}") {
        if socket.read_buf(&mut answer).await? == 0 {
            bail!("the gateway hung up");
        }
    }
    Ok(str::from_utf8(answer.get(9..12).context("no status")?)?.parse()?)
}

impl Caller for Flooder {
    fn ops(&self) -> u64 {
        match &self.call {
            Call::Pings(_, pings) => pings.len() as u64,
            Call::Nearby(_, queries) => queries.len() as u64,
            Call::Quote(..) => 1,
        }
    }

    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        let (sent, before, ops) = (Instant::now(), outcome.ops, self.ops());
        match &mut self.call {
            Call::Pings(feed, pings) => {
                outcome.receipt(&feed.pings(pings.to_vec()).await, pings.len());
            }
            Call::Nearby(feed, queries) => match feed.nearby(queries.clone()).await {
                Ok(all) => all.into_iter().for_each(|it| outcome.answer(&it.map_err(Error::from))),
                Err(error) => outcome.error(&error, ops),
            },
            Call::Quote(socket, request) => match exchange(socket, request).await {
                Ok(201) => outcome.ops += 1,
                Ok(status) => outcome.fail(&format!("status_{status}"), 1),
                Err(_) => outcome.fail("no_answer", 1),
            },
        }
        let Waits { served, refused } = &mut *self.waits.lock().expect("no lane panicked");
        if outcome.ops - before == ops { served } else { refused }.record(sent.elapsed(), 1);
        true
    }
}
