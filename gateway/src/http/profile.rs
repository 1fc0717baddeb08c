//! What the other party of a trip sees of the caller.

use std::sync::Arc;

use axum::Json;
use hexhail_protocol::{
    Problem,
    auth::Role,
    trip::{GetProfile, Person, Profile, SaveProfile},
};
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Text, Traveller},
};
use crate::{caller::Caller, json, shared::Shared, trips::not_found};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(show_profile, save_profile))
}

fn person(shared: &Shared, caller: Caller) -> Result<Person, Problem> {
    if caller.role == Role::Rider {
        return Ok(Person::Rider(caller.sub.into()));
    }
    let market = caller.market(&shared.edition()?.settings)?.name.clone();
    Ok(Person::Driver(market, caller.sub.into()))
}

/// Show the caller's profile
#[utoipa::path(
    get, path = "/v1/me/profile", tag = "trips",
    responses((status = 200, description = "As it was last set.", body = Profile))
)]
async fn show_profile(shared: State, caller: Auth<Traveller>) -> Answer<Json<Arc<Profile>>> {
    let profile = shared.store(&GetProfile(person(&shared, caller.0)?)).await?;
    Ok(Json(profile.ok_or_else(|| not_found("profile"))?))
}

/// Set what the other party of later trips sees
#[utoipa::path(
    put, path = "/v1/me/profile", tag = "trips", request_body = Profile,
    responses((status = 200, description = "As it is now.", body = Profile))
)]
async fn save_profile(
    shared: State,
    caller: Auth<Traveller>,
    Text(body): Text,
) -> Answer<Json<Arc<Profile>>> {
    let call = SaveProfile { of: person(&shared, caller.0)?, profile: json::parse(&body)? };
    // The store checks too, but should not be sent megabytes to refuse.
    call.profile.validate()?;
    shared.store(&call).await?;
    Ok(Json(call.profile))
}
