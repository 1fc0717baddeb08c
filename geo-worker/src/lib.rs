//! The geo worker: its share of every market's drivers, in RAM only.
//!
//! A [`slice`] holds one market's positions and `holdings` keeps the slices in step with the ring.
//! Neither does I/O. The rest is the thin layer that answers calls, beats and hands over.

mod calls;
mod handoff;
mod holdings;
mod pulse;
pub mod slice;
mod worker;

pub use worker::{Worker, WorkerConfig};
