//! Quotes, trips, offers and their events, and the store's calls about them.
//!
//! The records are stored as JSON under their field names, which every later version must read:
//! a new field needs a default, and no field or variant may be renamed.

mod calls;
mod event;
mod feed;
mod ids;
mod moves;
mod profile;
mod records;

pub use self::{calls::*, event::*, feed::*, ids::*, moves::*, profile::*, records::*};
pub use crate::payment::{PaymentMethod, PaymentStatus};
