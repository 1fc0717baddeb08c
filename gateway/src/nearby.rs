//! The nearest-cars call, the same from every interface.

use std::{collections::BTreeMap, time::Instant};

use futures_util::future::join_all;
use hexhail_geo_index::Atlas;
use hexhail_protocol::{
    Code, Name, Point, Problem,
    auth::Role,
    nearby::{
        Hit, LIMIT_MAX, Nearby, NearbyAnswer, NearbyDriver, RADIUS_M_MAX, RIDER_LIMIT_MAX, Search,
        millimetres,
    },
    public::{HITS_PER_CALL_MAX, NearbyReply, QUERIES_PER_CALL_MAX},
    settings::{BadSetting, Edition, TAGS_MAX, within},
};

use crate::{
    alias::Aliases,
    caller::{Caller, market_at},
    rate::Rate,
    shared::Shared,
};

pub const ROLES: &[Role] = &[Role::Rider, Role::Fleet, Role::Ops];

/// Progress along the straight line in city traffic: about 22 km/h.
const APPROACH_MM_PER_S: u32 = 6000;

fn check_size(queries: &[Nearby]) -> Result<(), BadSetting> {
    within("the number of queries", queries.len(), 0..=QUERIES_PER_CALL_MAX)?;
    // A tag takes twelve times more memory here than on the wire.
    let tags = queries.iter().map(|query| query.tags.len()).sum();
    within("the number of tags", tags, 0..=QUERIES_PER_CALL_MAX * TAGS_MAX)?;
    // A limit out of range is that query's own fault.
    let limits = queries.iter().map(|query| query.limit as usize);
    let hits = limits.filter(|limit| *limit <= LIMIT_MAX.into()).sum();
    within("the sum of the limits", hits, 0..=HITS_PER_CALL_MAX)
}

/// The search that `query` stands for, and its market's place in the settings.
fn check(
    query: &Nearby,
    caller: &Caller,
    edition: &Edition,
    atlas: &Atlas,
) -> Result<(usize, Search), Problem> {
    let centre = Point::new(query.lat, query.lng).map_err(|bad| Code::Invalid.because(bad))?;
    let limit_max = if caller.role == Role::Rider { RIDER_LIMIT_MAX } else { LIMIT_MAX };
    within("radius_m", query.radius_m, 0.0..=RADIUS_M_MAX)
        .and(within("limit", query.limit, 1..=limit_max.into()))
        .map_err(|bad| Code::Invalid.because(bad))?;
    let product = query.product.as_ref().map(|name| edition.product_code(name)).transpose()?;
    let tags = edition.tag_set(&query.tags)?;
    let market = market_at(atlas, "lat, lng", centre)?;
    if caller.role == Role::Fleet {
        let own = &caller.market(&edition.settings)?.name;
        if *own != edition.settings.markets[market].name {
            let detail = format!("lat, lng: the point is outside the token's market, {own}");
            return Err(Code::Forbidden.because(detail));
        }
    }
    let (radius_mm, limit) = (millimetres(query.radius_m), query.limit as u16);
    Ok((market, Search { centre, radius_mm, limit, product, tags }))
}

/// With `aliases`, no real id is shown.
fn present(
    hits: Vec<Hit>,
    partial: bool,
    market: &Name,
    edition: &Edition,
    mut aliases: Option<&mut Aliases>,
) -> NearbyAnswer {
    let mut answer = NearbyAnswer { drivers: Vec::with_capacity(hits.len()), partial };
    for hit in hits {
        // Another gateway has heard of a new product a moment before this one.
        let Some(product) = edition.product_name(hit.product) else {
            answer.partial = true;
            continue;
        };
        answer.drivers.push(NearbyDriver {
            id: match &mut aliases {
                Some(aliases) => aliases.of(market, &hit.id, hit.trips).into(),
                None => hit.id.into(),
            },
            lat: hit.point.lat(),
            lng: hit.point.lng(),
            heading: hit.heading.degrees(),
            product: product.clone(),
            distance_m: f64::from(hit.distance_mm) / 1000.0,
            eta_s: hit.distance_mm.div_ceil(APPROACH_MM_PER_S),
            age_ms: hit.age_ms,
        });
    }
    answer
}

