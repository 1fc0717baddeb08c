//! Hexhail's H3 index of moving points, and polygon areas. It does no I/O.

mod area;
mod atlas;

pub use area::{Area, BadArea, BadRing, Bounds, CORNERS_MAX};
pub use atlas::Atlas;
