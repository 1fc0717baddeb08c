//! Providers' listings, the bookings made of them, and the store's calls about both.
//!
//! The records are stored as JSON under their field names, which every later version must read.

mod calls;
mod records;
mod views;
mod window;

pub use self::{calls::*, records::*, views::*, window::*};
pub use crate::trip::{BookingId, ListingId};

pub const LISTINGS_PER_CALL_MAX: usize = 100;
pub const LISTINGS_PER_PROVIDER_MAX: usize = 1000;
/// Of one provider's that share an instant, since a booking cuts each of them in two in the index.
pub const LISTINGS_AT_ONCE_MAX: usize = 64;
/// That have not ended, for one provider or one rider.
pub const BOOKINGS_PER_PERSON_MAX: usize = 500;
/// With the longest booking, it keeps a price within [`crate::fare::AMOUNT_MAX`].
pub const HOURLY_RATE_MAX: u64 = 1_000_000_000_000;
