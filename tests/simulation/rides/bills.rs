//! What each rider should end up having paid, held against the vendor's own count.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hexhail_dispatch::fare;
use hexhail_protocol::{Code, payment::*, trip::*};
use tokio::time::{sleep, timeout};

use super::app::{App, persist};
use crate::{
    vendor::{EMPTY_CARD, GOOD_CARD},
    world::World,
};

#[derive(Clone, Copy, Debug)]
pub struct Bill {
    pub owed: u64,
    /// What may have been taken on the way. More than is owed must have been given back.
    pub most: u64,
    written_off: bool,
}

impl Bill {
    pub fn new(owed: u64, most: u64) -> Self {
        Self { owed, most, written_off: false }
    }
}

pub type Bills = BTreeMap<PaymentId, Bill>;

/// The same `token` gives the same card, so that a retry has the same body.
pub fn card(token: u128) -> PaymentMethod {
    let kind = if token.is_multiple_of(12) { EMPTY_CARD } else { GOOD_CARD };
    format!("{kind}_{:x}", token as u32).parse().unwrap()
}

/// Prices an ended trip by the quote that its rider was first told.
pub fn of_trip(quote: &Quote, trip: &Trip) -> (PaymentId, Bill) {
    let lasted = |from: Option<_>| from.map(|from| trip.ended_at.unwrap().since(from));
    let (tariff, amount) = (&quote.tariff, quote.amount);
    let owed = match &trip.cancellation {
        Some(Cancellation { by: Party::Rider, .. }) => {
            fare::cancellation_fee(tariff, amount, lasted(trip.accepted_at))
        }
        _ if trip.status == TripStatus::Completed => {
            let (quoted, ridden_m) = ((!quote.self_service).then_some(amount), trip.metered_m);
            fare::final_amount(
                tariff,
                quoted,
                ridden_m.unwrap_or(0),
                lasted(trip.started_at).unwrap(),
            )
        }
        _ => 0,
    };
    let told = trip.final_amount.or(trip.cancellation.as_ref().map(|it| it.fee)).unwrap_or(0);
    assert_eq!(told, owed, "not priced by its frozen tariff: {trip:?}");
    ((&trip.id).into(), Bill::new(owed, owed))
}

/// Works the queue of failed payments, as ops do.
pub async fn mend(app: Arc<App>) {
    let network = &app.world.network;
    loop {
        sleep(network.millis(1000..3000)).await;
        let list = ListFailed { market: app.market.clone(), after: None, limit: 100 };
        for failed in app.store(list).await.unwrap_or_default() {
            let (market, id) = (app.market.clone(), failed.id.clone());
            let remedy = match network.below(6) {
                0 => Remedy::WriteOff,
                1 | 2 => Remedy::Retry(None),
                _ => Remedy::Retry(Some(GOOD_CARD.parse().unwrap())),
            };
            if matches!(remedy, Remedy::WriteOff) {
                app.judge.lock().written_off.insert(id.clone());
            }
            let operator = "ops".parse().unwrap();
            let _ = app.store(MendPayment { market, id, operator, remedy }).await;
        }
    }
}

/// Waits until the store has no more to do for a bill. Gives what it says has been paid.
async fn settled(app: &App, id: &PaymentId) -> Option<Arc<Payment>> {
    loop {
        let get = || app.store(GetPayment { market: app.market.clone(), id: id.clone() });
        match persist(get).await {
            Ok(it) if it.due_at.is_some() || it.status == PaymentStatus::Failed => {}
            Ok(payment) => return Some(payment),
            Err(problem) if problem.code == Code::NotFound => return None,
            Err(problem) => panic!("{problem}"),
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// Once the payments of a market have settled, gives its bills less what ops wrote off.
pub async fn settle(app: &App, mut bills: Bills) -> Bills {
    for (id, bill) in &mut bills {
        let payment = timeout(Duration::from_secs(60), settled(app, id)).await;
        let payment = payment.unwrap_or_else(|_| panic!("the payment {id} is stuck"));
        let paid = payment.as_ref().map_or(0, |payment| payment.paid());
        if payment.as_ref().is_some_and(|it| it.status == PaymentStatus::WrittenOff) {
            assert!(app.judge.lock().written_off.contains(id), "nobody wrote off {id}");
            (bill.owed, bill.written_off) = (paid, true);
        }
        assert_eq!(paid, bill.owed, "the wrong sum was collected: {payment:?}");
    }
    bills
}

/// `bills` are those of every market.
pub fn audit(world: &World, bills: &Bills) {
    let mut accounts = world.bank.accounts();
    for (id, bill) in bills {
        let account = accounts.remove(id).unwrap_or_default();
        assert!(account.taken <= bill.most, "{id} was charged twice: {account:?}, {bill:?}");
        // Nothing can call back a refund that the vendor has yet to receive.
        let kept = account.taken - account.refunded;
        let fair = kept..=kept + if bill.written_off { account.refunded_too_late } else { 0 };
        assert!(fair.contains(&bill.owed), "{id} has {account:?}, {bill:?}");
        assert_eq!(account.held, 0, "the card of {id} still holds money");
        world.count("charges", account.charges);
        world.count("refunds", u64::from(account.refunded > 0));
    }
    assert!(accounts.is_empty(), "these are for nothing that a rider knows of: {accounts:?}");
}
