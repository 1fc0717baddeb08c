//! Finds the broken promises in a history. It does no I/O, and shares no rule with the store.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use hexhail_protocol::{booking::BookingStatus, trip::TripStatus};

use super::history::{Breach, History, Moment, Pairing, Promise, Sighting, State, Story, Tenure};
use crate::stripe::Intent;

/// The store goes by the wall clock and we by the steady one.
const CLOCK_SLACK: Duration = Duration::from_millis(250);

/// `budget` is how long a trip may be `matching`.
pub fn judge(history: &History, budget: Duration) -> Vec<Breach> {
    let mut found = history.breaches.clone();
    for (key, ids) in history.keys.iter().filter(|(_, ids)| ids.len() > 1) {
        let detail = format!("the key {key} gave {ids:?}");
        found.push(Breach { promise: Promise::OneResultForAKey, detail });
    }
    for (id, story) in &history.stories {
        let checks = [
            (Promise::WritesSurvive, undone(story)),
            (Promise::OneDriverForATrip, shared(story)),
            (Promise::WithinBudget, overdue(story, budget)),
        ];
        found.extend(checks.into_iter().filter_map(|(promise, what)| {
            Some(Breach { promise, detail: format!("{id} {}", what?) })
        }));
    }
    found.extend(overlaps(history));
    found.extend(doubled(&history.pairings));
    found
}

fn undone(story: &Story) -> Option<String> {
    if story.ending.is_none() {
        return Some(format!("is gone, after {:?}", story.sightings.last()));
    }
    let cancelled = [
        State::Trip(TripStatus::Cancelled),
        State::Booking(BookingStatus::Cancelled),
        State::Booking(BookingStatus::Refunded),
    ];
    let is_cancelled = story.sightings.iter().any(|seen| cancelled.contains(&seen.state));
    if is_cancelled && story.doomed.is_none() {
        return Some(format!("was cancelled, though nobody asked: {:?}", story.sightings));
    }
    if story.refused && !is_cancelled {
        return Some(format!("refused its driver a step, uncancelled: {:?}", story.sightings));
    }
    let may_go_back = story.tenures.iter().any(|tenure| tenure.quit);
    let follows = |a: &Sighting, b: &Sighting| match (a.state, b.state) {
        (from, to) if from == to => true,
        _ if a.version == b.version => false,
        (State::Trip(from), State::Trip(to)) => {
            from.is_active() && (from < to || may_go_back && from != TripStatus::InProgress)
        }
        (State::Booking(BookingStatus::Confirmed), to) => cancelled.contains(&to),
        (State::Booking(from), State::Booking(to)) => {
            from < to && (from.takes_time() || to == BookingStatus::Refunded)
        }
        _ => false,
    };
    let contradict = |(a, b): &(&Sighting, &Sighting)| {
        if a.version <= b.version { !follows(a, b) } else { a.answered < b.asked }
    };
    let mut pairs =
        story.sightings.iter().flat_map(|a| story.sightings.iter().map(move |b| (a, b)));
    pairs.find(contradict).map(|(a, b)| format!("was {a:?}, and {b:?}"))
}

/// Whoever was given it and never gave it back must be the one who has it at the end.
fn shared(story: &Story) -> Option<String> {
    let last = story.ending.as_ref()?.holder.as_ref();
    let kept = story.tenures.iter().filter(|tenure| !tenure.quit);
    let kept: BTreeSet<_> = kept.map(|tenure| &tenure.holder).collect();
    let is_shared = kept.iter().any(|holder| Some(*holder) != last);
    is_shared.then(|| format!("was given to {kept:?}, and ended with {last:?}"))
}

fn overdue(story: &Story, budget: Duration) -> Option<String> {
    let first = story.sightings.iter().map(|seen| seen.answered).min()?;
    let since = story.rematched.unwrap_or(first);
    let is_late = |seen: &&Sighting| {
        seen.state == State::Trip(TripStatus::Matching) && seen.asked > since + budget + CLOCK_SLACK
    };
    story.sightings.iter().find(is_late).map(|seen| format!("began by {since:?}, and was {seen:?}"))
}

/// The time for which a tenure certainly stood: until anyone asked to end it, or longer if an
/// answer shows so.
fn certain(story: &Story, tenure: &Tenure) -> std::ops::Range<Moment> {
    let asked = [tenure.until, story.doomed].into_iter().flatten().min().unwrap_or(Moment::MAX);
    let stands = |seen: &&Sighting| match seen.state {
        State::Trip(status) => status.is_active() && !tenure.quit,
        State::Booking(status) => status.takes_time(),
    };
    let shown = story.sightings.iter().filter(stands).map(|seen| seen.asked).max();
    tenure.from..asked.max(shown.unwrap_or_default())
}

