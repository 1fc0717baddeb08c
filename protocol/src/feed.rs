//! Reads a fleet's batch of pings by hand. The bytes are the codec's, but going through serde takes
//! five times as long, which is a seventh of all that a ping costs the cluster.

use crate::{
    Name, Timestamp,
    codec::{self, CodecError},
    nearby::Nearby,
    ping::{Duty, FleetPing, Ping},
};

/// The places of a [`Request`](crate::public::Request)'s kinds.
const PINGS: u32 = 0;
const NEARBY: u32 = 1;
/// An entry with an empty id and nothing optional.
const ENTRY_BYTES_MIN: usize = 25;

/// A request whose pings are still unread, so that refusing them costs nothing.
pub enum Opened<'a> {
    Pings(Entries<'a>),
    Nearby(Vec<Nearby>),
}

impl<'a> Opened<'a> {
    pub fn new(sealed: &'a [u8]) -> Result<Self, CodecError> {
        match codec::decode_prefix(codec::body(sealed)?)? {
            (PINGS, rest) => Entries::new(Reader(rest)).map(Self::Pings).ok_or_else(malformed),
            (NEARBY, rest) => codec::decode(rest).map(Self::Nearby),
            (kind, _) => Err(CodecError::Malformed(format!("no request is of kind {kind}"))),
        }
    }
}

fn malformed() -> CodecError {
    CodecError::Malformed("it is not a list of pings, as the manual lays one out".into())
}

/// An error is of the whole batch, and what follows it means nothing.
pub struct Entries<'a> {
    reader: Reader<'a>,
    left: usize,
}

impl<'a> Entries<'a> {
    fn new(mut reader: Reader<'a>) -> Option<Self> {
        let left = reader.length().filter(|count| *count <= reader.0.len() / ENTRY_BYTES_MIN)?;
        Some(Self { reader, left }).filter(Self::is_sound)
    }

    /// No bytes follow the last entry.
    fn is_sound(&self) -> bool {
        self.left > 0 || self.reader.0.is_empty()
    }
}

impl Iterator for Entries<'_> {
    type Item = Result<FleetPing, CodecError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        Some(self.reader.entry().filter(|_| self.is_sound()).ok_or_else(malformed))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Entries<'_> {}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    fn entry(&mut self) -> Option<FleetPing> {
        let (id, ping, product) = (self.text()?, self.ping()?, self.optional(Self::name)?);
        let mut tags = Vec::new();
        for _ in 0..self.length()? {
            tags.push(self.name()?);
        }
        Some(FleetPing { id: id.into(), ping, product, tags })
    }

    #[inline(always)]
    fn ping(&mut self) -> Option<Ping> {
        let float = |this: &mut Self| this.take().map(f32::from_le_bytes);
        Some(Ping {
            lat: f64::from_le_bytes(self.take()?),
            lng: f64::from_le_bytes(self.take()?),
            heading: self.optional(float)?,
            speed_mps: self.optional(float)?,
            accuracy_m: self.optional(float)?,
            at: self.optional(Self::instant)?,
            sent_at: self.optional(Self::instant)?,
            duty: *[Duty::Available, Duty::Offline].get(self.length()?)?,
        })
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    #[inline(always)]
    fn number(&mut self) -> Option<u64> {
        match self.take()? {
            [small @ 0..=250] => Some(small.into()),
            [251] => self.take().map(|bytes| u16::from_le_bytes(bytes).into()),
            [252] => self.take().map(|bytes| u32::from_le_bytes(bytes).into()),
            [253] => self.take().map(u64::from_le_bytes),
            _ => None,
        }
    }

    #[inline(always)]
    fn length(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    #[inline(always)]
    fn instant(&mut self) -> Option<Timestamp> {
        let zigzag = self.number()?;
        Some(Timestamp::from_ms((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed()))
    }

    #[inline(always)]
    fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        match self.take()? {
            [0] => Some(None),
            [1] => read(self).map(Some),
            _ => None,
        }
    }

    #[inline(always)]
    fn text(&mut self) -> Option<&'a str> {
        let length = self.length()?;
        str::from_utf8(self.0.split_off(..length)?).ok()
    }

    fn name(&mut self) -> Option<Name> {
        self.text()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Point, public::Request};

    fn open(sealed: &[u8]) -> Result<Request, CodecError> {
        match Opened::new(sealed)? {
            Opened::Pings(entries) => entries.collect::<Result<_, _>>().map(Request::Pings),
            Opened::Nearby(queries) => Ok(Request::Nearby(queries)),
        }
    }

    #[test]
    fn whatever_the_bytes_it_reads_what_the_codec_does() {
        let full = Ping {
            lat: 52.5,
            lng: -13.25,
            heading: Some(90.0),
            speed_mps: Some(-1.0),
            accuracy_m: Some(5.0),
            at: Some(Timestamp::from_ms(1_800_000_000_000)),
            sent_at: Some(Timestamp::from_ms(70_000)),
            duty: Duty::Offline,
        };
        let (xl, tags) = (Some(Name::known("xl")), vec![Name::known("a"), Name::known("b")]);
        let labelled = FleetPing { product: xl, tags, ..FleetPing::new(&"é".repeat(130), full) };
        let bare = FleetPing::new("", Ping::default());
        assert_eq!(codec::encode(&bare).len(), ENTRY_BYTES_MIN);
        let (request, query) =
            (Request::Pings(vec![labelled, bare]), Nearby::around(Point::new(1.0, 2.0).unwrap()));
        let sealed = codec::seal(&request);
        for request in [request, Request::Pings(Vec::new()), Request::Nearby(vec![query])] {
            assert!(open(&[codec::seal(&request), vec![0]].concat()).is_err());
            assert_eq!(open(&codec::seal(&request)), Ok(request));
        }

        // As bytes again, since a NaN equals nothing.
        let again = |read: Result<Request, _>| read.ok().map(|request| codec::seal(&request));
        let agree = |bytes: &[u8]| {
            assert_eq!(again(open(bytes)), again(codec::open(bytes)), "{bytes:?}");
        };
        for place in 0..sealed.len() {
            agree(&sealed[..place]);
            for byte in [0, 1, 2, 127, 250, 251, 252, 253, 254, 255] {
                agree(&[&sealed[..place], &[byte], &sealed[place + 1..]].concat());
            }
        }
    }
}
