//! The geo worker: its share of every market's drivers, in RAM only.
//!
//! A [`slice`] holds one market's positions and `holdings` keeps the slices in step with the ring.
//! `claims` puts competing wishes for a driver in order. None of them does I/O. The rest answers
//! calls, beats, hands over, follows the store's log, and runs the `dispatcher` of each market whose
//! name this worker owns. Whom to match and what to charge is `hexhail-dispatch`'s business.

mod calls;
mod census;
mod claims;
mod dispatcher;
mod follow;
mod handoff;
mod holdings;
mod lookout;
mod pulse;
pub mod slice;
mod trails;
mod vitals;
mod windows;
mod worker;

pub use worker::{Worker, WorkerConfig};
