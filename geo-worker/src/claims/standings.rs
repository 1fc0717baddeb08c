//! The store's latest word on each driver that it knows, ours or not, so that a successor has it
//! already. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashMap;
use hexhail_protocol::{
    DriverId, Name,
    trip::{Busy, DriverRecord},
};

/// Every worker keeps one for every driver who has had an offer, so a free driver's is small.
pub(crate) struct Standing {
    pub version: u64,
    pub trips: u64,
    while_busy: Option<Arc<DriverRecord>>,
}

impl Standing {
    pub fn busy(&self) -> Option<&Busy> {
        self.while_busy.as_ref()?.busy.as_ref()
    }
}

#[derive(Default)]
pub(crate) struct Standings(BTreeMap<Name, HashMap<DriverId, Standing>>);

impl Standings {
    pub fn of(&self, market: &Name, id: &DriverId) -> &Standing {
        static UNSEEN: Standing = Standing { version: 0, trips: 0, while_busy: None };
        self.0.get(market).and_then(|drivers| drivers.get(id)).unwrap_or(&UNSEEN)
    }

    /// Says whether `record` was news.
    pub fn take(&mut self, record: &Arc<DriverRecord>) -> bool {
        let DriverRecord { market, id, version, trips, busy, .. } = &**record;
        let is_news = *version > self.of(market, id).version;
        if is_news {
            let while_busy = busy.is_some().then(|| Arc::clone(record));
            let standing = Standing { version: *version, trips: *trips, while_busy };
            self.0.entry(market.clone()).or_default().insert(id.clone(), standing);
        }
        is_news
    }

    /// Each driver's count of trips, unless the store knows nobody in the market.
    pub fn trips_in(&self, market: &Name) -> Option<impl Fn(&str) -> u32> {
        let drivers = self.0.get(market)?;
        Some(|id: &str| drivers.get(id).map_or(0, |standing| standing.trips as u32))
    }

    pub fn markets(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    pub fn drivers(&self, market: &Name) -> impl Iterator<Item = &DriverId> {
        self.0.get(market).into_iter().flat_map(HashMap::keys)
    }

    pub fn busy_in(&self, market: &Name) -> impl Iterator<Item = &Arc<DriverRecord>> {
        self.0.get(market).into_iter().flat_map(HashMap::values).flat_map(|it| &it.while_busy)
    }

    pub fn forget(&mut self, market: &Name) {
        self.0.remove(market);
    }
}
