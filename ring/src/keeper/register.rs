//! Revocations and blocks: one entry for each target, stored in pages and followed by version.
//!
//! An entry never leaves its page, so a change writes one page and sends one entry, however many
//! there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use hexhail_protocol::{
    Code, Name, Problem,
    access::{Bookmark, Changes, Restrict, Restriction, Target},
};

/// A tracker link never expires, so a revocation is kept for ever.
const TARGETS_MAX: usize = 1_000_000;
const PAGE_ENTRIES: usize = 256;
/// Few enough that a gateway which is catching up still hears of the ring promptly.
const CHANGES_MAX: usize = 4096;

pub type Page = Vec<Arc<Restriction>>;

pub fn page_key(page: usize) -> Name {
    format!("restrictions-{page}").parse().expect("it is short and plain")
}

/// The writer's copy, which may be ahead of the store.
#[derive(Default)]
pub struct Register {
    entries: Vec<Arc<Restriction>>,
    places: BTreeMap<Target, usize>,
    version: u64,
}

/// What has changed in a [`Register`] since it was last saved.
#[derive(Default)]
pub struct Draft {
    pub pages: BTreeSet<usize>,
    /// Each new entry, and the version that it replaces.
    entries: Vec<(Arc<Restriction>, Option<u64>)>,
}

/// The readers' copy, which is durable.
#[derive(Default)]
pub struct Published(BTreeMap<u64, Arc<Restriction>>);

impl Register {
    /// Adds the next stored page.
    pub fn restore(&mut self, page: Page, published: &mut Published) {
        for entry in page {
            self.version = self.version.max(entry.version);
            self.places.insert(entry.target.clone(), self.entries.len());
            published.0.insert(entry.version, Arc::clone(&entry));
            self.entries.push(entry);
        }
    }

    pub fn page(&self, page: usize) -> &[Arc<Restriction>] {
        self.entries.chunks(PAGE_ENTRIES).nth(page).unwrap_or_default()
    }

    /// Returns a version that has the change. The same change again alters nothing.
    pub fn apply(&mut self, change: Restrict, draft: &mut Draft) -> Result<u64, Problem> {
        let Restrict { target, at } = change;
        let place = self.places.get(&target).copied();
        let old = place.map(|place| &self.entries[place]);
        let was = old.and_then(|old| old.at);
        let is_news = match target {
            Target::Tokens { .. } => at > was,
            Target::Driver { .. } => at.is_some() != was.is_some(),
        };
        if !is_news {
            return Ok(self.version);
        }
        if place.is_none() && self.entries.len() >= TARGETS_MAX {
            let detail = format!("{TARGETS_MAX} callers have been revoked or blocked, the most");
            return Err(Code::Conflict.because(detail));
        }
        self.version += 1;
        let entry = Arc::new(Restriction { version: self.version, target, at });
        draft.entries.push((Arc::clone(&entry), old.map(|old| old.version)));
        draft.pages.insert(place.unwrap_or(self.entries.len()) / PAGE_ENTRIES);
        match place {
            Some(place) => self.entries[place] = entry,
            None => {
                self.places.insert(entry.target.clone(), self.entries.len());
                self.entries.push(entry);
            }
        }
        Ok(self.version)
    }
}

impl Published {
    pub fn take(&mut self, draft: Draft) {
        for (entry, replaced) in draft.entries {
            replaced.and_then(|version| self.0.remove(&version));
            self.0.insert(entry.version, entry);
        }
    }

    /// `None` if the reader has everything.
    pub fn after(&self, read: Bookmark, store: u64) -> Option<Changes> {
        let latest = self.0.keys().next_back().copied().unwrap_or_default();
        let anew = read.store != Some(store) || read.version > latest;
        let from = if anew { 0 } else { read.version };
        let mut later = self.0.range((Excluded(from), Unbounded)).map(|(_, entry)| entry);
        let restrictions: Vec<_> = later.by_ref().take(CHANGES_MAX).cloned().collect();
        let last = later.next().is_none();
        (anew || !restrictions.is_empty()).then_some(Changes { store, anew, restrictions, last })
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{Timestamp, auth::Role};

    use super::*;

    fn revoke(sub: usize, at_ms: i64) -> Restrict {
        let target = Target::Tokens { role: Role::Rider, sub: sub.to_string().parse().unwrap() };
        Restrict { target, at: Some(Timestamp::from_ms(at_ms)) }
    }

    fn filled(count: usize) -> (Register, Published) {
        let (mut register, mut published, mut draft) = Default::default();
        for sub in 0..count {
            Register::apply(&mut register, revoke(sub, 5), &mut draft).unwrap();
        }
        Published::take(&mut published, draft);
        (register, published)
    }

    fn read(store: u64, version: u64) -> Bookmark {
        Bookmark { reader: 1, store: Some(store), version }
    }

    #[test]
    fn one_change_among_100_000_writes_one_page_and_sends_one_entry() {
        let ((mut register, mut published), mut draft) = (filled(100_000), Draft::default());
        assert_eq!(register.apply(revoke(300, 9), &mut draft), Ok(100_001));
        assert_eq!(draft.pages, [1].into());
        assert_eq!(published.after(read(7, 100_000), 7), None);
        published.take(draft);
        assert_eq!(published.after(read(7, 100_000), 7).unwrap().restrictions.len(), 1);
        assert_eq!(published.0.len(), 100_000);
    }

    #[test]
    fn a_reader_of_another_store_starts_again_in_bounded_steps() {
        let (_, published) = filled(CHANGES_MAX + 1);
        let first = published.after(read(6, 50), 7).unwrap();
        assert_eq!((first.anew, first.restrictions.len(), first.last), (true, CHANGES_MAX, false));
        let rest = published.after(read(7, CHANGES_MAX as u64), 7).unwrap();
        assert_eq!((rest.anew, rest.restrictions.len(), rest.last), (false, 1, true));
    }

    #[test]
    fn a_revocation_never_moves_back_and_the_register_is_bounded() {
        let ((mut register, _), mut draft) = (filled(2), Draft::default());
        for change in [revoke(0, 4), revoke(0, 5), Restrict { at: None, ..revoke(0, 9) }] {
            assert_eq!(register.apply(change, &mut draft), Ok(2));
        }
        register.entries.resize(TARGETS_MAX, Arc::clone(&register.entries[0]));
        assert_eq!(register.apply(revoke(2, 9), &mut draft).unwrap_err().code, Code::Conflict);
        assert_eq!(register.apply(revoke(1, 9), &mut draft), Ok(3));
    }

    #[test]
    fn a_stored_page_reads_as_it_was_written() {
        let json = r#"[{"version":4,"target":{"driver":{"market":"rome","id":"a"}},"at":null},{"version":2,"target":{"tokens":{"role":"ops","sub":"b"}},"at":"2027-01-15T08:00:00.001Z"}]"#;
        let mut register = Register::default();
        register.restore(serde_json::from_str(json).unwrap(), &mut Published::default());
        assert_eq!(serde_json::to_string(register.page(0)).unwrap(), json);
        assert_eq!(register.apply(revoke(0, 1), &mut Draft::default()), Ok(5));
    }
}
