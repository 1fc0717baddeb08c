//! The vehicles inside a polygon or zone.

use std::sync::Arc;

use axum::Json;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hexhail_protocol::{
    Code, DriverId, Name, Problem,
    auth::Role,
    settings::{Market, Settings, within},
    within::{PAGE_MAX, VehicleList},
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Overseer, Params, Text, optional},
    params::{Page, tags},
};
use crate::{
    caller::{self, Caller},
    shared::Shared,
    within::{Wanted, view},
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(vehicles_in_zone, vehicles_in_area))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// A fleet's own, and for ops the first, unless given.
    market: Option<String>,
    /// Every product, unless given.
    product: Option<String>,
    /// Separated by commas. All must match.
    tags: Option<String>,
}

impl Filter {
    fn market<'a>(&self, caller: &Caller, settings: &'a Settings) -> Result<&'a Market, Problem> {
        let named = optional::<Name>("market", self.market.as_deref())?;
        if caller.role == Role::Ops {
            return caller::market(settings, named.as_ref());
        }
        let own = caller.market(settings)?;
        if named.is_some_and(|named| named != own.name) {
            return Err(Code::Forbidden.because(format!("market: the token is for {}", own.name)));
        }
        Ok(own)
    }
}

/// A cursor is an id, which may hold anything.
fn read_cursor(text: &str) -> Option<DriverId> {
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()?.parse().ok()
}

async fn list(
    shared: &Shared,
    caller: Caller,
    (filter, page): (Filter, Page),
    area_of: impl FnOnce(&Market) -> Result<Arc<str>, Problem>,
) -> Answer<Json<VehicleList>> {
    let edition = shared.edition()?;
    let market = filter.market(&caller, &edition.settings)?;
    within("limit", page.limit(), 1..=PAGE_MAX).map_err(|bad| Code::Invalid.because(bad))?;
    let product = optional("product", filter.product.as_deref())?;
    let wanted = Wanted {
        market: market.name.clone(),
        geojson: area_of(market)?,
        product: product.map(|name| edition.product_code(&name)).transpose()?,
        tags: edition.tag_set(&tags(filter.tags.as_deref())?)?,
        after: page.cursor_by(read_cursor)?,
        limit: page.limit() as usize,
    };
    let found = shared.vehicles_within(wanted).await?;
    let count = found.vehicles.len();
    let vehicles: Vec<_> = found.vehicles.into_iter().flat_map(|car| view(car, &edition)).collect();
    Ok(Json(VehicleList {
        partial: found.partial || vehicles.len() < count,
        vehicles,
        next_cursor: found.reached.map(|id| BASE64_URL_SAFE_NO_PAD.encode(id.as_str())),
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ZoneParams {
    /// One of the market's zones.
    zone: String,
}

/// List the vehicles inside a zone
#[utoipa::path(
    get, path = "/v1/vehicles/within", tag = "positions", params(ZoneParams, Filter, Page),
    responses((status = 200, description = "Free or not, in order of id.", body = VehicleList))
)]
async fn vehicles_in_zone(
    shared: State,
    Auth(caller, _): Auth<Overseer>,
    Params(ZoneParams { zone }): Params<ZoneParams>,
    Params(filter): Params<Filter>,
    Params(page): Params<Page>,
) -> Answer<Json<VehicleList>> {
    let area_of = |market: &Market| {
        let found = market.zones.iter().find(|known| known.name.as_str() == zone);
        let absent = || Code::NotFound.because(format!("zone: {} has no {zone:?}", market.name));
        found.map(|zone| Arc::clone(&zone.area)).ok_or_else(absent)
    };
    list(&shared, caller, (filter, page), area_of).await
}

/// List the vehicles inside a polygon
#[utoipa::path(
    post, path = "/v1/vehicles/within", tag = "positions", params(Filter, Page),
    request_body(
        content = Object, description = "GeoJSON with at least one Polygon or MultiPolygon.",
        example = json!({
            "type": "Polygon",
            "coordinates": [[[13.39, 52.51], [13.42, 52.51], [13.42, 52.53], [13.39, 52.51]]],
        }),
    ),
    responses((status = 200, description = "Free or not, in order of id.", body = VehicleList))
)]
async fn vehicles_in_area(
    shared: State,
    Auth(caller, _): Auth<Overseer>,
    Params(filter): Params<Filter>,
    Params(page): Params<Page>,
    Text(geojson): Text,
) -> Answer<Json<VehicleList>> {
    list(&shared, caller, (filter, page), |_| Ok(geojson.into())).await
}
