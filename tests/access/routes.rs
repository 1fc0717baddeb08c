//! Every route, and who may use it. `walk` fails for a route that is not here.
//!
//! Add a line for a new route. The lines are walked from the top, on one trip that starts with an
//! open offer, so a step goes where the trip allows it. `{id}` and `{secret}` stand for what
//! `walk::names` lists under the path's segment before them, and `$name` in a body or query
//! likewise.

use hexhail_protocol::auth::Role::{self, Driver, Fleet, Ops, Rider};

#[derive(Clone, Copy)]
pub struct Route {
    /// As `GET /v1/trips/{id}`.
    pub call: &'static str,
    pub access: Access,
    pub query: &'static str,
    pub body: &'static str,
    /// The scene has no such thing, so whoever is let in gets 404.
    pub absent: bool,
}

#[derive(Clone, Copy)]
pub enum Access {
    /// It takes no token.
    Open,
    /// Anyone of these roles. The rest get 403.
    Roles(&'static [Role]),
    /// The same, but it is about one rider's or driver's own, and any other gets 404.
    Own(&'static [Role]),
}

impl Route {
    const fn query(self, query: &'static str) -> Self {
        Self { query, ..self }
    }

    const fn body(self, body: &'static str) -> Self {
        Self { body, ..self }
    }

    const fn absent(self) -> Self {
        Self { absent: true, ..self }
    }
}

const fn open(call: &'static str) -> Route {
    Route { call, access: Access::Open, query: "", body: "", absent: false }
}

const fn any(roles: &'static [Role], call: &'static str) -> Route {
    Route { access: Access::Roles(roles), ..open(call) }
}

const fn own(roles: &'static [Role], call: &'static str) -> Route {
    Route { access: Access::Own(roles), ..open(call) }
}

const fn ops(call: &'static str) -> Route {
    any(&[Ops], call)
}

const PARTIES: &[Role] = &[Rider, Driver, Ops];

#[rustfmt::skip]
pub const ROUTES: &[Route] = &[
    open("GET /healthz"),
    open("GET /readyz"),
    open("GET /openapi.json"),
    open("GET /docs"),
    open("GET /console"),
    open("GET /assets/{folder}/{file}"),
    open("GET /v1/quic"),
    open("GET /track/{secret}"),
    open("POST /track/{secret}"),
    open("GET /gbfs/{market}/gbfs.json"),
    open("GET /gbfs/{market}/system_information.json"),
    open("GET /gbfs/{market}/vehicle_types.json"),
    open("GET /gbfs/{market}/vehicle_status.json"),
    any(&Role::ALL, "POST /v1/tickets"),

    any(&[Driver], "POST /v1/drivers/me/locations").body(r#"{"lat": 52.521, "lng": 13.405}"#),
    any(&[Driver], "GET /v1/drivers/me/stream"),
    any(&[Fleet], "POST /v1/fleet/locations").body("[]"),
    any(&[Rider, Fleet, Ops], "GET /v1/nearby").query("lat=52.52&lng=13.405"),
    any(&[Fleet, Ops], "GET /v1/vehicles/within").query("zone=nowhere").absent(),
    any(&[Fleet, Ops], "POST /v1/vehicles/within").body(r#"{"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1]]]}"#),

    any(&[Rider, Driver], "PUT /v1/me/profile").body(r#"{"name": "A"}"#),
    any(&[Rider, Driver], "GET /v1/me/profile"),
    any(&[Rider], "POST /v1/quotes").body(r#"{"pickup": {"lat": 1, "lng": 1}, "dropoff": {"lat": 1, "lng": 1.1}}"#),
    own(&[Rider], "POST /v1/trips").body(r#"{"quote_id": "$quotes"}"#),
    any(&[Driver], "GET /v1/drivers/me/offers"),
    own(&[Driver], "POST /v1/offers/{id}/accept"),
    own(&[Driver], "POST /v1/offers/{id}/decline"),
    any(PARTIES, "GET /v1/trips"),
    own(PARTIES, "GET /v1/trips/{id}"),
    own(PARTIES, "GET /v1/trips/{id}/events"),
    own(&[Rider], "POST /v1/trips/{id}/dropoff").body(r#"{"quote_id": "$quotes"}"#),
    own(&[Driver], "POST /v1/trips/{id}/arriving"),
    own(&[Driver], "POST /v1/trips/{id}/arrived"),
    own(&[Driver], "POST /v1/trips/{id}/start"),
    own(PARTIES, "POST /v1/trips/{id}/complete"),
    own(PARTIES, "POST /v1/trips/{id}/cancel"),
    own(PARTIES, "GET /v1/trips/{id}/receipt"),

    any(&[Rider], "POST /v1/holds").body(r#"{"vehicle_id": "none"}"#),
    own(&[Rider], "GET /v1/holds/current").absent(),
    any(&[Rider], "DELETE /v1/holds/current"),
    any(&[Rider], "POST /v1/trips/unlock").body(r#"{"hold_id": "none"}"#),
    any(&[Driver, Fleet], "GET /v1/drivers/me/unlocks"),
    any(&[Driver, Fleet], "POST /v1/unlocks/{id}/ack"),

    any(&[Driver], "POST /v1/listings").body("$draft"),
    any(&[Driver], "POST /v1/listings/batch").body(r#"{"listings": [$draft]}"#),
    any(&[Driver], "GET /v1/drivers/me/listings"),
    any(&[Rider, Ops], "GET /v1/listings").query("lat=52.52&lng=13.405&starts_at=4100007200&ends_at=4100009000"),
    own(&[Driver, Ops], "GET /v1/listings/{id}"),
    own(&[Driver, Ops], "PATCH /v1/listings/{id}").body("{}"),
    any(&[Rider], "POST /v1/bookings").body("$reservation"),
    any(PARTIES, "GET /v1/bookings"),
    own(PARTIES, "GET /v1/bookings/{id}"),
    own(&[Rider], "POST /v1/bookings/{id}/confirm"),
    own(&[Driver], "POST /v1/bookings/{id}/accept"),
    own(&[Driver], "POST /v1/bookings/{id}/reject"),
    own(PARTIES, "POST /v1/bookings/{id}/cancel"),
    own(&[Driver, Ops], "DELETE /v1/listings/{id}"),

    ops("GET /metrics"),
    ops("POST /v1/admin/tokens").body(r#"{"role": "rider", "sub": "spare"}"#),
    ops("POST /v1/admin/revocations").body(r#"{"role": "rider", "sub": "spare"}"#),
    ops("GET /v1/admin/drivers/{id}"),
    ops("POST /v1/admin/drivers/{id}/block"),
    ops("POST /v1/admin/drivers/{id}/unblock"),
    ops("POST /v1/admin/drivers/{id}/link"),
    ops("POST /v1/admin/trips/{id}/assign").body(r#"{"driver_id": "car-77"}"#),
    ops("GET /v1/admin/trips/{id}/trail").query("reason=test"),
    ops("GET /v1/admin/events"),
    ops("GET /v1/admin/payments/failed"),
    ops("GET /v1/admin/payments/{id}").absent(),
    ops("POST /v1/admin/payments/{id}/retry").absent(),
    ops("POST /v1/admin/payments/{id}/write-off").absent(),
    ops("GET /v1/admin/dead-letters"),
    ops("POST /v1/admin/dead-letters/replay"),
    ops("POST /v1/admin/dead-letters/discard").body(r#"{"webhook": "crm"}"#),
    ops("GET /v1/admin/audit"),
    ops("GET /v1/admin/demand"),
    ops("GET /v1/admin/surge"),
    ops("POST /v1/admin/surge/overrides").body(r#"{"multiplier": 1.0}"#),
    ops("POST /v1/admin/surge/off"),
    ops("DELETE /v1/admin/surge/overrides"),
    ops("GET /v1/admin/zones"),
    ops("GET /v1/admin/console"),
    ops("GET /v1/admin/map").query("south=52&west=13&north=53&east=14"),
    ops("GET /v1/admin/trips/{id}/milestones"),
    ops("POST /v1/admin/demo/kill").body(r#"{"worker": "w1"}"#).absent(),
    ops("GET /v1/admin/ring"),
    ops("GET /v1/admin/ring/owner").query("driver=$drivers"),
    ops("POST /v1/admin/ring/changes").body(r#"{"change": {"resize": {"workers": 1}}, "dry_run": true}"#),
    ops("GET /v1/admin/config"),
    ops("PUT /v1/admin/config").body("$config"),
    ops("GET /v1/admin/usage"),
];
