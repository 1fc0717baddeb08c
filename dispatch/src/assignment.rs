//! Sparse min-cost assignment of requests to cars, in which a request may stay unmatched.

use std::{cmp::Reverse, collections::BinaryHeap};

const NONE: u32 = u32::MAX;

/// Requests and cars are numbered from zero. Costs may be negative.
#[derive(Clone, Debug)]
pub struct Assignment {
    cars: usize,
    /// Request `r` has the edges from `starts[r]` up to `starts[r + 1]`.
    starts: Vec<usize>,
    edges: Vec<(u32, i64)>,
    unmatched: Vec<i64>,
}

impl Assignment {
    pub fn new(cars: usize) -> Self {
        Self { cars, starts: vec![0], edges: Vec::new(), unmatched: Vec::new() }
    }

    /// Adds a request: the cost of leaving it unmatched, and of each car that could take it.
    pub fn push(&mut self, unmatched: i64, candidates: impl IntoIterator<Item = (u32, i64)>) {
        self.edges.extend(candidates.into_iter().filter(|&(_, cost)| cost <= unmatched));
        self.starts.push(self.edges.len());
        self.unmatched.push(unmatched);
    }

    fn edges(&self, request: usize) -> &[(u32, i64)] {
        &self.edges[self.starts[request]..self.starts[request + 1]]
    }

    /// Each request's car, taking the pair that saves most first.
    pub fn greedy(&self) -> Vec<Option<u32>> {
        let pairs = self.unmatched.iter().enumerate().flat_map(|(request, unmatched)| {
            self.edges(request).iter().map(move |&(car, cost)| (cost - unmatched, request, car))
        });
        let mut pairs: Vec<_> = pairs.collect();
        pairs.sort_unstable();
        let (mut chosen, mut taken) = (vec![None; self.unmatched.len()], vec![false; self.cars]);
        for (_, request, car) in pairs {
            if chosen[request].is_none() && !taken[car as usize] {
                (chosen[request], taken[car as usize]) = (Some(car), true);
            }
        }
        chosen
    }

    /// Each request's car, at the least total cost.
    pub fn solve(&self) -> Vec<Option<u32>> {
        let car = Car { price: 0, distance: i64::MAX };
        let mut solver = Solver {
            problem: self,
            cars: vec![car; self.cars],
            holder: vec![NONE; self.cars],
            reached_by: vec![(NONE, 0); self.cars],
            held: vec![(NONE, 0); self.unmatched.len()],
            heap: BinaryHeap::new(),
            touched: Vec::new(),
        };
        (0..self.unmatched.len() as u32).for_each(|request| solver.add(request));
        solver.held.iter().map(|&(car, _)| (car != NONE).then_some(car)).collect()
    }
}

#[derive(Clone, Copy)]
struct Car {
    /// The dual variable. Every request holds the car for which its cost plus price is least, and
    /// a car that nobody holds is priced at zero: together these prove the matching optimal.
    price: i64,
    distance: i64,
}

/// Shortest augmenting paths, adding one request at a time.
struct Solver<'a> {
    problem: &'a Assignment,
    cars: Vec<Car>,
    holder: Vec<u32>,
    /// The request through which the search reached each car, and that edge's cost.
    reached_by: Vec<(u32, i64)>,
    /// Each request's car, and that edge's cost.
    held: Vec<(u32, i64)>,
    heap: BinaryHeap<Reverse<(i64, u32)>>,
    touched: Vec<u32>,
}

impl Solver<'_> {
    fn add(&mut self, newcomer: u32) {
        // A path ends where a request takes a car that nobody holds, or takes none.
        let (mut best, mut end) = (i64::MAX, (newcomer, (NONE, 0)));
        let mut next = Some((newcomer, 0));
        while let Some((request, base)) = next {
            let giving_up = base + self.problem.unmatched[request as usize];
            if giving_up < best {
                (best, end) = (giving_up, (request, (NONE, 0)));
            }
            for &(index, cost) in self.problem.edges(request as usize) {
                let car = &mut self.cars[index as usize];
                let distance = base + cost + car.price;
                if distance >= best.min(car.distance) {
                    continue;
                }
                if self.holder[index as usize] == NONE {
                    (best, end) = (distance, (request, (index, cost)));
                    continue;
                }
                if car.distance == i64::MAX {
                    self.touched.push(index);
                }
                car.distance = distance;
                self.reached_by[index as usize] = (request, cost);
                self.heap.push(Reverse((distance, index)));
            }
            next = self.next_holder(best);
        }
        self.heap.clear();
        for index in self.touched.drain(..) {
            let car = &mut self.cars[index as usize];
            car.price += (best - car.distance).max(0);
            car.distance = i64::MAX;
        }
        self.shift(end);
    }

    /// The holder of the nearest car that is nearer than `best`, and the path's cost without it.
    fn next_holder(&mut self, best: i64) -> Option<(u32, i64)> {
        loop {
            let Reverse((distance, index)) = self.heap.pop().filter(|top| top.0.0 < best)?;
            let car = self.cars[index as usize];
            if distance == car.distance {
                let holder = self.holder[index as usize];
                return Some((holder, distance - car.price - self.held[holder as usize].1));
            }
        }
    }

    /// Walks the path back from its end, passing each car that is let go to whoever reached it.
    fn shift(&mut self, (mut request, mut taken): (u32, (u32, i64))) {
        loop {
            if taken.0 != NONE {
                self.holder[taken.0 as usize] = request;
            }
            let (released, _) = std::mem::replace(&mut self.held[request as usize], taken);
            if released == NONE {
                return;
            }
            let (taker, cost) = self.reached_by[released as usize];
            (request, taken) = (taker, (released, cost));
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
        let cost = |(request, car): (usize, &Option<u32>)| match *car {
            None => problem.unmatched[request],
            Some(car) => {
                assert!(taken.insert(car));
                problem.edges(request).iter().find(|edge| edge.0 == car).unwrap().1
            }
        };
        chosen.iter().enumerate().map(cost).sum()
    }

    #[test]
    fn the_solver_costs_what_the_hungarian_method_does() {
        for seed in 0..1000 {
            let mut rng = ChaCha8Rng::seed_from_u64(seed);
            let (requests, cars) = (rng.random_range(1..25), rng.random_range(0..25));
            // A narrow range of costs makes ties.
            let (density, range) = (rng.random_range(0.05..1.0), [3, 1000][seed as usize % 2]);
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
            let least = kuhn_munkres_min(&dense).0;
            assert_eq!(total(&problem, &problem.solve()), least, "seed {seed}");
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
