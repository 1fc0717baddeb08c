//! The limits of `docs/limits.md`, tried at and past their values on real processes whose memory is
//! watched. One that is too large to reach quickly is set small.

mod connections;
mod load;
mod rig;
mod sizes;
#[path = "../support/mod.rs"]
mod support;
