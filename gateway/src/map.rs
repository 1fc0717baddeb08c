//! One frame of the console's map: H3 cells with their supply and surge, and the cars while they
//! are few. Its size depends on the window, and hardly on the fleet.

use std::{collections::BTreeMap, time::Duration};

use h3o::{CellIndex, LatLng, Resolution};
use hexhail_protocol::{
    Name, Point, Problem,
    fare::Multiplier,
    marketplace::{ControlSurge, SurgeOrder},
    settings::Edition,
    surge::SurgeCell,
    within::{Glance, Glimpse, VehicleView, Window},
};
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::{shared::Shared, within::view};

const CARS_MAX: usize = 3000;
const CELLS_MAX: usize = 3000;
/// The dispatcher may be waiting for the store, which the cars do not need.
const SURGE_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Serialize, ToSchema)]
pub struct MapFrame {
    /// Of `cells`. It is coarser than was asked for if they would be too many.
    resolution: u8,
    /// Those that have vehicles in the window.
    cells: Vec<SupplyCell>,
    /// The counts are scaled up from a sample.
    estimated: bool,
    /// Null while the window has too many.
    cars: Option<Vec<MapCar>>,
    /// The cells whose price is raised. Null while the dispatcher does not answer.
    surge: Option<Vec<PricedCell>>,
    /// Some vehicles may be missing: a worker is silent, or its slice is filling again.
    partial: bool,
    settings_version: u64,
}

#[derive(Serialize, ToSchema)]
struct Outline {
    /// An H3 index.
    cell: String,
    /// Each as `[lat, lng]`. Across the antimeridian, `lng` runs on past 180.
    corners: Vec<[f64; 2]>,
}

#[derive(Serialize, ToSchema)]
struct SupplyCell {
    #[serde(flatten)]
    outline: Outline,
    free: u32,
    claimed: u32,
}

#[derive(Serialize, ToSchema)]
struct PricedCell {
    #[serde(flatten)]
    outline: Outline,
    multiplier: Multiplier,
}

#[derive(Serialize, ToSchema)]
struct MapCar {
    #[serde(flatten)]
    vehicle: VehicleView,
    worker: Name,
}

impl From<CellIndex> for Outline {
    fn from(cell: CellIndex) -> Self {
        let middle = LatLng::from(cell).lng();
        let corner = |at: &LatLng| {
            let lng = middle + (at.lng() - middle + 180.0).rem_euclid(360.0) - 180.0;
            [at.lat(), lng].map(|degrees| (degrees * 1e6).round() / 1e6)
        };
        Self { cell: cell.to_string(), corners: cell.boundary().iter().map(corner).collect() }
    }
}

/// The free and the claimed in each cell, unless the cells are too many.
fn count(glimpses: &[(Name, Glimpse)], resolution: Resolution) -> Option<Vec<SupplyCell>> {
    let mut cells = BTreeMap::<CellIndex, [u32; 2]>::new();
    for (_, Glimpse { spots, stride, .. }) in glimpses {
        for (point, free) in spots {
            let place = LatLng::new(point.lat(), point.lng()).expect("a point is finite");
            cells.entry(place.to_cell(resolution)).or_default()[usize::from(!free)] += stride;
            if cells.len() > CELLS_MAX {
                return None;
            }
        }
    }
    let supply = |(cell, [free, claimed]): (CellIndex, [u32; 2])| SupplyCell {
        outline: Outline::from(cell),
        free,
        claimed,
    };
    Some(cells.into_iter().map(supply).collect())
}

fn cars(glimpses: Vec<(Name, Glimpse)>, edition: &Edition) -> Option<Vec<MapCar>> {
    let mut cars = Vec::new();
    for (worker, glimpse) in glimpses {
        let vehicles = glimpse.named?.into_iter().flat_map(|car| view(car, edition));
        cars.extend(vehicles.map(|vehicle| MapCar { vehicle, worker: worker.clone() }));
    }
    (cars.len() <= CARS_MAX).then_some(cars)
}

fn raised(cells: Vec<SurgeCell>, window: &Window) -> Vec<PricedCell> {
    let Window { south_west, north_east, .. } = *window;
    let priced = |SurgeCell { cell, centre, multiplier }| {
        let cell: CellIndex = cell.parse().ok().filter(|_| multiplier > Multiplier::ONE)?;
        let nearest = Point::new(
            centre.lat().clamp(south_west.lat(), north_east.lat()),
            centre.lng().clamp(south_west.lng(), north_east.lng()),
        );
        let reach_m = 2.0 * cell.resolution().edge_length_m();
        let shows = centre.distance_m(nearest.ok()?) < reach_m;
        shows.then(|| PricedCell { outline: cell.into(), multiplier })
    };
    cells.into_iter().filter_map(priced).take(CELLS_MAX).collect()
}

impl Shared {
    /// The window's corners must be in order.
    pub async fn map(&self, window: Window, finest: Resolution) -> Result<MapFrame, Problem> {
        let (edition, turn) = (self.edition()?, self.turns.take().await?);
        let read_surge = ControlSurge { market: window.market.clone(), order: SurgeOrder::Read };
        let glance = Glance { window, named_max: CARS_MAX };
        let (answers, surge) = tokio::join!(
            self.router.ask_everyone(&glance.window.market, &glance),
            timeout(SURGE_PATIENCE, self.owner(&read_surge)),
        );
        let ((glimpses, partial), surge) = (answers?, surge.ok().and_then(Result::ok));
        let draw = move || {
            let mut resolutions = Resolution::range(Resolution::Zero, finest).rev();
            let fitting = resolutions.find_map(|tried| Some((tried, count(&glimpses, tried)?)));
            let (resolution, cells) = fitting.expect("the coarsest has only 122 cells");
            MapFrame {
                resolution: resolution.into(),
                cells,
                estimated: glimpses.iter().any(|(_, glimpse)| glimpse.stride > 1),
                partial: partial || glimpses.iter().any(|(_, glimpse)| glimpse.partial),
                cars: cars(glimpses, &edition),
                surge: surge.map(|report| raised(report.cells, &glance.window)),
                settings_version: edition.version,
            }
        };
        turn.run(draw).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_on_the_antimeridian_is_not_drawn_round_the_world() {
        let cell = LatLng::new(-16.8, 179.9999).unwrap().to_cell(Resolution::Five);
        let lngs: Vec<_> = Outline::from(cell).corners.iter().map(|corner| corner[1]).collect();
        assert!(lngs.iter().all(|lng| (lng - lngs[0]).abs() < 1.0), "{lngs:?}");
        assert!(lngs.iter().any(|lng| lng.abs() > 180.0), "{lngs:?}");
    }
}
