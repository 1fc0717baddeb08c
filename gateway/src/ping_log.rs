//! The optional log of every ping, to NATS JetStream.
//!
//! The ping path only copies a batch into a bounded queue, or counts it as dropped. All else is
//! done by one task, which may fall as far behind as it likes.

use std::{error::Error, sync::Arc, time::Duration};

use async_nats::{ConnectOptions, ServerAddr, jetstream};
use futures_util::future::join_all;
use hexhail_protocol::{
    DriverId, Name, Span, Timestamp,
    ping::{Duty, Reports, Verdict},
};
use percent_encoding::percent_decode_str;
use prometheus_client::metrics::counter::Counter;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{sleep, timeout},
};

use crate::metrics::Metrics;

/// About 12 MB.
const QUEUED_PINGS_MAX: usize = 100_000;
/// Even with the longest ids, this stays under the server's usual limit of 1 MB.
const PINGS_PER_MESSAGE: usize = 1000;
const BATCHES_AT_ONCE: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// It has no `Debug`, since the URL may hold a password.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PingLogConfig {
    /// Off, unless given.
    pub url: Option<String>,
    /// Also the subject's first part. The second is the market.
    pub stream: Name,
    /// For the stream, if it has to be made.
    pub retention: Span,
}

impl Default for PingLogConfig {
    fn default() -> Self {
        Self { url: None, stream: Name::known("hexhail-pings"), retention: Span::from_secs(86_400) }
    }
}

pub struct PingLog {
    room: Arc<Semaphore>,
    queue: mpsc::UnboundedSender<(Copied, Vec<Verdict>)>,
    dropped: Counter,
}

/// A batch, with the room that it takes in the queue.
pub struct Copied(Reports, OwnedSemaphorePermit);

#[derive(Serialize)]
struct Line<'a> {
    id: &'a DriverId,
    arrived: Timestamp,
    /// These are `null` for a fix that was refused before it was judged.
    at: Option<Timestamp>,
    lat: Option<f64>,
    lng: Option<f64>,
    heading: Option<f64>,
    duty: Duty,
    verdict: Verdict,
}

impl PingLog {
    /// The log and the task that empties it, if it is on.
    pub fn open(
        config: &PingLogConfig,
        metrics: &Metrics,
    ) -> Result<Option<(Self, impl Future<Output = ()> + use<>)>, std::io::Error> {
        let Some(url) = &config.url else { return Ok(None) };
        let (queue, queued) = mpsc::unbounded_channel();
        let [published, dropped] = metrics.ping_log.clone();
        let room = Arc::new(Semaphore::new(QUEUED_PINGS_MAX));
        let log = Self { room, queue, dropped: dropped.clone() };
        let publisher =
            Publisher { server: url.parse()?, config: config.clone(), published, dropped };
        Ok(Some((log, publisher.run(queued))))
    }

    /// `None` if there is no room.
    pub fn copy(&self, reports: &Reports) -> Option<Copied> {
        let count = reports.reports.len();
        let room = Arc::clone(&self.room).try_acquire_many_owned(count as u32);
        let room = room.inspect_err(|_| _ = self.dropped.inc_by(count as u64)).ok()?;
        Some(Copied(reports.clone(), room))
    }

    pub fn add(&self, copied: Copied, verdicts: &[Verdict]) {
        _ = self.queue.send((copied, verdicts.to_vec()));
    }
}

struct Publisher {
    server: ServerAddr,
    config: PingLogConfig,
    published: Counter,
    dropped: Counter,
}

/// The URL's user or token, and its password. Parsing escapes signs such as `=` in them, even where
/// the operator did not.
fn credentials(server: &ServerAddr) -> [Option<String>; 2] {
    let plain = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    [server.username(), server.password()].map(|part| part.map(plain))
}

