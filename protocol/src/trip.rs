//! Quotes, trips, offers and their events.
