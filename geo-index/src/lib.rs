//! Hexhail's H3 index of moving points, and polygon areas. It does no I/O, and knows nothing of
//! drivers: a point is a number, a place, some bits to filter by and a time.

mod area;
mod atlas;
mod column;
mod ruler;
mod tree;

pub use area::{Area, BadArea, BadRing, Bounds};
pub use atlas::Atlas;
pub use column::{Column, column, shrink};
pub use ruler::Ruler;
pub use tree::{CellTree, Patch, Probe, Shortlist};
