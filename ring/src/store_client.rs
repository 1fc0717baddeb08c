//! Finds the store process that writes a scope, and calls it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hexhail_protocol::{
    Code, Problem,
    link::{Call, Node},
    ring::Addr,
    store::{Scope, StoreRefusal, StoreReply},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// For one try of an ordinary call. It covers a slow disk, and a paused writer's lease.
const TRY_TIMEOUT: Duration = Duration::from_secs(2);
/// No new try starts after this, so that a caller learns quickly that the store is down.
const RETRY_FOR: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(40);

#[derive(Clone)]
pub struct StoreClient {
    node: Node,
    stores: Arc<[Addr]>,
    /// Where to ask first.
    writers: Arc<Mutex<BTreeMap<Scope, Addr>>>,
}

impl StoreClient {
    /// `stores` must not be empty.
    pub fn new(node: Node, stores: Vec<Addr>) -> Self {
        assert!(!stores.is_empty(), "a node needs a store's address");
        Self { node, stores: stores.into(), writers: Arc::default() }
    }

    /// The store processes that this node was given.
    pub fn addrs(&self) -> &[Addr] {
        &self.stores
    }

    /// A call whose answer is lost is made again, so every call must be idempotent.
    pub async fn call<C, T>(&self, scope: &Scope, call: &C) -> Result<T, Problem>
    where
        C: Call<Reply = StoreReply<T>>,
    {
        self.call_within(scope, call, TRY_TIMEOUT).await
    }

    /// As [`Self::call`], waiting `patience` for each try: for long polls and heartbeats.
    pub async fn call_within<C, T>(
        &self,
        scope: &Scope,
        call: &C,
        patience: Duration,
    ) -> Result<T, Problem>
    where
        C: Call<Reply = StoreReply<T>>,
    {
        let give_up = Instant::now() + RETRY_FOR.min(patience);
        loop {
            let asked = self.writers.lock().get(scope).unwrap_or(&self.stores[0]).clone();
            let (named, cause) = match self.node.call(&asked, call, patience).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(StoreRefusal::Refused(problem))) => return Err(problem),
                Ok(Err(StoreRefusal::NotWriter(named))) => (named, "it is not the writer".into()),
                Err(error) => (None, error.to_string()),
            };
            self.move_on(scope, &asked, named);
            if Instant::now() >= give_up {
                tracing::debug!(store = %asked, cause, call = C::NAME, "the store did not answer");
                return Err(Code::Unavailable.because(format!("the trip store is down: {cause}")));
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn move_on(&self, scope: &Scope, asked: &Addr, named: Option<Addr>) {
        let mut writers = self.writers.lock();
        let writer = writers.entry(scope.clone()).or_insert_with(|| asked.clone());
        // A slow failure must not undo what a later call has found.
        if writer == asked {
            let after = self.stores.iter().position(|store| store == asked).map_or(0, |at| at + 1);
            *writer = named.unwrap_or_else(|| self.stores[after % self.stores.len()].clone());
        }
    }
}
