//! Listings and bookings, through the binary and two gateways.
//!
//! Those on PostgreSQL start a server of their own, and are ignored unless asked for:
//! `cargo test --test bookings -- --include-ignored`.

mod agency;
mod booking;
mod charging;
#[allow(dead_code, reason = "the trips' tests use the rest")]
#[path = "../support/city.rs"]
mod city;
mod listing;
#[path = "../support/mod.rs"]
mod support;
