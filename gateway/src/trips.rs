//! Who may ask about a trip, and what they are shown of it.

use hexhail_protocol::{
    Code, Name, Problem,
    auth::Role,
    ping::LastFix,
    ride::{CarLocation, DriverView, Position, TripView},
    settings::Settings,
    trail::FlushTrail,
    trip::{Actor, GetTrip, Trip, TripId, TripStatus},
};
use tokio::time::timeout;

use crate::{caller::Caller, shared::Shared};

const FLUSH_PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);

/// The same for what is someone else's as for what is not there.
pub fn not_found(what: &str) -> Problem {
    Code::NotFound.because(format!("there is no such {what}"))
}

impl Caller {
    /// Who the store takes this caller for.
    pub fn actor(&self) -> Result<Actor, Problem> {
        self.require(ROLES)?;
        let sub = self.sub.clone();
        Ok(match self.role {
            Role::Ops => Actor::Ops(sub),
            Role::Driver => Actor::Driver(sub.into()),
            Role::Rider | Role::Fleet => Actor::Rider(sub.into()),
        })
    }

    /// Refuses a `what` of a market that is not the caller's. The same id in another market is
    /// another driver, while a rider travels. Ops also reach markets that have been closed.
    pub fn reach(&self, what: &str, market: &Name, settings: &Settings) -> Result<(), Problem> {
        let reaches = match self.role {
            Role::Ops => true,
            Role::Rider => settings.market(market.as_str()).is_some(),
            Role::Driver | Role::Fleet => self.market(settings)?.name == *market,
        };
        reaches.then_some(()).ok_or_else(|| not_found(what))
    }
}

pub const ROLES: &[Role] = &[Role::Rider, Role::Driver, Role::Ops];

/// Whether the trip's car may be seen.
pub fn is_under_way(trip: &Trip) -> bool {
    trip.status.is_active() && trip.driver.is_some()
}

fn position(trip: &Trip, fix: Option<LastFix>, settings: &Settings) -> Position {
    if !is_under_way(trip) {
        return Position { eta_s: trip.eta_s, ..Position::default() };
    }
    let approaching = matches!(trip.status, TripStatus::Accepted | TripStatus::Arriving);
    let eta_s = fix.map(|fix| {
        let left_m = fix.point.distance_m(trip.quote.pickup);
        settings.routing_in(trip.id.market()).rough_time(left_m).ms().div_ceil(1000) as u32
    });
    let location = fix.map(|LastFix { point, heading, at, .. }| CarLocation {
        lat: point.lat(),
        lng: point.lng(),
        heading: heading.degrees(),
        at,
    });
    let eta_s = if approaching { eta_s } else { trip.eta_s };
    Position { location, stale: fix.is_none_or(|fix| !fix.fresh), eta_s }
}

pub fn view(trip: &Trip, Position { location, stale, eta_s }: Position, actor: &Actor) -> TripView {
    let (is_ops, profile) = (matches!(actor, Actor::Ops(_)), trip.driver_profile.as_deref());
    let driver = trip.driver.as_ref().map(|_| {
        let vehicle = profile.and_then(|profile| profile.vehicle.clone());
        DriverView { person: profile.into(), vehicle, location, stale }
    });
    TripView {
        id: trip.id.clone(),
        status: trip.status,
        version: trip.version,
        created_at: trip.created_at,
        pickup: trip.quote.pickup,
        dropoff: trip.quote.dropoff,
        rider: trip.rider_profile.as_deref().into(),
        quote: trip.quote.as_ref().into(),
        driver,
        eta_s,
        queued: trip.queued,
        final_amount: trip.final_amount,
        payment_status: trip.payment_status,
        cancellation: trip.cancellation.clone(),
        rider_id: is_ops.then(|| trip.rider.clone()),
        driver_id: trip.driver.clone().filter(|_| is_ops),
    }
}

impl Shared {
    /// The caller as an actor on a `what` of `market`.
    pub fn actor_on(&self, caller: &Caller, what: &str, market: &Name) -> Result<Actor, Problem> {
        caller.reach(what, market, &self.edition()?.settings)?;
        caller.actor()
    }

