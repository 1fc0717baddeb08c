//! Hexhail's geo worker: a slice of the drivers, in RAM.

pub mod slice;
