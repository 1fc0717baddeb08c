//! The baseline: first come, first served, by straight line. It acts without delay, and offers a
//! ride to as many drivers as it takes.

use std::collections::BTreeMap;

use hexhail_protocol::nearby::millimetres;

use super::world::{Dispatcher, World};

const RADIUS_MM: u32 = 3_000_000;

#[derive(Default)]
pub struct Nearest {
    /// The waiting rides, oldest first, each with the cars that have declined it.
    queue: BTreeMap<usize, Vec<u32>>,
}

impl Dispatcher for Nearest {
    fn requested(&mut self, world: &mut World, ride: usize) {
        let mut declined = Vec::new();
        loop {
            let cars = world.nearest(world.rides[ride].pickup, RADIUS_MM, declined.len() + 1);
            let Some(&(_, car)) = cars.get(declined.len()) else { break };
            if world.offer(ride, car) {
                return;
            }
            declined.push(car);
        }
        self.queue.insert(ride, declined);
    }

    /// No other free car will do for a waiting ride, or it would have been taken.
    fn freed(&mut self, world: &mut World, car: u32) {
        let served = self.queue.iter_mut().find_map(|(&ride, declined)| {
            let distance_mm = millimetres(world.place(car).distance_m(world.rides[ride].pickup));
            if distance_mm > RADIUS_MM || declined.contains(&car) {
                return None;
            }
            declined.push(car);
            world.offer(ride, car).then_some(ride)
        });
        if let Some(ride) = served {
            self.queue.remove(&ride);
        }
    }

    fn left(&mut self, ride: usize) {
        self.queue.remove(&ride);
    }
}
