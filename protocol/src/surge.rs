//! What ops see of a market's surge, and how they overrule it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Point, Timestamp, fare::Multiplier};

/// A multiplier set by hand. Setting 1 for the whole market turns surge off there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SurgeOverride {
    /// A point in the cell that it is for. The whole market, unless given.
    pub at: Option<Point>,
    pub multiplier: Multiplier,
    /// Until it is cleared, unless given.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SurgeReport {
    pub enabled: bool,
    /// The cells with recent demand or a raised price.
    pub cells: Vec<SurgeCell>,
    pub overrides: Vec<SurgeOverride>,
    /// Of the multipliers in `cells`.
    pub variance: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SurgeCell {
    /// An H3 index.
    pub cell: String,
    pub centre: Point,
    /// What a quote gets, overrides included.
    pub multiplier: Multiplier,
}
