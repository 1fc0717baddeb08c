//! What one worker holds, kept in step with the ring. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hexhail_protocol::{
    Name, Timestamp,
    keeper::Step,
    ring::{Epoch, Generation, Handoff, Layout, Slot, SlotSet},
    settings::Edition,
    worker::{WorkerRefusal, WorkerReply},
};
use hexhail_ring::{View, placement::Placement};

use crate::{
    claims::{Claims, is_next},
    handoff::Parcel,
    lookout::Lookouts,
    slice::Slice,
    trails::Trails,
};

pub(crate) struct Holdings {
    pub name: Name,
    pub generation: Generation,
    pub view: Arc<View>,
    pub edition: Arc<Edition>,
    pub slices: BTreeMap<Name, Slice>,
    pub claims: Claims,
    pub lookouts: Lookouts,
    pub trails: Trails,
    /// The other side of the handoff under way.
    other_side: Option<Placement>,
    /// By donor, the number of the parcel that comes next.
    parcels_due: BTreeMap<Name, u64>,
    /// The donors whose last parcel has not come. Nothing is served until it has.
    awaited: BTreeSet<Name>,
    /// Of the handoff under way: drivers copied, and drivers to copy.
    pub copied: (u64, u64),
    pub served: crate::vitals::Served,
}

impl Holdings {
    pub fn new(name: Name, generation: Generation, edition: Arc<Edition>) -> Self {
        Self {
            claims: Claims::new(name.clone()),
            lookouts: Lookouts::default(),
            trails: Trails::default(),
            name,
            generation,
            view: Arc::new(View::new(Default::default())),
            edition,
            slices: BTreeMap::new(),
            other_side: None,
            parcels_due: BTreeMap::new(),
            awaited: BTreeSet::new(),
            copied: (0, 0),
            served: Default::default(),
        }
    }

    pub fn is_admitted(&self) -> bool {
        self.view.ring.admits(&self.name, self.generation)
    }

    /// Whether the ring gives this worker `key`: a driver's id, or the market's own name.
    pub fn owns(&self, market: &Name, key: &str) -> bool {
        self.view.owner(market, key) == Some(&self.name)
    }

    /// The step that this worker has a part in.
    pub fn step(&self) -> Option<Step> {
        let handoff = self.view.ring.handoff.as_ref().filter(|_| self.is_admitted())?;
        let sides = [&self.view.ring.layout, handoff.other_side()];
        sides.iter().any(|side| side.workers.contains_key(&self.name)).then(|| handoff.step())
    }

