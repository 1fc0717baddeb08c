//! A market's parked vehicles, as the `data` of GBFS's `vehicle_status`.
//!
//! Anyone may ask, and listing reads every driver of the market. So callers share one listing, and
//! listings are spaced by what they cost. Each caller still gets one that began after they asked.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hexhail_protocol::{
    Code, Name, Problem,
    hold::{ListParked, Parked},
    settings::holds::Gbfs,
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::{Instant, sleep_until};

use crate::shared::Shared;

/// Listings start this many times their length apart, but no further than the next.
const SPACING: u32 = 20;
const SPACING_MAX: Duration = Duration::from_secs(3);

type Listing = Result<Arc<RawValue>, Problem>;

#[derive(Default)]
pub struct Feeds(Mutex<BTreeMap<Name, Arc<tokio::sync::Mutex<Feed>>>>);

#[derive(Default)]
struct Feed {
    /// With when it began.
    latest: Option<(Instant, Listing)>,
    /// When the last began, even if its caller hung up.
    tried: Option<Instant>,
    spacing: Duration,
}

#[derive(Serialize)]
struct Vehicle<'a> {
    vehicle_id: String,
    lat: f64,
    lon: f64,
    is_reserved: bool,
    is_disabled: bool,
    vehicle_type_id: Option<&'a Name>,
}

impl Shared {
    pub async fn vehicle_status(self: &Arc<Self>, market: &Name, gbfs: &Gbfs) -> Listing {
        let asked = Instant::now();
        let feed = Arc::clone(self.holds.feeds.0.lock().entry(market.clone()).or_default());
        let mut feed = feed.lock().await;
        if let Some((_, listing)) = feed.latest.as_ref().filter(|(begun, _)| *begun >= asked) {
            return listing.clone();
        }
        if let Some(tried) = feed.tried {
            sleep_until(tried + feed.spacing).await;
        }
        let begun = *feed.tried.insert(Instant::now());
        let listing = self.list_parked(market, gbfs).await;
        feed.spacing = (begun.elapsed() * SPACING).min(SPACING_MAX);
        feed.latest.insert((begun, listing)).1.clone()
    }

    async fn list_parked(self: &Arc<Self>, market: &Name, gbfs: &Gbfs) -> Listing {
        let edition = self.edition()?;
        let products = gbfs.products.keys().flat_map(|name| edition.product_code(name)).collect();
        let (call, mut parked) = (ListParked { market: market.clone(), products }, Vec::new());
        let (answers, partial) = self.router.ask_everyone(market, &call).await?;
        // A reader would take a vehicle that is missing for one that has been rented.
        if partial {
            return Err(Code::Unavailable.because("some vehicles are not known just now"));
        }
        for (_, answer) in answers {
            parked.extend(answer?);
        }
        let shared = Arc::clone(self);
        let render = move || {
            let mut aliases = shared.alias_key.for_public();
            let vehicle = |Parked { pick, point, product, reserved }| Vehicle {
                vehicle_id: aliases.of(&call.market, &pick.vehicle, pick.trips),
                lat: point.lat(),
                lon: point.lng(),
                is_reserved: reserved,
                is_disabled: false,
                vehicle_type_id: edition.product_name(product),
            };
            let mut vehicles: Vec<_> = parked.into_iter().map(vehicle).collect();
            // In any order of ours, a vehicle's place would give it away after its trip.
            vehicles.sort_unstable_by(|a, b| a.vehicle_id.cmp(&b.vehicle_id));
            to_raw_value(&BTreeMap::from([("vehicles", vehicles)])).expect("plain data").into()
        };
        tokio::task::spawn_blocking(render).await.map_err(|error| Code::Unavailable.because(error))
    }
}