fn overlaps(history: &History) -> Vec<Breach> {
    let mut by_holder = BTreeMap::<_, Vec<_>>::new();
    for (id, story) in &history.stories {
        for tenure in &story.tenures {
            let held = (certain(story, tenure), tenure.window, id);
            by_holder.entry(&tenure.holder).or_default().push(held);
        }
    }
    let mut found = Vec::new();
    for (holder, mut held) in by_holder {
        held.retain(|(time, ..)| !time.is_empty());
        held.sort_by_key(|(time, ..)| time.start);
        for (place, (time, window, id)) in held.iter().enumerate() {
            let during = held[place + 1..].iter().take_while(|(next, ..)| next.start < time.end);
            for (next, other_window, other) in during.filter(|(.., other)| other != id) {
                let promise = match window.zip(*other_window) {
                    None => Promise::OneTripForADriver,
                    Some((a, b)) if a.starts_at < b.ends_at && b.starts_at < a.ends_at => {
                        Promise::NoOverlappingBookings
                    }
                    Some(_) => continue,
                };
                let detail = format!("{holder} had {id} for {time:?} and {other} for {next:?}");
                found.push(Breach { promise, detail });
            }
        }
    }
    found
}

/// The log has an exact order, so it also shows an overlap that is too brief for clients to see.
fn doubled(pairings: &[Pairing]) -> Vec<Breach> {
    let (mut drivers, mut found) = (BTreeMap::new(), Vec::new());
    for Pairing { trip, driver } in pairings {
        let earlier = drivers.remove(trip);
        let Some(driver) = driver else { continue };
        if let Some(earlier) = earlier.filter(|earlier| *earlier != driver) {
            let detail = format!("the log gave {trip} to {driver} while {earlier} had it");
            found.push(Breach { promise: Promise::OneDriverForATrip, detail });
        }
        if let Some((other, _)) = drivers.iter().find(|(_, busy)| **busy == driver) {
            let detail = format!("the log gave {driver} {trip} while they had {other}");
            found.push(Breach { promise: Promise::OneTripForADriver, detail });
        }
        drivers.insert(trip, driver);
    }
    found
}

