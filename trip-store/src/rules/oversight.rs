//! What ops watch: the audit log, and counts of what waits.

use std::collections::BTreeMap;

use hexhail_protocol::{Name, oversight::*, payment::PaymentStatus};

use super::{Class, Command, trails::awaits_pickup};
use crate::books::{Books, Halt};

impl Command for SaveAudit {
    type Output = ();
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<(), Halt> {
        if books.get::<AuditEntry>(&self.0.id)?.is_none_or(|old| old.status.is_none()) {
            books.put(self.0.clone());
        }
        Ok(())
    }
}

impl Command for ReadBacklog {
    type Output = Vec<(Name, Backlog)>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        let live = books.live();
        let mut all: BTreeMap<_, _> =
            live.markets.keys().map(|m| (m, Backlog::default())).collect();
        for payment in live.payments.values() {
            let backlog = all.entry(&payment.market).or_default();
            backlog.payments_due += u64::from(payment.due_at.is_some());
            backlog.payments_failed += u64::from(payment.status == PaymentStatus::Failed);
        }
        let cursors = live.webhook_cursors.values();
        for cursor in cursors.filter(|cursor| books.duties.webhooks.contains(&cursor.webhook)) {
            let behind = books.market(&cursor.market).seq.saturating_sub(cursor.seq);
            all.entry(&cursor.market).or_default().events_undelivered += behind;
        }
        for letter in live.dead_letters.values() {
            all.entry(&letter.market).or_default().dead_letters += 1;
        }
        for trail in live.trails.values().filter(|trail| trail.silent) {
            let awaited = live.trips.get(&trail.trip).is_some_and(|trip| awaits_pickup(trip));
            all.entry(trail.trip.market()).or_default().silent_cars += u64::from(awaited);
        }
        Ok(all.into_iter().map(|(market, backlog)| (market.clone(), backlog)).collect())
    }
}
