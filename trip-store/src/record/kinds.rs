//! How each kind is kept, and the kinds that only the store knows.

use std::sync::Arc;

use hexhail_protocol::{DriverId, Name, Timestamp, id::RiderId, trip::*};
use serde::{Deserialize, Serialize};

use super::{Held, Stored};

/// The items of a [`Stored`] that follow from the names of its key's fields.
macro_rules! key {
    ($($field:ident: $type:ty),+; $held:ident; |$this:pat_param| $market:expr) => {
        #[allow(unused_parens, reason = "a key of one field is no tuple")]
        type Id = ($($type),+);
        const KEY: &'static [&'static str] = &[$(stringify!($field)),+];
        const HELD: Held = Held::$held;

        fn id(&self) -> Self::Id {
            ($(self.$field.clone()),+)
        }

        fn market(&self) -> Option<&Name> {
            let $this = self;
            $market
        }
    };
}
pub(super) use key;

/// One part of the cluster record, which only the ring's keeper reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterEntry {
    pub name: Name,
    pub value: String,
}

impl Stored for ClusterEntry {
    key!(name: Name; Never; |_| None);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Market {
    pub name: Name,
    /// The number of its last event.
    pub seq: u64,
    /// Claims and dispatchers of earlier epochs are refused.
    pub min_epoch: u64,
}

impl Stored for Market {
    key!(name: Name; Always; |market| Some(&market.name));
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedQuote {
    pub id: QuoteId,
    pub quote: Arc<Quote>,
    pub used: bool,
}

impl Stored for SavedQuote {
    key!(id: QuoteId; Always; |saved| Some(saved.id.market()));

    fn deadline(&self) -> Option<Timestamp> {
        // The next whole second, so that one commit deletes many.
        Some(Timestamp::from_ms((self.quote.expires_at().ms() / 1000 + 1) * 1000))
    }
}

impl Stored for Trip {
    key!(id: TripId; WhileLive; |trip| Some(trip.id.market()));

    fn is_live(&self) -> bool {
        self.status.is_active()
    }

    fn deadline(&self) -> Option<Timestamp> {
        (self.status == TripStatus::Matching).then(|| self.matching_deadline())
    }
}

impl Stored for Offer {
    key!(id: OfferId; WhileLive; |offer| Some(offer.id.market()));

    fn is_live(&self) -> bool {
        self.status == OfferStatus::Open
    }

    fn deadline(&self) -> Option<Timestamp> {
        Some(self.expires_at)
    }
}

impl Stored for DriverRecord {
    key!(market: Name, id: DriverId; Always; |driver| Some(&driver.market));
}

/// What a rider first asked for under an idempotency key, and what came of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Confirmation {
    pub market: Name,
    pub rider: RiderId,
    pub key: IdempotencyKey,
    pub quote: QuoteId,
    pub payment_method: Option<PaymentMethod>,
    pub trip: TripId,
}

impl Stored for Confirmation {
    key!(market: Name, rider: RiderId, key: IdempotencyKey; Never; |first| Some(&first.market));
}

impl Stored for Event {
    key!(market: Name, seq: u64; Never; |event| Some(&event.market));
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RiderProfile {
    pub id: RiderId,
    pub profile: Arc<Profile>,
}

impl Stored for RiderProfile {
    key!(id: RiderId; Never; |_| None);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DriverProfile {
    pub market: Name,
    pub id: DriverId,
    pub profile: Arc<Profile>,
}

impl Stored for DriverProfile {
    key!(market: Name, id: DriverId; Never; |driver| Some(&driver.market));
}

impl Stored for Checkpoint {
    key!(market: Name, name: Name; Never; |checkpoint| Some(&checkpoint.market));
}
