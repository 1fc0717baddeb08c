//! Feeding the surge controller with live demand and supply, and keeping it for a successor.

use std::sync::Arc;

use hexhail_dispatch::Surge;
use hexhail_protocol::{
    Name, Point, Problem, fare::Multiplier, marketplace::SurgeOrder, settings::Edition,
    surge::SurgeReport, worker::Among,
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::{board::needs_offer, checkpoint::Checkpoint, desk::Desk, quotes::hailed};
use crate::worker::Shared;

pub(super) struct Pricing {
    /// With the settings that it was made under.
    surge: Mutex<(Arc<Edition>, Surge)>,
    checkpoint: Checkpoint,
    /// Wakes the controller, which sleeps while there is no demand and no surge.
    stirred: Notify,
}

impl Pricing {
    pub async fn load(worker: &Shared, market: &Name) -> Result<Self, Problem> {
        let ((checkpoint, kept), edition) =
            (Checkpoint::load(worker, market, "surge").await?, worker.edition());
        let surge = Surge::resume(&edition.settings.surge, kept);
        Ok(Self { surge: Mutex::new((edition, surge)), checkpoint, stirred: Notify::new() })
    }
}

impl Desk {
    pub fn surge<T>(&self, work: impl FnOnce(&mut Surge) -> T) -> T {
        let (edition, (made_under, surge)) =
            (self.worker.edition(), &mut *self.pricing.surge.lock());
        if !Arc::ptr_eq(&edition, made_under) {
            if edition.settings.surge != made_under.settings.surge {
                *surge = Surge::resume(&edition.settings.surge, surge.checkpoint());
                self.pricing.checkpoint.note_change();
                self.pricing.stirred.notify_one();
            }
            *made_under = edition;
        }
        work(surge)
    }

    pub fn multiplier(&self, pickup: Point) -> Multiplier {
        self.surge(|surge| surge.multiplier(pickup, self.worker.now()))
    }

    pub fn count_request(&self, pickup: Point) {
        self.surge(|surge| surge.request(pickup));
        self.pricing.stirred.notify_one();
    }

    pub async fn order_surge(&self, order: SurgeOrder) -> Result<SurgeReport, Problem> {
        match order {
            SurgeOrder::Read => {}
            SurgeOrder::Override(new) => {
                self.surge(|surge| surge.overrule(new, self.worker.now()))?
            }
            SurgeOrder::ClearOverrides => self.surge(Surge::clear_overrides),
        }
        if order != SurgeOrder::Read {
            self.pricing.checkpoint.note_change();
            self.pricing.stirred.notify_one();
            self.save_surge().await?;
        }
        Ok(self.surge(|surge| surge.report(self.worker.now())))
    }

    async fn save_surge(&self) -> Result<(), Problem> {
        let json =
            || serde_json::to_string(&self.surge(|s| s.checkpoint())).expect("it has no maps");
        self.pricing.checkpoint.save(&self.worker, json).await
    }

    pub async fn control_surge(&self) {
        loop {
            sleep(self.worker.edition().settings.surge.interval.duration()).await;
            let edition = self.worker.edition();
            let products =
                hailed(&edition, &self.market).flat_map(|name| edition.product_code(name));
            let products: Vec<_> = products.collect();
            let waiting: Vec<_> = self.worker.desks.read(&self.market, |trips| {
                trips.filter(|trip| needs_offer(trip)).map(|trip| trip.quote.pickup).collect()
            });
            let survey = self.surge(|surge| surge.survey(waiting.iter().copied(), &products));
            let found = self.search(Among::Free, survey.searches()).await;
            if found.iter().all(|found| !found.partial) {
                let hits: Vec<_> = found.iter().map(|found| found.hits.len()).collect();
                if self.surge(|surge| surge.adjust(survey, &hits)) {
                    self.pricing.checkpoint.note_change();
                }
            }
            let saved = self.save_surge().await.is_ok();
            if saved && waiting.is_empty() && self.surge(|surge| surge.is_at_rest()) {
                self.pricing.stirred.notified().await;
            }
        }
    }
}
