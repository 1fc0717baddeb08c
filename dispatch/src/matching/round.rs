//! One round of matching: what to search for, which pairs to time, and who gets which car.

use std::cell::LazyCell;

use h3o::Resolution;
use hashbrown::HashMap;
use hexhail_protocol::{
    DriverId, Point, Span, Timestamp,
    nearby::{Found, Hit, LIMIT_MAX, Search},
    settings::marketplace::Weights,
};

use super::{BusyCar, Decision, Matcher, ROUND_MAX, Request, Unserved, Waiting, habits::IDLE_MAX};
use crate::{Leg, Occupancy, assignment::Assignment, place::cell_of};

/// A trip that was crowded out asks for twice as many cars, up to this many times over.
const DOUBLINGS_MAX: u8 = 3;
/// A new trip with a free car this near is not held for a busy one.
const CLOSE: Span = Span::from_secs(20);
/// An area, to the term against taking its last car: about a kilometre across.
const AREA: Resolution = Resolution::Eight;

#[derive(Debug)]
pub struct Round<K> {
    began: Timestamp,
    trips: Vec<(K, u64)>,
    searches: Vec<Search>,
}

impl<K> Round<K> {
    /// None, when the round only ends waits that have run out.
    pub fn searches(&self) -> &[Search] {
        &self.searches
    }
}

#[derive(Debug)]
pub struct Shortlist<K> {
    began: Timestamp,
    rows: Vec<Row<K>>,
    cars: Vec<Car>,
    legs: Vec<Leg>,
    /// The index in `cars` for each leg.
    leg_cars: Vec<u32>,
}

impl<K> Shortlist<K> {
    /// The drives whose times the decision needs.
    pub fn legs(&self) -> &[Leg] {
        &self.legs
    }
}

#[derive(Debug)]
struct Row<K> {
    trip: K,
    ticket: u64,
    legs: std::ops::Range<usize>,
    partial: bool,
    /// The search was cut off at its limit.
    capped: bool,
    /// Its one candidate is the head of its zone's queue.
    by_turn: bool,
}

#[derive(Debug)]
struct Car {
    id: DriverId,
    point: Point,
    /// For a busy car, which will be at `point` after this long. A trip that gets it waits.
    free_in: Option<Span>,
    /// It is the head of a queue, and kept for a trip from that zone.
    reserved: bool,
}

/// Fine enough that a few milliseconds more of idling settle a tie.
fn as_cost(points: f64) -> i64 {
    (points * 1e6) as i64
}

/// Above the cost of any pair, so that a trip stays unmatched only for another's sake.
fn unmatched_points(weights: &Weights, max_reach: Span, request: &Request, now: Timestamp) -> f64 {
    weights.pickup * max_reach.secs()
        + weights.refusal
        + weights.last_car
        + weights.idle * IDLE_MAX.secs()
        + weights.waited * now.since(request.since).secs()
        + weights.declined * f64::from(request.offers)
        + 1.0
}

impl<K: Ord + Clone> Matcher<K> {
    pub fn begin(&mut self, now: Timestamp) -> Round<K> {
        let mut round = Round { began: now, trips: Vec::new(), searches: Vec::new() };
        // A trip is never given up without having been looked at.
        let mut overdue = self.deadlines.iter().take_while(|(deadline, _)| *deadline <= now);
        let unseen = overdue.any(|(_, trip)| self.waiting[trip].in_reach_at.is_none());
        if now < self.next_search() && !unseen {
            return round;
        }
        self.stirred = false;
        let mut queue: Vec<_> = self.waiting.iter().collect();
        queue.sort_by_key(|(_, waiting)| (waiting.request.since, waiting.ticket));
        for (trip, waiting) in queue {
            round.trips.push((trip.clone(), waiting.ticket));
            round.searches.push(self.search(waiting));
        }
        round
    }

    fn search(&self, Waiting { request, crowded_out, .. }: &Waiting) -> Search {
        let limit = match request.queue_zone {
            // The head of the queue may be the furthest car of all.
            Some(_) => LIMIT_MAX.into(),
            None => (usize::from(self.settings.candidates) << crowded_out) + request.barred.len(),
        };
        Search {
            centre: request.pickup,
            radius_mm: self.settings.max_radius_m * 1000,
            limit: limit.min(LIMIT_MAX.into()) as u16,
            product: Some(request.wants.product),
            tags: request.wants.tags,
        }
    }

    /// The trip's wait, unless it has left or changed since the round began.
    fn still_waiting(&self, trip: &K, ticket: u64) -> Option<&Waiting> {
        self.waiting.get(trip).filter(|waiting| waiting.ticket == ticket)
    }

