//! The two records that cross the links by the million, many to one byte string. Each is
//! fixed-width fields, little-endian, then the driver's id behind its length.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    DriverId, Point, Span,
    nearby::Hit,
    ping::{Duty, Fix, Heading, ProductCode, Report, TagSet, Vehicle, Verdict},
};

const OFFLINE: u8 = 1;
const FOLLOWS: u8 = 2;
const DATED_IN_FUTURE: u8 = 4;

const REPORT_FIELDS_BYTES: usize = 21;
const HIT_FIELDS_BYTES: usize = 23;
/// Of a record with an id of the usual length.
const USUAL_BYTES: usize = 40;

/// Records of one kind, end to end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Packed(Vec<u8>);

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.into()))
    }
}

impl Packed {
    pub fn with_room_for(records: usize) -> Self {
        Self(Vec::with_capacity(records * USUAL_BYTES))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn push_report(&mut self, Report { id, fix, duty, vehicle, follows }: &Report) {
        let flags = (u8::from(*duty == Duty::Offline) * OFFLINE)
            | (u8::from(*follows) * FOLLOWS)
            | (u8::from(fix.is_ok_and(|fix| fix.age.is_none())) * DATED_IN_FUTURE);
        let verdict = fix.err().unwrap_or(Verdict::Applied) as u8;
        let mut fields = [0; REPORT_FIELDS_BYTES];
        let mut writer = Writer(&mut fields);
        writer.put([flags, verdict, vehicle.product.0]).put(vehicle.tags.0.to_le_bytes());
        if let Ok(Fix { point, heading, age }) = *fix {
            // 49 days, which is stale under any settings.
            let age_ms = u32::try_from(age.unwrap_or_default().ms()).unwrap_or(u32::MAX);
            writer.pose(point, heading).put(age_ms.to_le_bytes());
        }
        self.push(fields, id.as_str().as_bytes());
    }

    #[inline]
    pub fn push_hit(&mut self, hit: &Hit<&[u8]>) {
        let Hit { id, point, heading, product, distance_mm, age_ms, trips } = *hit;
        let mut fields = [0; HIT_FIELDS_BYTES];
        let mut writer = Writer(&mut fields);
        writer.pose(point, heading).put([product.0]).put(distance_mm.to_le_bytes());
        writer.put(age_ms.to_le_bytes()).put(trips.to_le_bytes());
        self.push(fields, id);
    }

    #[inline]
    fn push<const N: usize>(&mut self, fields: [u8; N], id: &[u8]) {
        self.0.extend_from_slice(&fields);
        self.0.push(id.len() as u8);
        self.0.extend_from_slice(id);
    }
}

struct Writer<'a>(&'a mut [u8]);

impl Writer<'_> {
    #[inline(always)]
    fn put<const N: usize>(&mut self, field: [u8; N]) -> &mut Self {
        let place;
        (place, self.0) = std::mem::take(&mut self.0).split_at_mut(N);
        place.copy_from_slice(&field);
        self
    }

    #[inline(always)]
    fn pose(&mut self, point: Point, heading: Heading) -> &mut Self {
        let (lat, lng) = point.e7();
        self.put(lat.to_le_bytes()).put(lng.to_le_bytes()).put(heading.0.to_le_bytes())
    }
}

/// Takes records off the front of [`Packed::bytes`]. One that is cut short or out of range is
/// `None`, like the end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unpacker<'a>(pub &'a [u8]);

impl<'a> Unpacker<'a> {
    #[inline(always)]
    pub fn report(&mut self) -> Option<Report> {
        let (mut fields, id) = self.record::<REPORT_FIELDS_BYTES>()?;
        let [flags, verdict, product] = fields.take()?;
        let vehicle = Vehicle { product: ProductCode(product), tags: TagSet(fields.u32()?) };
        let ((point, heading), age) = (fields.pose()?, Span::from_ms(fields.u32()?.into()));
        let fix = match *Verdict::ALL.get(usize::from(verdict))? {
            Verdict::Applied => {
                Ok(Fix { point, heading, age: (flags & DATED_IN_FUTURE == 0).then_some(age) })
            }
            refusal => Err(refusal),
        };
        let duty = if flags & OFFLINE == 0 { Duty::Available } else { Duty::Offline };
        Some(Report { id: driver_id(id)?, fix, duty, vehicle, follows: flags & FOLLOWS != 0 })
    }

