//! The gateway: tokens, and the public HTTP, WebSocket and QUIC interfaces.
//!
//! It checks what callers send and hands it to the ring's router. It keeps no driver state, so any
//! gateway serves any caller. Each call is written once, in `pings` and `nearby`; `http` and
//! `stream` only translate to and from their wires.

mod alias;
mod cadence;
mod caller;
mod driver;
mod http;
mod json;
mod metrics;
mod nearby;
mod pings;
mod rate;
mod server;
mod shared;
mod stream;
mod tokens;

pub use server::{Gateway, GatewayConfig, PublicTls, StartError};
pub use tokens::Tokens;
