//! Hexhail's stateless gateway: auth and the public interfaces.
