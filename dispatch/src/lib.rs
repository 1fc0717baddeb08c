//! Hexhail's marketplace logic: matching, costs, fares, surge and queues. It does no I/O.

pub mod fare;
