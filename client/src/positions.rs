//! Pings and nearby, over HTTP.

use std::time::Duration;

use hexhail_protocol::{
    Name,
    nearby::{Nearby, NearbyAnswer},
    ping::{FleetPing, FleetReceipt, Ping, Verdict},
};
use reqwest::Method;
use serde::Serialize;

use crate::{Client, Error};

/// What became of a driver's ping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PingReceipt {
    pub verdict: Verdict,
    /// When the cluster would like the next one.
    pub next_ping_in: Duration,
}

/// A fleet's ping as JSON spells it.
#[derive(Serialize)]
struct Entry<'a> {
    id: &'a str,
    #[serde(flatten)]
    ping: &'a Ping,
    #[serde(skip_serializing_if = "Option::is_none")]
    product: &'a Option<Name>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tags: &'a [Name],
}

impl Client {
    /// Reports this driver's position. An invalid or rate-limited ping is [`Error::Refused`].
    pub async fn ping(&self, ping: &Ping) -> Result<PingReceipt, Error> {
        self.locate(ping).await
    }

    /// Reports fixes that piled up while the phone had no signal. The verdict is on the newest.
    pub async fn ping_buffered(&self, pings: &[Ping]) -> Result<PingReceipt, Error> {
        self.locate(&pings).await
    }

    async fn locate(&self, body: &impl Serialize) -> Result<PingReceipt, Error> {
        let path = "/v1/drivers/me/locations";
        let answer = self.call(Method::POST, path, |request| request.json(body)).await?;
        let header = |name| answer.headers.get(name).and_then(|value| value.to_str().ok());
        let verdict = Verdict::ALL.into_iter().find(|v| header("hexhail-ping") == Some(v.as_str()));
        match (verdict, header("hexhail-next-ping-ms").and_then(|ms| ms.parse().ok())) {
            (Some(verdict), Some(ms)) => {
                Ok(PingReceipt { verdict, next_ping_in: Duration::from_millis(ms) })
            }
            _ => Err(answer.from.unexpected("the answer to a ping has no verdict")),
        }
    }

    /// Reports up to 10,000 of a fleet's vehicles. [`Self::feed`] costs both sides far less.
    pub async fn fleet_pings(&self, pings: &[FleetPing]) -> Result<FleetReceipt, Error> {
        let entries = pings.iter().map(|FleetPing { id, ping, product, tags }| Entry {
            id,
            ping,
            product,
            tags,
        });
        let entries: Vec<_> = entries.collect();
        let path = "/v1/fleet/locations";
        self.call(Method::POST, path, |request| request.json(&entries)).await?.json()
    }

    /// The nearest fresh, free drivers.
    pub async fn nearby(&self, query: &Nearby) -> Result<NearbyAnswer, Error> {
        let Nearby { lat, lng, radius_m, limit, product, tags } = query;
        let tags = tags.iter().map(Name::as_str).collect::<Vec<_>>().join(",");
        let tags = Some(tags).filter(|tags| !tags.is_empty());
        let query = (
            ("lat", lat),
            ("lng", lng),
            ("radius_m", radius_m),
            ("limit", limit),
            ("product", product),
            ("tags", tags),
        );
        self.call(Method::GET, "/v1/nearby", |request| request.query(&query)).await?.json()
    }
}
