//! A payment vendor that keeps count of the money, and loses, delays and repeats what it is sent.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::BoxFuture;
use hexhail_protocol::payment::{Intent, Payment, PaymentId};
use hexhail_trip_store::{Order, Outcome, Vendor};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::network::Network;

/// A card whose name starts with this is declined.
pub const EMPTY_CARD: &str = "pm_empty";
pub const GOOD_CARD: &str = "pm_good";

#[derive(Clone)]
pub struct Bank {
    network: Arc<Network>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// An intent's id is its place here.
    intents: Vec<Entry>,
    /// The chance of each kind of mishap.
    trouble: f64,
}

struct Entry {
    payment: PaymentId,
    amount: u64,
    card_pays: bool,
    stage: Stage,
    refunded: u64,
    /// What had been refunded when a write-off first asked.
    refunded_by_then: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Open,
    Held,
    Taken(u64),
    Released,
}

/// What has been done to a card for one payment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    pub held: u64,
    pub taken: u64,
    pub refunded: u64,
    /// The part of that which was still on its way when a write-off asked.
    pub refunded_too_late: u64,
    pub charges: u64,
}

impl Bank {
    pub fn new(network: &Arc<Network>) -> Self {
        Self { network: Arc::clone(network), state: Arc::default() }
    }

    pub fn set_trouble(&self, chance: f64) {
        self.state.lock().trouble = chance;
    }

    pub fn accounts(&self) -> BTreeMap<PaymentId, Account> {
        let mut accounts = BTreeMap::<_, Account>::new();
        for entry in &self.state.lock().intents {
            let account = accounts.entry(entry.payment.clone()).or_default();
            account.refunded += entry.refunded;
            account.refunded_too_late += entry.refunded_by_then.map_or(0, |it| entry.refunded - it);
            match entry.stage {
                Stage::Held => account.held += entry.amount,
                Stage::Taken(sum) => {
                    (account.taken, account.charges) = (account.taken + sum, account.charges + 1)
                }
                Stage::Open | Stage::Released => {}
            }
        }
        accounts
    }

    fn troubled(&self) -> bool {
        self.network.chance(self.state.lock().trouble)
    }

    /// It keeps no idempotency keys, as if each had been forgotten.
    fn obey(&self, payment: &Payment, order: Order) -> Outcome {
        let hold_ran_out = self.troubled() && self.network.chance(0.3);
        let intents = &mut self.state.lock().intents;
        let id = match &order {
            &Order::Open { amount } => {
                let card_pays = !payment.method.as_str().starts_with(EMPTY_CARD);
                let (id, payment) = (intents.len().to_string(), payment.id.clone());
                let (stage, refunded, refunded_by_then) = (Stage::Open, 0, None);
                intents.push(Entry {
                    payment,
                    amount,
                    card_pays,
                    stage,
                    refunded,
                    refunded_by_then,
                });
                return Outcome::Opened(Intent { id, amount, authorized: false });
            }
            Order::Authorize(it) | Order::Capture { intent: it, .. } | Order::Release(it) => &it.id,
            Order::Refund { intent, .. } => intent,
        };
        let entry = &mut intents[id.parse::<usize>().unwrap()];
        assert_eq!(entry.payment, payment.id, "an order names another payment's intent");
        entry.stage = match (&order, entry.stage) {
            (Order::Refund { intent, total }, stage) => {
                assert!(
                    matches!(stage, Stage::Taken(sum) if *total <= sum),
                    "{order:?} is too much"
                );
                entry.refunded = entry.refunded.max(*total);
                if *total == 0 {
                    entry.refunded_by_then.get_or_insert(entry.refunded);
                }
                return Outcome::Refunded { intent: intent.clone(), total: entry.refunded };
            }
            (Order::Authorize(_), Stage::Open) if entry.card_pays => Stage::Held,
            (Order::Capture { .. }, Stage::Held) if hold_ran_out => Stage::Released,
            (Order::Capture { amount, .. }, Stage::Held) => {
                assert!(*amount <= entry.amount, "{order:?} is more than is held");
                Stage::Taken(*amount)
            }
            (Order::Release(_), Stage::Open | Stage::Held) => Stage::Released,
            (_, stage) => stage,
        };
        match (order, entry.stage) {
            (_, Stage::Taken(sum)) => Outcome::Captured(sum),
            (_, Stage::Held) => Outcome::Authorized,
            (Order::Authorize(_), _) | (_, Stage::Open) => Outcome::Declined("declined".into()),
            (_, Stage::Released) => Outcome::Released,
        }
    }

    async fn deliver(self, payment: Payment, order: Order, late: bool) -> Option<Outcome> {
        sleep(self.network.millis(if late { 100..4000 } else { 5..60 })).await;
        (!self.troubled()).then(|| self.obey(&payment, order))
    }
}

impl Vendor for Bank {
    fn carry_out<'a>(&'a self, payment: &'a Payment, order: Order) -> BoxFuture<'a, Outcome> {
        // An order travels on when its sender gives up or dies.
        let send = |late| tokio::spawn(self.clone().deliver(payment.clone(), order.clone(), late));
        if self.troubled() {
            send(true);
        }
        let delivery = send(self.troubled());
        Box::pin(async move {
            let answer = tokio::time::timeout(self.network.millis(500..1500), delivery).await;
            sleep(self.network.millis(5..60)).await;
            match answer {
                Ok(Ok(Some(outcome))) if !self.troubled() => outcome,
                // Even an error does not say that nothing was done.
                Ok(_) if self.network.chance(0.3) => Outcome::Error("500".into()),
                _ => Outcome::Unknown("no answer".into()),
            }
        })
    }
}
