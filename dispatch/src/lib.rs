//! Hexhail's marketplace logic: matching, costs, fares, surge and queues.
