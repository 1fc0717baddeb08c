//! The roles that the OpenAPI file gives each call. The test that walks every route as every role
//! fails if they are not those that the call lets in.

use hexhail_protocol::auth::Role;

use super::extract::{
    Anyone, Customer, Driver, Fleet, Manager, Ops, Overseer, Party, Rider, Roles, Searcher,
    Traveller, Vehicle,
};

/// `call` is like `GET /v1/trips/{id}`, and needs a token.
pub fn of(call: &str) -> &'static [Role] {
    match call {
        "POST /v1/tickets" => Anyone::ALLOWED,
        "POST /v1/drivers/me/locations"
        | "GET /v1/drivers/me/stream"
        | "GET /v1/drivers/me/offers"
        | "POST /v1/offers/{id}/accept"
        | "POST /v1/offers/{id}/decline"
        | "POST /v1/trips/{id}/arriving"
        | "POST /v1/trips/{id}/arrived"
        | "POST /v1/trips/{id}/start"
        | "POST /v1/listings"
        | "POST /v1/listings/batch"
        | "GET /v1/drivers/me/listings"
        | "POST /v1/bookings/{id}/accept"
        | "POST /v1/bookings/{id}/reject" => Driver::ALLOWED,
        "POST /v1/fleet/locations" => Fleet::ALLOWED,
        "GET /v1/nearby" => Searcher::ALLOWED,
        "GET /v1/vehicles/within" | "POST /v1/vehicles/within" => Overseer::ALLOWED,
        "PUT /v1/me/profile" | "GET /v1/me/profile" => Traveller::ALLOWED,
        "POST /v1/quotes"
        | "POST /v1/trips"
        | "POST /v1/trips/{id}/dropoff"
        | "POST /v1/holds"
        | "GET /v1/holds/current"
        | "DELETE /v1/holds/current"
        | "POST /v1/trips/unlock"
        | "POST /v1/bookings"
        | "POST /v1/bookings/{id}/confirm" => Rider::ALLOWED,
        "GET /v1/trips"
        | "GET /v1/trips/{id}"
        | "GET /v1/trips/{id}/events"
        | "POST /v1/trips/{id}/complete"
        | "POST /v1/trips/{id}/cancel"
        | "GET /v1/trips/{id}/receipt"
        | "GET /v1/bookings"
        | "GET /v1/bookings/{id}"
        | "POST /v1/bookings/{id}/cancel" => Party::ALLOWED,
        "GET /v1/drivers/me/unlocks" | "POST /v1/unlocks/{id}/ack" => Vehicle::ALLOWED,
        "GET /v1/listings" => Customer::ALLOWED,
        "GET /v1/listings/{id}" | "PATCH /v1/listings/{id}" | "DELETE /v1/listings/{id}" => {
            Manager::ALLOWED
        }
        _ => Ops::ALLOWED,
    }
}
