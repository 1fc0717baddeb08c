//! The Rust SDK for Hexhail.
