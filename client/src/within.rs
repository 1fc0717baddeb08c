//! The vehicles inside a polygon or zone, for fleets and ops.

use hexhail_protocol::{Name, within::VehicleList};
use reqwest::Method;
use serde::{Serialize, Serializer};

use crate::{Client, Error};

const PATH: &str = "/v1/vehicles/within";

#[derive(Clone, Debug, Default, Serialize)]
pub struct VehicleQuery {
    /// A fleet's own, and for ops the first, unless given.
    pub market: Option<Name>,
    /// Every product, unless given.
    pub product: Option<Name>,
    /// All must match.
    #[serde(serialize_with = "with_commas")]
    pub tags: Vec<Name>,
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

fn with_commas<S: Serializer>(names: &[Name], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&names.iter().map(Name::as_str).collect::<Vec<_>>().join(","))
}

impl Client {
    /// One page of the vehicles inside the polygons of `geojson`, free or not, in order of id.
    pub async fn vehicles_in_area(
        &self,
        geojson: &str,
        query: &VehicleQuery,
    ) -> Result<VehicleList, Error> {
        let call = self.call(Method::POST, PATH, |call| call.query(query).body(geojson.to_owned()));
        call.await?.json()
    }

    /// The same, for one of the market's zones.
    pub async fn vehicles_in_zone(
        &self,
        zone: &Name,
        query: &VehicleQuery,
    ) -> Result<VehicleList, Error> {
        self.call(Method::GET, PATH, |call| call.query(query).query(&[("zone", zone)]))
            .await?
            .json()
    }
}
