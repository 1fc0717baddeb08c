//! The free stretches of one kind of listing, filed by time and then by place.
//!
//! A stretch goes to the level of the shortest slots that are as long as it, and there to the
//! drawer of the slot that it starts in. So two drawers a level hold all that can contain a span,
//! and a search never meets what is booked or is for another day. Each drawer is a tree whose
//! trait bits are the 32nds of its two slots, which mostly leaves few near misses to test. Where
//! shifts are so alike that it leaves many, the drawer's stretches in order of time find the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hexhail_geo_index::{CellTree, Probe, Ruler, Shortlist};
use hexhail_protocol::{
    Code, Point, Problem, Timestamp,
    booking::{Listing, ListingSearch, Rank, Window},
};

/// Each level's slots are four times as long as the last's.
const SHORTEST_SLOT_MS: i64 = 2 * 3_600_000;
const BITS_PER_SLOT: i64 = 16;
const RESOLUTION: u8 = 13;
const REMOVALS_PER_TIDY: usize = 32;
const STEPS_PER_TIDYING: usize = 16;
/// How many listings a cursor may lie beyond, since each page walks past them again.
const DEPTH_MAX: usize = 10_000;

/// A part of a listing's window that no booking takes, as long as it can be.
pub struct Stretch {
    pub window: Window,
    /// Its provider's place in the market.
    pub host: u32,
    pub listing: Arc<Listing>,
    /// These two are copies, so that ranking need not follow the pointer.
    point: Point,
    token: u128,
}

#[derive(Default)]
pub struct Drawers {
    /// By level, and then by slot.
    levels: Vec<BTreeMap<i64, Drawer>>,
}

pub struct Drawer {
    tree: CellTree,
    /// By the tree's key.
    stretches: Vec<Option<Stretch>>,
    vacant: Vec<u32>,
    removals: usize,
    /// With their keys.
    by_time: BTreeSet<(Window, u32)>,
    starts_ms: i64,
    bit_ms: i64,
}

fn slot_ms(level: usize) -> i64 {
    SHORTEST_SLOT_MS << (2 * level)
}

fn level_of(window: Window) -> usize {
    (0..).take_while(|level| slot_ms(*level) < window.length().ms() as i64).count()
}

fn slot_of(window: Window, level: usize) -> i64 {
    window.starts_at.ms() / slot_ms(level)
}

impl Drawers {
    /// Gives the key to remove it by.
    pub fn add(&mut self, listing: &Arc<Listing>, host: u32, window: Window) -> u32 {
        let level = level_of(window);
        let slot = slot_of(window, level);
        self.levels.resize_with(self.levels.len().max(level + 1), BTreeMap::new);
        let drawer = self.levels[level].entry(slot).or_insert_with(|| Drawer {
            tree: CellTree::new(RESOLUTION),
            stretches: Vec::new(),
            vacant: Vec::new(),
            removals: 0,
            by_time: BTreeSet::new(),
            starts_ms: slot * slot_ms(level),
            bit_ms: slot_ms(level) / BITS_PER_SLOT,
        });
        let key = drawer.vacant.pop().unwrap_or_else(|| {
            drawer.stretches.push(None);
            drawer.stretches.len() as u32 - 1
        });
        let (point, token, listing) = (listing.point, listing.id.token(), Arc::clone(listing));
        drawer.stretches[key as usize] = Some(Stretch { window, host, listing, point, token });
        drawer.by_time.insert((window, key));
        // As the point's time, the end lets the tree pass over what ends too soon.
        drawer.tree.set(key, point, drawer.bits(window), window.ends_at);
        key
    }

    pub fn remove(&mut self, window: Window, key: u32) {
        let level = level_of(window);
        let (drawers, slot) = (&mut self.levels[level], slot_of(window, level));
        let drawer = drawers.get_mut(&slot).expect("the stretch was filed");
        drawer.tree.remove(key);
        drawer.stretches[key as usize] = None;
        drawer.by_time.remove(&(window, key));
        drawer.vacant.push(key);
        drawer.removals += 1;
        if drawer.len() == 0 {
            drawers.remove(&slot);
        } else if drawer.removals.is_multiple_of(REMOVALS_PER_TIDY) {
            drawer.tree.tidy(STEPS_PER_TIDYING);
        }
    }

