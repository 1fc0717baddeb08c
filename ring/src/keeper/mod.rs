//! The keeper: the one writer of the cluster record. Nobody sees a record before it is durable.
//!
//! There is no election here. The [`Vault`] says whether this process is the writer.

mod changes;
mod membership;
mod register;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use hexhail_protocol::{
    Code, Name, Problem,
    access::{Bookmark, Restrict},
    admin::{RingRequest, Usage},
    keeper::{ApplySettings, Heartbeat, HeartbeatAck, Intent, KeeperUsage, News, Watch},
    link::{self, Handlers, Node},
    ring::Ring,
    settings::{BadSetting, Edition, Settings},
    store::{StoreRefusal, StoreReply},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    time::{Instant, sleep, timeout},
};

use self::{
    membership::Membership,
    register::{Draft, Published, Register, page_key},
};

/// How long a [`Watch`] waits for news.
pub(crate) const WATCH_WAIT: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(25);
/// A gateway that has not asked for this long is not waited for, and none is waited for longer.
const READER_PATIENCE: Duration = Duration::from_secs(1);
const RESTRICTS_WAITING_MAX: usize = 1024;
const RING: &str = "ring";
const SETTINGS: &str = "settings";

/// One unbroken stretch of being the writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    /// When the store was created or restored, in epoch milliseconds.
    pub store: u64,
    pub fence: u64,
}

/// Where the cluster record rests.
pub trait Vault: Send + Sync {
    /// `Ok` only while this process is the writer.
    fn term(&self) -> StoreReply<Term>;
    fn load(&self, key: Name) -> BoxFuture<'_, StoreReply<Option<Vec<u8>>>>;
    /// Durable and atomic, and refused once `term` is over.
    fn save(&self, term: Term, key: Name, value: Vec<u8>) -> BoxFuture<'_, StoreReply<()>>;
}

/// Checks what [`Settings::validate`] leaves to other crates.
pub type Check = fn(&Settings) -> Result<(), BadSetting>;

struct Keeper {
    node: Node,
    vault: Arc<dyn Vault>,
    check: Check,
    reign: watch::Sender<Option<Arc<Reign>>>,
}

/// The keeper's state for one term.
struct Reign {
    term: Term,
    /// Ahead of `saved`, so that a heartbeat never waits for the disk.
    membership: Mutex<Membership>,
    changed: Notify,
    saved: watch::Sender<Record>,
    applying: tokio::sync::Mutex<()>,
    restricts: mpsc::Sender<Waiting>,
    /// The version of the restrictions that each gateway has, and when it said so.
    readers: watch::Sender<BTreeMap<u64, (u64, Instant)>>,
}

type Waiting = (Restrict, oneshot::Sender<Result<u64, Problem>>);

struct Record {
    ring: Ring,
    edition: Arc<Edition>,
    /// `None` while they load, which the ring does not wait for.
    restrictions: Option<Published>,
}

/// Keeps the record whenever `vault` allows. A store that has no settings yet takes `seed`.
pub fn serve(
    node: Node,
    vault: Arc<dyn Vault>,
    seed: Settings,
    check: Check,
    handlers: &mut Handlers,
) {
    let keeper = Arc::new(Keeper { node, vault, check, reign: Default::default() });
    handlers
        .on(&keeper, Keeper::heartbeat)
        .on(&keeper, Keeper::watch)
        .on(&keeper, Keeper::change_ring)
        .on(&keeper, Keeper::apply_settings)
        .on(&keeper, Keeper::restrict)
        .on(&keeper, Keeper::usage);
    keeper.node.clone().spawn(async move {
        loop {
            let Err(refusal) = keeper.keep(&seed).await;
            keeper.reign.send_replace(None);
            if let StoreRefusal::Refused(problem) = refusal {
                tracing::error!("cannot keep the cluster record: {problem}");
                sleep(WATCH_WAIT).await;
            }
            sleep(TICK).await;
        }
    });
}

