//! The exact nearest drivers: the tree proposes a shortlist, and their rows decide.

use hexhail_geo_index::{Probe, Ruler, Shortlist};
use hexhail_protocol::{
    Timestamp,
    nearby::{Hit, Search},
    packed::Packed,
    ping::{ProductCode, TagSet},
    worker::{Among, Searched},
};

use super::{Slice, driver::Driver, roster::Row};

/// Searches run in groups of this many, whose cache misses are taken together.
const GROUP: usize = 8;

/// How many trips a driver has had, if anyone has had any.
type Trips<'a> = Option<&'a dyn Fn(&str) -> u32>;

/// Kept between searches, to save allocating.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    shortlists: [Shortlist; GROUP],
    /// Distances and keys.
    finalists: Vec<(u32, u32)>,
}

/// The bits that the tree filters by: 16 for tags, 14 for products and 2 for free or claimed. High codes
/// share a bit with low ones, which only makes a shortlist longer.
#[inline]
fn traits(among: Among, product: Option<ProductCode>, tags: TagSet) -> u32 {
    let product = product.map_or(0, |code| 1 << (16 + code.0 % 14));
    (tags.0 | tags.0 >> 16) & 0xffff | product | 1 << (30 + among as u32)
}

#[inline]
pub(super) fn traits_of(driver: &Driver) -> u32 {
    traits(driver.among(), Some(driver.product), driver.vehicle().tags)
}

impl Slice {
    /// For each search, the nearest fresh, available, owned drivers that match, in [`Hit::order`].
    pub fn search(
        &mut self,
        searches: &[Search],
        among: Among,
        trips: Trips,
        now: Timestamp,
    ) -> Searched {
        let room = searches.iter().map(|search| usize::from(search.limit)).sum();
        let (mut hits, mut ends) =
            (Packed::with_room_for(room), Vec::with_capacity(searches.len()));
        let hidden =
            self.tenure.owns_nothing() || self.listed.as_ref().is_some_and(|s| s.is_empty());
        let mut probes = Vec::with_capacity(GROUP);
        for group in searches.chunks(GROUP).filter(|_| !hidden) {
            let Self { rules, roster, tree, scratch: Scratch { shortlists, .. }, .. } = self;
            probes.clear();
            probes.extend(group.iter().map(
                |&Search { centre, radius_mm, product, tags, limit }| {
                    let stale_after =
                        product.map_or(rules.stale_after_max, |it| rules.stale_after(it));
                    let (traits, since) = (traits(among, product, tags), now - stale_after);
                    (Probe { centre, radius_mm, traits, since }, limit.into())
                },
            ));
            tree.nearest_each(&probes, shortlists);
            roster.warm(shortlists[..group.len()].iter().flat_map(Shortlist::keys));
            for (place, search) in group.iter().enumerate() {
                self.decide(search, &probes[place].0, place, trips, now, &mut hits);
                ends.push(hits.bytes().len() as u32);
            }
        }
        ends.resize(searches.len(), 0);
        Searched { hits, ends, partial: false }
    }

    /// Appends the hits of one search, from the shortlist at `place` or a longer one.
    fn decide(
        &mut self,
        search: &Search,
        probe: &Probe,
        place: usize,
        trips: Trips,
        now: Timestamp,
        hits: &mut Packed,
    ) {
        let Self { rules, roster, tree, tenure, scratch, listed, .. } = self;
        let (shortlist, finalists) = (&mut scratch.shortlists[place], &mut scratch.finalists);
        let Search { centre, radius_mm, product, tags, .. } = *search;
        let limit = usize::from(search.limit);
        if limit == 0 {
            return;
        }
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
        let ruler = Ruler::new(centre);
        loop {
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
            let count = shortlist.keys().len() * (limit + 2) / (finalists.len() + 1);
            tree.nearest(probe, count + limit / 8 + 2, shortlist);
            roster.warm(shortlist.keys());
        }
        finalists.sort_unstable_by(rank);
        for &(distance_mm, key) in finalists.iter().take(limit) {
            let Row { id, driver } = &roster[key];
            let trips = trips.map_or(0, |trips_of| id.with_text(trips_of));
            let Driver { fix, heading, product, .. } = *driver;
            let (point, age_ms) = (fix.point, now.since(fix.at).ms() as u32);
            id.with_bytes(|id| {
                hits.push_hit(&Hit { id, point, heading, product, distance_mm, age_ms, trips });
            });
        }
    }
}
