//! A trip's whole life, as one table.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    DriverId,
    id::{RiderId, Subject},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TripStatus {
    Matching,
    Accepted,
    Arriving,
    Arrived,
    InProgress,
    Completed,
    Cancelled,
    Unfulfilled,
}

/// The kind of whoever moves a trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Party {
    Rider,
    Driver,
    Ops,
    /// The dispatcher, the store's clock, or a declined card.
    System,
}

/// Who is asking. A driver belongs to the market of the call, which the gateway must have checked
/// against the token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Actor {
    Rider(RiderId),
    Driver(DriverId),
    Ops(Subject),
}

impl Actor {
    pub fn party(&self) -> Party {
        match self {
            Self::Rider(_) => Party::Rider,
            Self::Driver(_) => Party::Driver,
            Self::Ops(_) => Party::Ops,
        }
    }
}

/// From any of these, to this, by any of these.
pub type Move = (&'static [TripStatus], TripStatus, &'static [Party]);

/// Every legal move of a hailed trip.
pub const MOVES: &[Move] = {
    use {Party::*, TripStatus::*};
    &[
        (&[Matching], Accepted, &[Driver, Ops]),
        (&[Matching], Unfulfilled, &[System]),
        (&[Accepted], Arriving, &[Driver]),
        (&[Arriving], Arrived, &[Driver]),
        (&[Arriving, Arrived], InProgress, &[Driver]),
        (&[InProgress], Completed, &[Driver, Ops]),
        // The trip's tariff says which of these two a driver's cancel is.
        (&[Accepted, Arriving, Arrived], Matching, &[Driver]),
        (&[Accepted, Arriving, Arrived], Cancelled, &[Driver]),
        (&[Matching, Accepted, Arriving, Arrived], Cancelled, &[Rider, Ops, System]),
        (&[InProgress], Cancelled, &[Ops]),
    ]
};

/// Those of a self-service trip, which begins `in_progress`. Its driver is the vehicle.
pub const SELF_SERVICE_MOVES: &[Move] = {
    use {Party::*, TripStatus::*};
    &[(&[InProgress], Completed, &[Rider, Driver, Ops]), (&[InProgress], Cancelled, &[Ops])]
};

impl TripStatus {
    /// Whether a hailed trip may.
    pub fn may_become(self, next: Self, by: Party) -> bool {
        self.may_move(MOVES, next, by)
    }

    pub(super) fn may_move(self, moves: &[Move], next: Self, by: Party) -> bool {
        moves.iter().any(|(from, to, who)| from.contains(&self) && *to == next && who.contains(&by))
    }

    /// The trip has not ended.
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Completed | Self::Cancelled | Self::Unfulfilled)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Matching => "matching",
            Self::Accepted => "accepted",
            Self::Arriving => "arriving",
            Self::Arrived => "arrived",
            Self::InProgress => "in_progress",
            Self::Completed => "completed",
            Self::Cancelled => "cancelled",
            Self::Unfulfilled => "unfulfilled",
        }
    }
}

impl fmt::Display for TripStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trip_that_has_ended_never_moves_again() {
        assert!(MOVES.iter().flat_map(|(from, ..)| *from).all(|from| from.is_active()));
    }
}
