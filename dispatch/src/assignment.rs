//! Sparse min-cost assignment of requests to cars, in which a request may stay unmatched.

use std::{cmp::Reverse, collections::BinaryHeap};

const NONE: u32 = u32::MAX;
/// For each request, before the solver starts again from guessed prices.
const SEARCH_STEPS: usize = 12;

/// Requests and cars are numbered from zero. Costs may be negative.
#[derive(Clone, Debug)]
pub struct Assignment {
    cars: usize,
    /// Request `r` has the edges from `starts[r]` up to `starts[r + 1]`.
    starts: Vec<usize>,
    /// Each with its cost less that of leaving the request unmatched, which therefore costs zero.
    edges: Vec<(u32, i64)>,
}

impl Assignment {
    pub fn new(cars: usize) -> Self {
        Self { cars, starts: vec![0], edges: Vec::new() }
    }

    /// Adds a request: the cost of leaving it unmatched, and of each car that could take it.
    pub fn push(&mut self, unmatched: i64, candidates: impl IntoIterator<Item = (u32, i64)>) {
        let edges = candidates.into_iter().map(|(car, cost)| (car, cost - unmatched));
        self.edges.extend(edges.filter(|&(_, cost)| cost < 0));
        self.starts.push(self.edges.len());
    }

    fn requests(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    fn edges(&self, request: u32) -> &[(u32, i64)] {
        &self.edges[self.starts[request as usize]..self.starts[request as usize + 1]]
    }

    /// Every edge, as its cost, request and car.
    fn pairs(&self) -> impl Iterator<Item = (i64, u32, u32)> {
        (0..self.requests()).flat_map(|request| {
            self.edges(request).iter().map(move |&(car, cost)| (cost, request, car))
        })
    }

    /// The same problem with requests and cars in each other's place.
    fn turned(&self) -> Self {
        let mut starts = vec![0; self.cars + 1];
        self.edges.iter().for_each(|&(car, _)| starts[car as usize + 1] += 1);
        (0..self.cars).for_each(|car| starts[car + 1] += starts[car]);
        let (mut next, mut edges) = (starts.clone(), self.edges.clone());
        self.pairs().for_each(|(cost, request, car)| {
            edges[next[car as usize]] = (request, cost);
            next[car as usize] += 1;
        });
        Self { cars: self.requests() as usize, starts, edges }
    }

    /// Each request's car, taking the pair that saves most first.
    pub fn greedy(&self) -> Vec<Option<u32>> {
        let mut pairs: Vec<_> = self.pairs().collect();
        pairs.sort_unstable();
        let (mut chosen, mut taken) =
            (vec![None; self.requests() as usize], vec![false; self.cars]);
        for (_, request, car) in pairs {
            if chosen[request as usize].is_none() && !taken[car as usize] {
                (chosen[request as usize], taken[car as usize]) = (Some(car), true);
            }
        }
        chosen
    }

    /// Each request's car, at the least total cost.
    pub fn solve(&self) -> Vec<Option<u32>> {
        self.solve_within(SEARCH_STEPS)
    }

    fn solve_within(&self, steps: usize) -> Vec<Option<u32>> {
        // Searches are short while the other side has some to spare, so the smaller side searches.
        let chosen: Vec<_> = if self.cars < self.requests() as usize {
            self.turned().holders(steps)
        } else {
            let mut chosen = vec![NONE; self.requests() as usize];
            let held = (0..).zip(self.holders(steps)).filter(|(_, holder)| *holder != NONE);
            held.for_each(|(car, holder)| chosen[holder as usize] = car);
            chosen
        };
        chosen.into_iter().map(|car| (car != NONE).then_some(car)).collect()
    }

    /// The request that gets each car.
    fn holders(&self, steps: usize) -> Vec<u32> {
        let mut solver = Solver::new(self, vec![0; self.cars]);
        let quick = (0..self.requests()).all(|request| {
            solver.add(request);
            solver.steps <= steps * self.requests() as usize
        });
        if quick {
            return solver.seats.iter().map(|seat| seat.holder).collect();
        }
        // With hardly a car to spare, searches cross the city unless prices start nearly right.
        let mut solver = Solver::new(self, self.guess_prices());
        (0..self.requests()).for_each(|request| solver.add(request));
        // A guess can price a car out. Without such cars the matching is optimal, so the same
        // method finishes the job by adding them from the other side.
        let turned = self.turned();
        let mut back = Solver::new(&turned, vec![0; turned.cars]);
        let mut priced_out = Vec::new();
        for (car, (&Seat { holder, cost }, &price)) in
            (0..).zip(solver.seats.iter().zip(&solver.prices))
        {
            if holder != NONE {
                back.prices[holder as usize] = -cost - price;
                back.seats[holder as usize] = Seat { holder: car, cost };
                back.held[car as usize] = holder;
            } else if price > 0 {
                priced_out.push(car);
            }
        }
        priced_out.into_iter().for_each(|car| back.add(car));
        back.held
    }

    /// Rough prices, from auctions in which each bid overshoots by a share of the greatest saving.
    fn guess_prices(&self) -> Vec<i64> {
        let mut prices = vec![0; self.cars];
        let greatest = self.edges.iter().map(|&(_, cost)| -cost).max().unwrap_or(0);
        for overshoot in [100, 300, 900].map(|parts| greatest / parts + 1) {
            let mut holders = vec![NONE; self.cars];
            for mut bidder in 0..self.requests() {
                while bidder != NONE {
                    let (mut best, mut second, mut wanted) = (0, 0, NONE);
                    for &(car, cost) in self.edges(bidder) {
                        let total = cost + prices[car as usize];
                        second = second.min(total.max(best));
                        wanted = if total < best { car } else { wanted };
                        best = best.min(total);
                    }
                    let Some(price) = prices.get_mut(wanted as usize) else { break };
                    *price += second - best + overshoot;
                    bidder = std::mem::replace(&mut holders[wanted as usize], bidder);
                }
            }
        }
        prices
    }
}

/// The request that holds a car, or through which a search reached it, and that edge's cost.
#[derive(Clone, Copy)]
struct Seat {
    holder: u32,
    cost: i64,
}

const EMPTY: Seat = Seat { holder: NONE, cost: 0 };
const UNREACHED: i64 = i64::MAX / 2;

/// Shortest augmenting paths, adding one request at a time.
struct Solver<'a> {
    problem: &'a Assignment,
    /// The dual variables. Every request holds the car for which its cost plus price is least, and
    /// a car that nobody holds is priced at zero: together these prove the matching optimal.
    prices: Vec<i64>,
    /// The cost of the best path to each car, before its price.
    paths: Vec<i64>,
    seats: Vec<Seat>,
    reached_by: Vec<Seat>,
    held: Vec<u32>,
    /// Distance above and car below, which compares faster than a pair.
    heap: BinaryHeap<Reverse<i128>>,
    /// The distance that the search has got to, and the cars found at it. Earlier searches leave
    /// many such ties, which are spared the heap.
    frontier: i64,
    level: Vec<u32>,
    touched: Vec<u32>,
    improving: Vec<(u32, i64)>,
    /// How many requests all the searches have passed through.
    steps: usize,
}

