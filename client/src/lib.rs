//! The Rust SDK: a gateway's calls, and the connections that stay open to one. It owns
//! finding a gateway that answers and reconnecting; what a call means is the cluster's to say.
//!
//! - [`Client`] makes the HTTP calls, and opens the rest.
//! - [`Feed`] is a back end's batched, pipelined QUIC connection.
//! - [`DriverStream`] is a phone's stream, which looks after itself.
//! - [`TripFollower`] follows one trip and its car.
//! - [`Connection`] is one bare QUIC or WebSocket connection, which never reconnects.

mod access;
mod admin;
mod backoff;
mod bookings;
mod client;
mod connection;
mod driver;
mod error;
mod feed;
mod follow;
mod gateway;
mod holds;
mod oversight;
mod positions;
mod quic;
mod repeat;
mod trips;
mod websocket;
mod within;

pub use bookings::{BookingQuery, ListingQuery};
pub use client::{Builder, Client};
pub use connection::{Connection, Transport};
pub use driver::{DriverStream, Event};
pub use error::Error;
pub use feed::Feed;
pub use follow::{TripEvent, TripFollower};
pub use hexhail_protocol as protocol;
pub use positions::PingReceipt;
pub use trips::TripQuery;
pub use within::VehicleQuery;