    /// The id stays unread, since many hits lose to another worker's.
    #[inline(always)]
    pub fn hit(&mut self) -> Option<Hit<&'a [u8]>> {
        let (mut fields, id) = self.record::<HIT_FIELDS_BYTES>()?;
        let ((point, heading), [product]) = (fields.pose()?, fields.take()?);
        let (distance_mm, age_ms, trips) = (fields.u32()?, fields.u32()?, fields.u32()?);
        Some(Hit { id, point, heading, product: ProductCode(product), distance_mm, age_ms, trips })
    }

    #[inline(always)]
    fn record<const N: usize>(&mut self) -> Option<(Self, &'a [u8])> {
        let (fields, rest) = self.0.split_first_chunk::<N>()?;
        let (length, rest) = rest.split_first()?;
        let id;
        (id, self.0) = rest.split_at_checked((*length).into())?;
        Some((Self(fields), id))
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    #[inline(always)]
    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    #[inline(always)]
    fn pose(&mut self) -> Option<(Point, Heading)> {
        let point = Point::from_e7(self.u32()?.cast_signed(), self.u32()?.cast_signed()).ok()?;
        Some((point, Heading(u16::from_le_bytes(self.take()?))))
    }
}

#[inline(always)]
fn driver_id(bytes: &[u8]) -> Option<DriverId> {
    str::from_utf8(bytes).ok()?.parse().ok()
}

impl Hit<&[u8]> {
    /// `None` if the bytes are no id.
    #[inline(always)]
    pub fn read_id(&self) -> Option<Hit> {
        let Self { id, point, heading, product, distance_mm, age_ms, trips } = *self;
        Some(Hit { id: driver_id(id)?, point, heading, product, distance_mm, age_ms, trips })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_records_come_back_whole_and_cut_ones_are_refused() {
        let id: DriverId = "é".repeat(64).parse().unwrap();
        let (point, heading) = (Point::new(-89.9, 179.9).unwrap(), Heading::new(Some(359.99)));
        let fixes = [None, Some(Span::from_ms(70_000))].map(|age| Ok(Fix { point, heading, age }));
        let refusals = Verdict::ALL[1..].iter().map(|refusal| Err(*refusal));
        let reports = fixes.into_iter().chain(refusals).enumerate().map(|(n, fix)| {
            let duty = if n % 2 == 0 { Duty::Available } else { Duty::Offline };
            let vehicle = Vehicle { product: ProductCode(63), tags: TagSet(1 << 31 | 1) };
            Report { id: id.clone(), fix, duty, vehicle, follows: n % 3 == 0 }
        });
        let (reports, mut packed) = (reports.collect::<Vec<_>>(), Packed::default());
        reports.iter().for_each(|report| packed.push_report(report));
        let mut unpacker = Unpacker(packed.bytes());
        assert_eq!(std::iter::from_fn(|| unpacker.report()).collect::<Vec<_>>(), reports);

        let (id, product) = (id.as_str().as_bytes(), ProductCode(2));
        let hit = Hit { id, point, heading, product, distance_mm: 1, age_ms: 2, trips: 3 };
        let mut one = Packed::default();
        one.push_hit(&hit);
        assert_eq!(Unpacker(one.bytes()).hit(), Some(hit));
        for length in 0..REPORT_FIELDS_BYTES + 1 + id.len() {
            assert_eq!(Unpacker(&one.bytes()[..length]).hit(), None);
            assert_eq!(Unpacker(&packed.bytes()[..length]).report(), None);
        }
    }
}
