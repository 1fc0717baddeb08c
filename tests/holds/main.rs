//! Holds, unlocks and the GBFS feed, through the binary and two gateways.
//!
//! Those that need PostgreSQL or the GBFS validator are ignored unless asked for:
//! `cargo test --test holds -- --include-ignored`.

#[path = "../support/city.rs"]
#[allow(dead_code, reason = "it also has the calls of a hailed ride")]
mod city;
mod faults;
mod gbfs;
mod races;
mod rack;
mod rides;
#[path = "../support/mod.rs"]
mod support;
