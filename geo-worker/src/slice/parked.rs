//! Among every vehicle of some products, in short steps.

use hexhail_protocol::{DriverId, Point, Timestamp, ping::ProductCode};

use super::Slice;

/// One step reads this many drivers, since pings wait meanwhile.
const READS_MAX: u32 = 8192;

impl Slice {
    /// Visits the next of the drivers that a search could find, claimed or not, among the keys
    /// below `unread`. Returns the next `unread`. Start at the greatest, and stop at 0. A key only
    /// ever falls, so none slips past, though one may come twice.
    pub fn visit_listed(
        &self,
        unread: u32,
        products: &[ProductCode],
        now: Timestamp,
        mut visit: impl FnMut(DriverId, Point, ProductCode),
    ) -> u32 {
        let end = unread.min(self.roster.end());
        let start = end.saturating_sub(READS_MAX);
        for row in (start..end).map(|key| &self.roster[key]) {
            let driver = &row.driver;
            if products.contains(&driver.product)
                && driver.is_available()
                && driver.is_fresh(&self.rules, now)
                && self.tenure.owns(row)
            {
                visit(row.id.unpack(), driver.fix.point, driver.product);
            }
        }
        start
    }
}
