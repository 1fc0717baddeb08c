//! The reasons for a car not showing that its owner cannot see: it is in, or of, another market.

use std::time::Duration;

use futures_util::future::join_all;
use hexhail_protocol::{Point, Problem, driver::DriverStatus, settings::Market};
use tokio::time::timeout;

use crate::shared::Shared;

/// Another market's silent worker must not hold up the answer about this one.
const PATIENCE: Duration = Duration::from_secs(1);

impl Shared {
    /// `status`, with a summary that says so if the driver and their market do not match.
    pub async fn with_whereabouts(&self, status: DriverStatus) -> Result<DriverStatus, Problem> {
        let (edition, atlas) = self.atlas().await?;
        let (markets, ours) = (&edition.settings.markets, &status.market);
        let summary = if status.duty.is_none() && status.claim.is_none() {
            let others = markets.iter().filter(|market| market.name != *ours);
            let heard = join_all(others.map(|market| self.heard_in(market, &status))).await;
            heard.into_iter().flatten().next().map(|Market { name, .. }| {
                format!("Not showing in market {ours}: the driver's pings go to market {name}.")
            })
        } else {
            let fix = status.last_fix.as_ref().filter(|_| status.listed);
            let point = fix.and_then(|fix| Point::new(fix.lat, fix.lng).ok());
            let place = point.and_then(|point| match atlas.market_at(point) {
                Some(at) if markets[at].name == *ours => None,
                Some(at) => Some(format!("in market {}", markets[at].name)),
                None => Some("outside every market".into()),
            });
            place.map(|place| {
                format!(
                    "Not showing where it is, {place}: only queries from market {ours} list it."
                )
            })
        };
        Ok(DriverStatus { summary: summary.unwrap_or(status.summary), ..status })
    }

    async fn heard_in<'a>(&self, market: &'a Market, of: &DriverStatus) -> Option<&'a Market> {
        let known = timeout(PATIENCE, self.router.sighting(&market.name, &of.id)).await;
        known.ok()?.ok()?.1.map(|_| market)
    }
}
