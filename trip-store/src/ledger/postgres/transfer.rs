//! A whole shard read or written in one transaction, on a connection of its own.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use sqlx::{AssertSqlSafe, PgConnection, query, query_as, raw_sql};

use super::{COMMIT, Postgres, database::MIGRATIONS, rows};
use crate::{
    StoreError,
    ledger::{Ledger, Pages, Pending, not_empty, puts},
    record::{Kind, Record},
};

pub async fn export(shard: &Postgres) -> Result<Pages, StoreError> {
    let database = Arc::clone(&shard.database);
    let tables = "select t from unnest($1) t where to_regclass(t) is not null";
    let all: Vec<_> = Kind::ALL.iter().map(|kind| kind.table()).collect();
    // An earlier version's database has only some of them.
    let tables = database.rows(query_as::<_, (String,)>(tables).bind(all)).await?;
    if !tables.iter().any(|(table,)| table == Kind::Cluster.table()) {
        return Err(database.refused("there is no store in it"));
    }
    let later = query_as::<_, ()>("select from _sqlx_migrations where version > $1");
    if !database.rows(later.bind(MIGRATIONS.len() as i64)).await?.is_empty() {
        return Err(database.foreign());
    }
    // A shard that the config leaves out would otherwise be missing from the backup.
    shard.verify().await?;

    let kinds = tables.iter().map(|(table,)| Kind::named(table).map(rows::select));
    let everything = kinds.collect::<Result<Vec<_>, _>>()?.join(" union all ");
    // One cursor reads one snapshot.
    let declare = format!("begin read only; declare everything no scroll cursor for {everything}");
    let mut connection = database.connect().await?;
    let declared = raw_sql(AssertSqlSafe(declare)).execute(&mut connection).await;
    declared.map_err(|error| database.failed(error))?;

    let (placement, index) = (Arc::clone(&shard.placement), shard.index);
    let pages = stream::try_unfold((connection, database), |(mut connection, database)| async {
        let page = query_as("fetch 1000 from everything").fetch_all(&mut connection).await;
        let page = rows::decode(page.map_err(|error| database.failed(error))?)?;
        Ok((!page.is_empty()).then_some((page, (connection, database))))
    });
    let ours = move |mut page: Vec<Record>| {
        page.retain(|record| placement.shard_of(record.market()) == index);
        page
    };
    Ok(pages.map_ok(ours).boxed())
}

pub async fn import(
    shard: &Postgres,
    store: u64,
    mut pages: Pages,
) -> Result<Pending<'_, ()>, StoreError> {
    let failed = |error| shard.database.failed(error);
    shard.prepare().await?;
    let mut connection: PgConnection = shard.database.connect().await?;
    raw_sql("begin").execute(&mut connection).await.map_err(failed)?;
    let sql = "update shards set fence = 1, store = greatest($2, store + 1)
        where name = $1 and fence = 0";
    let claim = query(sql).bind(shard.name()).bind(store as i64).execute(&mut connection).await;
    if claim.map_err(failed)?.rows_affected() == 0 {
        return Err(not_empty());
    }
    while let Some(page) = pages.try_next().await? {
        let markets: Vec<_> = page.iter().filter_map(Record::market).collect();
        shard.place(markets.into_iter()).await?;
        let commit = query(COMMIT).bind(shard.name()).bind(1_i64).bind(rows::batch(&puts(page)));
        commit.execute(&mut connection).await.map_err(failed)?;
    }
    Ok(Box::pin(async move {
        raw_sql("commit").execute(&mut connection).await.map(drop).map_err(failed)
    }))
}
