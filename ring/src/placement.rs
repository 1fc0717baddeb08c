//! From a driver's id to the worker that owns it.

use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

use hashring::HashRing;
use hexhail_protocol::{
    Name,
    ring::{Layout, Slot, SlotSet, Weight},
};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

/// Points on the ring for a worker of weight 1. Fewer balance visibly worse.
const POINTS_PER_WORKER: f64 = 512.0;
const TABLES_CACHED_MAX: usize = 256;

type Workers = BTreeMap<Name, Weight>;

/// The owner of every slot among one set of workers. Asking the ring costs about 100 ns, so it is
/// asked once for each slot and never for a ping.
#[derive(Debug)]
pub struct Table {
    workers: Vec<Name>,
    /// By slot, an index into `workers`.
    owners: Vec<u8>,
    /// By worker.
    slots: Vec<SlotSet>,
}

/// `Hash` for ordinary types differs between platforms and compilers; one `write` of bytes does not.
struct RingPoint {
    bytes: Vec<u8>,
    worker: u8,
}

impl Hash for RingPoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.bytes);
    }
}

impl Table {
    fn build(workers: &Workers) -> Self {
        let points = workers.iter().zip(0..=u8::MAX).flat_map(|((name, weight), worker)| {
            let count = (weight.get() * POINTS_PER_WORKER).round() as u32;
            (0..count).map(move |n| RingPoint { bytes: format!("{name}#{n}").into(), worker })
        });
        let mut ring = HashRing::new();
        ring.batch_add(points.collect());
        let owner = |slot: Slot| {
            let key = RingPoint { bytes: (slot.index() as u16).to_be_bytes().into(), worker: 0 };
            ring.get(&key).map(|point| point.worker)
        };
        let owners: Vec<_> = Slot::all().filter_map(owner).collect();
        let mut slots = vec![SlotSet::empty(); workers.len()];
        Slot::all().zip(&owners).for_each(|(slot, &owner)| slots[usize::from(owner)].insert(slot));
        Self { workers: workers.keys().cloned().collect(), owners, slots }
    }

    /// Markets, epochs and the roles of one process mostly want the same few tables.
    fn shared(workers: &Workers) -> Arc<Self> {
        static CACHE: Mutex<BTreeMap<Workers, Arc<Table>>> = Mutex::new(BTreeMap::new());
        let mut cache = CACHE.lock();
        if cache.len() >= TABLES_CACHED_MAX {
            cache.clear();
        }
        Arc::clone(cache.entry(workers.clone()).or_insert_with(|| Arc::new(Self::build(workers))))
    }

    /// In order of name.
    pub fn workers(&self) -> &[Name] {
        &self.workers
    }

    /// An index into [`Self::workers`], or `None` if there are none.
    #[inline]
    pub fn position(&self, slot: Slot) -> Option<usize> {
        self.owners.get(slot.index()).map(|&owner| owner.into())
    }

    pub fn owner(&self, slot: Slot) -> Option<&Name> {
        self.position(slot).map(|position| &self.workers[position])
    }

    pub fn slots_of(&self, worker: &Name) -> SlotSet {
        match self.workers.binary_search(worker) {
            Ok(position) => self.slots[position].clone(),
            Err(_) => SlotSet::empty(),
        }
    }
}

/// The workers that hold a market's drivers. A market with a spread ranks the pool by a hash of
/// both names, so a worker that comes or goes changes at most one of its places.
pub fn workers_of(layout: &Layout, market: &Name) -> Workers {
    let mut pool: Vec<_> = layout.workers.clone().into_iter().collect();
    if let Some(&spread) = layout.spreads.get(market) {
        pool.sort_by_cached_key(|(worker, _)| xxh3_64(format!("{market}/{worker}").as_bytes()));
        pool.truncate(spread.into());
    }
    pool.into_iter().collect()
}

/// The tables of one layout, each made when first needed.
#[derive(Debug)]
pub struct Placement {
    layout: Layout,
    everyone: OnceLock<Arc<Table>>,
    spread: BTreeMap<Name, OnceLock<Arc<Table>>>,
}

impl Placement {
    pub fn new(layout: &Layout) -> Self {
        let spread =
            layout.spreads.keys().map(|market| (market.clone(), OnceLock::new())).collect();
        Self { layout: layout.clone(), everyone: OnceLock::new(), spread }
    }

    pub fn table(&self, market: &Name) -> &Table {
        let table = self.spread.get(market).unwrap_or(&self.everyone);
        table.get_or_init(|| Table::shared(&workers_of(&self.layout, market)))
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::ring::SLOTS;

    use super::*;

    fn layout(workers: u32) -> Layout {
        let workers = (1..=workers).map(|n| (format!("w{n}").parse().unwrap(), Weight::ONE));
        Layout { workers: workers.collect(), spreads: BTreeMap::new() }
    }

    fn share(table: &Table, worker: &str) -> f64 {
        let owned = Slot::all().filter(|&slot| table.owner(slot).unwrap().as_str() == worker);
        owned.count() as f64 / SLOTS as f64
    }

    #[test]
    fn placement_is_the_same_in_every_build() {
        let table = Table::build(&layout(5).workers);
        let placed = ["a", "car-1", "car-2", "ü", "d-0000042"]
            .map(|id| (Slot::of(id).index(), table.owner(Slot::of(id)).unwrap().as_str()));
        assert_eq!(placed, [(3615, "w1"), (3964, "w3"), (9361, "w4"), (8046, "w3"), (3146, "w5")]);
    }

    #[test]
    fn shares_follow_weights() {
        let mut workers = layout(10).workers;
        let even = Table::build(&workers);
        assert!(workers.keys().all(|name| (0.085..0.115).contains(&share(&even, name.as_str()))));
        workers.insert(Name::known("w1"), Weight::new(3.0).unwrap());
        assert!((0.23..0.27).contains(&share(&Table::build(&workers), "w1")));
    }

    #[test]
    fn a_resize_moves_little_more_than_it_must() {
        for (few, many) in [(1, 2), (2, 3), (2, 6), (3, 4), (3, 6), (9, 10)] {
            let (small, large) =
                (Table::build(&layout(few).workers), Table::build(&layout(many).workers));
            let moved: Vec<_> = Slot::all().filter(|&s| small.owner(s) != large.owner(s)).collect();
            assert!(moved.iter().all(|&s| !small.workers.contains(large.owner(s).unwrap())));
            let least = f64::from(many - few) / f64::from(many) * SLOTS as f64;
            assert!(moved.len() as f64 <= 1.2 * least, "{few} to {many} moves {}", moved.len());
        }
    }

    #[test]
    fn a_spread_market_keeps_its_width_as_the_pool_grows() {
        let market = Name::known("porto");
        let mut before = Workers::new();
        for pool in 1..=12 {
            let layout = Layout { spreads: [(market.clone(), 3)].into(), ..layout(pool) };
            let after = workers_of(&layout, &market);
            assert_eq!(after.len(), pool.min(3) as usize);
            assert!(before.keys().filter(|worker| !after.contains_key(*worker)).count() <= 1);
            assert_eq!(workers_of(&layout, &Name::known("other")), layout.workers);
            before = after;
        }
    }
}
