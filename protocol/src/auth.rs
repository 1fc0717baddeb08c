//! Who a caller is.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Name, Span, id::Subject};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Rider,
    Driver,
    /// A back end that reports for many vehicles of one market.
    Fleet,
    Ops,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Rider, Self::Driver, Self::Fleet, Self::Ops];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rider => "rider",
            Self::Driver => "driver",
            Self::Fleet => "fleet",
            Self::Ops => "ops",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Role {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let role = Self::ALL.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(text));
        role.ok_or("a role is rider, driver, fleet or ops")
    }
}

/// What a new token is to say. Market and product default to the cluster's first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TokenRequest {
    pub role: Role,
    pub sub: Subject,
    pub market: Option<Name>,
    pub product: Option<Name>,
    pub tags: Option<Vec<Name>>,
    /// 12 hours unless given.
    pub ttl: Option<Span>,
}

impl TokenRequest {
    pub const DEFAULT_TTL: Span = Span::from_secs(12 * 3600);

    pub fn new(role: Role, sub: Subject) -> Self {
        Self { role, sub, market: None, product: None, tags: None, ttl: None }
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    pub token: String,
}