impl<'a> Solver<'a> {
    fn new(problem: &'a Assignment, prices: Vec<i64>) -> Self {
        Self {
            problem,
            prices,
            paths: vec![UNREACHED; problem.cars],
            seats: vec![EMPTY; problem.cars],
            reached_by: vec![EMPTY; problem.cars],
            held: vec![NONE; problem.requests() as usize],
            heap: BinaryHeap::new(),
            frontier: UNREACHED,
            level: Vec::new(),
            touched: Vec::new(),
            improving: Vec::new(),
            steps: 0,
        }
    }

    fn add(&mut self, newcomer: u32) {
        // A path ends where a request takes a car that nobody holds, or takes none.
        let (mut best, mut end) = (0, (NONE, Seat { holder: newcomer, cost: 0 }));
        let mut next = Some((newcomer, 0));
        while let Some((holder, base)) = next {
            self.steps += 1;
            if base < best {
                (best, end) = (base, (NONE, Seat { holder, cost: 0 }));
            }
            for at in 0..self.sift(holder, base) {
                let (car, cost) = self.improving[at];
                let distance = base + cost + self.prices[car as usize];
                if distance >= best || base + cost >= self.paths[car as usize] {
                    continue;
                }
                if self.seats[car as usize].holder == NONE {
                    (best, end) = (distance, (car, Seat { holder, cost }));
                    continue;
                }
                if std::mem::replace(&mut self.paths[car as usize], base + cost) == UNREACHED {
                    self.touched.push(car);
                }
                self.reached_by[car as usize] = Seat { holder, cost };
                if distance == self.frontier {
                    self.level.push(car);
                } else {
                    self.heap.push(Reverse(i128::from(distance) << 32 | i128::from(car)));
                }
            }
            next = self.next_holder(best);
        }
        self.heap.clear();
        self.level.clear();
        self.frontier = UNREACHED;
        for car in self.touched.drain(..) {
            let path = std::mem::replace(&mut self.paths[car as usize], UNREACHED);
            self.prices[car as usize] = self.prices[car as usize].max(best - path);
        }
        self.shift(end);
    }

