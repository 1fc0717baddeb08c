//! A shard on PostgreSQL, where the database's clock and locks decide who writes it.

mod database;
mod rows;
mod transfer;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use hexhail_protocol::{Name, Timestamp, ring::Addr, trip::Actor};
use hexhail_ring::keeper::Term;
use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, query_as};
use tokio::sync::{OnceCell, Semaphore};

use self::database::{Database, Statement};
use super::{Lease, Ledger, Pages, Pending, Query, Writes};
use crate::{
    ShardConfig, StoreError,
    aside::in_bulk,
    config::Placement,
    record::{Key, Kind, Record},
};

pub const LEASE: Duration = Duration::from_secs(2);
/// Connections for lists, beside the writer's and the lease's.
const READERS_MAX: usize = 4;
const READER_WAIT_MAX: Duration = Duration::from_secs(1);

const COMMIT: &str = "select hexhail_commit($1, $2, $3::jsonb)";

pub struct Postgres {
    database: Arc<Database>,
    /// Every shard's name, of which ours is at `index`.
    names: Arc<[Name]>,
    index: usize,
    placement: Arc<Placement>,
    prepared: OnceCell<()>,
    /// Markets that `placements` is known to agree on.
    placed: Mutex<BTreeSet<Name>>,
    readers: Semaphore,
}

impl Postgres {
    /// One for each of `shards`. Nothing is connected yet.
    pub fn all(shards: &[ShardConfig], placement: &Placement) -> Result<Vec<Self>, StoreError> {
        let names: Arc<[Name]> = shards.iter().map(|shard| shard.name.clone()).collect();
        let placement = Arc::new(placement.clone());
        let one = |(index, shard): (usize, &ShardConfig)| {
            Ok(Self {
                database: Arc::new(Database::new(&shard.database)?),
                names: Arc::clone(&names),
                index,
                placement: Arc::clone(&placement),
                prepared: OnceCell::new(),
                placed: Mutex::default(),
                readers: Semaphore::new(READERS_MAX),
            })
        };
        shards.iter().enumerate().map(one).collect()
    }

    fn name(&self) -> &str {
        self.names[self.index].as_str()
    }

    fn shard_of(&self, market: &Name) -> &str {
        self.names[self.placement.shard_of(Some(market))].as_str()
    }

    /// Checks the config against what the database has recorded, and changes nothing.
    async fn verify(&self) -> Result<(), StoreError> {
        let sql = "select name, is_first from shards where name = $1 or (is_first and $2)";
        let known = query_as::<_, (String, bool)>(sql).bind(self.name()).bind(self.index == 0);
        for (name, first) in self.database.rows(known).await? {
            if (name.as_str(), first) != (self.name(), self.index == 0) {
                let must = if first { "must" } else { "must not" };
                return Err(self
                    .database
                    .refused(format!("the shard {name} {must} be listed first")));
            }
        }
        let placed = query_as::<_, (String, String)>("select market, shard from placements");
        for (market, shard) in self.database.rows(placed).await? {
            let market = market.parse().map_err(StoreError::unreadable)?;
            if self.shard_of(&market) != shard {
                return Err(self.database.refused(format!(
                    "the market {market} is in the shard {shard}, and a market never changes shard: list it there"
                )));
            }
            self.placed.lock().insert(market);
        }
        Ok(())
    }

    /// Binds markets to their shards for good, before anything of theirs is written. Only the
    /// first shard does this: the others have just the markets that are listed.
    async fn place(&self, markets: impl Iterator<Item = &Name>) -> Result<(), StoreError> {
        let new: BTreeSet<_> = {
            let placed = self.placed.lock();
            markets.filter(|market| self.index == 0 && !placed.contains(*market)).collect()
        };
        if new.is_empty() {
            return Ok(());
        }
        let (markets, shards): (Vec<_>, Vec<_>) =
            new.into_iter().map(|market| (market.as_str(), self.shard_of(market))).unzip();
        let sql = "insert into placements select * from unnest($1, $2) on conflict do nothing";
        self.database.rows(query_as::<_, ()>(sql).bind(markets).bind(shards)).await?;
        self.verify().await
    }

    async fn found(&self, query: Statement<'_, rows::Found>) -> Result<Vec<Record>, StoreError> {
        let mut records = in_bulk(self.database.rows(query).await?, rows::decode).await?;
        // Other shards may share the database.
        records.retain(|record| self.placement.shard_of(record.market()) == self.index);
        Ok(records)
    }

    async fn ended(
        &self,
        kind: Kind,
        actor: Actor,
        market: Option<Name>,
        before: Option<String>,
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        let (whose, who) = match &actor {
            Actor::Rider(rider) => ("rider = $1", rider.as_str()),
            Actor::Driver(id) if kind == Kind::Booking => ("provider = $1", id.as_str()),
            Actor::Driver(driver) => ("driver = $1", driver.as_str()),
            Actor::Ops(_) => ("$1 = ''", ""),
        };
        let listed = |ours| {
            let listed = self.placement.0.iter().filter(|(_, at)| (**at == self.index) == ours);
            listed.map(|(market, _)| market.as_str()).collect::<Vec<_>>()
        };
        let (within, markets) = match &market {
            Some(market) => ("market = ($2::text[])[1]", vec![market.as_str()]),
            None if self.index == 0 => ("market <> all($2)", listed(false)),
            None => ("market = any($2)", listed(true)),
        };
        let sql = format!(
            "{} where not live and {whose} and {within} and right(id, 32) <= right($3, 32)
                and (right(id, 32), id) < (right($3, 32), $3)
            order by right(id, 32) desc, id desc limit $4",
            rows::select(kind)
        );
        // It sorts after every hex digit.
        let before = before.unwrap_or_else(|| "g".into());
        let query = query_as(AssertSqlSafe(sql)).bind(who).bind(markets).bind(before);
        self.found(query.bind(limit as i64)).await
    }
}