impl Keeper {
    /// Runs one term, to its end.
    async fn keep(&self, seed: &Settings) -> StoreReply<!> {
        let term = self.vault.term()?;
        let edition = match self.load::<Edition>(Name::known(SETTINGS)).await? {
            Some(edition) => edition,
            None => {
                let edition = Edition::new(seed.clone(), None, self.node.now());
                self.save(term, Name::known(SETTINGS), &edition).await?;
                edition
            }
        };
        let stored = self.load(Name::known(RING)).await?.unwrap_or_default();
        let membership = Membership::new(stored, term.store, &edition.settings, self.node.now());
        let ring = membership.ring().clone();
        self.save(term, Name::known(RING), &ring).await?;
        let (restricts, waiting) = mpsc::channel(RESTRICTS_WAITING_MAX);
        let reign = Arc::new(Reign {
            term,
            membership: Mutex::new(membership),
            changed: Notify::new(),
            saved: watch::Sender::new(Record {
                ring,
                edition: Arc::new(edition),
                restrictions: None,
            }),
            restricts,
            readers: Default::default(),
            applying: Default::default(),
        });
        self.reign.send_replace(Some(Arc::clone(&reign)));
        // Apart, so that a slow disk does not look like a paused keeper.
        tokio::select! {
            ended = self.judge(&reign) => ended,
            ended = self.publish(&reign) => ended,
            ended = self.keep_register(&reign, waiting) => ended,
        }
    }

    async fn judge(&self, reign: &Reign) -> StoreReply<!> {
        while self.vault.term()? == reign.term {
            reign.decide(|membership| membership.tick(self.node.now()));
            sleep(TICK).await;
        }
        Err(StoreRefusal::NotWriter(None))
    }

    async fn publish(&self, reign: &Reign) -> StoreReply<!> {
        loop {
            reign.changed.notified().await;
            let ring = reign.membership.lock().ring().clone();
            self.save(reign.term, Name::known(RING), &ring).await?;
            reign.saved.send_modify(|record| record.ring = ring);
        }
    }

    async fn keep_register(
        &self,
        reign: &Reign,
        mut waiting: mpsc::Receiver<Waiting>,
    ) -> StoreReply<!> {
        let (mut register, mut published) = (Register::default(), Published::default());
        for page in 0.. {
            let Some(page) = self.load(page_key(page)).await? else { break };
            register.restore(page, &mut published);
        }
        reign.saved.send_modify(|record| record.restrictions = Some(published));
        loop {
            let (mut batch, mut draft) = (Vec::new(), Draft::default());
            waiting.recv_many(&mut batch, RESTRICTS_WAITING_MAX).await;
            let apply = |(change, caller)| (register.apply(change, &mut draft), caller);
            let outcomes: Vec<_> = batch.into_iter().map(apply).collect();
            // In order, so that a crash leaves no gap between pages.
            for &page in &draft.pages {
                self.save(reign.term, page_key(page), &register.page(page)).await?;
            }
            reign
                .saved
                .send_modify(|record| record.restrictions.get_or_insert_default().take(draft));
            for (outcome, caller) in outcomes {
                let _ = caller.send(outcome);
            }
        }
    }

    async fn load<T: DeserializeOwned>(&self, key: Name) -> StoreReply<Option<T>> {
        let stored = self.vault.load(key.clone()).await?.map(|json| serde_json::from_slice(&json));
        let unreadable = |error| Code::Unavailable.because(format!("the stored {key}: {error}"));
        Ok(stored.transpose().map_err(unreadable)?)
    }

    async fn save(&self, term: Term, key: Name, value: &impl Serialize) -> StoreReply<()> {
        let json = serde_json::to_vec(value).expect("the record's maps have text keys");
        self.vault.save(term, key, json).await
    }

    fn reign(&self) -> StoreReply<Arc<Reign>> {
        let term = self.vault.term()?;
        let reign = self.reign.borrow().clone();
        reign.filter(|reign| reign.term == term).ok_or(StoreRefusal::NotWriter(None))
    }

    async fn heartbeat(self: Arc<Self>, beat: Heartbeat) -> StoreReply<HeartbeatAck> {
        let reign = self.reign()?;
        let waiting = reign.decide(|membership| membership.hear(&beat, self.node.now())).err();
        let ring = &reign.saved.borrow().ring;
        Ok(HeartbeatAck { newer: (ring.version() > beat.known).then(|| ring.clone()), waiting })
    }