    /// Gathers the request's edges that shorten a path, and counts them. Which do is too hard to
    /// predict for a branch.
    fn sift(&mut self, request: u32, base: i64) -> usize {
        let edges = self.problem.edges(request);
        self.improving.resize(edges.len(), (NONE, 0));
        edges.iter().fold(0, |count, &(car, cost)| {
            self.improving[count] = (car, cost);
            count + usize::from(base + cost < self.paths[car as usize])
        })
    }

    /// The holder of the nearest car that is nearer than `best`, and the path's cost without it.
    fn next_holder(&mut self, best: i64) -> Option<(u32, i64)> {
        loop {
            let (distance, car) = match self.level.pop() {
                Some(car) => (self.frontier, car as usize),
                None => {
                    self.heap.pop().map(|Reverse(key)| ((key >> 32) as i64, key as u32 as usize))?
                }
            };
            self.frontier = distance;
            if distance >= best {
                return None;
            }
            if distance == self.paths[car] + self.prices[car] {
                return Some((self.seats[car].holder, self.paths[car] - self.seats[car].cost));
            }
        }
    }

    /// Walks the path back from its end, passing each car that is let go to whoever reached it.
    fn shift(&mut self, (mut car, mut seat): (u32, Seat)) {
        loop {
            if car != NONE {
                self.seats[car as usize] = seat;
            }
            car = std::mem::replace(&mut self.held[seat.holder as usize], car);
            if car == NONE {
                return;
            }
            seat = self.reached_by[car as usize];
        }
    }
}

#[cfg(test)]
mod tests {
    use pathfinding::{kuhn_munkres::kuhn_munkres_min, matrix::Matrix};
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    /// Also checks that every choice is a candidate, and that no car is chosen twice.
    fn total(problem: &Assignment, chosen: &[Option<u32>]) -> i64 {
        let mut taken = std::collections::BTreeSet::new();
        let cost = |(request, car): (u32, &Option<u32>)| match *car {
            None => 0,
            Some(car) => {
                assert!(taken.insert(car));
                problem.edges(request).iter().find(|edge| edge.0 == car).unwrap().1
            }
        };
        (0..).zip(chosen).map(cost).sum()
    }

    #[test]
    fn the_solver_costs_what_the_hungarian_method_does() {
        for seed in 0..1000 {
            let mut rng = ChaCha8Rng::seed_from_u64(seed);
            let (requests, cars) = (rng.random_range(1..25), rng.random_range(0..25));
            // A narrow range of costs makes ties.
            let (density, range) =
                (rng.random_range(0.05..1.0), [3, 1000, 40_000][seed as usize % 3]);
            let mut problem = Assignment::new(cars);
            let mut dense = Matrix::new(requests, cars + requests, 1_000_000_i64);
            for request in 0..requests {
                let mut edges = Vec::new();
                for car in 0..cars {
                    if rng.random_bool(density) {
                        dense[(request, car)] = rng.random_range(-range..range);
                        edges.push((car as u32, dense[(request, car)]));
                    }
                }
                dense[(request, cars + request)] = rng.random_range(-range..5 * range);
                problem.push(dense[(request, cars + request)], edges);
            }
            let least = kuhn_munkres_min(&dense).0
                - (0..requests).map(|r| dense[(r, cars + r)]).sum::<i64>();
            assert_eq!(total(&problem, &problem.solve()), least, "seed {seed}");
            assert_eq!(total(&problem, &problem.solve_within(0)), least, "guessing, seed {seed}");
            assert!(total(&problem, &problem.greedy()) >= least, "seed {seed}");
        }
    }

    #[test]
    fn a_request_gives_way_when_its_car_is_anothers_only_one() {
        let mut problem = Assignment::new(2);
        problem.push(100, [(0, 1), (1, 5)]);
        problem.push(100, [(0, 2)]);
        assert_eq!(problem.solve(), [Some(1), Some(0)]);
        assert_eq!(problem.greedy(), [Some(0), None]);
    }
}
