//! Nearby: ask every worker of the market, and merge answers of one epoch.

use std::time::Duration;

use futures_util::future::join_all;
use hexhail_protocol::{
    Code, Name, Problem,
    nearby::{Hit, Search},
    worker::{Among, Searches},
};
use tokio::time::{Instant, timeout_at};

use super::{
    Patience, Router,
    lane::{Cargo, Outcome},
    not_ready,
    routes::{Routes, Seat},
};

/// What a search costs a worker before its first hit, counted in hits.
const SEARCH_WEIGHT: usize = 20;
/// Asking for less than the limit risks a second round trip, which costs about this many hits.
const ROUND_TRIP_WEIGHT: usize = 400;

impl Cargo for Searches {
    const BATCH_WEIGHT: usize = 16_000;
    /// Less than a worker gets through in one deadline.
    const QUEUE_WEIGHT_MAX: usize = 1_000_000;

    fn weight(&self) -> usize {
        self.searches.iter().map(|search| SEARCH_WEIGHT + usize::from(search.limit)).sum()
    }

    fn patience(patience: Patience) -> Duration {
        patience.search
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub hits: Vec<Hit>,
    pub partial: bool,
}

enum Interrupted {
    NewEpoch,
    Overloaded,
}

/// One worker's side of a call.
struct Source<'a> {
    seat: &'a Seat,
    /// By search, the nearest so far.
    hits: Vec<Vec<Hit>>,
    /// The searches to put to it next, and the limit to ask for.
    owed: Vec<(usize, u16)>,
    silent: bool,
    partial: bool,
}

impl Router {
    /// The nearest free drivers, for each search in order.
    pub async fn search(
        &self,
        market: &Name,
        searches: Vec<Search>,
    ) -> Result<Vec<Found>, Problem> {
        self.search_among(Among::Free, market, &searches).await
    }

    pub async fn search_among(
        &self,
        among: Among,
        market: &Name,
        searches: &[Search],
    ) -> Result<Vec<Found>, Problem> {
        let patience = Patience::of(self.cluster()).ok_or_else(not_ready)?;
        let mut routes = self.routes().ok_or_else(not_ready)?;
        let (asked_at, deadline) = (self.cluster().node().now(), Instant::now() + patience.search);
        loop {
            let query = Query { market, among, searches, deadline };
            match query.gather(&routes, routes.view.ring.is_refilling(market, asked_at)).await {
                Ok(found) => return Ok(found),
                Err(Interrupted::NewEpoch) => routes = self.routes_after(&routes).await,
                Err(Interrupted::Overloaded) => {
                    return Err(Code::Overloaded.because("too many nearby queries are waiting"));
                }
            }
        }
    }
}

struct Query<'a> {
    market: &'a Name,
    among: Among,
    searches: &'a [Search],
    deadline: Instant,
}

impl Query<'_> {
    async fn gather(&self, routes: &Routes, refilling: bool) -> Result<Vec<Found>, Interrupted> {
        let workers = routes.view.table(self.market).workers();
        let first = first_limits(self.searches, workers.len());
        let source = |worker| Source {
            seat: routes.seat(worker),
            hits: vec![Vec::new(); self.searches.len()],
            owed: first.iter().copied().enumerate().collect(),
            silent: false,
            partial: false,
        };
        let mut sources: Vec<_> = workers.iter().map(source).collect();
        // By search and source: whether it has been asked for the whole limit.
        let mut in_full = vec![false; self.searches.len() * sources.len()];
        while sources.iter().any(|source| !source.owed.is_empty()) {
            let asked = sources.iter_mut().map(|source| self.ask(source));
            join_all(asked).await.into_iter().collect::<Result<(), _>>()?;
            for (index, search) in self.searches.iter().enumerate() {
                for at in (0..sources.len()).filter(|_| first[index] < search.limit) {
                    let in_full = &mut in_full[index * sources.len() + at];
                    if !*in_full && may_hold_more(&sources, at, index, first[index], search.limit) {
                        sources[at].owed.push((index, search.limit));
                        *in_full = true;
                    }
                }
            }
        }
        let partial =
            refilling || sources.is_empty() || sources.iter().any(|s| s.silent || s.partial);
        let mut lists = Vec::with_capacity(sources.len());
        let found = self.searches.iter().enumerate().map(|(index, search)| {
            lists
                .extend(sources.iter_mut().map(|s| std::mem::take(&mut s.hits[index]).into_iter()));
            Found { hits: merge(&mut lists, search.limit.into()), partial }
        });
        Ok(found.collect())
    }

    async fn ask(&self, source: &mut Source<'_>) -> Result<(), Interrupted> {
        let owed = std::mem::take(&mut source.owed);
        if owed.is_empty() {
            return Ok(());
        }
        if source.silent || source.seat.peer.is_silent() {
            source.silent = true;
            return Ok(());
        }
        let searches = owed.iter().map(|&(index, limit)| Search { limit, ..self.searches[index] });
        let cargo = Searches {
            market: self.market.clone(),
            among: self.among,
            searches: searches.collect(),
        };
        match timeout_at(self.deadline, source.seat.searches.send(cargo)).await {
            Ok(Outcome::Answered(answers)) => {
                source.partial |= answers.partial;
                for ((index, _), hits) in owed.into_iter().zip(answers.hits) {
                    source.hits[index] = hits;
                }
            }
            Ok(Outcome::Returned(_)) => return Err(Interrupted::NewEpoch),
            Ok(Outcome::Shed) => return Err(Interrupted::Overloaded),
            Err(_) => source.silent = true,
        }
        Ok(())
    }
}

/// What to ask each worker for at first. Ids are hashed, so a worker holds about its share of any
/// answer; this is that share and two standard deviations.
fn first_limits(searches: &[Search], workers: usize) -> Vec<u16> {
    let chance = 1.0 / workers.max(1) as f64;
    let likely = |search: &Search| {
        let mean = f64::from(search.limit) * chance;
        ((mean + 2.0 * (mean * (1.0 - chance)).sqrt()) as u16).max(2).min(search.limit)
    };
    let mut limits: Vec<_> = searches.iter().map(likely).collect();
    let saved =
        searches.iter().zip(&limits).map(|(search, &limit)| usize::from(search.limit - limit));
    if workers == 1 || saved.sum::<usize>() * workers < ROUND_TRIP_WEIGHT {
        limits = searches.iter().map(|search| search.limit).collect();
    }
    limits
}

/// Whether a source that was asked for only `asked` hits could have another that belongs in the
/// answer: it gave all that were asked for, and there is room after its last.
fn may_hold_more(sources: &[Source], at: usize, index: usize, asked: u16, limit: u16) -> bool {
    let Some(last) = sources[at].hits[index].get(usize::from(asked) - 1) else { return false };
    let up_to_last =
        |source: &Source| source.hits[index].partition_point(|hit| hit.order(last).is_le());
    sources.iter().map(up_to_last).sum::<usize>() < limit.into()
}

/// The first `limit` of the sorted `lists`, which it empties.
fn merge(lists: &mut Vec<std::vec::IntoIter<Hit>>, limit: usize) -> Vec<Hit> {
    if lists.len() == 1 {
        return lists.remove(0).collect();
    }
    let mut merged = Vec::with_capacity(limit.min(lists.iter().map(|list| list.len()).sum()));
    while merged.len() < limit {
        let heads =
            lists.iter().enumerate().filter_map(|(at, list)| Some((at, list.as_slice().first()?)));
        let Some((at, _)) = heads.min_by(|(_, a), (_, b)| a.order(b)) else { break };
        merged.extend(lists[at].next());
    }
    lists.clear();
    merged
}
