//! Hexhail's durable store of trips and of the cluster record.