impl Ledger for Postgres {
    fn prepare(&self) -> Pending<'_, ()> {
        let prepare = async {
            self.database.migrate().await?;
            self.verify().await?;
            let sql = "insert into shards (name, is_first, store)
                values ($1, $2, extract(epoch from now()) * 1000) on conflict do nothing";
            let insert = query_as::<_, ()>(sql).bind(self.name()).bind(self.index == 0);
            self.database.rows(insert).await?;
            self.verify().await?;
            self.place(self.placement.0.keys()).await
        };
        Box::pin(async { self.prepared.get_or_try_init(|| prepare).await.copied() })
    }

    fn acquire<'a>(&'a self, writer: &'a Addr, _: Timestamp) -> Pending<'a, Lease> {
        Box::pin(async move {
            self.prepare().await?;
            let sql = "update shards set fence = fence + 1, writer = $2,
                    lease_ends = clock_timestamp() + $3
                where name = $1 and (writer = $2 or lease_ends <= clock_timestamp())
                returning store, fence";
            let take = query_as::<_, (i64, i64)>(sql).bind(self.name()).bind(writer.as_str());
            if let Some((store, fence)) = self.database.rows(take.bind(LEASE)).await?.pop() {
                return Ok(Lease::Ours(Term { store: store as u64, fence: fence as u64 }));
            }
            let sql = "select writer from shards where name = $1";
            let holder = query_as::<_, (Option<String>,)>(sql).bind(self.name());
            let holder = self.database.rows(holder).await?.pop().and_then(|(holder,)| holder);
            Ok(Lease::Theirs(holder.and_then(|holder| holder.parse().ok())))
        })
    }

    fn lease(&self) -> Option<Duration> {
        Some(LEASE)
    }

    fn renew(&self, term: Term, rest: Duration) -> Pending<'_, ()> {
        Box::pin(async move {
            let sql = "update shards set lease_ends = clock_timestamp() + $3
                where name = $1 and fence = $2 returning true";
            let renew = query_as::<_, (bool,)>(sql).bind(self.name()).bind(term.fence as i64);
            self.database.rows(renew.bind(rest)).await?.pop().map(drop).ok_or(StoreError::Fenced)
        })
    }

    fn load(&self) -> Pending<'_, Vec<Record>> {
        Box::pin(self.found(query_as(rows::LOAD.as_str())))
    }

    fn get(&self, keys: Vec<Key>) -> Pending<'_, Vec<Record>> {
        Box::pin(self.found(query_as(rows::GET.as_str()).bind(rows::keys(&keys))))
    }

    fn select(&self, query: Query) -> Pending<'_, Vec<Record>> {
        Box::pin(async move {
            let turn = tokio::time::timeout(READER_WAIT_MAX, self.readers.acquire()).await;
            let _turn = turn.map_err(|_| self.database.failed("too many lists are being read"))?;
            match query {
                Query::Trips { actor, market, before, limit } => {
                    self.ended(Kind::Trip, actor, market, before.map(|id| id.to_string()), limit)
                        .await
                }
                Query::Bookings { actor, market, before, limit } => {
                    self.ended(Kind::Booking, actor, market, before.map(|id| id.to_string()), limit)
                        .await
                }
                Query::Trails { ended_by, limit } => {
                    let sql =
                        rows::select(Kind::Trail) + " where ended_at <= $1::timestamptz limit $2";
                    let query = query_as(AssertSqlSafe(sql)).bind(ended_by.to_string());
                    self.found(query.bind(limit as i64)).await
                }
                Query::Audit { before, limit } => {
                    let sql =
                        rows::select(Kind::Audit) + " where id < $1 order by id desc limit $2";
                    // It sorts after every name.
                    let before = before.as_ref().map_or("~", Name::as_str);
                    self.found(query_as(AssertSqlSafe(sql)).bind(before).bind(limit as i64)).await
                }
                Query::Events { market, after, limit } => {
                    let sql = rows::select(Kind::Event)
                        + " where market = $1 and seq > $2 order by seq limit $3";
                    let query = query_as(AssertSqlSafe(sql)).bind(market.as_str());
                    let after = i64::try_from(after).unwrap_or(i64::MAX);
                    self.found(query.bind(after).bind(limit as i64)).await
                }
            }
        })
    }

    fn commit(&self, term: Term, writes: Writes) -> Pending<'_, ()> {
        Box::pin(async move {
            let markets: Vec<_> = writes.values().flatten().filter_map(Record::market).collect();
            self.place(markets.into_iter()).await?;
            let commit = query_as::<_, (bool,)>(COMMIT).bind(self.name()).bind(term.fence as i64);
            let held = self.database.rows(commit.bind(rows::batch(&writes))).await?;
            if held == [(true,)] { Ok(()) } else { Err(StoreError::Fenced) }
        })
    }

    fn export(&self) -> Pending<'_, Pages> {
        Box::pin(transfer::export(self))
    }

    fn import(&self, store: u64, pages: Pages) -> Pending<'_, Pending<'_, ()>> {
        Box::pin(transfer::import(self, store, pages))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { self.database.disconnect() })
    }
}
