//! Connections that stay open: one session logic, on a WebSocket or on QUIC.

mod news;
pub mod quic;
mod session;
mod switchboard;
pub mod websocket;

pub use switchboard::{Notice, Switchboard, follow_cluster};