    /// Those in which a stretch may contain `span`.
    pub fn for_span(&self, span: Window) -> impl Iterator<Item = &Drawer> {
        let levels = self.levels.iter().enumerate().skip(level_of(span));
        let near = levels.flat_map(move |(level, drawers)| {
            let slot = slot_of(span, level);
            drawers.range(slot - 1..=slot).map(|(_, drawer)| drawer)
        });
        near.filter(move |drawer| {
            let ends_ms = drawer.starts_ms + 2 * BITS_PER_SLOT * drawer.bit_ms;
            span.ends_at.ms() <= ends_ms
        })
    }
}

impl Drawer {
    pub fn len(&self) -> usize {
        self.by_time.len()
    }

    /// A bit for each 32nd that `window` touches. It lies within the drawer's two slots.
    fn bits(&self, window: Window) -> u32 {
        let bit = |ms: i64| (ms - self.starts_ms) / self.bit_ms;
        u32::MAX << bit(window.starts_at.ms()) & u32::MAX >> (31 - bit(window.ends_at.ms() - 1))
    }

    /// The keys of all the stretches that contain `span`, if `steps` are enough to find them.
    fn containing(&self, span: Window, steps: usize) -> Option<Vec<u32>> {
        let last = (Window { ends_at: Timestamp::from_ms(i64::MAX), ..span }, u32::MAX);
        let (mut rest, mut keys) = (self.by_time.range(..=last), Vec::new());
        for _ in 0..steps {
            match rest.next() {
                None => return Some(keys),
                Some((window, key)) if window.contains(span) => keys.push(*key),
                Some(&(Window { starts_at, .. }, _)) => {
                    rest = self.by_time.range((Window { starts_at, ..span }, 0)..=last);
                }
            }
        }
        None
    }

    /// Leaves in `best` the first `wanted` of itself and of what this drawer has, in order.
    pub fn improve<'a>(
        &'a self,
        best: &mut Vec<(Rank, &'a Stretch)>,
        wanted: usize,
        search: &ListingSearch,
        list: &mut Shortlist,
    ) -> Result<(), Problem> {
        let ListingSearch { centre, span, .. } = *search;
        let radius_mm = best.get(wanted - 1).map_or(search.radius_mm, |(rank, _)| rank.distance_mm);
        let probe = Probe { centre, radius_mm, traits: self.bits(span), since: span.ends_at };
        let (before, mut count) = (best.len(), wanted + wanted / 4);
        // By place and by time in turn, with ever more work allowed, so the cheaper way ends it.
        loop {
            self.tree.nearest(&probe, count, list);
            let sure_mm = list.complete_mm();
            self.rank(list.keys(), sure_mm, search, best)?;
            let sure = best.iter().filter(|(rank, _)| rank.distance_mm <= sure_mm);
            if sure_mm >= radius_mm || sure.count() >= wanted {
                break;
            }
            // Near misses and earlier pages took some of the places.
            best.truncate(before);
            count = count.max(list.keys().len()) * 4;
            if let Some(keys) = self.containing(span, count) {
                self.rank(keys.into_iter(), radius_mm, search, best)?;
                break;
            }
        }
        best.sort_unstable_by_key(|(rank, _)| *rank);
        best.truncate(wanted);
        Ok(())
    }

    /// Adds to `best` those of `keys` that the search wants, as far as `radius_mm`.
    fn rank<'a>(
        &'a self,
        keys: impl Iterator<Item = u32>,
        radius_mm: u32,
        search: &ListingSearch,
        best: &mut Vec<(Rank, &'a Stretch)>,
    ) -> Result<(), Problem> {
        let (ruler, mut passed) = (Ruler::new(search.centre), 0);
        let stretches = keys.filter_map(|key| self.stretches[key as usize].as_ref());
        for stretch in stretches.filter(|stretch| stretch.window.contains(search.span)) {
            let rank = Rank { distance_mm: ruler.distance_mm(stretch.point), token: stretch.token };
            if Some(rank) <= search.after {
                passed += 1;
            } else if rank.distance_mm <= radius_mm {
                best.push((rank, stretch));
            }
        }
        if passed > DEPTH_MAX {
            let detail = format!("cursor: it is over {DEPTH_MAX} listings deep: search nearer");
            return Err(Code::Invalid.because(detail));
        }
        Ok(())
    }
}
