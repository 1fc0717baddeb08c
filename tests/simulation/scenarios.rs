//! Scripted faults of the ring, each watched by the same judge as the random ones.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use hexhail_protocol::{
    Code, Name,
    ping::{Duty, Report, Reports, Verdict},
};
use hexhail_ring::Router;
use tokio::time::{Instant, sleep};

use crate::{
    faults::{self, Weather},
    positions::Positions,
    world::{self, GATEWAYS, MARKETS, STORE, World},
};

const DEAD_AFTER: Duration = Duration::from_millis(1500);

/// Runs `script` under load, and then demands a healthy cluster.
fn scenario(script: impl AsyncFnOnce(&Arc<World>, &Positions)) {
    world::run(0, async |world| {
        let positions = Positions::start(&world, Weather::Stormy);
        sleep(Duration::from_secs(1)).await;
        script(&world, &positions).await;
        faults::recover(&world).await;
        positions.expect_health();
        sleep(Duration::from_secs(2)).await;
        positions.assert_exercised();
    });
}

async fn pause(world: &World, name: &str, duration: Duration) {
    world.process(name).pause();
    sleep(duration).await;
    world.process(name).resume();
}

#[test]
fn short_pauses_change_nothing_and_a_long_one_lists_nobody_twice() {
    scenario(async |world, _| {
        let before = world.latest();
        for _ in 0..5 {
            pause(world, "w2", DEAD_AFTER / 2).await;
            sleep(Duration::from_millis(100)).await;
        }
        assert_eq!(world.latest().ring, before.ring);
        pause(world, "w2", DEAD_AFTER * 3).await;
        assert_eq!(world.latest().ring.layout.workers.len(), 2);
        world.settle(|ring| ring.layout == before.ring.layout).await;
    });
}

#[test]
fn a_paused_store_evicts_nobody_and_positions_go_on() {
    scenario(async |world, positions| {
        let before = world.latest();
        positions.expect_health();
        pause(world, STORE, DEAD_AFTER * 5).await;
        sleep(DEAD_AFTER * 2).await;
        assert_eq!(world.latest().ring, before.ring);
    });
}

#[test]
fn positions_go_on_while_the_store_is_down() {
    scenario(async |world, positions| {
        positions.expect_health();
        world.process(STORE).crash();
        sleep(Duration::from_secs(8)).await;
        positions.assert_exercised();
        world.start(STORE, false);
    });
}

#[test]
fn after_everything_is_killed_one_worker_on_a_new_port_serves_within_seconds() {
    scenario(async |world, _| {
        world.everyone().for_each(|name| world.process(name).crash());
        [STORE, GATEWAYS[0], GATEWAYS[1]].into_iter().for_each(|name| world.start(name, false));
        world.start("w1", true);
        sleep(DEAD_AFTER * 2).await;
        let ring = &world.latest().ring;
        assert_eq!(
            ring.layout.workers.keys().map(|name| name.as_str()).collect::<Vec<_>>(),
            ["w1"]
        );
        assert_eq!(
            world.through(GATEWAYS[0], async |router: Router| router.is_ready()).await,
            Some(true)
        );
        world::WORKERS[1..].iter().for_each(|name| world.start(name, true));
    });
}

#[test]
fn a_fleets_batch_is_refused_while_its_worker_is_behind_and_let_through_if_it_has_stopped() {
    let market = || Name::known(MARKETS[0]);
    let report = Report {
        id: "car".parse().unwrap(),
        fix: Err(Verdict::Invalid),
        duty: Duty::Offline,
        vehicle: Default::default(),
        follows: false,
    };
    world::run(0, async |world| {
        // Each of the senders keeps one batch in the worker's queue, for so many milliseconds.
        let room_behind = async |senders: usize, for_ms: u64, count: usize| {
            let (arrived, reports) = (world.network.now(), vec![report.clone(); 4096]);
            let batch = Reports { market: market(), arrived, reports };
            let until = Instant::now() + Duration::from_millis(for_ms);
            let ask = async move |router: Router| {
                let send = |_| async {
                    while Instant::now() < until {
                        router.report(batch.clone()).await;
                    }
                };
                let room = async {
                    sleep(Duration::from_millis(1)).await;
                    router.room_for_pings(&market(), count).await.map_err(|problem| problem.code)
                };
                tokio::join!(join_all((0..senders).map(send)), room).1
            };
            world.through(GATEWAYS[0], ask).await.unwrap()
        };
        assert_eq!(room_behind(4, 10, 400_001).await, Ok(()));
        assert_eq!(room_behind(12, 10, 400_000).await, Ok(()));
        assert_eq!(room_behind(12, 10, 400_001).await, Err(Code::Overloaded));
        assert_eq!(room_behind(12, 320, 1).await, Err(Code::Overloaded));
        world.process(world.latest().owner(&market(), "car").unwrap().as_str()).pause();
        assert_eq!(room_behind(12, 10, 1).await, Ok(()));
    });
}
