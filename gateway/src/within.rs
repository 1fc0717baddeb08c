//! The vehicles inside an area. Workers list the box around it in order of id, and the polygons
//! are tested here, off the threads that serve calls.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hexhail_geo_index::{Area, Bounds};
use hexhail_protocol::{
    Code, DriverId, Name, Problem,
    ping::{ProductCode, TagSet},
    settings::Edition,
    within::{Enumerate, SPOTTED_MAX, Spotted, VehicleView, Window},
};

use crate::shared::Shared;

/// For asking again, and apart from that for each sifting, so that slow workers still give whole
/// pages. One that is not full by then is sent as it is, with a cursor.
const PAGE_TIME: Duration = Duration::from_secs(1);

pub struct Wanted {
    pub market: Name,
    pub geojson: Arc<str>,
    pub product: Option<ProductCode>,
    pub tags: TagSet,
    pub after: Option<DriverId>,
    pub limit: usize,
}

#[derive(Default)]
pub struct Page {
    pub vehicles: Vec<Spotted>,
    pub partial: bool,
    /// Every id up to this one has been dealt with. `None` once all have.
    pub reached: Option<DriverId>,
}

/// `None` if another gateway has heard of its product a moment before this one.
pub fn view(car: Spotted, edition: &Edition) -> Option<VehicleView> {
    Some(VehicleView {
        id: car.id,
        lat: car.point.lat(),
        lng: car.point.lng(),
        heading: car.heading.degrees(),
        product: edition.product_name(car.vehicle.product)?.clone(),
        tags: edition.tag_names(car.vehicle.tags),
        free: car.free,
        age_ms: car.age_ms,
    })
}

impl Page {
    /// Takes in one list from each worker, of at most `asked`, until the page is full or time is up.
    fn sift(&mut self, lists: Vec<Vec<Spotted>>, asked: usize, sieve: &Sieve) {
        let due = Instant::now() + sieve.time;
        // Past the end of a full list, its worker may have more.
        let ends = lists.iter().filter_map(|list| list.get(asked - 1));
        let horizon = ends.map(|last| &last.id).min().cloned();
        let mut cars: Vec<_> = lists.into_iter().flatten().collect();
        cars.retain(|car| horizon.as_ref().is_none_or(|horizon| car.id <= *horizon));
        cars.sort_by(|a, b| a.id.cmp(&b.id));
        for (place, car) in cars.into_iter().enumerate() {
            let inside = sieve.area.contains(car.point);
            let is_full = inside && self.vehicles.len() == sieve.limit;
            if is_full || place > 0 && Instant::now() >= due {
                return;
            }
            self.reached = Some(car.id.clone());
            self.vehicles.extend(inside.then_some(car));
        }
        self.reached = horizon;
    }
}

struct Sieve {
    area: Area,
    limit: usize,
    time: Duration,
}

impl Shared {
    pub async fn vehicles_within(&self, wanted: Wanted) -> Result<Page, Problem> {
        let Wanted { market, geojson, product, tags, after, limit } = wanted;
        let turn = self.turns.take().await?;
        let area = turn.run(move || Area::from_geojson(&geojson)).await?;
        let area = area.map_err(|bad| Code::Invalid.because(format!("area: {bad}")))?;
        let Bounds { south_west, north_east } = area.bounds();
        let sieve = Arc::new(Sieve { area, limit, time: PAGE_TIME });
        let due = Instant::now() + PAGE_TIME;
        let window = Window { market, south_west, north_east };
        let mut call = Enumerate { window, product, tags, after, limit: limit + 1 };
        let mut page = Page::default();
        loop {
            let (answers, partial) = self.router.ask_everyone(&call.window.market, &call).await?;
            page.partial |= partial || answers.iter().any(|(_, answer)| answer.partial);
            let lists = answers.into_iter().map(|(_, answer)| answer.vehicles).collect();
            let (asked, shared) = (call.limit, Arc::clone(&sieve));
            let sift = move || {
                page.sift(lists, asked, &shared);
                page
            };
            page = turn.run(sift).await?;
            if page.reached.is_none() || page.vehicles.len() == limit || Instant::now() >= due {
                return Ok(page);
            }
            // The area fills little of its box.
            (call.after, call.limit) = (page.reached.clone(), (asked * 8).min(SPOTTED_MAX));
        }
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{Point, ping::Heading};

    use super::*;

    /// Capitals are inside the area. Gives the page's ids, and its cursor.
    fn sift(lists: [&str; 2], limit: usize, time: Duration) -> (String, Option<String>) {
        let car = |id: char| Spotted {
            id: id.to_lowercase().to_string().parse().unwrap(),
            point: Point::new(if id.is_uppercase() { 1.0 } else { 8.0 }, 4.0).unwrap(),
            heading: Heading::UNKNOWN,
            vehicle: Default::default(),
            free: true,
            age_ms: 0,
        };
        let area = Area::from_geojson(r#"{"type":"Polygon","coordinates":[[[0,0],[9,0],[9,9]]]}"#);
        let sieve = Sieve { area: area.unwrap(), limit, time };
        let mut page = Page::default();
        page.sift(lists.map(|list| list.chars().map(car).collect()).into(), 3, &sieve);
        let ids = page.vehicles.iter().map(|car| car.id.as_str()).collect();
        (ids, page.reached.map(|id| id.to_string()))
    }

    #[test]
    fn a_cursor_never_passes_a_vehicle_that_has_not_been_judged() {
        let hour = Duration::from_secs(3600);
        assert_eq!(sift(["AbC", "DE"], 9, hour), ("ac".into(), Some("c".into())));
        assert_eq!(sift(["Ab", "CD"], 1, hour), ("a".into(), Some("b".into())));
        assert_eq!(sift(["Ab", "Cd"], 2, hour), ("ac".into(), None));
        assert_eq!(sift(["aB", "CD"], 9, Duration::ZERO), (String::new(), Some("a".into())));
    }
}
