//! What is done to the cluster, at random.

use std::{sync::Arc, time::Duration};

use hexhail_protocol::{
    Name, Span,
    admin::RingChange,
    ring::{Member, Ring},
    settings::{Settings, marketplace::FareMode},
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tracing::info;

use crate::{
    database,
    world::{STORES, WORKERS, World},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// Planned changes only, which nobody may notice.
    Calm,
    /// Also crashes, pauses, partitions, and lost, late and repeated messages.
    Stormy,
}

pub async fn inflict(world: &Arc<World>, weather: Weather, duration: Duration) {
    let (end, mut under_way) = (Instant::now() + duration, JoinSet::new());
    under_way.spawn(change_fares(Arc::clone(world), end));
    if weather == Weather::Stormy {
        under_way.spawn(upset_vendor(Arc::clone(world), end));
    }
    if weather == Weather::Stormy && world.stores.len() > 1 {
        under_way.spawn(unseat_writers(Arc::clone(world), end));
    }
    while Instant::now() < end {
        // Often short, so that faults land in the middle of each other and of handoffs.
        let gap = if world.network.chance(0.4) { 0..30 } else { 0..2500 };
        sleep(world.network.millis(gap)).await;
        match (weather, world.network.below(10)) {
            (Weather::Calm, 0..3) => restart_gently(Arc::clone(world), weather).await,
            (Weather::Calm, _) => change(Arc::clone(world)).await,
            (_, 0) => drop(under_way.spawn(restart_gently(Arc::clone(world), weather))),
            (_, 1..4) => drop(under_way.spawn(change(Arc::clone(world)))),
            _ => drop(under_way.spawn(strike(Arc::clone(world)))),
        }
    }
    under_way.join_all().await;
}

/// Sleeps for one of `gaps`, in milliseconds, and says whether there is time for another fault.
async fn has_time(world: &World, gaps: std::ops::Range<u64>, end: Instant) -> bool {
    tokio::time::sleep_until(end.min(Instant::now() + world.network.millis(gaps))).await;
    Instant::now() < end
}

async fn change_fares(world: Arc<World>, end: Instant) {
    let network = &world.network;
    while has_time(&world, 0..8000, end).await {
        let change = |Settings { fares, .. }: &mut Settings| {
            fares.mode = network.pick(&[FareMode::Fixed, FareMode::Metered]);
            (fares.base, fares.per_minute) = (network.below(900) as u64, network.below(900) as u64);
            fares.cancellation_fee = network.below(500) as u64;
            fares.free_cancellation = Span::from_ms(network.pick(&[0, 500]));
        };
        info!("FAULT: new fares");
        world.count("planned changes", 1);
        world.change_settings(change).await;
    }
}

async fn upset_vendor(world: Arc<World>, end: Instant) {
    while has_time(&world, 0..6000, end).await {
        let trouble = world.network.pick(&[0.05, 0.2, 0.6]);
        info!(trouble, "FAULT: bad vendor");
        world.count("faults", 1);
        world.bank.set_trouble(trouble);
    }
    world.bank.set_trouble(0.0);
}

/// Takes the lease from whichever store has it, or all but does.
async fn unseat_writers(world: Arc<World>, end: Instant) {
    let network = &world.network;
    while has_time(&world, 0..12_000, end).await {
        let (name, lasting) = (world.writer(), network.millis(1000..4000));
        let how = network.pick(&["stop", "pause", "cut off", "unanswered"]);
        info!(name, how, ?lasting, "FAULT: unseat");
        world.count("faults", 1);
        let process = world.process(name);
        match how {
            "stop" => world.drain(name).await,
            "pause" => process.pause(),
            "cut off" => network.cut(&process.addr, &database::addr()),
            _ => network.cut(&database::addr(), &process.addr),
        }
        sleep(lasting).await;
        match how {
            "stop" => world.start(name, false),
            "pause" => process.resume(),
            _ => network.mend(),
        }
    }
}

async fn change(world: Arc<World>) {
    let network = &world.network;
    world.count("planned changes", 1);
    let name = Name::known(network.pick(&WORKERS));
    let change = match network.below(5) {
        0 => RingChange::Add { name },
        1 => RingChange::Remove { name },
        2 => RingChange::Resize { workers: 1 + network.below(WORKERS.len()) as u32 },
        3 => RingChange::Weight { name, weight: network.pick(&[1.0, 2.0]) },
        _ => {
            let spread = Some(1 + network.below(3) as u16);
            info!(spread, "FAULT: apply");
            world.change_settings(|settings| settings.markets[1].spread = spread).await;
            return;
        }
    };
    info!(?change, "FAULT: change");
    world.change_ring(change).await;
}

async fn restart_gently(world: Arc<World>, weather: Weather) {
    let name = world.network.pick(&WORKERS);
    if weather == Weather::Calm {
        sleep(Duration::from_millis(20)).await;
        let others =
            |(other, member): (&Name, &Member)| other.as_str() != name && member.is_wanted();
        if !world.latest().ring.members.iter().any(others) {
            return;
        }
    }
    info!(name, "FAULT: drain");
    world.count("planned changes", 1);
    world.drain(name).await;
    sleep(world.network.millis(0..500)).await;
    world.start(name, world.network.chance(0.5));
}

async fn strike(world: Arc<World>) {
    let network = &world.network;
    world.count("faults", 1);
    let everyone: Vec<_> = world.everyone().collect();
    let name = network.pick(&everyone);
    let lasting = network.millis(if network.chance(0.5) { 0..1000 } else { 1000..6000 });
    let process = world.process(name);
    match network.below(5) {
        0 | 1 => {
            info!(name, ?lasting, "FAULT: crash");
            process.crash();
            sleep(lasting).await;
            world.start(name, !STORES.contains(&name) && network.chance(0.5));
        }
        2 => {
            info!(name, ?lasting, "FAULT: pause");
            process.pause();
            sleep(lasting).await;
            process.resume();
        }
        3 => {
            let (ours, theirs): (Vec<_>, Vec<_>) =
                everyone.iter().partition(|n| **n == name || network.chance(0.2));
            let both_ways = network.chance(0.7);
            info!(?ours, both_ways, ?lasting, "FAULT: partition");
            for (from, to) in ours.iter().flat_map(|from| theirs.iter().map(move |to| (from, to))) {
                let [from, to] = [from, to].map(|name: &&str| world.process(name).addr.clone());
                network.cut(&from, &to);
                if both_ways {
                    network.cut(&to, &from);
                }
            }
            sleep(lasting).await;
            network.mend();
        }
        _ => {
            info!(?lasting, "FAULT: bad network");
            network.set_trouble(network.pick(&[0.02, 0.2]));
            sleep(lasting).await;
            network.set_trouble(0.0);
        }
    }
}

/// Once faults have stopped, waits until everyone is back and every slice has had time to refill.
pub async fn recover(world: &Arc<World>) {
    info!("FAULT: none from here");
    // Calls that were lost in the last fault take this long to time out.
    sleep(Duration::from_secs(4)).await;
    let all_back =
        |ring: &Ring| ring.members.values().filter(|member| member.alive).count() == WORKERS.len();
    world.settle(all_back).await;
    if world.latest().ring.layout.workers.is_empty() {
        // Those that were active came back as standbys.
        world.change_ring(RingChange::Resize { workers: 2 }).await.unwrap().unwrap();
        world.settle(|ring| !ring.layout.workers.is_empty()).await;
    }
    let refilled = world.latest().ring.refills.values().max().copied().unwrap_or_default();
    sleep(refilled.since(world.network.now()).duration()).await;
}
