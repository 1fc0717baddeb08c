//! Compares nearby with a plain scan of the fixes that the cluster accepted.

use std::collections::BTreeMap;

use anyhow::Result;
use hexhail_client::Feed;
use hexhail_geo_index::Atlas;
use hexhail_protocol::{
    Point, Span, Timestamp,
    nearby::{Nearby, NearbyAnswer, millimetres},
    settings::Settings,
};
use serde::Serialize;

const QUERIES_PER_ROUND: usize = 20;
/// A driver this close to going stale may rightly be listed or not, given two clocks.
const DOUBT: Span = Span::from_ms(250);

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Agreement {
    pub queries: u64,
    /// Drivers that the scans listed, in all.
    pub drivers: u64,
    pub mismatches: u64,
    /// Further answers, which said `partial` and so promised nothing.
    pub partial: u64,
}

pub struct Checker<'a> {
    atlas: Atlas,
    stale_after: Span,
    accepted: BTreeMap<&'a str, (Point, Timestamp)>,
    /// Accepted since the last round.
    recent: Vec<Point>,
    pub agreement: Agreement,
}

impl<'a> Checker<'a> {
    pub fn new(settings: &Settings) -> Result<Self> {
        let (atlas, stale_after) = (Atlas::new(settings)?, crate::session::stale_after(settings));
        let (accepted, recent, agreement) = Default::default();
        Ok(Self { atlas, stale_after, accepted, recent, agreement })
    }

    pub fn accept(&mut self, id: &'a str, point: Point, at: Timestamp) {
        self.accepted.insert(id, (point, at));
        self.recent.push(point);
    }

    /// Asks near the latest fixes. No ping may be in flight.
    pub async fn round(&mut self, feed: &Feed) -> Result<()> {
        let stride = self.recent.len().div_ceil(QUERIES_PER_ROUND).max(1);
        let near = self.recent.drain(..).step_by(stride).zip(0..);
        let near = near.map(|(fix, n)| fix.travel(f64::from(n) * 137.0, f64::from(n) * 20.0));
        let places: Vec<_> = near.filter(|place| self.atlas.market_at(*place) == Some(0)).collect();
        let shapes = [(2000.0, 10), (500.0, 1000), (20_000.0, 50)].into_iter().cycle();
        let query =
            |(place, (radius_m, limit))| Nearby { radius_m, limit, ..Nearby::around(place) };
        let queries: Vec<_> = places.iter().copied().zip(shapes).map(query).collect();
        let asked = Timestamp::now();
        let answers = feed.nearby(queries.clone()).await?;
        let between = (asked, Timestamp::now());
        for ((place, query), answer) in places.into_iter().zip(&queries).zip(answers) {
            self.compare(place, query, &answer?, between);
        }
        Ok(())
    }

    fn compare(
        &mut self,
        place: Point,
        query: &Nearby,
        answer: &NearbyAnswer,
        (asked, answered): (Timestamp, Timestamp),
    ) {
        if answer.partial {
            self.agreement.partial += 1;
            return;
        }
        let is_fresh = |at: Timestamp| answered + DOUBT < at + self.stale_after;
        let is_stale = |at: Timestamp| at + self.stale_after + DOUBT < asked;
        let rank = |id, point: Point| (millimetres(place.distance_m(point)), id, point);
        let listed = answer.drivers.iter().map(|driver| {
            rank(driver.id.as_str(), Point::new(driver.lat, driver.lng).unwrap_or(place))
        });
        let mut listed: Vec<_> = listed.collect();
        // Other people's drivers may fill the answer, which then says nothing past its last.
        let last = listed.last().copied().filter(|_| listed.len() == query.limit as usize);
        listed.retain(|(_, id, _)| {
            self.accepted.get(id).is_some_and(|(_, at)| is_fresh(*at) || is_stale(*at))
        });
        let fresh = self.accepted.iter().filter(|(_, (_, at))| is_fresh(*at));
        let mut scanned: Vec<_> = fresh.map(|(id, (point, _))| rank(*id, *point)).collect();
        let radius_mm = millimetres(query.radius_m);
        scanned.retain(|hit| hit.0 <= radius_mm && last.is_none_or(|last| *hit <= last));
        scanned.sort_unstable();
        self.agreement.queries += 1;
        self.agreement.drivers += scanned.len() as u64;
        self.agreement.mismatches += u64::from(listed != scanned);
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{Name, nearby::NearbyDriver};

    use super::*;

    #[test]
    fn a_missing_moved_stale_or_misordered_driver_is_a_mismatch() {
        let (place, now) = (Point::new(41.0, -8.0).unwrap(), Timestamp::from_ms(100_000));
        let agrees = |listed: &[(&str, f64)], limit| {
            let mut checker = Checker::new(&Settings::default()).unwrap();
            for (id, metres, age_s) in [("a", 10.0, 1), ("b", 20.0, 1), ("old", 30.0, 40)] {
                checker.accept(id, place.travel(0.0, metres), now - Span::from_secs(age_s));
            }
            let driver = |&(id, distance_m): &(&str, f64)| {
                let (at, product) = (place.travel(0.0, distance_m), Name::known("xl"));
                let (id, lat, lng, heading) = (id.into(), at.lat(), at.lng(), None);
                NearbyDriver { id, lat, lng, heading, product, distance_m, eta_s: 0, age_ms: 0 }
            };
            let answer =
                NearbyAnswer { drivers: listed.iter().map(driver).collect(), partial: false };
            checker.compare(place, &Nearby { limit, ..Nearby::around(place) }, &answer, (now, now));
            checker.agreement.mismatches == 0
        };
        assert!(agrees(&[("a", 10.0), ("b", 20.0)], 10));
        assert!(agrees(&[("a", 10.0), ("stranger", 15.0)], 2));
        assert!(!agrees(&[("a", 10.0)], 10));
        assert!(!agrees(&[("a", 10.0), ("b", 21.0)], 10));
        assert!(!agrees(&[("b", 20.0), ("a", 10.0)], 10));
        assert!(!agrees(&[("a", 10.0), ("b", 20.0), ("old", 30.0)], 10));
    }
}
