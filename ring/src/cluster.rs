//! A node's copy of the cluster record, kept current.

use std::{sync::Arc, time::Duration};

use hexhail_protocol::{
    Name, Problem,
    access::{Bookmark, Changes},
    keeper::{News, Watch},
    link::{LinkError, Node},
    ring::{Addr, Epoch, Ring},
    settings::Edition,
    store::Scope,
    worker::{Learn, Routed, WorkerCall, WorkerRefusal},
};
use tokio::sync::watch;

use crate::{StoreClient, View, keeper::WATCH_WAIT};

/// While the store is down, it keeps the last that it saw.
#[derive(Clone)]
pub struct Cluster {
    node: Node,
    store: StoreClient,
    view: watch::Sender<Option<Arc<View>>>,
    edition: watch::Sender<Option<Arc<Edition>>>,
    reader: watch::Sender<Option<(u64, Reader)>>,
}

type Reader = Arc<dyn Fn(Changes) + Send + Sync>;

/// Why a worker gave no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Miss {
    /// [`Cluster::view`] is the newer one. The request had no effect, unless the worker died with it.
    #[error("the ring has changed")]
    Outdated,
    /// The request had no effect.
    #[error("it cannot serve yet")]
    Unable,
    #[error(transparent)]
    Link(#[from] LinkError),
}

impl Cluster {
    /// Follows the record for as long as `node` runs.
    pub fn follow(node: Node, stores: Vec<Addr>) -> Self {
        let store = StoreClient::new(node.clone(), stores);
        let (view, edition, reader) = Default::default();
        let cluster = Self { node, store, view, edition, reader };
        cluster.node.spawn(cluster.clone().watch_keeper());
        cluster
    }