impl Publisher {
    async fn connect(&self) -> Result<jetstream::Context, Box<dyn Error + Send + Sync>> {
        let options = match credentials(&self.server) {
            [Some(user), Some(password)] => ConnectOptions::with_user_and_password(user, password),
            [Some(token), None] => ConnectOptions::with_token(token),
            [None, _] => ConnectOptions::new(),
        };
        let context = jetstream::new(options.connect(self.server.clone()).await?);
        let PingLogConfig { stream, retention, .. } = &self.config;
        let (name, subjects) = (stream.to_string(), vec![format!("{stream}.*")]);
        let max_age = retention.duration();
        let wanted = jetstream::stream::Config { name, subjects, max_age, ..Default::default() };
        context.get_or_create_stream(wanted).await?;
        Ok(context)
    }

    async fn run(self, mut queued: mpsc::UnboundedReceiver<(Copied, Vec<Verdict>)>) {
        let mut warned = false;
        loop {
            match timeout(PATIENCE, self.connect()).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(context) => {
                    warned = false;
                    while self.publish(&context, &mut queued).await {}
                }
                Err(cause) if !std::mem::replace(&mut warned, true) => {
                    tracing::warn!(%cause, "the ping log cannot reach its stream");
                }
                Err(_) => {}
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Sends all that has gathered, and says whether the server stored all of it.
    async fn publish(
        &self,
        context: &jetstream::Context,
        queued: &mut mpsc::UnboundedReceiver<(Copied, Vec<Verdict>)>,
    ) -> bool {
        let mut batches = Vec::new();
        queued.recv_many(&mut batches, BATCHES_AT_ONCE).await;
        batches.sort_by(|(a, _), (b, _)| a.0.market.cmp(&b.0.market));
        let mut acks = Vec::new();
        for of_market in batches.chunk_by(|(a, _), (b, _)| a.0.market == b.0.market) {
            let subject = format!("{}.{}", self.config.stream, of_market[0].0.0.market);
            let lines = of_market
                .iter()
                .flat_map(|(Copied(batch, _room), verdicts)| lines(batch, verdicts));
            for lines in lines.collect::<Vec<_>>().chunks(PINGS_PER_MESSAGE) {
                let body = serde_json::to_vec(lines).expect("a line has only texts and numbers");
                let (sent, count) = (context.publish(subject.clone(), body.into()), lines.len());
                acks.push(async move {
                    let stored = timeout(PATIENCE, async { sent.await.ok()?.await.ok() }).await;
                    let stored = stored.is_ok_and(|ack| ack.is_some());
                    if stored { &self.published } else { &self.dropped }.inc_by(count as u64);
                    stored
                });
                // Pings on this thread wait for no more than one message's encoding.
                tokio::task::yield_now().await;
            }
        }
        !batches.is_empty() && !join_all(acks).await.contains(&false)
    }
}

fn lines<'a>(batch: &'a Reports, verdicts: &'a [Verdict]) -> impl Iterator<Item = Line<'a>> {
    batch.reports.iter().zip(verdicts).map(|(report, &verdict)| {
        let fix = report.fix.ok();
        Line {
            id: &report.id,
            arrived: batch.arrived,
            at: fix.map(|fix| batch.arrived - fix.age.unwrap_or_default()),
            lat: fix.map(|fix| fix.point.lat()),
            lng: fix.map(|fix| fix.point.lng()),
            heading: fix.and_then(|fix| fix.heading.degrees()),
            duty: report.duty,
            verdict,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_gets_credentials_as_the_operator_meant_them() {
        let read = |url: &str| credentials(&url.parse().unwrap());
        let both = [Some("a@b".into()), Some("c+d/e==".into())];
        assert_eq!(read("nats://a%40b:c+d%2Fe==@localhost:4222"), both);
        assert_eq!(read("tls://dG9rZW4=@localhost:4222"), [Some("dG9rZW4=".into()), None]);
        assert_eq!(read("nats://localhost:4222"), [None, None]);
    }
}