    /// Where the trip's car is. A worker that does not answer in time makes it `stale`.
    pub async fn position(&self, trip: &Trip) -> Position {
        let Ok(edition) = self.edition() else {
            return position(trip, None, &Settings::default());
        };
        let mut fix = None;
        if let Some(driver) = trip.driver.as_ref().filter(|_| is_under_way(trip)) {
            let deadline = edition.settings.nearby.deadline.duration();
            let asked = timeout(deadline, self.router.sighting(trip.id.market(), driver));
            if let Ok(Ok((_, Some(sighting)))) = asked.await {
                fix = sighting.last_fix;
            }
        }
        position(trip, fix, &edition.settings)
    }

    /// Gets the car's latest fixes into the store. What is not there in time goes uncharged.
    pub async fn flush_trail(&self, trip: &TripId, actor: &Actor) {
        let flush = async {
            let driver = match actor {
                Actor::Driver(driver) => driver.clone(),
                _ => {
                    let call = GetTrip { trip: trip.clone(), actor: actor.clone() };
                    self.store(&call).await.ok()?.driver.clone()?
                }
            };
            self.owner(&FlushTrail { trip: trip.clone(), driver }).await.ok()
        };
        _ = timeout(FLUSH_PATIENCE, flush).await;
    }

    pub async fn view(&self, trip: &Trip, actor: &Actor) -> TripView {
        view(trip, self.position(trip).await, actor)
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{ping::Heading, settings::Market};

    use super::*;
    use crate::{
        board::tests::trip,
        caller::tests::{caller, now},
    };

    fn shown(status: TripStatus, fresh: Option<bool>, role: Role) -> TripView {
        let trip = trip(status, 3, Some("car-77"));
        let (point, vehicle) = (trip.quote.pickup.travel(0.0, 1000.0), Default::default());
        let fix = fresh.map(|fresh| LastFix {
            point,
            heading: Heading::UNKNOWN,
            at: now(),
            vehicle,
            fresh,
        });
        view(&trip, position(&trip, fix, &Settings::default()), &caller(role).actor().unwrap())
    }

    #[test]
    fn only_ops_learn_a_drivers_id() {
        let json = |role| serde_json::to_string(&shown(TripStatus::Arriving, Some(true), role));
        assert!(json(Role::Ops).unwrap().contains(r#""driver_id":"car-77""#));
        let riders = json(Role::Rider).unwrap();
        assert!(!riders.contains("car-77") && !riders.contains("driver_id"), "{riders}");
    }

    #[test]
    fn the_car_shows_only_while_the_trip_is_under_way_and_is_stale_when_silent() {
        let car = |status, fresh| {
            let trip = shown(status, fresh, Role::Rider);
            trip.driver.map(|car| (car.location.is_some(), car.stale, trip.eta_s)).unwrap()
        };
        assert_eq!(car(TripStatus::Arriving, Some(true)), (true, false, Some(188)));
        assert_eq!(car(TripStatus::Arriving, Some(false)), (true, true, Some(188)));
        let offered =
            Trip { eta_s: Some(60), ..Trip::clone(&trip(TripStatus::Arriving, 3, Some("a"))) };
        assert_eq!(position(&offered, None, &Settings::default()).eta_s, None);
        assert_eq!(car(TripStatus::InProgress, Some(false)), (true, true, None));
        assert_eq!(car(TripStatus::InProgress, None), (false, true, None));
        assert_eq!(car(TripStatus::Completed, Some(true)), (false, false, None));
    }

    #[test]
    fn a_driver_reaches_one_market_and_a_rider_all() {
        let mut settings = Settings::default();
        settings.markets.push(Market::named(Name::known("rome")));
        let reaches = |role, market| caller(role).reach("trip", &Name::known(market), &settings);
        assert_eq!(reaches(Role::Driver, "default"), Ok(()));
        assert_eq!(reaches(Role::Driver, "rome"), Err(not_found("trip")));
        assert_eq!(reaches(Role::Rider, "rome"), Ok(()));
        assert_eq!(reaches(Role::Rider, "atlantis"), Err(not_found("trip")));
    }
}
