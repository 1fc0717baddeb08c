//! Pricing a ride.

use std::sync::Arc;

use hexhail_dispatch::{Leg, fare};
use hexhail_protocol::{
    Code, Name, Point, Problem, Span,
    marketplace::MakeQuote,
    nearby::Search,
    ping::Vehicle,
    settings::{Edition, Product},
    trip::{EstimateQuality, Quote, SaveQuote},
    worker::Among,
};

use super::{board::whole_seconds, desk::Desk, travel::Travel};

/// How many of the nearest cars are timed for a quote, where the roads are known.
const CARS_TIMED: u16 = 4;

/// The market's products that take offers, its default first.
pub(super) fn hailed<'a>(edition: &'a Edition, market: &Name) -> impl Iterator<Item = &'a Name> {
    let market = edition.settings.market(market.as_str());
    let on_offer = move |p: &&Product| !p.self_service && market.is_some_and(|m| m.offers(&p.name));
    edition.settings.products.iter().filter(on_offer).map(|product| &product.name)
}

fn choose(edition: &Edition, market: &Name, asked: Option<&Name>) -> Result<Name, Problem> {
    let chosen =
        hailed(edition, market).find(|product| asked.is_none_or(|asked| asked == *product));
    chosen.cloned().ok_or_else(|| {
        let known = hailed(edition, market).map(Name::as_str).collect::<Vec<_>>().join(", ");
        Code::Invalid.because(match asked {
            Some(asked) if !known.is_empty() => {
                format!("product: {asked:?} is not one of those that can be hailed here: {known}")
            }
            _ => "product: none can be hailed here".into(),
        })
    })
}

impl Desk {
    pub async fn quote(&self, call: MakeQuote) -> Result<Arc<Quote>, Problem> {
        let MakeQuote { id, rider, pickup, dropoff, product, tags } = call;
        let (edition, now, travel) = (self.worker.edition(), self.worker.now(), self.travel());
        let product = choose(&edition, &self.market, product.as_ref())?;
        let wants =
            Vehicle { product: edition.product_code(&product)?, tags: edition.tag_set(&tags)? };
        let (estimate, pickup_eta) = tokio::join!(
            travel.route(pickup, dropoff, now),
            self.pickup_eta(&edition, &travel, pickup, wants),
        );
        let estimate = estimate?;
        let tariff = fare::tariff(&edition, &self.market, &product, self.multiplier(pickup));
        // The meter counts whole seconds too, so the stored inputs give the price exactly.
        let (estimate_m, estimate_s) = (estimate.distance_m, whole_seconds(estimate.time));
        let quote = Quote {
            id,
            rider,
            pickup,
            dropoff,
            product,
            tags: edition.tag_names(wants.tags),
            amount: fare::quote_amount(&tariff, estimate_m, Span::from_secs(estimate_s.into())),
            tariff,
            estimate_m,
            estimate_s,
            estimate_quality: if estimate.routed {
                EstimateQuality::Routed
            } else {
                EstimateQuality::Rough
            },
            pickup_eta_s: pickup_eta.map(whole_seconds),
            self_service: false,
        };
        self.worker.ask_store(&SaveQuote(Arc::new(quote))).await
    }

    async fn pickup_eta(
        &self,
        edition: &Edition,
        travel: &Travel,
        pickup: Point,
        Vehicle { product, tags }: Vehicle,
    ) -> Option<Span> {
        let settings = &edition.settings.dispatch;
        let limit = if travel.knows_roads() { CARS_TIMED } else { 1 };
        let (radius_mm, product) = (settings.max_radius_m * 1000, Some(product));
        let search = Search { centre: pickup, radius_mm, limit, product, tags };
        let hits = self.search(Among::Free, &[search]).await.pop()?.hits;
        let leg = |from| Leg { from, to: pickup, limit: settings.max_reach };
        let legs: Vec<_> = hits.iter().map(|hit| leg(hit.point)).collect();
        travel.pickups(&legs, self.worker.now()).await.into_iter().flatten().min()
    }
}
