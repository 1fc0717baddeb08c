//! Which market a place belongs to.

use hexhail_protocol::{
    Point,
    settings::{BadSetting, Market, Settings},
};

use crate::Area;

/// The areas of all the markets.
#[derive(Clone, Debug)]
pub struct Atlas {
    /// `None` is the whole world.
    areas: Vec<Option<Area>>,
}

impl Atlas {
    pub fn new(settings: &Settings) -> Result<Self, BadSetting> {
        let read = |Market { name, area, .. }: &Market| {
            let area = area.as_deref().map(Area::from_geojson).transpose();
            area.map_err(|cause| BadSetting::new(format!("markets.{name}.area"), cause))
        };
        Ok(Self { areas: settings.markets.iter().map(read).collect::<Result<_, _>>()? })
    }

    /// The place in `settings.markets` of the first market that contains the point.
    #[inline]
    pub fn market_at(&self, point: Point) -> Option<usize> {
        self.areas.iter().position(|area| area.as_ref().is_none_or(|area| area.contains(point)))
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::Name;

    use super::*;

    fn with_berlin(area: &str) -> Settings {
        let mut settings = Settings::default();
        let berlin = Market { area: Some(area.into()), ..Market::named(Name::known("berlin")) };
        settings.markets.insert(0, berlin);
        settings
    }

    #[test]
    fn the_first_market_that_contains_a_point_has_it() {
        let mut settings =
            with_berlin(r#"{"type": "Polygon", "coordinates": [[[13,52],[14,52],[13,53]]]}"#);
        let (inside, outside) = (Point::new(52.1, 13.1).unwrap(), Point::new(52.9, 13.9).unwrap());
        let atlas = Atlas::new(&settings).unwrap();
        assert_eq!((atlas.market_at(inside), atlas.market_at(outside)), (Some(0), Some(1)));
        settings.markets.pop();
        assert_eq!(Atlas::new(&settings).unwrap().market_at(outside), None);
    }

    #[test]
    fn a_bad_area_names_its_market() {
        assert_eq!(Atlas::new(&with_berlin("{}")).unwrap_err().key, "markets.berlin.area");
    }
}
