//! Nearby: ask every worker of the market, and merge answers of one epoch.

use std::time::Duration;

use futures_util::future::join_all;
use hexhail_protocol::{
    Code, Name, Problem,
    nearby::{Found, Hit, Search},
    packed::Unpacker,
    worker::{Among, Searched, Searches},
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
    const HAS_EFFECT: bool = false;

    fn weight(&self) -> usize {
        self.searches.iter().map(|search| SEARCH_WEIGHT + usize::from(search.limit)).sum()
    }

    fn patience(patience: Patience) -> Duration {
        patience.search
    }
}

enum Interrupted {
    NewEpoch,
    Overloaded,
}

/// One worker's side of a call.
struct Source<'a> {
    seat: &'a Seat,
    answers: Vec<Searched>,
    /// By search.
    latest: Vec<Latest>,
    /// The searches to put to it next, and the limit to ask for.
    owed: Vec<(usize, u16)>,
    silent: bool,
}

/// Where among a source's answers a search's hits are, and how many were asked for.
#[derive(Clone, Copy, Default)]
struct Latest {
    answer: u32,
    place: u32,
    asked: u16,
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
            answers: Vec::new(),
            latest: vec![Latest::default(); self.searches.len()],
            owed: first.iter().copied().enumerate().collect(),
            silent: false,
        };
        let mut sources: Vec<_> = workers.iter().map(source).collect();
        let mut found = vec![Found::default(); self.searches.len()];
        let mut open: Vec<_> = (0..self.searches.len()).collect();
        while !open.is_empty() {
            let asked = sources.iter_mut().map(|source| self.ask(source));
            join_all(asked).await.into_iter().collect::<Result<(), _>>()?;
            let (mut lists, mut wanting) = (Vec::with_capacity(sources.len()), Vec::new());
            open.retain(|&index| {
                let (limit, before) = (self.searches[index].limit, wanting.len());
                lists.clear();
                lists.extend(sources.iter().map(|source| source.list(index, limit)));
                found[index].hits = merge(&mut lists, limit, |at| wanting.push((at, index, limit)));
                wanting.len() > before
            });
            wanting
                .into_iter()
                .for_each(|(at, index, limit)| sources[at].owed.push((index, limit)));
        }
        let lacking = |source: &Source| source.silent || source.answers.iter().any(|a| a.partial);
        let partial = refilling || sources.is_empty() || sources.iter().any(lacking);
        found.iter_mut().for_each(|found| found.partial = partial);
        Ok(found)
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
            Ok(Outcome::Answered(searched)) => {
                let answer = source.answers.len() as u32;
                source.answers.push(searched);
                for (place, (index, asked)) in (0..).zip(owed) {
                    source.latest[index] = Latest { answer, place, asked };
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

/// What is left of one source's hits for one search.
struct List<'a> {
    head: Option<Hit<&'a [u8]>>,
    rest: Unpacker<'a>,
    /// Once this many are taken, the source may have more than it was asked for.
    until_short: Option<u16>,
}

impl Source<'_> {
    #[inline]
    fn list(&self, search: usize, limit: u16) -> List<'_> {
        let Latest { answer, place, asked } = self.latest[search];
        let answer = self.answers.get(answer as usize);
        let mut rest = answer.map(|answer| answer.hits_of(place as usize)).unwrap_or_default();
        let until_short = (asked < limit && !self.silent).then_some(asked);
        List { head: rest.hit(), rest, until_short }
    }
}

/// The first `limit` of the sorted `lists`. `ran_short` is told of each list that gave all that it
/// was asked for while there was still room: its source may have another that belongs.
fn merge(lists: &mut [List], limit: u16, mut ran_short: impl FnMut(usize)) -> Vec<Hit> {
    let mut merged = Vec::new();
    for room in (0..limit).rev() {
        let heads =
            lists.iter().enumerate().filter_map(|(at, list)| Some((at, list.head.as_ref()?)));
        let Some((at, nearest)) = heads.min_by(|(_, a), (_, b)| a.order(b)) else { break };
        if merged.is_empty() {
            merged.reserve_exact(limit.into());
        }
        merged.extend(nearest.read_id());
        let List { head, rest, until_short } = &mut lists[at];
        (*head, *until_short) = (rest.hit(), until_short.and_then(|left| left.checked_sub(1)));
        if *until_short == Some(0) && room > 0 {
            ran_short(at);
        }
    }
    merged
}
