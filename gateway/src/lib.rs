//! The gateway: tokens, and the public HTTP, WebSocket and QUIC interfaces.
//!
//! It checks what callers send and hands it to the ring's router. It keeps nothing of its own, so
//! any gateway serves any caller: the `board` is a copy of the store's offers and trips, for pushing
//! them. A call that several interfaces have is written once, in `pings` and `nearby`.

mod access;
mod alias;
mod backlog;
mod board;
mod cadence;
mod caller;
mod driver;
mod gather;
mod gauges;
mod holds;
mod http;
mod hush;
mod identity;
mod json;
mod limits;
mod map;
mod metrics;
mod nearby;
mod ping_log;
mod pings;
mod rate;
mod searches;
mod server;
mod shared;
mod stream;
mod tokens;
mod tracker;
mod trips;
mod turns;
mod web;
mod whereabouts;
mod within;

pub use identity::IdentityConfig;
pub use limits::LimitsConfig;
pub use ping_log::PingLogConfig;
pub use server::{Gateway, GatewayConfig, PublicTls, StartError};
pub use tokens::{KEY_BYTES_MIN, Tokens};
pub use web::{Demo, WebConfig};

/// What reads callers' text, for the fuzz targets.
#[doc(hidden)]
pub mod readers {
    pub use crate::{
        json::{check_ping, entries, fleet_ping, ping, up},
        tracker::read as tracker,
    };
}
