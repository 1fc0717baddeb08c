//! A trip's fixes: keeping them, missing them, and forgetting them.

use std::sync::Arc;

use hexhail_dispatch::meter;
use hexhail_protocol::{Span, Timestamp, trail::*, trip::*};

use super::{Class, Command, entry::bare_event, trips};
use crate::{
    books::{Books, Halt},
    record::{Filed, Trail, TrailChunk},
};

/// A crumb takes up to 40 bytes, and a record must stay under 2 kB.
const CRUMBS_PER_CHUNK: usize = 40;
/// Over a day at the usual cadence. Later fixes are left out.
const CHUNKS_MAX: u32 = 1200;

/// Keeps a trip's trail in step with a change to it that is about to be written.
pub fn follow(books: &mut Books, trip: &Trip, kind: EventKind) {
    let old = books.live().trails.get(&trip.id).map(|trail| Trail::clone(trail));
    let (heard_at, silent) = (books.now, false);
    let new = match old {
        Some(old) if trip.ended_at.is_some() => Trail { ended_at: trip.ended_at, silent, ..old },
        Some(old) if kind == EventKind::TripAccepted => Trail { heard_at, silent, ..old },
        None if trip.status.is_active() && trip.driver.is_some() => {
            let (trip, tail) = (trip.id.clone(), Vec::new());
            Trail { trip, chunks: 0, tail, heard_at, silent, ended_at: None }
        }
        _ => return,
    };
    books.put(new);
}

fn read(books: &mut Books, trip: &TripId) -> Result<Vec<Crumb>, Halt> {
    let Some(trail) = books.get::<Trail>(trip)? else { return Ok(Vec::new()) };
    let chunks = (0..trail.chunks).map(|number| books.get::<TrailChunk>(&(trip.clone(), number)));
    let mut crumbs = trail.tail.clone();
    // Collected first, so that they are fetched together.
    for chunk in chunks.collect::<Vec<_>>() {
        crumbs.extend(chunk?.iter().flat_map(|chunk| &chunk.crumbs));
    }
    crumbs.sort_unstable();
    crumbs.dedup();
    Ok(crumbs)
}

/// The fixes since the ride began, oldest first.
pub fn of_ride(books: &mut Books, trip: &Trip) -> Result<Vec<TrailFix>, Halt> {
    let ride = trip.started_at.unwrap_or(books.now)..=books.now;
    let crumbs = read(books, &trip.id)?.into_iter().filter(|crumb| ride.contains(&crumb.at()));
    Ok(crumbs.filter_map(Crumb::fix).collect())
}

/// How far the car has gone since the ride began.
pub fn ridden_m(books: &mut Books, trip: &Trip) -> Result<u32, Halt> {
    Ok(meter::distance_m(&of_ride(books, trip)?))
}

impl Command for GetTrail {
    type Output = Vec<Crumb>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Vec<Crumb>, Halt> {
        trips::find(books, &self.0)?;
        read(books, &self.0)
    }
}

impl Command for AppendTrails {
    type Output = ();
    const CLASS: Class = Class::New;

    fn decide(&self, books: &mut Books) -> Result<(), Halt> {
        let look_up = |it: &Stretch| (books.get::<Trip>(&it.trip), books.get::<Trail>(&it.trip));
        for (trip, trail) in self.stretches.iter().map(look_up).collect::<Vec<_>>() {
            trip.and(trail)?;
        }
        for Stretch { trip, driver, crumbs } in &self.stretches {
            let theirs = books.get::<Trip>(trip)?.filter(|t| t.driver.as_ref() == Some(driver));
            let accepted_at = theirs.and_then(|trip| trip.accepted_at);
            if let Some((trail, accepted_at)) = books.get::<Trail>(trip)?.zip(accepted_at) {
                append(books, Trail::clone(&trail), accepted_at, crumbs);
            }
        }
        Ok(())
    }
}

fn append(books: &mut Books, mut trail: Trail, accepted_at: Timestamp, crumbs: &[Crumb]) {
    // A phone may send what it kept from before, and its owner hears of the end a moment late.
    let on_trip = |at| accepted_at <= at && trail.ended_at.is_none_or(|end| at <= end);
    for crumb in crumbs.iter().filter(|crumb| on_trip(crumb.at())) {
        if crumb.at() > trail.heard_at {
            (trail.heard_at, trail.silent) = (crumb.at().min(books.now), false);
        }
        if trail.chunks < CHUNKS_MAX && !trail.tail.contains(crumb) {
            trail.tail.push(*crumb);
        }
        if trail.tail.len() == CRUMBS_PER_CHUNK {
            let crumbs = std::mem::take(&mut trail.tail);
            books.put(TrailChunk { trip: trail.trip.clone(), number: trail.chunks, crumbs });
            trail.chunks += 1;
        }
    }
    books.put(trail);
}

pub fn awaits_pickup(trip: &Trip) -> bool {
    matches!(trip.status, TripStatus::Accepted | TripStatus::Arriving | TripStatus::Arrived)
}

/// Raises the alert, once a silence, for each awaited car that has sent no fix for this long.
pub struct FindSilent(pub Span);

impl Command for FindSilent {
    type Output = Vec<TripId>;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Vec<TripId>, Halt> {
        let (live, now) = (books.live(), books.now);
        let quiet =
            live.trails.values().filter(|it| !it.silent && now.since(it.heard_at) >= self.0);
        let trips =
            quiet.filter_map(|trail| Some((trail.clone(), live.trips.get(&trail.trip)?.clone())));
        let found: Vec<_> = trips.filter(|(_, trip)| awaits_pickup(trip)).collect();
        let alert = |(trail, trip): (Arc<Trail>, Arc<Trip>)| {
            books.put(Trail { silent: true, ..Trail::clone(&trail) });
            let event = Event {
                trip_id: Some(trip.id.clone()),
                status: Some(trip.status),
                driver_id: trip.driver.clone(),
                ..bare_event(trip.id.market(), now, EventKind::CarSilent, Party::System)
            };
            books.log(event, Change::default());
            trip.id.clone()
        };
        Ok(found.into_iter().map(alert).collect())
    }
}

pub struct DeleteTrails(pub Vec<TripId>);

impl Command for DeleteTrails {
    type Output = ();
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<(), Halt> {
        let trails: Vec<_> = self.0.iter().map(|trip| books.get::<Trail>(trip)).collect();
        for trail in trails.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten() {
            for number in 0..trail.chunks {
                books.write(TrailChunk::key((trail.trip.clone(), number)), None);
            }
            books.write(Trail::key(trail.trip.clone()), None);
        }
        Ok(())
    }
}