    /// Takes the answer to each of the round's searches, in their order. No trip is given up on
    /// one that is `partial`, so say that of a search that failed.
    pub fn shortlist(&self, round: Round<K>, found: Vec<Found>, zones: &Occupancy) -> Shortlist<K> {
        let Round { began, trips, searches } = round;
        let (mut rows, mut legs, mut leg_cars) = (Vec::new(), Vec::new(), Vec::new());
        let mut cars: Vec<Car> = Vec::new();
        let due = LazyCell::new(|| self.busy.due(began, self.settings.queue_for));
        let mut numbers: HashMap<&DriverId, u32> = HashMap::new();
        for (((trip, ticket), search), found) in trips.into_iter().zip(searches).zip(&found) {
            let Some(waiting) = self.still_waiting(&trip, ticket) else { continue };
            let request = &waiting.request;
            let usable = found.hits.iter().filter(|hit| {
                !request.barred.contains(&hit.id)
                    && !self.busy.contains(&hit.id)
                    && numbers.get(&hit.id).is_none_or(|&car| !cars[car as usize].reserved)
            });
            let head = request.queue_zone.as_ref().and_then(|zone| {
                let queued = |hit: &'_ Hit| zones.place(zone, &hit.id);
                let placed = usable.clone().filter_map(|hit| Some((queued(hit)?, hit)));
                placed.min_by_key(|(place, _)| *place).map(|(_, hit)| hit)
            });
            let wanted = usize::from(self.settings.candidates) << waiting.crowded_out;
            let (first, by_turn) = (legs.len(), head.is_some());
            let free: Vec<_> =
                head.map_or_else(|| usable.take(wanted).collect(), |head| vec![head]);
            // No busy car beats a free one that is close, and without a free one there is no choice.
            let in_doubt = free.first().is_some_and(|hit| {
                let drive = self.routing.rough_time(f64::from(hit.distance_mm) / 1000.0);
                !by_turn && (drive > CLOSE || waiting.in_reach_at.is_some())
            });
            let mut coming = Vec::new();
            if in_doubt {
                let (hope, near) = (self.hope(request, began), self.settings.first_reach);
                coming = due.best_for(request, hope, near, &self.routing);
            }
            let limit = if coming.is_empty() {
                self.settings.max_reach
            } else {
                self.reach(request, began)
            };
            let coming = coming.iter().map(|car| (car.driver, car.dropoff(), Some(car.free_in)));
            for (id, point, free_in) in
                coming.chain(free.iter().map(|hit| (&hit.id, hit.point, None)))
            {
                let car = *numbers.entry(id).or_insert_with(|| {
                    cars.push(Car { id: id.clone(), point, free_in, reserved: false });
                    cars.len() as u32 - 1
                });
                cars[car as usize].reserved = by_turn;
                legs.push(Leg { from: point, to: request.pickup, limit });
                leg_cars.push(car);
            }
            let (partial, capped) = (found.partial, found.hits.len() >= search.limit.into());
            rows.push(Row { trip, ticket, legs: first..legs.len(), partial, capped, by_turn });
        }
        Shortlist { began, rows, cars, legs, leg_cars }
    }

    /// Takes the time of each of the shortlist's legs, or `None` for one beyond its limit.
    pub fn decide(
        &mut self,
        mut list: Shortlist<K>,
        times: &[Option<Span>],
        now: Timestamp,
    ) -> Vec<Decision<K>> {
        list.rows.retain(|row| {
            let waiting = self.still_waiting(&row.trip, row.ticket);
            waiting.is_some_and(|waiting| waiting.request.offers < self.settings.max_offers)
        });
        let mut decisions = Vec::new();
        if !list.rows.is_empty() {
            self.greedy = self.overloaded || list.rows.len() > self.settings.greedy_above as usize;
            let problem = self.price(&list, times, now);
            let chosen = if self.greedy { problem.greedy() } else { problem.solve() };
            let mut left = Vec::new();
            for (row, car) in list.rows.iter().zip(chosen) {
                let held = car.is_some_and(|car| list.cars[car as usize].free_in.is_some());
                match row.legs.clone().find(|&leg| Some(list.leg_cars[leg]) == car) {
                    Some(leg) if !held => {
                        decisions.extend(self.offer(&list, row, leg, times[leg], now))
                    }
                    _ => left.push((row, held)),
                }
            }
            let offers = decisions.len();
            let mut queued = 0;
            for (row, held) in left {
                queued += usize::from(self.leave(
                    row,
                    &times[row.legs.clone()],
                    offers > 0 && !held,
                    now,
                ));
                decisions.extend(self.give_up_if_alone(row, now));
            }
            self.set_window(queued, offers, list.began.since(self.last_round));
            self.overloaded = now.since(list.began) > ROUND_MAX;
            self.last_round = list.began;
        }
        decisions.extend(self.expire(list.began));
        decisions
    }

