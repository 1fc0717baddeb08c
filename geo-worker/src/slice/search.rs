//! The exact nearest drivers: the tree proposes a shortlist, and their rows decide.

use hexhail_geo_index::{Probe, Ruler, Shortlist};
use hexhail_protocol::{
    Timestamp,
    nearby::{Hit, Search},
    ping::{ProductCode, TagSet},
};

use super::{Listing, Slice, driver::Driver, roster::Row};

/// Kept between searches, to save allocating.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    shortlist: Shortlist,
    /// Distances and keys.
    finalists: Vec<(u32, u32)>,
}

/// The bits that the tree filters by: 16 for tags, 14 for products and 2 for listings. High codes
/// share a bit with low ones, which only makes a shortlist longer.
#[inline]
fn traits(listing: Listing, product: Option<ProductCode>, tags: TagSet) -> u32 {
    let product = product.map_or(0, |code| 1 << (16 + code.0 % 14));
    (tags.0 | tags.0 >> 16) & 0xffff | product | 1 << (30 + listing as u32)
}

#[inline]
pub(super) fn traits_of(driver: &Driver) -> u32 {
    traits(Listing::of(driver), Some(driver.product), driver.vehicle().tags)
}

impl Slice {
    /// Appends the nearest fresh, available, owned drivers that match, in [`Hit::rank`] order.
    pub fn search(
        &mut self,
        search: &Search,
        listing: Listing,
        now: Timestamp,
        hits: &mut Vec<Hit>,
    ) {
        let Self { rules, roster, tree, tenure, scratch, trips, listed, .. } = self;
        let Scratch { shortlist, finalists } = scratch;
        let Search { centre, radius_mm, product, tags, .. } = *search;
        let limit = usize::from(search.limit);
        if limit == 0 || tenure.owns_nothing() || listed.as_ref().is_some_and(|s| s.is_empty()) {
            return;
        }
        let since = now - product.map_or(rules.stale_after_max, |code| rules.stale_after(code));
        let probe = Probe { centre, radius_mm, traits: traits(listing, product, tags), since };
        let wanted = |row: &Row| {
            row.driver.is_fresh(rules, now)
                && product.is_none_or(|product| product == row.driver.product)
                && row.driver.vehicle().tags.contains_all(tags)
                && tenure.owns(row)
                && listed.as_ref().is_none_or(|slots| slots.contains(row.slot()))
        };
        let rank = |a: &(u32, u32), b: &(u32, u32)| {
            a.0.cmp(&b.0).then_with(|| roster[a.1].id.order(&roster[b.1].id))
        };
        let (ruler, mut count) = (Ruler::new(centre), limit);
        loop {
            tree.nearest(&probe, count, shortlist);
            roster.warm(shortlist.keys());
            finalists.clear();
            // A pile of cars on one point is measured once, and most lose to one comparison.
            let (mut measured, mut worst) = ((centre, 0), None);
            for key in shortlist.keys().filter(|key| wanted(&roster[*key])) {
                let point = roster[key].driver.fix.point;
                if point != measured.0 {
                    measured = (point, ruler.distance_mm(point));
                }
                let finalist = (measured.1, key);
                if finalist.0 <= shortlist.complete_mm()
                    && worst.is_none_or(|worst| rank(&finalist, &worst).is_lt())
                {
                    finalists.push(finalist);
                }
                if finalists.len() > 4 * limit {
                    worst = Some(*finalists.select_nth_unstable_by(limit - 1, rank).1);
                    finalists.truncate(limit);
                }
            }
            if finalists.len() >= limit || shortlist.complete_mm() == radius_mm {
                break;
            }
            // Some were stale, or guests. Ask for enough to make up for that share, and a margin.
            count = shortlist.keys().len() * (limit + 2) / (finalists.len() + 1) + limit / 8 + 2;
        }
        finalists.sort_unstable_by(rank);
        hits.extend(finalists.iter().take(limit).map(|&(distance_mm, key)| {
            let Row { id, driver } = &roster[key];
            let id = id.unpack();
            Hit {
                // An empty map answers without hashing.
                trips: trips.get(&id).copied().unwrap_or(0),
                id,
                point: driver.fix.point,
                heading: driver.heading,
                product: driver.product,
                distance_mm,
                age_ms: now.since(driver.fix.at).ms() as u32,
            }
        }));
    }
}
