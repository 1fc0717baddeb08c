//! Hexhail's placement, membership and routing.
