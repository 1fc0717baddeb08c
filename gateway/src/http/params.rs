//! The parameters that calls of several kinds share.

use std::{fmt::Display, str::FromStr, sync::Arc};

use axum::{
    extract::{FromRequestParts, Path},
    http::{HeaderMap, request::Parts},
};
use hexhail_protocol::{
    Code, DriverId, Name, Problem,
    trip::{Actor, GroupByShard, IdempotencyKey, Watch},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Answer,
    extract::{Params, optional},
    refusal::Refusal,
};
use crate::{
    caller::{self, Caller},
    shared::Shared,
};

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

pub fn idempotency_key(headers: &HeaderMap) -> Result<IdempotencyKey, Problem> {
    let refuse =
        |cause: &dyn Display| Code::BadRequest.because(format!("Idempotency-Key: {cause}"));
    let key = headers.get(IDEMPOTENCY_KEY);
    let key =
        key.ok_or_else(|| refuse(&"send a new one for each request, and the same on a retry"))?;
    str::from_utf8(key.as_bytes()).map_err(|bad| refuse(&bad))?.parse().map_err(|bad| refuse(&bad))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct MarketParams {
    /// The first market, unless given.
    market: Option<String>,
}

/// The market that [`MarketParams`] names.
pub struct NamedMarket(pub Name);

impl FromRequestParts<Arc<Shared>> for NamedMarket {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        let Params(MarketParams { market }) = Params::from_request_parts(parts, shared).await?;
        let (edition, name) = (shared.edition()?, optional("market", market.as_deref())?);
        Ok(Self(caller::market(&edition.settings, name.as_ref())?.name.clone()))
    }
}

/// The driver that the path and `market` name.
pub struct NamedDriver {
    pub market: Name,
    pub id: DriverId,
}

impl FromRequestParts<Arc<Shared>> for NamedDriver {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        let id = Path::from_request_parts(parts, shared).await;
        let Path(id) = id.map_err(|why| Code::Invalid.because(format!("id: {why}")))?;
        let NamedMarket(market) = NamedMarket::from_request_parts(parts, shared).await?;
        Ok(Self { market, id })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Choice {
    /// Only trips or bookings that are still active, or only those that are not.
    #[param(value_type = Option<bool>)]
    active: Option<String>,
    /// Every market, unless given. A driver has only their own.
    market: Option<String>,
}

impl Choice {
    pub fn active(&self) -> Result<Option<bool>, Problem> {
        optional("active", self.active.as_deref().map(str::to_lowercase).as_deref())
    }

    /// One for each shard that a list of the caller's must be gathered from.
    pub async fn watches(&self, shared: &Shared, caller: &Caller) -> Result<Vec<Watch>, Problem> {
        let settings = &shared.edition()?.settings;
        Ok(match (optional("market", self.market.as_deref())?, caller.actor()?) {
            (Some(name), _) => {
                let market = &caller::market(settings, Some(&name))?.name;
                caller.reach("market", market, settings)?;
                vec![Watch::Market(name)]
            }
            (None, Actor::Driver(_)) => vec![Watch::Market(caller.market(settings)?.name.clone())],
            (None, _) => {
                let markets = settings.markets.iter().map(|market| market.name.clone());
                let groups = shared.store(&GroupByShard(markets.collect())).await?.into_iter();
                groups.filter_map(|group| group.into_iter().next()).map(Watch::ShardOf).collect()
            }
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Page {
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

impl Page {
    pub fn limit(&self) -> u32 {
        self.limit.unwrap_or(100)
    }

    pub fn cursor<T: FromStr<Err: Display>>(&self) -> Result<Option<T>, Problem> {
        optional("cursor", self.cursor.as_deref())
    }

    /// A cursor that `read` takes apart.
    pub fn cursor_by<T>(&self, read: fn(&str) -> Option<T>) -> Result<Option<T>, Problem> {
        let foreign = || Code::Invalid.because("cursor: it is not one of this list");
        self.cursor::<String>()?.map(|text| read(&text).ok_or_else(foreign)).transpose()
    }

    /// For a store that gives more than the limit if it has more: the page, and the next cursor.
    pub fn cut<T>(&self, mut found: Vec<T>, cursor: fn(&T) -> String) -> (Vec<T>, Option<String>) {
        let more = found.len() > self.limit() as usize;
        found.truncate(self.limit() as usize);
        let next = found.last().filter(|_| more).map(cursor);
        (found, next)
    }

    /// What was found, and the next cursor if the page is full.
    pub fn of<T: Clone>(
        &self,
        found: Vec<Arc<T>>,
        cursor: fn(&T) -> String,
    ) -> (Vec<T>, Option<String>) {
        let last = found.last().filter(|_| found.len() == self.limit() as usize);
        let next = last.map(|last| cursor(last));
        (found.into_iter().map(Arc::unwrap_or_clone).collect(), next)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Reason {
    /// Why it is being read, for the audit log.
    #[param(required = true)]
    pub reason: Option<String>,
}

/// `text` has commas between them.
pub fn tags(text: Option<&str>) -> Result<Vec<Name>, Problem> {
    let tags = text.into_iter().flat_map(|text| text.split(','));
    tags.filter_map(|tag| optional("tags", Some(tag)).transpose()).collect()
}
