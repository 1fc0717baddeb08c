//! Tokens from an outside identity provider, checked against the keys that it publishes.

mod config;
mod keys;

use std::{sync::Arc, time::Duration};

use hexhail_protocol::{Code, Problem, Timestamp};
use jsonwebtoken::{AlgorithmFamily, Header, decode_header};
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::{Instant, sleep, timeout},
};

pub use self::config::IdentityConfig;
use self::{
    config::refuse,
    keys::{KeySet, Source},
};
use crate::{caller::Caller, shared::Shared};

/// Between fetches, however many tokens name keys that nobody knows.
const FETCH_GAP: Duration = Duration::from_secs(2);
/// After a fetch that failed, if `refresh_every` is longer.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// Callers who wait for the next fetch.
const WAITING_MAX: usize = 4096;

pub struct Provider {
    config: IdentityConfig,
    source: Source,
    last: watch::Sender<Fetch>,
    wanted: Notify,
    waiting: Semaphore,
}

#[derive(Clone, Default)]
struct Fetch {
    started: Option<Instant>,
    succeeded: bool,
    /// Of the last fetch that succeeded.
    keys: Arc<KeySet>,
}

/// Whether a token is signed with a private key, and so is none of the cluster's own.
pub fn is_foreign(token: &str) -> bool {
    decode_header(token).is_ok_and(|header| header.alg.family() != AlgorithmFamily::Hmac)
}

impl Provider {
    /// `None` if there is none to trust. An error starts with the setting's name.
    pub fn new(config: &IdentityConfig) -> Result<Option<Self>, String> {
        let Some(url) = config.check()? else { return Ok(None) };
        let (source, waiting) =
            (Source::new(url, config.ca.as_deref())?, Semaphore::new(WAITING_MAX));
        let (last, wanted) = Default::default();
        Ok(Some(Self { config: config.clone(), source, last, wanted, waiting }))
    }

    /// The caller, who may have expired.
    pub async fn check(&self, token: &str, now: Timestamp) -> Result<Caller, Problem> {
        let mut keys = Arc::clone(&self.last.borrow().keys);
        if let Some(caller) = keys.recall(token) {
            return Ok(caller);
        }
        let header = decode_header(token).map_err(|_| refuse("it is not a JWT"))?;
        if !keys.knows(&header) {
            keys = self.keys_with(&header).await?;
        }
        let caller = self.config.caller(&keys.verify(token, &header, &self.config)?, now)?;
        keys.remember(token, &caller);
        Ok(caller)
    }

    /// Waits for a fetch that starts from now, since the key may be newer than any before it.
    async fn keys_with(&self, header: &Header) -> Result<Arc<KeySet>, Problem> {
        let crowded = |_| Code::Overloaded.because("too many tokens wait for the provider's keys");
        let _place = self.waiting.try_acquire().map_err(crowded)?;
        let (asked, mut last) = (Some(Instant::now()), self.last.subscribe());
        self.wanted.notify_one();
        let fetch = last.wait_for(|fetch| fetch.started >= asked || fetch.keys.knows(header)).await;
        let Fetch { succeeded, keys, .. } = fetch.expect("we hold the sender").clone();
        match (keys.knows(header), succeeded) {
            (true, _) => Ok(keys),
            (false, true) => Err(refuse("the identity provider has no key with its kid and alg")),
            (false, false) => Err(Code::Unavailable
                .because("token: its key is not known, and the identity provider does not answer")),
        }
    }
}

/// Keeps the provider's keys current. While it is down, the last ones stay.
pub async fn follow_keys(shared: Arc<Shared>) {
    let Some(provider) = &shared.provider else { return };
    loop {
        let (started, before) = (Instant::now(), provider.last.borrow().clone());
        let fetched = provider.source.fetch().await;
        match &fetched {
            Ok(keys) if !before.succeeded || *keys != *before.keys => {
                tracing::info!(usable = keys.count(), "loaded the identity provider's keys");
            }
            Err(cause) if before.succeeded || before.started.is_none() => {
                tracing::warn!("cannot load the identity provider's keys, keeping any: {cause}");
            }
            _ => {}
        }
        let succeeded = fetched.is_ok();
        // The same keys keep the tokens that they have verified.
        let keys = fetched.ok().filter(|keys| *keys != *before.keys).map_or(before.keys, Arc::new);
        keys.forget_expired(shared.now());
        provider.last.send_replace(Fetch { started: Some(started), succeeded, keys });

        let usual = provider.config.refresh_every.duration();
        let pause = if succeeded { usual } else { usual.min(RETRY_AFTER) };
        sleep(FETCH_GAP).await;
        let _ = timeout(pause.saturating_sub(FETCH_GAP), provider.wanted.notified()).await;
    }
}
