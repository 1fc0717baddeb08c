//! Who may do what, on real processes.

mod identity;
mod privacy;
mod revocation;
mod routes;
mod scene;
#[path = "../support/mod.rs"]
mod support;
mod trackers;
mod walk;
