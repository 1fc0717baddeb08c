//! Hexhail's H3 index of moving points, and polygon areas.
