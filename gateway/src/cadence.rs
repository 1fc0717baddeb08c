//! How often a driver is asked to ping.

use hexhail_protocol::{Point, Span, Timestamp, ping::ProductCode, settings::Edition};

/// A parked phone's fixes wander by about this much.
const PARKED_WITHIN_M: f64 = 25.0;
/// Longer than most red lights.
const PARKED_AFTER: Span = Span::from_secs(60);

/// A trip outweighs being parked.
pub fn interval_ms(edition: &Edition, product: ProductCode, on_trip: bool, parked: bool) -> u32 {
    let location = &edition.settings.location;
    let wanted = match (on_trip, parked) {
        (true, _) => location.trip_cadence,
        (false, true) => location.parked_cadence,
        (false, false) => location.cadence,
    };
    // One ping may be lost and the next late, and the driver still stays fresh.
    wanted.min(edition.stale_after(product) / 3).ms() as u32
}

/// Whether a streaming driver is standing still.
#[derive(Default)]
pub struct Motion {
    /// Where the driver last moved to, and when.
    anchor: Option<(Point, Timestamp)>,
    parked: bool,
}

impl Motion {
    pub fn observe(&mut self, point: Point, now: Timestamp) {
        match self.anchor {
            Some((anchor, since)) if anchor.distance_m(point) <= PARKED_WITHIN_M => {
                self.parked = now.since(since) >= PARKED_AFTER;
            }
            _ => *self = Self { anchor: Some((point, now)), parked: false },
        }
    }

    pub fn is_parked(&self) -> bool {
        self.parked
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caller::tests::{edition, now};

    #[test]
    fn the_cadence_leaves_room_for_a_lost_ping() {
        let mut edition = edition();
        let both = |edition: &Edition| {
            [false, true].map(|p| interval_ms(edition, ProductCode(0), false, p))
        };
        assert_eq!(interval_ms(&edition, ProductCode(0), true, true), 2000);
        assert_eq!(both(&edition), [4000, 8000]);
        edition.settings.products[0].stale_after = Some(Span::from_secs(6));
        assert_eq!(both(&edition), [2000, 2000]);
    }

    #[test]
    fn a_driver_is_parked_after_a_minute_in_place_and_moving_at_once() {
        let (mut motion, start) = (Motion::default(), Point::new(52.52, 13.405).unwrap());
        let parked = [(0, 0.0), (59, 10.0), (60, 20.0), (68, 30.0)].map(|(secs, metres)| {
            motion.observe(start.travel(0.0, metres), now() + Span::from_secs(secs));
            motion.is_parked()
        });
        assert_eq!(parked, [false, false, true, false]);
    }
}
