//! A store process's way to the database that it shares.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hexhail_protocol::ring::Addr;
use hexhail_trip_store::Wire;
use tokio::time::sleep;

use crate::network::Network;

pub fn addr() -> Addr {
    "database:1".parse().unwrap()
}

#[derive(Clone)]
pub struct Line {
    pub network: Arc<Network>,
    pub store: Addr,
    pub database: Addr,
}

impl Line {
    /// It has less trouble than other links, since each failure costs the writer its tenure. What
    /// is late may be later than a lease.
    async fn carry(&self, from: &Addr, to: &Addr) -> bool {
        let troubled = || self.network.troubled() && self.network.chance(0.05);
        sleep(self.network.millis(if troubled() { 20..3000 } else { 1..2 })).await;
        !troubled() && !self.network.is_cut(from, to)
    }
}

impl Wire for Line {
    fn send(&self, statement: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, bool> {
        let (line, network) = (self.clone(), Arc::clone(&self.network));
        let delivery = tokio::spawn(async move {
            if !line.carry(&line.store, &line.database).await {
                return false;
            }
            statement();
            line.carry(&line.database, &line.store).await
        });
        Box::pin(async move {
            let answered = delivery.await.unwrap_or(false);
            if !answered {
                sleep(network.millis(if network.chance(0.5) { 1..20 } else { 20..3000 })).await;
            }
            answered
        })
    }
}
