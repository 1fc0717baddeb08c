//! One market's dispatcher: what its parts share, and how it starts.

use std::{sync::Arc, time::Duration};

use hexhail_protocol::{Code, Name, Problem, Span, marketplace::MarketGauges, trip::RaiseEpoch};
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::sleep};

use super::{board::News, rounds, surge::Pricing, travel::Travel, zones::Zoning};
use crate::{claims::fence, worker::Shared};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Desk {
    pub worker: Arc<Shared>,
    pub market: Name,
    pub pricing: Pricing,
    pub zoning: Zoning,
    pub gauges: Mutex<MarketGauges>,
    /// Emptied before every round, so it holds no more than the store writes during one.
    news: mpsc::UnboundedSender<News>,
}

/// Is the market's dispatcher, until it is dropped.
pub(super) async fn dispatch(worker: Arc<Shared>, market: Name) {
    let (pricing, zoning) = loop {
        match load(&worker, &market).await {
            Ok(loaded) => break loaded,
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    };
    let (news, inbox) = mpsc::unbounded_channel();
    let gauges = Mutex::new(idle_gauges(&market));
    let desk = Arc::new(Desk { worker, market, pricing, zoning, gauges, news });
    desk.worker.desks.open(&desk);
    tokio::join!(rounds::run(&desk, inbox), desk.control_surge(), desk.call_rolls());
}

async fn load(worker: &Shared, market: &Name) -> Result<(Pricing, Zoning), Problem> {
    let epoch = tenure(worker, market)?;
    worker.ask_store(&RaiseEpoch { market: market.clone(), epoch }).await?;
    tokio::try_join!(Pricing::load(worker, market), Zoning::load(worker, market))
}

/// The epoch for a dispatcher's write, while the market is ours.
pub(super) fn tenure(worker: &Shared, market: &Name) -> Result<u64, Problem> {
    worker.with(|holdings| {
        let ours = holdings.owns(market, market.as_str());
        let epoch = (ours && holdings.is_admitted()).then(|| fence(holdings.view.ring.epoch));
        epoch.ok_or_else(|| Code::Unavailable.because("the market's dispatcher is moving"))
    })
}

pub(super) fn idle_gauges(market: &Name) -> MarketGauges {
    MarketGauges {
        market: market.clone(),
        matching: 0,
        oldest_unmatched: Span::ZERO,
        window: Span::ZERO,
        greedy: false,
        surge_variance: 0.0,
        routing_fallback: false,
        offers_made: 0,
        claims_lost: 0,
    }
}

impl Desk {
    pub fn tell(&self, news: News) {
        let _ = self.news.send(news);
    }

    pub fn is_closed(&self) -> bool {
        self.news.is_closed()
    }

    pub fn epoch(&self) -> Result<u64, Problem> {
        tenure(&self.worker, &self.market)
    }

    pub fn travel(&self) -> Arc<Travel> {
        self.worker.desks.travel(&self.market)
    }

    /// The settings have changed.
    pub fn reconfigure(&self) {
        self.tell(News::Settings);
        self.zoning.stir();
    }
}
