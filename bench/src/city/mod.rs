//! Replays ride requests in simulated time, and compares dispatch policies.
