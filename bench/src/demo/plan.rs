//! The lie of the demo's city: where its cars gather, its zones, and its surge.

use anyhow::Result;
use hexhail_client::Client;
use hexhail_protocol::{
    Name, Point, Span, Timestamp,
    fare::Multiplier,
    settings::{Settings, marketplace::Zone},
    surge::SurgeOverride,
};
use rand::RngExt;

use super::centre;
use crate::fleet::Random;

/// A round part of the city, by its bearing and distance from the middle.
#[derive(Clone, Copy)]
struct District {
    bearing: f64,
    distance_m: f64,
    radius_m: f64,
}

const fn district(bearing: f64, distance_m: f64, radius_m: f64) -> District {
    District { bearing, distance_m, radius_m }
}

const CITY: District = district(0.0, 0.0, 6000.0);
const OLD_TOWN: District = district(250.0, 2300.0, 1300.0);
const AIRPORT: District = district(122.0, 6300.0, 1100.0);
const STADIUM: District = district(305.0, 5200.0, 1500.0);
const HARBOUR: District = district(62.0, 3800.0, 2200.0);
/// Cars are dealt out to these in turn.
const HOMES: [District; 13] =
    [CITY, CITY, CITY, CITY, CITY, CITY, CITY, CITY, OLD_TOWN, AIRPORT, STADIUM, HARBOUR, HARBOUR];
const MATCH_LASTS: Span = Span::from_secs(3600);

impl District {
    fn middle(self, centre: Point) -> Point {
        centre.travel(self.bearing, self.distance_m)
    }

    /// `reaches` are the corners' shares of the radius, all the way round.
    fn zone(self, name: &'static str, queue: bool, centre: Point, reaches: &[f64]) -> Zone {
        let corners = (0..=reaches.len()).map(|n| n % reaches.len()).map(|n| {
            let bearing = self.bearing - 360.0 * n as f64 / reaches.len() as f64;
            let corner = self.middle(centre).travel(bearing, self.radius_m * reaches[n]);
            [corner.lng(), corner.lat()]
        });
        let ring: Vec<_> = corners.collect();
        let area = serde_json::json!({"type": "Polygon", "coordinates": [ring]});
        Zone { name: Name::known(name), area: area.to_string().into(), queue }
    }
}

pub(super) fn home(number: usize, centre: Point, random: &mut Random) -> Point {
    let district = HOMES[number % HOMES.len()];
    // An even spread of distances crowds the middle.
    let distance_m = random.random_range(0.0..district.radius_m);
    district.middle(centre).travel(random.random_range(0.0..360.0), distance_m)
}

/// Gives the first market two zones, unless the operator has drawn any of it.
pub fn add_zones(settings: &mut Settings) -> Result<()> {
    let (centre, market) = (centre(settings)?, &mut settings.markets[0]);
    if market.area.is_none() && market.zones.is_empty() {
        market.zones = vec![
            AIRPORT.zone("airport", true, centre, &[1.3, 1.0, 0.9, 1.3, 1.0, 0.9]),
            OLD_TOWN.zone("old-town", false, centre, &[0.9, 0.8, 0.6, 0.8, 0.9, 0.7, 0.8]),
        ];
    }
    Ok(())
}

/// A match is on. The demo has too many cars for its own riders ever to raise a price.
pub(super) async fn fill_stadium(ops: &Client) -> Result<()> {
    let settings = ops.config().await?.settings;
    // An override outlives the demo, so it is kept out of a city that the operator has drawn.
    if settings.markets[0].area.is_some() {
        return Ok(());
    }
    let stadium = STADIUM.middle(centre(&settings)?);
    let beside = |bearing| stadium.travel(bearing, 900.0);
    for (at, hundredths) in [(beside(225.0), 125), (beside(115.0), 140), (stadium, 180)] {
        let multiplier = Multiplier::from_hundredths(hundredths);
        let until = Some(Timestamp::now() + MATCH_LASTS);
        ops.override_surge(None, &SurgeOverride { at: Some(at), multiplier, until }).await?;
    }
    Ok(())
}
