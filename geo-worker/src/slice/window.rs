//! The vehicles in a box of latitudes and longitudes: all of them by id, or a sample to draw.
//!
//! No step reads more than [`ROWS_PER_STEP`] rows, whatever the fleet's size.

use std::collections::BTreeMap;

use hexhail_geo_index::Bounds;
use hexhail_protocol::{
    DriverId, Timestamp,
    within::{Enumerate, Glance, Glimpse, SPOTTED_MAX, Spotted, Window},
    worker::Among,
};

use super::{Cursor, Slice, id::PackedId, roster::Row, walk::ROWS_PER_STEP};

/// An [`Enumerate`] under way.
#[derive(Default)]
pub struct Walk {
    cursor: Cursor,
    found: BTreeMap<DriverId, Spotted>,
}

impl Walk {
    /// In order of id.
    pub fn finish(self) -> Vec<Spotted> {
        self.found.into_values().collect()
    }
}

fn bounds(window: &Window) -> Bounds {
    Bounds { south_west: window.south_west, north_east: window.north_east }
}

fn is_free(row: &Row) -> bool {
    row.driver.among() == Among::Free
}

fn spotted(row: &Row, now: Timestamp) -> Spotted {
    Spotted {
        id: row.id.unpack(),
        point: row.driver.fix.point,
        heading: row.driver.heading,
        vehicle: row.driver.vehicle(),
        free: is_free(row),
        age_ms: now.since(row.driver.fix.at).ms() as u32,
    }
}

impl Slice {
    /// Takes one step, and says whether the walk is done.
    pub(crate) fn enumerate(&self, call: &Enumerate, walk: &mut Walk, now: Timestamp) -> bool {
        let bounds = bounds(&call.window);
        let patch = walk.cursor.unread.is_none().then(|| self.tree.patch(bounds));
        let keys = match patch.filter(|patch| patch.count() <= ROWS_PER_STEP) {
            Some(few) => {
                walk.cursor.unread = Some(0);
                few.keys(1)
            }
            // The tree may be rearranged between two steps, so a long walk goes by the roster.
            None => walk.cursor.step(&self.roster, ROWS_PER_STEP).collect(),
        };
        let limit = call.limit.min(SPOTTED_MAX);
        let pack = |id: &DriverId| PackedId::new(id.into());
        let after = call.after.as_ref().map(pack);
        let last = walk.found.keys().next_back().filter(|_| walk.found.len() == limit).map(pack);
        let wanted = |row: &&Row| {
            call.product.is_none_or(|product| product == row.driver.product)
                && row.driver.vehicle().tags.contains_all(call.tags)
                && after.as_ref().is_none_or(|after| row.id.order(after).is_gt())
                && last.as_ref().is_none_or(|last| row.id.order(last).is_lt())
        };
        let mut rows: Vec<_> = self.shown(&keys, bounds, now).filter(wanted).collect();
        if rows.len() > limit {
            rows.select_nth_unstable_by(limit, |a, b| a.id.order(&b.id));
            rows.truncate(limit);
        }
        for vehicle in rows.into_iter().map(|row| spotted(row, now)) {
            walk.found.insert(vehicle.id.clone(), vehicle);
            if walk.found.len() > limit {
                walk.found.pop_last();
            }
        }
        walk.cursor.is_done()
    }

    /// The tree's buckets say how many vehicles there are, and an even sample of them says where.
    pub(crate) fn glance(&self, call: &Glance, now: Timestamp) -> Glimpse {
        let bounds = bounds(&call.window);
        let patch = self.tree.patch(bounds);
        let stride = patch.count().div_ceil(ROWS_PER_STEP).max(1);
        let keys = patch.keys(stride);
        self.roster.warm(keys.iter().copied());
        let rows: Vec<_> = self.shown(&keys, bounds, now).collect();
        let few = stride == 1 && rows.len() <= call.named_max;
        Glimpse {
            spots: rows.iter().map(|row| (row.driver.fix.point, is_free(row))).collect(),
            stride: stride as u32,
            named: few.then(|| rows.iter().map(|row| spotted(row, now)).collect()),
            partial: false,
        }
    }

    /// The listed rows within `bounds`, but for those whose claims are in doubt.
    fn shown(&self, keys: &[u32], bounds: Bounds, now: Timestamp) -> impl Iterator<Item = &Row> {
        keys.iter().map(|key| &self.roster[*key]).filter(move |row| {
            bounds.contains(row.driver.fix.point)
                && self.is_listed(row, now)
                && self.listed.as_ref().is_none_or(|slots| slots.contains(row.slot()))
        })
    }
}