    pub fn is_open(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Whether a request that was routed by `epoch` to `generation` is ours to answer.
    pub fn accepts(&self, epoch: Epoch, generation: Generation) -> WorkerReply<()> {
        match epoch.cmp(&self.view.ring.epoch) {
            std::cmp::Ordering::Less => Err(WorkerRefusal::Newer(self.view.ring.clone().into())),
            std::cmp::Ordering::Greater => Err(WorkerRefusal::Behind),
            _ if generation == self.generation => Ok(()),
            _ => Err(WorkerRefusal::Unable),
        }
    }

    pub fn configure(&mut self, edition: Arc<Edition>, now: Timestamp) {
        edition.settings.markets.iter().for_each(|m| _ = self.claims.trust.doubt(&m.name, now));
        self.lookouts.configure(&edition);
        self.slices.values_mut().for_each(|slice| slice.configure(&edition));
        self.edition = edition;
    }

    /// Moves on to a later ring.
    pub fn adopt(&mut self, view: Arc<View>, now: Timestamp) {
        let listed = view.ring.members.get(&self.name).map(|member| member.generation);
        let was_member = self.is_admitted() || listed == Some(self.generation);
        if was_member && !view.ring.admits(&self.name, self.generation) {
            // Others have taken the slots, so what we hold would only be out of date.
            let generation = Generation((now.ms() as u64).max(self.generation.0 + 1));
            let afresh = Self::new(self.name.clone(), generation, Arc::clone(&self.edition));
            // What we know of the store still holds.
            Self { claims: self.claims, lookouts: self.lookouts, trails: self.trails, .. } =
                std::mem::replace(self, afresh);
        }
        let (before, older) = (self.step(), std::mem::replace(&mut self.view, view));
        let after = self.step();
        self.adopt_claims(now);
        if after == before && self.view.ring.epoch == older.ring.epoch {
            return;
        }
        self.drop_what_moved(&older);
        let closes =
            matches!((before, after), (Some(Step::Copying(a)), Some(Step::Closing(b))) if a == b);
        let other_side = self.view.ring.handoff.as_ref().filter(|_| after.is_some());
        let other_side = other_side.map(|handoff| Placement::new(handoff.other_side()));
        // Copies that no last parcel brought up to date must never be served.
        let unfinished =
            std::mem::replace(&mut self.other_side, other_side).filter(|_| !self.is_open());
        let mut slices = std::mem::take(&mut self.slices);
        slices.retain(|market, slice| {
            let (owned, expected) = self.slots(market);
            if !closes {
                let mut trusted = older.table(market).slots_of(&self.name);
                if let Some(previous) = &unfinished {
                    trusted = trusted.and(&previous.table(market).slots_of(&self.name));
                }
                // Old copies in any other slot stay unseen, and the sweep clears them in steps.
                let ours = Slot::all().filter(|it| owned.contains(*it) || expected.contains(*it));
                slice.clear(ours.filter(|slot| !trusted.contains(*slot)).collect());
            }
            let needed = !(owned.is_empty() && expected.is_empty());
            slice.own(owned, expected);
            needed
        });
        self.slices = slices;
        (self.parcels_due, self.copied) = Default::default();
        self.awaited = match &self.view.ring.handoff {
            Some(Handoff::Closing { previous, .. }) if self.serves() => self.others_in(previous),
            _ => BTreeSet::new(),
        };
        if self.is_open() {
            self.claims.trust.inherit();
        }
    }

    /// Drops whatever another worker may have had in its care since `older`, or has now. It would
    /// be out of date if the slot came back.
    fn drop_what_moved(&mut self, older: &View) {
        let (before, after) = (older.ring.epoch, self.view.ring.epoch);
        let unbroken = after == before || is_next(before, after);
        let bequeathing = matches!(self.step(), Some(Step::Closing(_)));
        let (view, name) = (Arc::clone(&self.view), self.name.clone());
        let stays = |market: &Name, id: &str| {
            let was_ours = unbroken && older.owner(market, id) == Some(&name);
            was_ours && (bequeathing || view.owner(market, id) == Some(&name))
        };
        self.drop_claims_unless(stays);
        self.lookouts.forget_unless(stays);
    }

    fn serves(&self) -> bool {
        self.is_admitted() && self.view.ring.layout.workers.contains_key(&self.name)
    }

    fn others_in(&self, layout: &Layout) -> BTreeSet<Name> {
        layout.workers.keys().filter(|worker| **worker != self.name).cloned().collect()
    }

    /// The slots that are ours in this market, and those that are ours on a handoff's other side.
    fn slots(&self, market: &Name) -> (SlotSet, SlotSet) {
        let owned = self.serves().then(|| self.view.table(market).slots_of(&self.name));
        let expected =
            self.other_side.as_ref().map(|other| other.table(market).slots_of(&self.name));
        (owned.unwrap_or_else(SlotSet::empty), expected.unwrap_or_else(SlotSet::empty))
    }

    pub fn markets(&self) -> Vec<Name> {
        self.slices.keys().cloned().collect()
    }

    pub fn slice(&mut self, market: &Name) -> &mut Slice {
        if !self.slices.contains_key(market) {
            let (mut slice, (owned, expected)) = (Slice::new(&self.edition), self.slots(market));
            slice.own(owned, expected);
            self.claims.mark_all(market, &mut slice);
            self.slices.insert(market.clone(), slice);
        }
        self.slices.get_mut(market).expect("just made")
    }

    /// A market's slice, kept to the drivers whose claims are known, and whether that hides any.
    pub fn listed_slice(&mut self, market: &Name, now: Timestamp) -> (&mut Slice, bool) {
        let known = self.claims.trust.doubt(market, now).map(|doubt| Arc::clone(&doubt.known));
        let slice = self.slice(market);
        let hides = slice.list_only(known);
        (slice, hides)
    }

    /// Whom this worker sends parcels to in the handoff under way. Every old owner tells every new
    /// one when it is done, so neither has to work out who owes whom.
    pub fn heirs(&self) -> BTreeSet<Name> {
        let layout = &self.view.ring.layout;
        let (from, to) = match &self.view.ring.handoff {
            Some(Handoff::Copying { next, .. }) => (layout, next),
            Some(Handoff::Closing { previous, .. }) => (previous, layout),
            None => return BTreeSet::new(),
        };
        if from.workers.contains_key(&self.name) { self.others_in(to) } else { BTreeSet::new() }
    }

    /// The slots of `market` that the handoff under way moves from here to `heir`.
    pub fn moving(&self, market: &Name, heir: &Name) -> SlotSet {
        let Some(other) = &self.other_side else { return SlotSet::empty() };
        let (from, to) = match self.step() {
            Some(Step::Copying(_)) => (self.view.table(market), other.table(market)),
            _ => (other.table(market), self.view.table(market)),
        };
        from.slots_of(&self.name).and(&to.slots_of(heir))
    }

    pub fn receive(&mut self, parcel: Parcel, now: Timestamp) -> WorkerReply<()> {
        let (Step::Copying(id) | Step::Closing(id)) = parcel.step;
        if self.step() != Some(parcel.step) {
            // A handoff's id is the revision that began it.
            let behind = self.view.ring.revision < id;
            return Err(if behind { WorkerRefusal::Behind } else { WorkerRefusal::Unable });
        }
        let due = self.parcels_due.entry(parcel.from.clone()).or_default();
        // A parcel that comes again late must not overwrite what followed it.
        if parcel.number >= *due {
            *due = parcel.number + 1;
            for (market, drivers) in parcel.drivers {
                self.slice(&market).import(drivers, now);
            }
            parcel.claims.into_iter().for_each(|bequest| self.inherit(bequest));
            if parcel.last && self.awaited.remove(&parcel.from) && self.is_open() {
                self.claims.trust.inherit();
            }
        }
        Ok(())
    }
}