    fn price(&self, list: &Shortlist<K>, times: &[Option<Span>], now: Timestamp) -> Assignment {
        let weights = &self.settings.weights;
        let area = |car: &Car| car.free_in.is_none().then(|| cell_of(car.point, AREA));
        let areas: Vec<_> = list.cars.iter().map(area).collect();
        let mut cars_in = HashMap::new();
        areas.iter().for_each(|area| *cars_in.entry(area).or_insert(0) += 1);
        let car_points = list.cars.iter().zip(&areas).map(|(car, area)| {
            let habit = self.habits.of(&car.id);
            let refusal = weights.refusal * habit.refusal(now);
            if let Some(free_in) = car.free_in {
                let not_idle = weights.idle * IDLE_MAX.secs();
                return Some(refusal + not_idle + weights.busy * free_in.secs());
            }
            let points = refusal
                + if cars_in[&area] == 1 { weights.last_car } else { 0.0 }
                + weights.idle * (IDLE_MAX.secs() - habit.idle(now).secs());
            (!self.busy.contains(&car.id)).then_some(points)
        });
        let car_points: Vec<_> = car_points.collect();
        let mut problem = Assignment::new(list.cars.len());
        for row in &list.rows {
            let pairs = row.legs.clone().filter_map(|leg| {
                let car = list.leg_cars[leg];
                // A driver's turn comes however long the drive from the waiting area is.
                let time = times[leg].or(row.by_turn.then_some(list.legs[leg].limit))?;
                let points = weights.pickup * time.secs() + car_points[car as usize]?;
                (list.cars[car as usize].reserved == row.by_turn).then_some((car, as_cost(points)))
            });
            let request = &self.waiting[&row.trip].request;
            let unmatched = unmatched_points(weights, self.settings.max_reach, request, now);
            problem.push(as_cost(unmatched), pairs);
        }
        problem
    }

    fn offer(
        &mut self,
        list: &Shortlist<K>,
        row: &Row<K>,
        leg: usize,
        time: Option<Span>,
        now: Timestamp,
    ) -> Option<Decision<K>> {
        let Request { wants: vehicle, dropoff, ride, .. } = self.remove(&row.trip)?;
        let Leg { from, limit, .. } = list.legs[leg];
        let driver = list.cars[list.leg_cars[leg] as usize].id.clone();
        let pickup_eta = time.unwrap_or(limit);
        let free_at = now + pickup_eta + ride;
        self.busy(driver.clone(), BusyCar { vehicle, near: from, dropoff, free_at });
        Some(Decision::Offer { trip: row.trip.clone(), driver, pickup_eta })
    }

    /// Notes why a trip got no car, and says whether it is queueing for one that is in reach.
    fn leave(
        &mut self,
        row: &Row<K>,
        times: &[Option<Span>],
        outbid: bool,
        now: Timestamp,
    ) -> bool {
        let Some(waiting) = self.waiting.get_mut(&row.trip) else { return false };
        let in_reach = times.iter().any(Option::is_some)
            || self.busy.any_in_reach(&waiting.request, self.settings.max_radius_m);
        if in_reach || waiting.in_reach_at.is_none() {
            waiting.in_reach_at = Some(now);
        }
        // Others took all that it saw, and there are more: that is a crowd, and no shortage.
        let crowded_out = outbid && row.capped && times.last().is_none_or(Option::is_some);
        waiting.crowded_out =
            if crowded_out { DOUBLINGS_MAX.min(waiting.crowded_out + 1) } else { 0 };
        self.stirred |= crowded_out;
        in_reach && !crowded_out
    }

    fn give_up_if_alone(&mut self, row: &Row<K>, now: Timestamp) -> Option<Decision<K>> {
        let trip = &row.trip;
        let alone = now.since(self.waiting.get(trip)?.in_reach_at?);
        (alone > self.settings.give_up_after && !row.partial).then(|| {
            self.remove(trip);
            Decision::Unfulfilled { trip: trip.clone(), why: Unserved::NobodyInReach }
        })
    }

    fn expire(&mut self, now: Timestamp) -> Vec<Decision<K>> {
        let overdue = self.deadlines.iter().take_while(|(deadline, _)| *deadline <= now);
        let ended = overdue.filter_map(|(_, trip)| {
            let waiting = &self.waiting[trip];
            let why = if waiting.request.offers >= self.settings.max_offers {
                Unserved::TooManyOffers
            } else {
                waiting.in_reach_at.map(|_| Unserved::WaitedTooLong)?
            };
            Some((trip.clone(), why))
        });
        let ended: Vec<_> = ended.collect();
        let end = |(trip, why)| {
            self.remove(&trip);
            Decision::Unfulfilled { trip, why }
        };
        ended.into_iter().map(end).collect()
    }
}
