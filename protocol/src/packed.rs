//! The two records that cross the links by the million, as one byte string each: fixed-width
//! fields, little-endian, then the driver's id. That is one call into the codec instead of a
//! dozen.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{
    DriverId, Point, Span,
    id::ID_BYTES_MAX,
    nearby::Hit,
    ping::{Duty, Fix, Heading, ProductCode, Report, TagSet, Vehicle, Verdict},
};

const FIELDS_BYTES_MAX: usize = 32;

const OFFLINE: u8 = 1;
const FOLLOWS: u8 = 2;
const DATED_IN_FUTURE: u8 = 4;

struct Writer {
    bytes: [u8; FIELDS_BYTES_MAX + ID_BYTES_MAX],
    length: usize,
}

impl Writer {
    #[inline]
    fn new() -> Self {
        Self { bytes: [0; _], length: 0 }
    }

    #[inline]
    fn put(&mut self, field: impl AsRef<[u8]>) -> &mut Self {
        let field = field.as_ref();
        self.bytes[self.length..][..field.len()].copy_from_slice(field);
        self.length += field.len();
        self
    }

    #[inline]
    fn pose(&mut self, point: Point, heading: Heading) -> &mut Self {
        let (lat, lng) = point.e7();
        self.put(lat.to_le_bytes()).put(lng.to_le_bytes()).put(heading.0.to_le_bytes())
    }

    #[inline]
    fn end<S: Serializer>(&mut self, id: &DriverId, serializer: S) -> Result<S::Ok, S::Error> {
        self.put(id.as_str());
        serializer.serialize_bytes(&self.bytes[..self.length])
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    #[inline]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    #[inline]
    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    #[inline]
    fn pose(&mut self) -> Option<(Point, Heading)> {
        let point = Point::from_e7(self.u32()?.cast_signed(), self.u32()?.cast_signed()).ok()?;
        Some((point, Heading(u16::from_le_bytes(self.take()?))))
    }

    #[inline]
    fn id(self) -> Option<DriverId> {
        str::from_utf8(self.0).ok()?.parse().ok()
    }
}

#[inline]
fn unpack<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    read: impl FnOnce(Reader) -> Option<T>,
) -> Result<T, D::Error> {
    read(Reader(Deserialize::deserialize(deserializer)?))
        .ok_or_else(|| D::Error::custom("a packed record is cut short or out of range"))
}

impl Serialize for Report {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { id, fix, duty, vehicle, follows } = self;
        let flags = (u8::from(*duty == Duty::Offline) * OFFLINE)
            | (u8::from(*follows) * FOLLOWS)
            | (u8::from(fix.is_ok_and(|fix| fix.age.is_none())) * DATED_IN_FUTURE);
        let verdict = fix.err().unwrap_or(Verdict::Applied) as u8;
        let mut writer = Writer::new();
        writer.put([flags, verdict, vehicle.product.0]).put(vehicle.tags.0.to_le_bytes());
        if let Ok(Fix { point, heading, age }) = *fix {
            // 49 days, which is stale under any settings.
            let age_ms = u32::try_from(age.unwrap_or_default().ms()).unwrap_or(u32::MAX);
            writer.pose(point, heading).put(age_ms.to_le_bytes());
        }
        writer.end(id, serializer)
    }
}

impl<'de> Deserialize<'de> for Report {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        unpack(deserializer, |mut reader| {
            let [flags, verdict, product] = reader.take()?;
            let vehicle = Vehicle { product: ProductCode(product), tags: TagSet(reader.u32()?) };
            let fix = match *Verdict::ALL.get(usize::from(verdict))? {
                Verdict::Applied => {
                    let ((point, heading), age) =
                        (reader.pose()?, Span::from_ms(reader.u32()?.into()));
                    Ok(Fix { point, heading, age: (flags & DATED_IN_FUTURE == 0).then_some(age) })
                }
                refusal => Err(refusal),
            };
            let duty = if flags & OFFLINE == 0 { Duty::Available } else { Duty::Offline };
            Some(Self { id: reader.id()?, fix, duty, vehicle, follows: flags & FOLLOWS != 0 })
        })
    }
}

impl Serialize for Hit {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { id, point, heading, product, distance_mm, age_ms, trips } = self;
        let mut writer = Writer::new();
        writer.pose(*point, *heading).put([product.0]).put(distance_mm.to_le_bytes());
        writer.put(age_ms.to_le_bytes()).put(trips.to_le_bytes()).end(id, serializer)
    }
}

impl<'de> Deserialize<'de> for Hit {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        unpack(deserializer, |mut reader| {
            let ((point, heading), [product]) = (reader.pose()?, reader.take()?);
            let (distance_mm, age_ms, trips) = (reader.u32()?, reader.u32()?, reader.u32()?);
            let (id, product) = (reader.id()?, ProductCode(product));
            Some(Self { id, point, heading, product, distance_mm, age_ms, trips })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{decode, encode};

    #[test]
    fn packed_records_come_back_whole_and_cut_ones_are_refused() {
        let id: DriverId = "é".repeat(64).parse().unwrap();
        let (point, heading) = (Point::new(-89.9, 179.9).unwrap(), Heading::new(Some(359.99)));
        let fixes = [None, Some(Span::from_ms(70_000))].map(|age| Ok(Fix { point, heading, age }));
        let refusals = Verdict::ALL[1..].iter().map(|refusal| Err(*refusal));
        for (n, fix) in fixes.into_iter().chain(refusals).enumerate() {
            let duty = if n % 2 == 0 { Duty::Available } else { Duty::Offline };
            let vehicle = Vehicle { product: ProductCode(63), tags: TagSet(1 << 31 | 1) };
            let report = Report { id: id.clone(), fix, duty, vehicle, follows: n % 3 == 0 };
            assert_eq!(decode(&encode(&report)), Ok(report));
        }
        let product = ProductCode(2);
        let hit = Hit { id, point, heading, product, distance_mm: 1, age_ms: 2, trips: 3 };
        assert_eq!(decode(&encode(&hit)), Ok(hit));
        for length in 0..=7 {
            assert!(decode::<Hit>(&encode(&vec![1_u8; length])).is_err());
            assert!(decode::<Report>(&encode(&vec![1_u8; length])).is_err());
        }
    }
}
