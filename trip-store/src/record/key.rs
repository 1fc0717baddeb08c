//! Keys as bytes that sort as the keys do, and of which none is the start of another.

use hexhail_protocol::{
    DriverId, Name,
    id::RiderId,
    payment::PaymentId,
    trip::{BookingId, IdempotencyKey, ListingId, OfferId, QuoteId, TripId},
};

pub trait KeyBytes {
    fn append_to(&self, bytes: &mut Vec<u8>);

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(48);
        self.append_to(&mut bytes);
        bytes
    }
}

macro_rules! key_bytes {
    ($($type:ty),* => |$this:ident, $bytes:ident| $body:expr) => {$(
        impl KeyBytes for $type {
            fn append_to(&self, $bytes: &mut Vec<u8>) {
                let $this = self;
                $body
            }
        }
    )*};
}

key_bytes!(u8, u32, u64, u128 => |number, bytes| bytes.extend(number.to_be_bytes()));
// None of these may hold a NUL.
key_bytes!(Name, DriverId, RiderId, PaymentId, IdempotencyKey => |text, bytes| {
    bytes.extend_from_slice(text.as_str().as_bytes());
    bytes.push(0)
});
key_bytes!(QuoteId, TripId, OfferId, ListingId, BookingId => |id, bytes| {
    (id.token(), id.market()).append_to(bytes)
});

impl<T: KeyBytes> KeyBytes for &T {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        T::append_to(self, bytes);
    }
}

impl<A: KeyBytes, B: KeyBytes> KeyBytes for (A, B) {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        self.0.append_to(bytes);
        self.1.append_to(bytes);
    }
}

impl<A: KeyBytes, B: KeyBytes, C: KeyBytes> KeyBytes for (A, B, C) {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        ((&self.0, &self.1), &self.2).append_to(bytes);
    }
}