    async fn watch(self: Arc<Self>, known: Watch) -> StoreReply<News> {
        let reign = self.reign()?;
        let store = reign.term.store;
        let news = |Record { ring, edition, restrictions }: &Record| News {
            ring: (ring.version() != known.ring).then(|| ring.clone()),
            edition: ((edition.version, edition.applied_at) != known.edition)
                .then(|| edition.clone()),
            restrictions: (restrictions.as_ref().zip(known.restrictions))
                .and_then(|(published, read)| published.after(read, store)),
        };
        let nothing = News { ring: None, edition: None, restrictions: None };
        if let Some(read) = known.restrictions {
            reign.note(read);
        }
        let mut saved = reign.saved.subscribe();
        let _ = timeout(WATCH_WAIT, saved.wait_for(|record| news(record) != nothing)).await;
        Ok(news(&self.reign()?.saved.borrow()))
    }

    async fn change_ring(self: Arc<Self>, request: RingRequest) -> StoreReply<Intent> {
        let reign = self.reign()?;
        let intent = reign.decide(|membership| membership.change(&request, self.node.now()))?;
        self.durable(&reign, intent.revision).await?;
        Ok(intent)
    }

    async fn durable(&self, reign: &Arc<Reign>, revision: u64) -> StoreReply<()> {
        let (mut saved, mut current) = (reign.saved.subscribe(), self.reign.subscribe());
        tokio::select! {
            _ = saved.wait_for(|record| record.ring.revision >= revision) => Ok(()),
            _ = current.wait_for(|current| !current.as_ref().is_some_and(|c| Arc::ptr_eq(c, reign))) => {
                Err(StoreRefusal::NotWriter(None))
            }
        }
    }

    async fn apply_settings(self: Arc<Self>, call: ApplySettings) -> StoreReply<Arc<Edition>> {
        let ApplySettings(settings) = call;
        let reign = self.reign()?;
        let _one_at_a_time = reign.applying.lock().await;
        let current = Arc::clone(&reign.saved.borrow().edition);
        if current.settings == settings {
            return Ok(current);
        }
        let checked = settings.validate().and_then(|()| (self.check)(&settings));
        checked.map_err(|bad| Code::Invalid.because(bad))?;
        let edition = Arc::new(Edition::new(settings, Some(&current), self.node.now()));
        self.save(reign.term, Name::known(SETTINGS), &edition).await?;
        reign.saved.send_modify(|record| record.edition = Arc::clone(&edition));
        let revision = reign.decide(|membership| {
            membership.configure(&edition.settings, self.node.now());
            membership.ring().revision
        });
        self.durable(&reign, revision).await?;
        tracing::info!(version = edition.version, "settings applied");
        Ok(edition)
    }

    async fn restrict(self: Arc<Self>, change: Restrict) -> StoreReply<u64> {
        let (reign, (caller, outcome)) = (self.reign()?, oneshot::channel());
        let queued = reign.restricts.try_send((change, caller));
        queued
            .map_err(|_| Code::Overloaded.because("too many revocations and blocks are waiting"))?;
        let version = outcome.await.map_err(|_| StoreRefusal::NotWriter(None))??;
        let (mut readers, asked) = (reign.readers.subscribe(), Instant::now());
        let is_done =
            |&(has, heard): &(u64, Instant)| has >= version || asked - heard > READER_PATIENCE;
        let _ = timeout(READER_PATIENCE, readers.wait_for(|all| all.values().all(is_done))).await;
        Ok(version)
    }

    async fn usage(self: Arc<Self>, _: KeeperUsage) -> StoreReply<Usage> {
        self.reign().map(|_| link::usage())
    }
}

impl Reign {
    fn note(&self, read: Bookmark) {
        let has = if read.store == Some(self.term.store) { read.version } else { 0 };
        self.readers.send_modify(|readers| {
            readers.retain(|_, (_, heard)| heard.elapsed() <= READER_PATIENCE);
            readers.insert(read.reader, (has, Instant::now()));
        });
    }

    /// Runs `decision`, and has the ring saved if it changed.
    fn decide<T>(&self, decision: impl FnOnce(&mut Membership) -> T) -> T {
        let mut membership = self.membership.lock();
        let before = membership.ring().revision;
        let outcome = decision(&mut membership);
        if membership.ring().revision != before {
            self.changed.notify_one();
        }
        outcome
    }
}