impl Shared {
    pub async fn nearby(&self, caller: &Caller, queries: &[Nearby]) -> NearbyReply {
        caller.require(ROLES)?;
        check_size(queries).map_err(|bad| Code::TooLarge.because(bad))?;
        let (started, now) = (Instant::now(), self.now());
        let (edition, atlas) = self.atlas().await?;
        let is_rider = caller.role == Role::Rider;

        let mut outcomes = Vec::with_capacity(queries.len());
        let mut by_market = BTreeMap::<usize, (Vec<usize>, Vec<Search>)>::new();
        for (place, query) in queries.iter().enumerate() {
            let admitted = check(query, caller, &edition, &atlas).and_then(|(market, search)| {
                if is_rider {
                    self.rider_rates.lock().take(
                        &caller.sub,
                        Rate::nearby(&edition.settings.nearby),
                        now,
                    )?;
                }
                let (places, searches) = by_market.entry(market).or_default();
                places.push(place);
                searches.push(search);
                Ok(NearbyAnswer::default())
            });
            outcomes.push(admitted);
        }

        let markets = &edition.settings.markets;
        let asked = by_market.into_iter().map(|(market, (places, searches))| async move {
            let market = &markets[market].name;
            (market, places, self.router.search(market, searches).await)
        });
        let answered = join_all(asked).await;
        let mut aliases = is_rider.then(|| self.alias_key.for_rider(&caller.sub, now));
        for (market, places, found) in answered {
            match found {
                Ok(found) => places.into_iter().zip(found).for_each(|(place, found)| {
                    let aliases = aliases.as_mut();
                    outcomes[place] =
                        Ok(present(found.hits, found.partial, market, &edition, aliases));
                }),
                Err(why) => places.into_iter().for_each(|place| outcomes[place] = Err(why.clone())),
            }
        }
        self.metrics.answered(&outcomes, started.elapsed());
        Ok(outcomes)
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::settings::{Market, Settings};

    use super::*;
    use crate::caller::tests::{caller, now};

    fn square(name: &'static str, west: u8) -> Market {
        let east = west + 1;
        let ring = format!("[[{west},1],[{east},1],[{east},2],[{west},2],[{west},1]]");
        let area = format!(r#"{{"type": "Polygon", "coordinates": [{ring}]}}"#);
        Market { area: Some(area.into()), ..Market::named(Name::known(name)) }
    }

    fn market_of(role: Role, change: impl Fn(&mut Nearby)) -> Result<usize, Problem> {
        let markets = vec![square("west", 1), square("east", 5)];
        let edition = Edition::new(Settings { markets, ..Settings::default() }, None, now());
        let mut query = Nearby::around(Point::new(1.5, 1.5).unwrap());
        change(&mut query);
        let atlas = Atlas::new(&edition.settings).unwrap();
        check(&query, &caller(role), &edition, &atlas).map(|(market, _)| market)
    }

    #[test]
    fn a_parameter_out_of_range_is_refused_by_name() {
        let refused = |field: &str, role, change: fn(&mut Nearby)| {
            let problem = market_of(role, change).unwrap_err();
            assert!(
                problem.code == Code::Invalid && problem.detail.starts_with(field),
                "{problem}"
            );
        };
        refused("lat", Role::Ops, |query| query.lat = -96.34);
        refused("radius_m", Role::Ops, |query| query.radius_m = f64::NAN);
        refused("radius_m", Role::Ops, |query| query.radius_m = 100_000.1);
        refused("limit", Role::Ops, |query| query.limit = 0);
        refused("limit", Role::Ops, |query| query.limit = 1001);
        refused("limit", Role::Rider, |query| query.limit = 51);
        refused("product", Role::Ops, |query| query.product = Some(Name::known("boat")));
        refused("tags", Role::Ops, |query| query.tags = vec![Name::known("pets")]);
        assert_eq!(market_of(Role::Ops, |query| query.limit = 1000), Ok(0));
    }

    #[test]
    fn the_point_chooses_the_market_and_a_fleet_sees_only_its_own() {
        let at = |role, lng| market_of(role, |query| query.lng = lng).map_err(|why| why.code);
        assert_eq!(at(Role::Rider, 5.5), Ok(1));
        assert_eq!(at(Role::Rider, 3.5), Err(Code::OutsideServiceArea));
        assert_eq!(at(Role::Fleet, 1.5), Ok(0));
        assert_eq!(at(Role::Fleet, 5.5), Err(Code::Forbidden));
    }

    #[test]
    fn a_batch_is_bounded_in_queries_and_in_hits() {
        let query = |limit| Nearby { limit, ..Nearby::around(Point::new(1.0, 1.0).unwrap()) };
        assert!(check_size(&vec![query(20); 1000]).is_ok());
        assert!(check_size(&vec![query(1); 1001]).is_err());
        assert!(check_size(&vec![query(1000); 21]).is_err());
    }
}
