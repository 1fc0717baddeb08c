//! A driver's offers.

use axum::Json;
use hexhail_protocol::{
    Problem,
    marketplace::AnswerOffer,
    ride::{OfferEnd, OfferList, OfferView, TripView},
    trip::{Answered, GetDriver, OfferId},
};
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Driver, Id},
};
use crate::{caller::Caller, shared::Shared};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(offers)).routes(routes!(accept)).routes(routes!(decline))
}

/// Show the driver's open offer
#[utoipa::path(
    get, path = "/v1/drivers/me/offers", tag = "offers",
    responses((status = 200, description = "At most one.", body = OfferList))
)]
async fn offers(shared: State, Auth(driver, _): Auth<Driver>) -> Answer<Json<OfferList>> {
    let market = driver.market(&shared.edition()?.settings)?.name.clone();
    // From the store and not the board, so that an answered offer is never shown again.
    let state = shared.store(&GetDriver { market, driver: driver.sub.into() }).await?;
    let offers = state.offer.iter().map(|offer| OfferView::new(offer, state.now)).collect();
    Ok(Json(OfferList { offers }))
}

async fn answer(
    shared: &Shared,
    driver: &Caller,
    offer: OfferId,
    accept: bool,
) -> Result<Answered, Problem> {
    shared.actor_on(driver, "offer", offer.market())?;
    if accept {
        shared.restrictions.require_unblocked(offer.market(), driver.sub.as_str())?;
    }
    shared.owner(&AnswerOffer { offer, driver: driver.sub.clone().into(), accept }).await
}

/// Accept an offer
#[utoipa::path(
    post, path = "/v1/offers/{id}/accept", tag = "offers", params(("id" = String, Path)),
    responses((status = 200, description = "The trip, also on a retry.", body = TripView))
)]
async fn accept(shared: State, driver: Auth<Driver>, id: Id<OfferId>) -> Answer<Json<TripView>> {
    let Answered { trip, .. } = answer(&shared, &driver.0, id.0, true).await?;
    Ok(Json(shared.view(&trip, &driver.0.actor()?).await))
}

/// Decline an offer
#[utoipa::path(
    post, path = "/v1/offers/{id}/decline", tag = "offers", params(("id" = String, Path)),
    responses((status = 200, description = "It is declined, also on a retry.", body = OfferEnd))
)]
async fn decline(shared: State, driver: Auth<Driver>, id: Id<OfferId>) -> Answer<Json<OfferEnd>> {
    let Answered { offer, .. } = answer(&shared, &driver.0, id.0, false).await?;
    Ok(Json(OfferEnd { id: offer.id.clone(), status: offer.status }))
}
