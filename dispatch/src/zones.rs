//! Named areas of a market, who is inside each, and in what order they came.

use std::collections::BTreeMap;

use hexhail_geo_index::Area;
use hexhail_protocol::{
    DriverId, Name, Point,
    settings::{BadSetting, Market},
};
use serde::{Deserialize, Serialize};

/// A driver has left only when this far outside, so a wandering fix costs nobody their place.
const EXIT_MARGIN_M: f64 = 100.0;

#[derive(Clone, Debug)]
struct Zone {
    name: Name,
    area: Area,
    queue: bool,
}

/// One market's zones.
#[derive(Clone, Debug, Default)]
pub struct Zones(Vec<Zone>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Crossing {
    Enter,
    Exit,
}

/// It carries no coordinates, because events are stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ZoneEvent {
    pub zone: Name,
    pub driver: DriverId,
    pub crossing: Crossing,
}

impl Zones {
    pub fn new(market: &Market) -> Result<Self, BadSetting> {
        let zones = market.zones.iter().map(|zone| {
            let key = format!("markets.{}.zones.{}.area", market.name, zone.name);
            let area = Area::from_geojson(&zone.area).map_err(|bad| BadSetting::new(key, bad))?;
            Ok(Zone { name: zone.name.clone(), area, queue: zone.queue })
        });
        zones.collect::<Result<_, _>>().map(Self)
    }

    /// The first queue zone that contains the point.
    pub fn queue_at(&self, point: Point) -> Option<&Name> {
        self.0.iter().find(|zone| zone.queue && zone.area.contains(point)).map(|zone| &zone.name)
    }
}

/// Who is inside each zone of one market, in order of arrival.
///
/// The one who sees a driver's fixes calls [`observe`](Self::observe). Anyone else keeps a copy by
/// [`apply`](Self::apply)ing the events in order.
#[derive(Debug, Default)]
pub struct Occupancy {
    arrivals: u64,
    inside: BTreeMap<Name, BTreeMap<DriverId, u64>>,
}

impl Occupancy {
    /// Takes an applied fix.
    pub fn observe(&mut self, zones: &Zones, driver: &DriverId, point: Point) -> Vec<ZoneEvent> {
        let crossed = zones.0.iter().filter_map(|Zone { name, area, .. }| {
            let crossing = match self.place(name, driver) {
                None if area.contains(point) => Crossing::Enter,
                Some(_) if area.distance_m(point) > EXIT_MARGIN_M => Crossing::Exit,
                _ => return None,
            };
            Some(ZoneEvent { zone: name.clone(), driver: driver.clone(), crossing })
        });
        self.applied(crossed.collect())
    }

    /// The driver went offline or stale, and so is in no zone.
    pub fn leave(&mut self, driver: &DriverId) -> Vec<ZoneEvent> {
        let zones = self.inside.iter().filter(|(_, drivers)| drivers.contains_key(driver));
        let exits = zones.map(|(zone, _)| ZoneEvent {
            zone: zone.clone(),
            driver: driver.clone(),
            crossing: Crossing::Exit,
        });
        self.applied(exits.collect())
    }

    /// Forgets the zones that the settings no longer have.
    pub fn configure(&mut self, zones: &Zones) {
        self.inside.retain(|name, _| zones.0.iter().any(|zone| zone.name == *name));
    }

    /// Forgets drivers who have not left, but are another's to watch.
    pub fn forget_unless(&mut self, stays: impl Fn(&DriverId) -> bool) {
        self.inside.values_mut().for_each(|drivers| drivers.retain(|driver, _| stays(driver)));
    }

    fn applied(&mut self, events: Vec<ZoneEvent>) -> Vec<ZoneEvent> {
        events.iter().for_each(|event| self.apply(event));
        events
    }

    /// Entering again changes nothing, so a driver's new owner may repeat what the old one said.
    pub fn apply(&mut self, ZoneEvent { zone, driver, crossing }: &ZoneEvent) {
        let drivers = self.inside.entry(zone.clone()).or_default();
        match crossing {
            Crossing::Enter => {
                self.arrivals += 1;
                drivers.entry(driver.clone()).or_insert(self.arrivals);
            }
            Crossing::Exit => _ = drivers.remove(driver),
        }
        if drivers.is_empty() {
            self.inside.remove(zone);
        }
    }

    /// Lower for those who came earlier. `None` outside.
    pub fn place(&self, zone: &Name, driver: &DriverId) -> Option<u64> {
        self.inside.get(zone)?.get(driver).copied()
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::settings::{Settings, marketplace};

    use super::*;

    const SQUARE: &str = r#"{"type": "Polygon", "coordinates":
        [[[13.40, 52.50], [13.42, 52.50], [13.42, 52.52], [13.40, 52.52], [13.40, 52.50]]]}"#;

    fn with_airport(area: &str) -> Settings {
        let mut settings = Settings::default();
        let name = Name::known("airport");
        settings.markets[0].zones.push(marketplace::Zone { name, area: area.into(), queue: true });
        settings
    }

    fn line(occupancy: &Occupancy) -> String {
        let place = |id: &&str| occupancy.place(&Name::known("airport"), &id.parse().unwrap());
        let mut line: Vec<_> =
            ["a", "b", "c"].into_iter().filter(|id| place(id).is_some()).collect();
        line.sort_by_key(place);
        line.concat()
    }

    #[test]
    fn a_queue_survives_a_stray_fix_and_a_handover() {
        let zones = Zones::new(&with_airport(SQUARE).markets[0]).unwrap();
        let (inside, edge) = (Point::new(52.51, 13.41).unwrap(), Point::new(52.52, 13.41).unwrap());
        let see = |occupancy: &mut Occupancy, driver: &str, point| -> Vec<_> {
            let events = occupancy.observe(&zones, &driver.parse().unwrap(), point);
            events.iter().map(|event| event.crossing).collect()
        };
        let mut old = Occupancy::default();
        for driver in ["c", "a", "b"] {
            assert_eq!(see(&mut old, driver, inside), [Crossing::Enter]);
        }
        assert_eq!(see(&mut old, "c", edge.travel(0.0, 30.0)), []);
        assert_eq!(line(&old), "cab");
        let mut new = Occupancy::default();
        for driver in ["c", "a", "b", "c"].map(|id| id.parse().unwrap()) {
            new.apply(&ZoneEvent {
                zone: Name::known("airport"),
                driver,
                crossing: Crossing::Enter,
            });
        }
        for driver in ["b", "a", "c"] {
            assert_eq!(see(&mut new, driver, inside), []);
        }
        assert_eq!(line(&new), "cab");

        assert_eq!(see(&mut new, "c", edge.travel(0.0, 150.0)), [Crossing::Exit]);
        assert_eq!(see(&mut new, "c", edge.travel(0.0, 30.0)), []);
        assert_eq!(see(&mut new, "c", inside), [Crossing::Enter]);
        assert_eq!(line(&new), "abc");
        assert_eq!(new.leave(&"b".parse().unwrap()).len(), 1);
        new.configure(&zones);
        assert_eq!(line(&new), "ac");
        new.configure(&Zones::default());
        assert!(new.inside.is_empty());
    }

    #[test]
    fn a_zone_with_swapped_coordinates_is_refused_by_name() {
        let bad = crate::check(&with_airport(&SQUARE.replace("52.52", "-96.34"))).unwrap_err();
        assert_eq!(bad.key, "markets.default.zones.airport.area");
        assert!(bad.cause.contains("lat"), "{bad}");
    }
}
