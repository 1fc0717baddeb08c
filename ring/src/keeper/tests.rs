use std::collections::BTreeMap;

use hexhail_protocol::{
    Code, Name, Problem, Span, Timestamp,
    admin::{RingChange, RingRequest},
    keeper::Heartbeat,
    ring::{Generation, Handoff, Ring, Wish},
    settings::Settings,
};

use super::membership::Membership;

/// A keeper on a fake clock, with workers that beat every 250 ms and finish each step at once.
struct Rig {
    keeper: Membership,
    now: Timestamp,
    beating: BTreeMap<&'static str, Heartbeat>,
}

impl Rig {
    fn with(workers: &[&'static str]) -> Self {
        let now = Timestamp::from_ms(1_000_000);
        let keeper = Membership::new(Ring::default(), 1, &Settings::default(), now);
        let mut rig = Self { keeper, now, beating: BTreeMap::new() };
        workers.iter().for_each(|name| rig.start(name, Wish::Serve));
        rig.run(2000);
        rig
    }

    fn start(&mut self, name: &'static str, wish: Wish) {
        let beat = Heartbeat {
            name: Name::known(name),
            addr: format!("{name}:1").parse().unwrap(),
            generation: Generation(self.now.ms() as u64),
            wish,
            finished: None,
            known: Default::default(),
        };
        self.beating.insert(name, beat);
    }

    fn run(&mut self, ms: u64) {
        for _ in 0..ms / 50 {
            self.now = self.now + Span::from_ms(50);
            self.keeper.tick(self.now);
            for beat in self.beating.values_mut().filter(|_| self.now.ms() % 250 == 0) {
                beat.finished = self.keeper.ring().handoff.as_ref().map(Handoff::step);
                let _ = self.keeper.hear(beat, self.now);
            }
        }
    }

    fn pause(&mut self, name: &'static str, ms: u64) {
        let beat = self.beating.remove(name).unwrap();
        self.run(ms);
        self.beating.insert(name, beat);
    }

    fn change(&mut self, change: RingChange) -> Result<(), Problem> {
        self.keeper.change(&RingRequest { change, dry_run: false }, self.now).map(drop)
    }

    fn active(&self) -> Vec<&str> {
        self.keeper.ring().layout.workers.keys().map(Name::as_str).collect()
    }

    fn epoch(&self) -> u64 {
        self.keeper.ring().epoch.number
    }

    fn refilling(&self) -> bool {
        self.keeper.ring().is_refilling(&Name::known("default"), self.now)
    }
}

#[test]
fn silence_ends_a_membership_and_short_pauses_do_not() {
    let mut rig = Rig::with(&["w1", "w2", "w3"]);
    let epoch = rig.epoch();
    for _ in 0..5 {
        rig.pause("w2", 750);
        rig.run(250);
    }
    assert_eq!((rig.epoch(), rig.refilling()), (epoch, false));

    rig.pause("w2", 1550);
    assert_eq!((rig.active(), rig.epoch(), rig.refilling()), (vec!["w1", "w3"], epoch + 1, true));
    rig.run(9000);
    assert_eq!((rig.active(), rig.refilling()), (vec!["w1", "w3"], false), "that life is over");
}

#[test]
fn a_keeper_that_was_paused_waits_a_full_timeout() {
    let mut rig = Rig::with(&["w1", "w2"]);
    rig.now = rig.now + Span::from_secs(10);
    rig.keeper.hear(&rig.beating["w1"], rig.now).unwrap();
    rig.pause("w2", 1400);
    assert_eq!(rig.active(), ["w1", "w2"]);
    rig.pause("w2", 200);
    assert_eq!(rig.active(), ["w1"]);
}

#[test]
fn a_keeper_that_hears_nobody_evicts_nobody() {
    let mut rig = Rig::with(&["w1", "w2", "w3"]);
    let (epoch, beating) = (rig.epoch(), std::mem::take(&mut rig.beating));
    rig.run(60_000);
    rig.beating = beating;
    rig.pause("w3", 1000);
    rig.run(5000);
    assert_eq!(rig.epoch(), epoch);
}

#[test]
fn a_quick_restart_keeps_its_slots_under_a_new_epoch() {
    let mut rig = Rig::with(&["w1", "w2"]);
    let epoch = rig.epoch();
    rig.start("w2", Wish::Serve);
    rig.run(1000);
    assert_eq!((rig.active(), rig.epoch(), rig.refilling()), (vec!["w1", "w2"], epoch + 1, true));
}

#[test]
fn a_second_worker_cannot_take_a_name_that_is_in_use() {
    let mut rig = Rig::with(&["w1"]);
    let mut twin = rig.beating["w1"].clone();
    (twin.addr, twin.generation) = ("elsewhere:1".parse().unwrap(), Generation(u64::MAX));
    assert_eq!(rig.keeper.hear(&twin, rig.now), Err("another worker named w1 runs at w1:1".into()));
}

#[test]
fn a_flapping_worker_waits_longer_each_time() {
    let mut rig = Rig::with(&["w1", "w2"]);
    let waits = [(); 6].map(|()| {
        rig.pause("w2", 1750);
        rig.start("w2", Wish::Serve);
        let started = rig.now;
        while rig.active().len() < 2 {
            rig.run(250);
        }
        rig.now.since(started).ms() / 1000
    });
    assert_eq!(waits, [0, 0, 1, 2, 4, 8]);
}

#[test]
fn a_resize_is_one_change_that_loses_nothing() {
    let mut rig = Rig::with(&["w1", "w2"]);
    ["w3", "w10", "w4"].into_iter().for_each(|name| rig.start(name, Wish::Standby));
    rig.run(500);
    let epoch = rig.epoch();
    rig.change(RingChange::Resize { workers: 4 }).unwrap();
    assert!(!rig.keeper.ring().settled);
    rig.run(750);
    assert_eq!((rig.active(), rig.epoch()), (vec!["w1", "w2", "w3", "w4"], epoch + 1));
    assert!(rig.keeper.ring().settled && !rig.refilling());
    assert_eq!(rig.change(RingChange::Resize { workers: 6 }).unwrap_err().code, Code::Conflict);
}

#[test]
fn the_death_of_a_newcomer_aborts_the_change_and_loses_nothing() {
    let mut rig = Rig::with(&["w1"]);
    rig.start("w2", Wish::Standby);
    rig.run(250);
    let epoch = rig.epoch();
    rig.change(RingChange::Add { name: Name::known("w2") }).unwrap();
    rig.pause("w2", 2000);
    assert_eq!((rig.active(), rig.epoch(), rig.refilling()), (vec!["w1"], epoch, false));
    assert!(rig.keeper.ring().settled);
}

#[test]
fn the_last_worker_cannot_be_removed() {
    let mut rig = Rig::with(&["w1", "w2"]);
    rig.change(RingChange::Remove { name: Name::known("w1") }).unwrap();
    for change in
        [RingChange::Remove { name: Name::known("w2") }, RingChange::Resize { workers: 0 }]
    {
        assert_eq!(rig.change(change).unwrap_err().code, Code::LastWorker);
    }
    rig.run(1000);
    assert_eq!(rig.active(), ["w2"]);
}
