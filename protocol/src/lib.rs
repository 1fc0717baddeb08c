//! What every part of Hexhail agrees on: validated domain and settings types, the messages, their
//! one codec, and the QUIC link that carries them. It decides nothing.

pub mod access;
pub mod admin;
pub mod aside;
pub mod auth;
pub mod booking;
pub mod codec;
pub mod driver;
pub mod fare;
pub mod feed;
pub mod geo;
pub mod hold;
pub mod id;
pub mod keeper;
pub mod link;
pub mod marketplace;
pub mod nearby;
pub mod oversight;
pub mod packed;
pub mod payment;
pub mod ping;
pub mod problem;
pub mod public;
pub mod ride;
pub mod ring;
pub mod settings;
pub mod store;
pub mod surge;
pub mod table;
pub mod time;
pub mod trail;
pub mod trip;
pub mod vitals;
pub mod within;
pub mod worker;

pub use geo::Point;
pub use id::{DriverId, Name};
pub use problem::{Code, Problem};
pub use time::{Span, Timestamp};
