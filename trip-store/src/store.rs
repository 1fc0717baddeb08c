//! Starting and stopping a store process.

use std::sync::Arc;

use hexhail_protocol::link::{Handlers, Node};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Backend, StoreConfig, StoreError, Vendor,
    archive::remote,
    config::{Placement, only_shard},
    ledger,
    outside::Contacts,
    service::{self, Service},
    shard::{Role, Shard},
};

/// A running store. Its tasks belong to its [`Node`], and end with that or with [`Self::stop`].
pub struct Store {
    service: Arc<Service>,
    stop: CancellationToken,
    failure: watch::Sender<Option<StoreError>>,
}

impl Store {
    /// Opens the back end and answers calls on `node`. On return, this process is the first
    /// shard's writer or knows that it may not be.
    pub async fn start(node: Node, config: StoreConfig) -> Result<Self, StoreError> {
        Self::start_with_vendor(node, config, None).await
    }

    /// As [`Self::start`]. If the config names no vendor, payments go to `vendor`.
    pub async fn start_with_vendor(
        node: Node,
        config: StoreConfig,
        vendor: Option<Arc<dyn Vendor>>,
    ) -> Result<Self, StoreError> {
        let StoreConfig { advertise, backend, seed, check, outside } = config;
        let contacts = Contacts::new(&outside, vendor)?;
        let placement = Placement::of(&backend)?;
        let ledgers = ledger::open(&backend).await?;
        // Only the first shard must be there, so that the loss of another stops no more than it.
        ledgers[0].prepare().await?;
        let names = match &backend {
            Backend::Postgres(shards) => shards.iter().map(|shard| shard.name.clone()).collect(),
            Backend::Sled(_) | Backend::Memory(_) | Backend::Shared(_) => vec![only_shard()],
        };
        let shards = names
            .into_iter()
            .zip(ledgers)
            .map(|(name, at)| Shard::new(name, at, contacts.duties.clone()))
            .collect();
        let service = Arc::new(Service { node: node.clone(), shards, placement });
        let store = Self { service, stop: CancellationToken::new(), failure: Default::default() };
        for index in 0..store.service.shards.len() {
            let (service, addr) = (Arc::clone(&store.service), advertise.clone());
            let (stop, failure) = (store.stop.clone(), store.failure.clone());
            node.spawn(async move {
                let shard = &service.shards[index];
                let _stopped = MarkStopped(shard, &failure, &stop);
                if let Err(error) = shard.run(&service.node, &addr, &stop).await {
                    failure.send_replace(Some(error));
                }
            });
        }
        let mut first = store.service.shards[0].role.subscribe();
        let _ = first.wait_for(|role| !matches!(role, Role::Starting)).await;
        let failure = store.failure.borrow().clone();
        if let Some(error) = failure {
            store.stop().await;
            return Err(error);
        }

        let mut handlers = Handlers::default();
        service::register(&store.service, &mut handlers);
        crate::vitals::register(&store.service, &mut handlers);
        if let Backend::Sled(dir) = &backend {
            remote::serve(node.clone(), store.service.shards[0].ledger.clone(), &mut handlers);
            ledger::announce(dir, &advertise)?;
        }
        hexhail_ring::keeper::serve(
            node.clone(),
            store.service.clone(),
            seed,
            check,
            &mut handlers,
        );
        node.serve(handlers);
        contacts.start(&store.service, advertise, &store.stop);
        Ok(store)
    }

    /// Resolves when a shard has met an error that only a restart can mend, such as a failed
    /// write. That shard then answers nothing.
    pub async fn failed(&self) -> StoreError {
        let mut failure = self.failure.subscribe();
        loop {
            if let Some(error) = failure.borrow_and_update().clone() {
                return error;
            }
            let _ = failure.changed().await;
        }
    }

    /// Finishes the commits under way, gives up the leases and closes the back end.
    pub async fn stop(&self) {
        self.stop.cancel();
        for shard in &self.service.shards {
            let _ = shard.role.subscribe().wait_for(|role| matches!(role, Role::Stopped)).await;
        }
        for shard in &self.service.shards {
            shard.ledger.close().await;
        }
    }
}

/// Marks a shard as stopped however its task ends, so that a panic is not taken for a quiet store.
struct MarkStopped<'a>(&'a Shard, &'a watch::Sender<Option<StoreError>>, &'a CancellationToken);

impl Drop for MarkStopped<'_> {
    fn drop(&mut self) {
        let Self(shard, failure, stop) = self;
        if !stop.is_cancelled() && failure.borrow().is_none() {
            let cause = format!("the writer of shard {} ended unexpectedly", shard.name);
            failure.send_replace(Some(StoreError::Unreachable(cause)));
        }
        shard.role.send_replace(Role::Stopped);
    }
}