    /// Hands `reader` every revocation and block, and then each change. The keeper takes a change
    /// to be in force once `reader` has returned. No two nodes may give the same `id`.
    pub fn follow_restrictions(&self, id: u64, reader: impl Fn(Changes) + Send + Sync + 'static) {
        self.reader.send_replace(Some((id, Arc::new(reader))));
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn store(&self) -> &StoreClient {
        &self.store
    }

    pub fn view(&self) -> Option<Arc<View>> {
        self.view.borrow().clone()
    }

    pub fn views(&self) -> watch::Receiver<Option<Arc<View>>> {
        self.view.subscribe()
    }

    pub fn edition(&self) -> Option<Arc<Edition>> {
        self.edition.borrow().clone()
    }

    pub fn editions(&self) -> watch::Receiver<Option<Arc<Edition>>> {
        self.edition.subscribe()
    }

    /// Waits for a view that is `wanted`, which may be the current one.
    pub async fn view_where(&self, wanted: impl FnMut(&View) -> bool) -> Arc<View> {
        first_where(&self.view, wanted).await
    }

    /// Waits for the first edition, if there is none yet.
    pub async fn first_edition(&self) -> Arc<Edition> {
        first_where(&self.edition, |_| true).await
    }

    /// Takes `ring`, from any source, if it is newer than ours.
    pub fn learn(&self, ring: Ring) {
        self.view.send_if_modified(|view| {
            let newer = view.as_ref().is_none_or(|view| view.ring.version() < ring.version());
            if newer {
                *view = Some(Arc::new(View::new(ring)));
            }
            newer
        });
    }

    /// Asks the keeper, and gives the ring's epoch as it is now.
    pub(crate) async fn current_epoch(&self) -> Result<Option<Epoch>, Problem> {
        let edition = self.edition().map(|it| (it.version, it.applied_at)).unwrap_or_default();
        // No ring has this version, so the answer comes at once.
        let known = Watch { ring: Default::default(), edition, restrictions: None };
        let News { ring, .. } = self.store.call(&Scope::Cluster, &known).await?;
        ring.into_iter().for_each(|ring| self.learn(ring));
        Ok(self.epoch())
    }

    pub(crate) fn epoch(&self) -> Option<Epoch> {
        self.view().map(|view| view.ring.epoch)
    }

    /// One call to `worker` as `view` knows it. Whichever side has the older ring learns the newer.
    pub async fn call_worker<C: WorkerCall>(
        &self,
        view: &View,
        worker: &Name,
        request: &C,
        patience: Duration,
    ) -> Result<C::Answer, Miss> {
        let member = view.ring.members.get(worker).ok_or(Miss::Unable)?;
        let routed = Routed { epoch: view.ring.epoch, generation: member.generation, request };
        let call = || self.node.call_as::<Routed<C>>(&member.addr, &routed, patience);
        let mut reply = call().await?;
        if matches!(reply, Err(WorkerRefusal::Behind)) {
            self.node.call(&member.addr, &Learn(view.ring.clone()), patience).await?;
            reply = call().await?;
        }
        reply.map_err(|refusal| match refusal {
            WorkerRefusal::Newer(ring) => {
                self.learn(*ring);
                Miss::Outdated
            }
            WorkerRefusal::Behind | WorkerRefusal::Unable => Miss::Unable,
        })
    }

    /// As [`Self::call_worker`], but it stops waiting once the ring says that this life is over.
    pub(crate) async fn call_while_alive<C: WorkerCall>(
        &self,
        view: &View,
        worker: &Name,
        request: &C,
        patience: Duration,
    ) -> Result<C::Answer, Miss> {
        tokio::select! {
            biased;
            outcome = self.call_worker(view, worker, request, patience) => outcome,
            _ = self.view_where(|later| later.has_ended(view, worker)) => Err(Miss::Outdated),
        }
    }

    async fn watch_keeper(self) {
        // What the keeper last sent. Asking by that, and not by what we hold, cannot spin.
        let mut known =
            Watch { ring: Default::default(), edition: Default::default(), restrictions: None };
        let (mut readers, mut reader) = (self.reader.subscribe(), None);
        readers.mark_changed();
        let (mut patience, mut reachable) = (WATCH_WAIT * 3, true);
        loop {
            let news = tokio::select! {
                biased;
                _ = readers.changed() => None,
                news = self.store.call_within(&Scope::Cluster, &known, patience) => Some(news),
            };
            match news {
                None => {
                    let id;
                    (id, reader) = readers.borrow_and_update().clone().unzip();
                    known.restrictions =
                        id.map(|reader| Bookmark { reader, store: None, version: 0 });
                }
                Some(Ok(News { ring, edition, restrictions })) => {
                    if let (Some(changes), Some(read), Some(reader)) =
                        (restrictions, &mut known.restrictions, &reader)
                    {
                        read.store = Some(changes.store);
                        read.version = changes.restrictions.last().map_or(0, |last| last.version);
                        reader(changes);
                    }
                    if let Some(edition) = edition {
                        known.edition = (edition.version, edition.applied_at);
                        self.edition.send_replace(Some(edition));
                    }
                    if let Some(ring) = ring {
                        known.ring = ring.version();
                        self.learn(ring);
                    }
                    if !reachable {
                        tracing::info!("the store answers again");
                    }
                    (patience, reachable) = (WATCH_WAIT * 3, true);
                }
                Some(Err(problem)) => {
                    if reachable {
                        tracing::warn!("waiting for the store, on the last ring if any: {problem}");
                    }
                    // Large settings on a slow link must get through in the end.
                    (patience, reachable) = ((patience + WATCH_WAIT).min(WATCH_WAIT * 20), false);
                    tokio::time::sleep(WATCH_WAIT / 10).await;
                }
            }
        }
    }
}

/// Waits for a value that is `wanted`, which may be the current one.
pub(crate) async fn first_where<T>(
    latest: &watch::Sender<Option<Arc<T>>>,
    mut wanted: impl FnMut(&T) -> bool,
) -> Arc<T> {
    let mut values = latest.subscribe();
    let value = values.wait_for(|value| value.as_deref().is_some_and(&mut wanted)).await;
    value.ok().and_then(|value| value.clone()).expect("we hold the sender")
}