/// Compares what the vendor has done with what each trip and booking came to.
pub fn charges(history: &History, intents: &[Intent]) -> Vec<Breach> {
    let mut by_payment = BTreeMap::<_, Vec<_>>::new();
    for intent in intents {
        by_payment.entry(&intent.payment).or_default().push(intent);
    }
    let mut details = Vec::new();
    for (id, story) in &history.stories {
        let own = by_payment.remove(id).unwrap_or_default();
        let Some(ending) = &story.ending else { continue };
        let owed = if story.on_a_good_card { ending.owed } else { 0 };
        let taken: Vec<_> = own.iter().map(|it| it.received).filter(|sum| *sum > 0).collect();
        let refunded: u64 = own.iter().flat_map(|it| it.refunds.values()).sum();
        let is_held = own.iter().any(|it| it.status == "requires_capture");
        if taken.len() > 1 || taken.iter().sum::<u64>() != owed + refunded || is_held {
            details.push(format!("{id} came to {owed}, and the vendor has {own:?}"));
        } else if ending.price.is_some_and(|price| story.quoted != Some(price)) {
            details.push(format!("{id} did not cost its quote"));
        }
    }
    details.extend(by_payment.keys().map(|id| format!("the vendor has {id}, which nobody made")));
    let breach = |detail| Breach { promise: Promise::ChargedOnceAsQuoted, detail };
    details.into_iter().map(breach).collect()
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{Timestamp, booking::Window};

    use super::{super::history::Ending, Promise::*, TripStatus::*, *};

    fn at(second: u64) -> Moment {
        Moment::from_secs(second)
    }

    fn seen(second: u64, version: u64, status: TripStatus) -> Sighting {
        Sighting { asked: at(second), answered: at(second), version, state: State::Trip(status) }
    }

    /// The driver `d` takes the trip `a`, and then `b`, which is paid by card.
    fn broken(spoil: impl FnOnce(&mut History, &mut Vec<Intent>)) -> Vec<Promise> {
        let mut history = History::default();
        for (id, start) in [("a", 0), ("b", 10)] {
            history.keys.insert(id.into(), [id.into()].into());
            let story = history.story(&id);
            let states = [Matching, Accepted, Completed].into_iter().zip(0..);
            story.sightings.extend(states.map(|(status, n)| seen(start + n * 2, n * 2, status)));
            story.hold("d", None, at(start + 2));
            story.release("d", at(start + 4), false);
            story.on_a_good_card = id == "b";
            story.ending = Some(Ending { holder: Some("d".into()), owed: 7, price: Some(7) });
            story.quoted = Some(7);
        }
        let (payment, method, refunds) = ("b".into(), String::new(), BTreeMap::new());
        let mut intents =
            vec![Intent { payment, method, amount: 7, status: "succeeded", received: 7, refunds }];
        spoil(&mut history, &mut intents);
        let found = [judge(&history, at(1)), charges(&history, &intents)].concat();
        found.iter().map(|breach| breach.promise).collect()
    }

    fn with_a(spoil: impl FnOnce(&mut Story)) -> Vec<Promise> {
        broken(|history, _| spoil(history.story(&"a")))
    }

    #[test]
    fn each_way_to_break_a_promise_is_found_and_a_sound_history_passes() {
        assert_eq!(with_a(|_| ()), []);
        assert_eq!(with_a(|a| a.tenures[0].until = Some(at(13))), [OneTripForADriver]);
        assert_eq!(with_a(|a| a.hold("e", None, at(3))), [OneDriverForATrip]);
        assert_eq!(with_a(|a| a.ending = None), [WritesSurvive]);
        assert_eq!(with_a(|a| a.refused = true), [WritesSurvive]);
        for undone in [seen(5, 2, Accepted), seen(5, 4, Cancelled), seen(5, 9, Cancelled)] {
            assert_eq!(with_a(|a| a.sightings.push(undone)), [WritesSurvive]);
        }
        assert_eq!(with_a(|a| a.sightings.push(seen(2, 1, Matching))), [WithinBudget]);
        let second = broken(|it, _| it.keys.get_mut("a").unwrap().extend(["b".to_owned()]));
        assert_eq!(second, [OneResultForAKey]);
        assert_eq!(broken(|_, paid| paid.push(paid[0].clone())), [ChargedOnceAsQuoted]);
        assert_eq!(broken(|_, paid| paid[0].received = 6), [ChargedOnceAsQuoted]);
        assert_eq!(broken(|_, paid| paid.clear()), [ChargedOnceAsQuoted]);
        assert_eq!(with_a(|a| a.quoted = Some(6)), [ChargedOnceAsQuoted]);
        assert_eq!(with_a(|a| a.sightings[2] = seen(4, 4, Cancelled)), [WritesSurvive]);
    }

    #[test]
    fn a_confirmed_booking_cannot_run_out() {
        let expired = with_a(|a| {
            let states = [BookingStatus::Held, BookingStatus::Confirmed, BookingStatus::Expired];
            a.sightings.iter_mut().zip(states).for_each(|(it, is)| it.state = State::Booking(is));
        });
        assert_eq!(expired, [WritesSurvive]);
    }

    #[test]
    fn the_log_pairs_a_driver_or_a_trip_again_only_after_letting_go() {
        let logged = |log: &[(&str, Option<&str>)]| {
            let pairing = |&(trip, driver): &(&str, Option<&str>)| Pairing {
                trip: trip.into(),
                driver: driver.map(String::from),
            };
            broken(|history, _| history.pairings = log.iter().map(pairing).collect())
        };
        let (d, e) = (Some("d"), Some("e"));
        assert_eq!(logged(&[("a", d), ("a", d), ("a", None), ("a", e), ("b", d)]), []);
        assert_eq!(logged(&[("a", d), ("b", d)]), [OneTripForADriver]);
        assert_eq!(logged(&[("a", d), ("a", e)]), [OneDriverForATrip]);
    }

    #[test]
    fn bookings_clash_only_when_their_spans_do() {
        let booked = |start| {
            broken(|history, _| {
                for (id, start) in [("a", 0), ("b", start)] {
                    let [starts_at, ends_at] = [start, start + 10].map(Timestamp::from_ms);
                    let tenure = &mut history.story(&id).tenures[0];
                    (tenure.window, tenure.until) = (Some(Window { starts_at, ends_at }), None);
                }
            })
        };
        assert_eq!((booked(9), booked(10)), (vec![NoOverlappingBookings], vec![]));
    }
}
