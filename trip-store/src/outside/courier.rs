//! Takes one shard's events to one webhook, signed in the Standard Webhooks form.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, stream::FuturesUnordered};
use hexhail_protocol::{
    Timestamp,
    link::Node,
    settings::BadSetting,
    store::{StoreRefusal, StoreReply},
    trip::{Event, PAGE_MAX},
};
use parking_lot::Mutex;
use reqwest::Url;
use ring::hmac;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    IDLE, Secret, Webhook, config::safe_url, http_client, postbag::Postbag, why_unanswered,
};
use crate::{ledger::Query, record::Filed, service::Service, shard::Shard};

const SENDS_AT_ONCE: usize = 32;
/// Between readings of the log, so that a busy market does not save its cursor at every commit.
const READ_PAUSE: Duration = Duration::from_millis(20);
const KEY_BYTES_MIN: usize = 24;

pub struct Endpoint {
    config: Webhook,
    url: Url,
    keys: Vec<hmac::Key>,
    http: reqwest::Client,
}

fn signing_key(key: String, secret: &Secret) -> Result<hmac::Key, BadSetting> {
    let bytes =
        secret.expose().strip_prefix("whsec_").and_then(|it| BASE64_STANDARD.decode(it).ok());
    let cause =
        format!("it must be whsec_ and then {KEY_BYTES_MIN} or more random bytes in base64");
    let bytes =
        bytes.filter(|bytes| bytes.len() >= KEY_BYTES_MIN).ok_or(BadSetting::new(key, cause))?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

impl Endpoint {
    pub fn new(config: &Webhook) -> Result<Self, BadSetting> {
        let key = |field| format!("webhooks.{}.{field}", config.name);
        let url = safe_url(&key("url"), config.url.expose())?;
        let mut keys = vec![signing_key(key("secret"), &config.secret)?];
        keys.extend(
            config
                .old_secret
                .as_ref()
                .map(|old| signing_key(key("old_secret"), old))
                .transpose()?,
        );
        let http = http_client(&url, config.timeout).map_err(|e| BadSetting::new(key("url"), e))?;
        Ok(Self { config: config.clone(), url, keys, http })
    }

    fn wants(&self, event: &Event) -> bool {
        self.config.events.as_ref().is_none_or(|kinds| kinds.contains(&event.kind))
    }

    async fn post(&self, event: &Event, now: Timestamp) -> Result<(), String> {
        // The time tells apart two events to which a restore has given one number.
        let id = format!("evt_{}_{}_{}", event.market, event.seq, event.at.ms());
        let body = json!({"type": event.kind, "timestamp": event.at, "data": event}).to_string();
        let (sent_s, sign) = (now.ms() / 1000, hmac::sign);
        let signed = format!("{id}.{sent_s}.{body}");
        let signature =
            |key| format!("v1,{}", BASE64_STANDARD.encode(sign(key, signed.as_bytes())));
        let request = self
            .http
            .post(self.url.clone())
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", sent_s)
            .header(
                "webhook-signature",
                self.keys.iter().map(signature).collect::<Vec<_>>().join(" "),
            );
        let status = request.body(body).send().await.map_err(why_unanswered)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
    }
}

struct Courier<'a> {
    node: &'a Node,
    shard: &'a Shard,
    endpoint: &'a Endpoint,
    bag: Mutex<Postbag>,
    filled: Notify,
}

pub async fn run(service: Arc<Service>, shard: usize, endpoint: Arc<Endpoint>) {
    let (node, shard, endpoint) = (&service.node, &service.shards[shard], &*endpoint);
    loop {
        // Each tenure as the writer starts again from the cursors.
        let bag = Mutex::new(Postbag::new(endpoint.config.name.clone(), endpoint.config.retries()));
        let courier = Courier { node, shard, endpoint, bag, filled: Notify::new() };
        tokio::select! {
            biased;
            () = courier.read() => {}
            () = courier.send() => {}
        }
        sleep(IDLE).await;
    }
}

impl Courier<'_> {
    /// Ends when this process is not the writer.
    async fn read(&self) {
        loop {
            match self.catch_up().await {
                Ok(Some(position)) => _ = timeout(IDLE, self.shard.logged_past(position)).await,
                Ok(None) => {}
                Err(StoreRefusal::Refused(_)) => sleep(IDLE).await,
                Err(StoreRefusal::NotWriter(_)) => return,
            }
            sleep(READ_PAUSE).await;
        }
    }

    /// Saves the progress and fills the bag. Gives the log's position, unless more can be read.
    async fn catch_up(&self) -> StoreReply<Option<u64>> {
        let progress = self.bag.lock().progress();
        let mut errands = self.shard.ask(progress.clone()).await?;
        self.bag.lock().recorded(&progress, errands.recorded);
        if let Some(last) = progress.failed.last().filter(|_| errands.recorded) {
            let (webhook, count) = (&last.webhook, progress.failed.len());
            tracing::warn!(%webhook, count, cause = last.cause, "events became dead letters");
        }
        for letter in &errands.replays {
            self.bag.lock().replay(&letter.event, self.node.now());
        }
        // The least behind go first, so that one market's flood cannot keep out the others.
        errands.markets.sort_by_key(|(market, cursor, last)| {
            last.saturating_sub(self.bag.lock().read_to(market, *cursor))
        });
        let mut more = false;
        for (market, cursor, last) in errands.markets {
            let after = self.bag.lock().read_to(&market, cursor);
            let limit = self.bag.lock().room().min(PAGE_MAX as usize);
            if after < last && limit > 0 {
                let events = self.shard.select(Query::Events { market, after, limit }).await?;
                more |= events.len() == limit;
                let (mut bag, now) = (self.bag.lock(), self.node.now());
                for event in events.iter().filter_map(Event::of) {
                    bag.add(event, self.endpoint.wants(event), now);
                }
            }
        }
        self.filled.notify_one();
        Ok((!more).then_some(errands.position))
    }

    async fn send(&self) {
        let mut sends = FuturesUnordered::new();
        loop {
            let now = self.node.now();
            while sends.len() < SENDS_AT_ONCE {
                let Some(event) = self.bag.lock().take(now) else { break };
                sends.push(async move { (self.endpoint.post(&event, now).await, event) });
            }
            let due = self.bag.lock().next_due().filter(|_| sends.len() < SENDS_AT_ONCE);
            let nap = due.map_or(IDLE, |at| at.since(now).duration());
            tokio::select! {
                biased;
                Some((outcome, event)) = sends.next() => {
                    self.bag.lock().sent(&event, outcome, self.node.now());
                }
                _ = timeout(nap, self.filled.notified()) => {}
            }
        }
    }
}
