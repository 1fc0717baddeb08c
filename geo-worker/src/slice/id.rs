//! A driver's id at rest, in 16 bytes.

use std::{cmp::Ordering, num::NonZeroU64};

use hexhail_protocol::DriverId;

const SHORT_MAX: usize = 16;
/// Room for a UUID.
const MEDIUM_MAX: usize = 38;

#[derive(Debug)]
pub(super) enum PackedId {
    Short(Short),
    Long(Box<Long>),
}

/// Padded with NULs, which no id has, and big-endian, so that it sorts as its text does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Short(NonZeroU64, u64);

#[derive(Debug)]
pub(super) enum Long {
    Inline(u8, [u8; MEDIUM_MAX]),
    Boxed(Box<[u8]>),
}

/// An id in the form that is quickest to hash and compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum IdRef<'a> {
    Short(Short),
    Long(&'a [u8]),
}

impl<'a> From<&'a DriverId> for IdRef<'a> {
    #[inline]
    fn from(id: &'a DriverId) -> Self {
        let bytes = id.as_str().as_bytes();
        let shift = 8 * SHORT_MAX.saturating_sub(bytes.len());
        // Two reads that may overlap cost far less than a copy of unknown length.
        let number = match (bytes.first_chunk().zip(bytes.last_chunk()), bytes.len()) {
            (_, length) if length > SHORT_MAX => return Self::Long(bytes),
            (Some((first, last)), _) => {
                let [first, last] = [first, last].map(|word| u128::from(u64::from_be_bytes(*word)));
                first << 64 | last << shift
            }
            _ => u128::from(bytes.iter().fold(0, |all, byte| all << 8 | u64::from(*byte))) << shift,
        };
        let head = NonZeroU64::new((number >> 64) as u64).expect("an id starts with no NUL");
        Self::Short(Short(head, number as u64))
    }
}

impl PackedId {
    pub fn new(id: IdRef) -> Self {
        match id {
            IdRef::Short(short) => Self::Short(short),
            IdRef::Long(bytes) if bytes.len() <= MEDIUM_MAX => {
                let mut padded = [0; MEDIUM_MAX];
                padded[..bytes.len()].copy_from_slice(bytes);
                Self::Long(Box::new(Long::Inline(bytes.len() as u8, padded)))
            }
            IdRef::Long(bytes) => Self::Long(Box::new(Long::Boxed(bytes.into()))),
        }
    }

    #[inline]
    pub fn get(&self) -> IdRef<'_> {
        match self {
            Self::Short(short) => IdRef::Short(*short),
            Self::Long(long) => IdRef::Long(match &**long {
                Long::Inline(length, padded) => &padded[..usize::from(*length)],
                Long::Boxed(bytes) => bytes,
            }),
        }
    }

    #[inline]
    pub fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        let padded;
        read(match self.get() {
            IdRef::Short(Short(head, tail)) => {
                let number = u128::from(head.get()) << 64 | u128::from(tail);
                padded = number.to_be_bytes();
                &padded[..SHORT_MAX - number.trailing_zeros() as usize / 8]
            }
            IdRef::Long(bytes) => bytes,
        })
    }

    #[inline]
    pub fn with_text<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        self.with_bytes(|bytes| read(str::from_utf8(bytes).expect("it was packed from text")))
    }

    #[inline]
    pub fn unpack(&self) -> DriverId {
        self.with_text(|text| text.parse().expect("it was packed from an id"))
    }

    /// The order of the ids' texts.
    #[inline]
    pub fn order(&self, other: &Self) -> Ordering {
        match (self.get(), other.get()) {
            (IdRef::Short(ours), IdRef::Short(theirs)) => ours.cmp(&theirs),
            (IdRef::Long(ours), IdRef::Long(theirs)) => ours.cmp(theirs),
            _ => self.with_bytes(|ours| other.with_bytes(|theirs| ours.cmp(theirs))),
        }
    }
}
