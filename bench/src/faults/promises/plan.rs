//! The faults that a seed gives, in order.

use std::{fmt, time::Duration};

use rand::{
    RngExt, SeedableRng,
    seq::{IndexedRandom, SliceRandom},
};

use crate::{cluster::Shape, fleet::Random};

/// On both sides of the ring's and the lease's timeouts.
const LASTS_MS: std::ops::Range<u64> = 200..3500;
const JOINS_AFTER_MS: std::ops::Range<u64> = 0..800;
const JOINS_PERCENT: u32 = 40;

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Kill(String),
    Pause(String),
    Cut(Cut),
    RestartPostgres,
    FullDisk,
}

/// Drops packets between a host and `peer`.
#[derive(Clone, Debug, PartialEq)]
pub struct Cut {
    pub host: String,
    pub peer: Peer,
    pub sent: bool,
    pub received: bool,
    pub percent: u8,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    All,
    /// The clients, the vendor and PostgreSQL.
    Hub,
    Host(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Planned {
    pub fault: Fault,
    /// What it is counted as.
    pub kind: &'static str,
    pub lasts: Duration,
    /// It begins this long after the one before, without waiting for trips.
    pub joins_after: Option<Duration>,
}

/// Each kind comes once before any comes again, so a short run has them all.
pub fn draw(seed: u64, count: usize, shape: &Shape, isolated: bool) -> Vec<Planned> {
    let (mut random, mut plan) = (Random::seed_from_u64(seed), Vec::new());
    while plan.len() < count {
        let mut round = round(&mut random, shape, isolated);
        round.shuffle(&mut random);
        plan.extend(round.into_iter().map(|(kind, fault)| {
            let [lasts, after] =
                [LASTS_MS, JOINS_AFTER_MS].map(|ms| Duration::from_millis(random.random_range(ms)));
            let joins_after = random.random_ratio(JOINS_PERCENT, 100).then_some(after);
            Planned { fault, kind, lasts, joins_after }
        }));
    }
    plan.truncate(count);
    plan
}

fn round(random: &mut Random, shape: &Shape, isolated: bool) -> Vec<(&'static str, Fault)> {
    let [stores, workers, gateways] = shape.names();
    let mut one = |of: &[String]| of.choose(random).expect("each role has a process").clone();
    let mut round = vec![
        ("kill store", Fault::Kill(one(&stores))),
        ("kill worker", Fault::Kill(one(&workers))),
        ("kill gateway", Fault::Kill(one(&gateways))),
        ("pause store", Fault::Pause(one(&stores))),
        ("pause worker", Fault::Pause(one(&workers))),
        ("pause gateway", Fault::Pause(one(&gateways))),
    ];
    round.extend((shape.stores > 1).then_some(("restart postgres", Fault::RestartPostgres)));
    if isolated {
        let loss = random.random_range(5..50);
        for (kind, percent) in [("partition", 100), ("partition", 100), ("packet loss", loss)] {
            round.push((kind, Fault::Cut(cut(random, shape, percent))));
        }
        round.push(("full disk", Fault::FullDisk));
    }
    round
}

/// Only between those who talk to each other.
fn cut(random: &mut Random, shape: &Shape, percent: u8) -> Cut {
    let mut roles = shape.names();
    roles.shuffle(random);
    let [host, other, _] = roles.map(|role| role.choose(random).expect("it is not empty").clone());
    let peer = match random.random_range(0..4) {
        0 | 1 => Peer::All,
        2 if !host.starts_with('w') => Peer::Hub,
        _ => Peer::Host(other),
    };
    let ways = [(true, true), (true, true), (true, false), (false, true)];
    let (sent, received) = ways[random.random_range(0..ways.len())];
    Cut { host, peer, sent, received, percent }
}

impl Fault {
    /// Whether `self` would change nothing while `other` is in force.
    pub fn clashes_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Kill(a) | Self::Pause(a), Self::Kill(b) | Self::Pause(b)) => a == b,
            _ => self == other,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kill(name) => write!(f, "kill {name}"),
            Self::Pause(name) => write!(f, "pause {name}"),
            Self::RestartPostgres => f.write_str("restart postgres"),
            Self::FullDisk => f.write_str("fill the disk"),
            Self::Cut(Cut { host, peer, sent, received, percent }) => {
                let peer = match peer {
                    Peer::All => "all",
                    Peer::Hub => "the hub",
                    Peer::Host(name) => name,
                };
                let (left, right) =
                    (if *received { "<" } else { "" }, if *sent { ">" } else { "" });
                write!(f, "drop {percent}% of {host} {left}-{right} {peer}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_seed_gives_the_same_faults_and_one_round_has_every_kind() {
        let plan =
            |seed, isolated| draw(seed, 11, &Shape { stores: 2, ..Shape::default() }, isolated);
        let kinds = |plan: Vec<Planned>| plan.iter().map(|it| it.kind).collect::<BTreeSet<_>>();
        assert!(plan(1, true) == plan(1, true) && plan(1, true) != plan(2, true));
        assert_eq!((kinds(plan(1, true)).len(), kinds(plan(1, false)).len()), (10, 7));
    }
}
