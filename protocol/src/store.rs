//! What all calls to the store share.

use serde::{Deserialize, Serialize};

use crate::{Name, Problem, ring::Addr};

/// What a call is about, which decides the process that must answer it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// The cluster record.
    Cluster,
    Market(Name),
}

impl Scope {
    pub(crate) fn of(market: &Name) -> Self {
        Self::Market(market.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoreRefusal {
    /// Ask again elsewhere: at this address, if the writer is known.
    NotWriter(Option<Addr>),
    Refused(Problem),
}

impl From<Problem> for StoreRefusal {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem)
    }
}

pub type StoreReply<T> = Result<T, StoreRefusal>;
