//! How much of a gateway one caller, or one kind of work, may take.

use std::{collections::HashMap, num::NonZeroU32, sync::Arc};

use hexhail_protocol::{Code, Name, Problem, auth::Role, id::Subject};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{backlog::Backlog, caller::Caller};

/// Messages up to this size are not counted, so large ones cannot starve pings.
pub const SMALL_BYTES: usize = 16 << 10;
/// Of all large messages together. One back end may have half, and so may all phones together.
const BUFFERED_BYTES_MAX: usize = 256 << 20;
/// Two bodies of the largest size.
const PHONE_BYTES_MAX: usize = 8 << 20;

/// The `[limits]` section.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsConfig {
    /// For each of HTTP, WebSocket, QUIC and event streams.
    connections: NonZeroU32,
    /// Of one rider or driver, whose dead streams count until they are noticed.
    streams_per_phone: NonZeroU32,
    /// Being priced at once. An accept waits behind them on the links, which carry 4,096 calls.
    quotes: NonZeroU32,
    /// One rider's searches of listings.
    pub(crate) searches_per_s: NonZeroU32,
}

impl Default for LimitsConfig {
    fn default() -> Self {
        let [connections, streams_per_phone, quotes, searches_per_s] =
            [100_000, 32, 1024, 100].map(|limit| NonZeroU32::new(limit).expect("it is not 0"));
        Self { connections, streams_per_phone, quotes, searches_per_s }
    }
}

pub struct Limits {
    pub config: LimitsConfig,
    pub batches: Backlog,
    quotes: Semaphore,
    streams: Arc<Mutex<Pool>>,
    bytes: Arc<Mutex<Pool>>,
}

impl Limits {
    pub fn new(config: LimitsConfig) -> Self {
        let quotes = Semaphore::new(config.quotes.get() as usize);
        let (batches, streams, bytes) = Default::default();
        Self { config, batches, quotes, streams, bytes }
    }

    /// `None` when the interface that `gauge` counts is full.
    pub fn seat(&self, gauge: &Gauge) -> Option<Seat> {
        let (taken, seat) = (gauge.inc(), Seat(gauge.clone()));
        (taken < self.config.connections.get().into()).then_some(seat)
    }

    /// Counts a WebSocket, QUIC connection or event stream against its caller.
    pub fn stream(&self, caller: &Caller) -> Result<Share, Problem> {
        let (most, setting) = match caller.is_phone() {
            true => (self.config.streams_per_phone.get(), "limits.streams_per_phone"),
            false => (self.config.connections.get().div_ceil(2), "half of limits.connections"),
        };
        Share::take(&self.streams, caller, 1, most as usize, usize::MAX).ok_or_else(|| {
            let detail = format!("one caller may have {most} streams open ({setting})");
            Code::RateLimited.because(detail)
        })
    }

    /// Counts `bytes` of a large message against its caller.
    pub fn buffer(&self, caller: &Caller, bytes: usize) -> Result<Share, Problem> {
        let (own_max, all_max) = match caller.is_phone() {
            true => (PHONE_BYTES_MAX, BUFFERED_BYTES_MAX / 2),
            false => (BUFFERED_BYTES_MAX / 2, BUFFERED_BYTES_MAX),
        };
        Share::take(&self.bytes, caller, bytes, own_max, all_max)
            .ok_or_else(|| Code::Overloaded.because("too many large messages are under way"))
    }

    pub fn quote(&self) -> Result<SemaphorePermit<'_>, Problem> {
        let busy = |_| Code::Overloaded.because("too many quotes are under way (limits.quotes)");
        self.quotes.try_acquire().map_err(busy)
    }
}

/// One open connection, counted until this is dropped.
pub struct Seat(Gauge);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.dec();
    }
}

type Holder = (Role, Option<Name>, Subject);

/// Who has how much of one thing. A caller who has none is forgotten.
#[derive(Default)]
struct Pool {
    total: usize,
    held: HashMap<Holder, usize>,
}

/// Part of a pool, until this is dropped.
pub struct Share {
    pool: Arc<Mutex<Pool>>,
    holder: Holder,
    amount: usize,
}

impl Share {
    fn take(
        pool: &Arc<Mutex<Pool>>,
        caller: &Caller,
        amount: usize,
        own_max: usize,
        all_max: usize,
    ) -> Option<Self> {
        let holder = (caller.role, caller.market.clone(), caller.sub.clone());
        let Pool { total, held } = &mut *pool.lock();
        let own = held.get(&holder).unwrap_or(&0) + amount;
        (own <= own_max && *total + amount <= all_max).then(|| {
            *total += amount;
            held.insert(holder.clone(), own);
            Self { pool: Arc::clone(pool), holder, amount }
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let Pool { total, held } = &mut *self.pool.lock();
        *total -= self.amount;
        match held.get_mut(&self.holder) {
            Some(own) if *own > self.amount => *own -= self.amount,
            _ => drop(held.remove(&self.holder)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caller::tests::caller;

    #[test]
    fn neither_all_phones_nor_one_back_end_can_take_every_buffer() {
        let limits = Limits::new(LimitsConfig::default());
        let grab = |role, sub: &str| {
            let caller = Caller { sub: sub.parse().unwrap(), ..caller(role) };
            std::iter::from_fn(|| limits.buffer(&caller, 1 << 20).ok()).collect::<Vec<_>>()
        };
        let phones: Vec<_> = (0..20).map(|n| grab(Role::Rider, &n.to_string())).collect();
        assert_eq!([0, 15, 16].map(|n| phones[n].len()), [8, 8, 0]);
        let fleet = grab(Role::Fleet, "a");
        assert_eq!((fleet.len(), grab(Role::Fleet, "b").len()), (128, 0));
        drop(phones);
        assert_eq!((grab(Role::Fleet, "a").len(), grab(Role::Fleet, "b").len()), (0, 128));
        drop(fleet);
        let pool = limits.bytes.lock();
        assert_eq!((pool.total, pool.held.len()), (0, 0));
    }
}
