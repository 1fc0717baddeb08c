//! Connections that stay open: one session logic, on a WebSocket or on QUIC.

pub mod quic;
mod session;
mod switchboard;
pub mod websocket;

pub use switchboard::{Switchboard, follow_cluster};
