//! What a store process tells a scrape.

use std::sync::Arc;

use hexhail_protocol::{
    link::{self, Handlers, Tallies},
    vitals::{ReadStoreVitals, StoreVitals},
};

use crate::{service::Service, shard::Shard};

pub fn register(service: &Arc<Service>, handlers: &mut Handlers) {
    handlers.on(&Arc::new((Arc::clone(service), handlers.tallies())), vitals);
}

async fn vitals(state: Arc<(Arc<Service>, Tallies)>, _: ReadStoreVitals) -> StoreVitals {
    let (service, tallies) = &*state;
    let fence = |shard: &Shard| (shard.name.clone(), shard.term().ok().map(|term| term.fence));
    let shards = service.shards.iter().map(fence).collect();
    StoreVitals { usage: link::usage(), calls: tallies.read(), shards }
}
