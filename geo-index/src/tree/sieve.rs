//! A list that is filtered without branching, since what a search keeps cannot be predicted.

use super::space::Gap;

/// As many gaps as three vector registers hold.
const FEW: usize = 12;

/// A number, ordered by a gap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ranked(u64);

impl Ranked {
    #[inline]
    pub fn new(gap: Gap, value: u32) -> Self {
        Self(u64::from(gap.0) << 32 | u64::from(value))
    }

    #[inline]
    pub fn gap(self) -> Gap {
        Gap((self.0 >> 32) as u32)
    }

    #[inline]
    pub fn value(self) -> u32 {
        self.0 as u32
    }
}

#[derive(Debug, Default)]
pub(super) struct Sieve {
    /// Past `len` is room to write an item before it is known to stay.
    room: Vec<Ranked>,
    len: usize,
}

impl Sieve {
    #[inline]
    pub fn items(&self) -> &[Ranked] {
        &self.room[..self.len]
    }

    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Adds the items that come with `true`.
    #[inline]
    pub fn add(&mut self, offered: impl ExactSizeIterator<Item = (Ranked, bool)>) {
        let mut len = self.len;
        if self.room.len() < len + offered.len() {
            self.room.resize(len + offered.len(), Ranked::default());
        }
        let room = &mut self.room[..];
        for (item, keep) in offered {
            room[len] = item;
            len += usize::from(keep);
        }
        self.len = len;
    }

    #[inline]
    pub fn retain(&mut self, keep: impl Fn(Gap) -> bool) {
        let (items, mut len) = (&mut self.room[..self.len], 0);
        for place in 0..items.len() {
            let item = items[place];
            items[len] = item;
            len += usize::from(keep(item.gap()));
        }
        self.len = len;
    }

    /// The gap that is `n` places from the least, or failing that the greatest. There must be one.
    pub fn nth_gap(&mut self, n: usize) -> Gap {
        let (items, n) = (&mut self.room[..self.len], n.min(self.len - 1));
        if n >= FEW {
            return items.select_nth_unstable(n).1.gap();
        }
        // The least so far, in order. Each takes its place by comparisons that do not branch.
        let mut least = [f32::INFINITY; FEW];
        for item in items {
            let (gap, before) = (f32::from_bits(item.gap().0), least);
            for (place, least) in least.iter_mut().enumerate() {
                let floor = if place == 0 { 0.0 } else { before[place - 1] };
                let pushed = if floor > gap { floor } else { gap };
                *least = if pushed < *least { pushed } else { *least };
            }
        }
        Gap::new(least[n])
    }
}
