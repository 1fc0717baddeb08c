//! Answers "why is this car not showing?" from what its owner knows.

use hexhail_protocol::{
    DriverId, Name, Span, Timestamp,
    driver::{DriverStatus, FixStatus, RefusalStatus},
    marketplace::{ClaimStage, ClaimState, DriverClaim},
    ping::{Duty, Sighting, Verdict},
    settings::Edition,
};

pub fn status(
    id: DriverId,
    market: Name,
    (owner, sighting): (Name, Option<Sighting>),
    DriverClaim { trips, claim, reservation }: DriverClaim,
    edition: &Edition,
    now: Timestamp,
) -> DriverStatus {
    let duty = sighting.as_ref().map(|sighting| sighting.duty);
    let last_fix = sighting.as_ref().and_then(|sighting| sighting.last_fix).map(|fix| FixStatus {
        lat: fix.point.lat(),
        lng: fix.point.lng(),
        heading: fix.heading.degrees(),
        at: fix.at,
        age_ms: now.since(fix.at).ms(),
        fresh: fix.fresh,
        product: edition.product_name(fix.vehicle.product).cloned(),
        tags: edition.tag_names(fix.vehicle.tags),
    });
    let last_refusal = sighting
        .and_then(|sighting| sighting.last_refusal)
        .map(|(reason, at)| RefusalStatus { reason, at, age_ms: now.since(at).ms() });
    let listed = claim.is_none()
        && reservation.is_none()
        && duty == Some(Duty::Available)
        && last_fix.as_ref().is_some_and(|fix| fix.fresh);
    let summary = match &reservation {
        Some(kept) => format!("Not showing: kept for a rider until {}.", kept.until),
        None => summary(
            &market,
            edition.settings.location.stale_after,
            duty,
            last_fix.as_ref(),
            last_refusal,
            claim.as_ref(),
        ),
    };
    DriverStatus {
        summary,
        id,
        market,
        owner,
        listed,
        blocked: false,
        duty,
        last_fix,
        last_refusal,
        claim,
        reservation,
        trips,
    }
}

/// A block outweighs every other reason.
pub fn with_block(status: DriverStatus, blocked_at: Option<Timestamp>) -> DriverStatus {
    let Some(at) = blocked_at else { return status };
    let summary = format!("Not showing: an operator blocked the driver at {at}.");
    DriverStatus { summary, listed: false, blocked: true, ..status }
}

fn summary(
    market: &Name,
    stale_after: Span,
    duty: Option<Duty>,
    fix: Option<&FixStatus>,
    refusal: Option<RefusalStatus>,
    claim: Option<&ClaimState>,
) -> String {
    let rounded = |ms: u64| Span::from_secs(ms / 1000);
    let state = match (duty, fix) {
        _ if let Some(ClaimState { stage, trip_id, .. }) = claim => match stage {
            ClaimStage::Leased => format!("Not showing: about to be offered {trip_id}"),
            ClaimStage::Offered => format!("Not showing: has an open offer of {trip_id}"),
            ClaimStage::OnTrip => format!("Not showing: on {trip_id}"),
        },
        (None, _) => format!(
            "Not showing: no recent ping has arrived in market {market}, so the id is wrong, or \
             the phone has been silent for over {stale_after} (location.stale_after) and is forgotten"
        ),
        (Some(Duty::Offline), _) => "Not showing: the driver is offline".into(),
        (_, None) => "Not showing: no recent fix has been accepted".into(),
        (_, Some(fix)) if fix.fresh => format!("Showing, at a fix {} old", rounded(fix.age_ms)),
        (_, Some(fix)) => {
            format!("Not showing: the last fix is stale, {} old", rounded(fix.age_ms))
        }
    };
    // A refusal from before the fix explains nothing.
    match refusal.filter(|refusal| fix.is_none_or(|fix| fix.at <= refusal.at)) {
        Some(RefusalStatus {
            reason: reason @ (Verdict::Blocked | Verdict::Revoked),
            age_ms,
            ..
        }) => {
            format!("{state}; {} {} ago.", cause(reason), rounded(age_ms))
        }
        Some(RefusalStatus { reason, age_ms, .. }) => {
            let (age, cause) = (rounded(age_ms), cause(reason));
            format!("{state}; a ping was refused {age} ago because {cause} ({reason}).")
        }
        None => format!("{state}."),
    }
}

/// A verdict in words.
pub fn cause(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Applied => "it was applied",
        Verdict::Invalid => "a field was missing, malformed or out of range",
        Verdict::NoFix => "the phone had no position",
        Verdict::Inaccurate => "its accuracy was worse than location.max_accuracy_m",
        Verdict::OutOfOrder => "it was older than the stored fix",
        Verdict::Stale => "it was older than location.stale_after",
        Verdict::Teleport => "it was further away than location.max_speed_kmh allows",
        Verdict::RateLimited => "pings came faster than location.pings_per_s allows",
        Verdict::Unavailable => "the driver's worker could not be reached in time",
        Verdict::Blocked => "the driver was blocked",
        Verdict::Revoked => "the driver's tokens were revoked",
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{
        Point,
        ping::{Heading, LastFix, Vehicle},
    };

    use super::*;
    use crate::caller::tests::{edition, now};

    fn explain(sighting: Option<Sighting>) -> (bool, String) {
        let (id, market, owner) = ("a".parse().unwrap(), Name::known("rome"), Name::known("w1"));
        let status = status(
            id,
            market,
            (owner, sighting),
            DriverClaim { trips: 0, claim: None, reservation: None },
            &edition(),
            now(),
        );
        (status.listed, status.summary)
    }

    fn sighting(duty: Duty, fix_age_s: u64, refusal_age_s: u64) -> Option<Sighting> {
        let ago = |secs| now() - Span::from_secs(secs);
        let last_fix = Some(LastFix {
            point: Point::new(1.0, 1.0).unwrap(),
            heading: Heading::UNKNOWN,
            at: ago(fix_age_s),
            vehicle: Vehicle::default(),
            fresh: fix_age_s < 30,
        });
        Some(Sighting { last_fix, duty, last_refusal: Some((Verdict::NoFix, ago(refusal_age_s))) })
    }

    #[test]
    fn the_summary_says_why_a_car_is_not_showing() {
        let stale = "Not showing: the last fix is stale, 45s old; a ping was refused 1s ago \
                     because the phone had no position (no_fix).";
        let silent = "Not showing: no recent ping has arrived in market rome, so the id is wrong, or \
                      the phone has been silent for over 30s (location.stale_after) and is forgotten.";
        for (sighting, listed, summary) in [
            (None, false, silent),
            (sighting(Duty::Available, 2, 9), true, "Showing, at a fix 2s old."),
            (sighting(Duty::Offline, 2, 9), false, "Not showing: the driver is offline."),
            (sighting(Duty::Available, 45, 1), false, stale),
        ] {
            assert_eq!(explain(sighting), (listed, summary.into()));
        }
    }
}
