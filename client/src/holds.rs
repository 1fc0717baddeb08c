//! Holds and unlocks of self-service vehicles. Each call is repeated as those about trips are.

use std::time::Duration;

use hexhail_protocol::{
    Code,
    hold::{HoldRequest, HoldView, UnlockList, UnlockRequest, UnlockView, Unlocked},
    ride::TripView,
    trip::UnlockId,
};
use reqwest::{Method, RequestBuilder};

use crate::{Client, Error};

const CURRENT: &str = "/v1/holds/current";
/// On top of the client's timeout, since an unlock waits for the vehicle.
const UNLOCK_WAIT: Duration = Duration::from_secs(60);

impl Client {
    /// Holds a vehicle from this rider's nearby, in place of any that they held.
    pub async fn hold(&self, vehicle_id: &str) -> Result<HoldView, Error> {
        self.post("/v1/holds", &HoldRequest { vehicle_id: vehicle_id.into() }).await
    }

    pub async fn current_hold(&self) -> Result<Option<HoldView>, Error> {
        match self.persist(Method::GET, CURRENT, |request| request).await {
            Err(error) if error.code() == Some(Code::NotFound) => Ok(None),
            hold => hold.map(Some),
        }
    }

    pub async fn release_hold(&self) -> Result<(), Error> {
        self.insist(Method::DELETE, CURRENT, |request| request).await.map(drop)
    }

    /// Waits for the vehicle, and gives the trip. Draw a new `key` for each tap, and keep it until
    /// there is an answer: the same key gives the same trip, even after the app has restarted.
    pub async fn unlock(&self, what: &UnlockRequest, key: &str) -> Result<TripView, Error> {
        let patience = self.cluster.timeout.saturating_add(UNLOCK_WAIT);
        let fill =
            |it: RequestBuilder| it.header("idempotency-key", key).timeout(patience).json(what);
        self.persist(Method::POST, "/v1/trips/unlock", fill).await
    }

    /// What waits for this vehicle, or for any of this fleet's market. A
    /// [`DriverStream`](crate::DriverStream) is told without asking.
    pub async fn unlocks(&self) -> Result<Vec<UnlockView>, Error> {
        let list = self.persist::<UnlockList>(Method::GET, "/v1/drivers/me/unlocks", |it| it);
        Ok(list.await?.unlocks)
    }

    /// Starts the trip. Open the lock only once this has succeeded. Refused with
    /// [`Code::UnlockGone`] when it is too late.
    pub async fn acknowledge(&self, unlock: &UnlockId) -> Result<Unlocked, Error> {
        self.persist(Method::POST, &format!("/v1/unlocks/{unlock}/ack"), |request| request).await
    }
}
