//! Moving drivers between slices.

use hexhail_protocol::{codec, ring::SlotSet};

use super::*;

fn half(parity: usize) -> SlotSet {
    Slot::all().filter(|slot| slot.index() % 2 == parity).collect()
}

/// One pass, through the codec. `between` runs after each chunk.
fn copy(
    from: &mut Slice,
    to: &mut Slice,
    changed_only: bool,
    now: Timestamp,
    mut between: impl FnMut(&mut Slice),
) -> usize {
    let (mut cursor, mut count) = (Cursor::default(), 0);
    while let Some(chunk) = from.export(&mut cursor, &SlotSet::full(), changed_only) {
        count += chunk.len();
        to.import(codec::decode(&codec::encode(&chunk)).unwrap(), now);
        between(from);
    }
    count
}

#[test]
fn a_copy_misses_nobody_while_drivers_come_move_and_go() {
    let (mut old, mut new, now) = (slice(), slice(), t(31_000));
    let (leaving, staying) = (fleet("gone", 4500), fleet("car", 5000));
    old.send(&leaving, t(0));
    old.send(&staying, t(20_000));
    let mut round = 0;
    copy(&mut old, &mut new, false, now, |old| {
        round += 1;
        old.settle(now);
        old.send(&fleet(&format!("new{round}-"), 100), now);
        old.send(&staying[round * 100..][..100], now);
    });
    assert!((1..1000).contains(&copy(&mut old, &mut new, true, now, |_| {})));
    assert_eq!(copy(&mut old, &mut new, true, now, |_| {}), 0);
    assert_eq!(new.census(now), old.census(now));
    for Report { id, .. } in &staying {
        assert_eq!(new.sighting(id, now), old.sighting(id, now));
    }
}

#[test]
fn guests_are_unseen_until_they_are_owned() {
    let (mut old, mut new, search) = (slice(), slice(), around(p(), 2000, 1000));
    old.send(&fleet("car", 500), t(0));
    let all = old.hits(&search, Among::Free, t(0));
    new.own(SlotSet::empty(), half(1));
    copy(&mut old, &mut new, false, t(0), |_| {});
    new.settle(t(0));
    assert_eq!((new.fresh(t(0)), new.sighting(&id("car1"), t(0))), (0, None));
    assert!(new.free_ids(&search, t(0)).is_empty());

    old.own(half(0), half(1));
    // Had the sweep left the unexpected half, it would now be listed twice.
    new.own(SlotSet::full(), SlotSet::empty());
    let mut both = [&mut old, &mut new].map(|half| half.hits(&search, Among::Free, t(0))).concat();
    both.sort_by(|a, b| a.order(b));
    assert_eq!(both, all);

    old.clear(half(1));
    old.own(SlotSet::full(), SlotSet::empty());
    assert_eq!(old.fresh(t(0)) + new.fresh(t(0)), 500);
}

#[test]
fn a_driver_is_judged_the_same_after_a_move_and_keeps_the_new_owners_claim() {
    let (mut old, mut new) = (slice(), slice());
    let resting = Report { duty: Duty::Offline, ..report("resting", p()) };
    old.send(&[report("lost", far()), report("lost", p()), report("lost", p()), resting], t(0));
    old.send(&vec![report("chatty", p()); 11], t(0));
    old.set_claimed(&id("lost"), true);
    new.set_claimed(&id("chatty"), true);
    copy(&mut old, &mut new, false, t(0), |_| {});
    for name in ["lost", "resting", "chatty"] {
        assert_eq!(new.sighting(&id(name), t(0)), old.sighting(&id(name), t(0)));
    }
    let verdicts = new.send(&[report("lost", p()), report("chatty", p())], t(1));
    assert_eq!(verdicts, [Verdict::Applied, Verdict::RateLimited]);
    assert_eq!(new.free_ids(&around(p(), 10, 9), t(1)), ["lost"]);
}
