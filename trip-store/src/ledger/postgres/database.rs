//! Reaching one PostgreSQL database.

use std::{fmt::Display, net::IpAddr, time::Duration};

use parking_lot::Mutex;
use sqlx::{
    ConnectOptions, FromRow, PgConnection, Postgres, SqlStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    postgres::{PgArguments, PgConnectOptions, PgRow, PgSslMode},
    query::QueryAs,
};
use tokio::time::timeout;

use crate::StoreError;

/// In order. Append only.
pub const MIGRATIONS: &[(&str, &str)] = &[
    ("trips", include_str!("../../../migrations/0001_trips.sql")),
    ("bookings", include_str!("../../../migrations/0002_bookings.sql")),
];

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const QUERY_PATIENCE: Duration = Duration::from_secs(60);

/// For every connection. An acknowledged commit must be on disk, whatever the server's default.
const SESSION: &str = "set default_transaction_isolation = 'read committed';
    select set_config('synchronous_commit', 'on', false)
    where current_setting('synchronous_commit') = 'off'";
/// For a writer's. A paused one must let go of its locks before its lease ends. Every query goes
/// by an index, though the planner may have last seen these tables nearly empty.
const WRITER_SESSION: &str = "set idle_in_transaction_session_timeout = '1s'; set jit = off;
    set enable_seqscan = off; set enable_hashjoin = off; set enable_mergejoin = off";

pub type Statement<'a, T> = QueryAs<'a, Postgres, T, PgArguments>;

pub struct Database {
    options: PgConnectOptions,
    /// sqlx's pool waits without limit on a connection whose query was given up on. Here such a
    /// connection is just dropped.
    idle: Mutex<Vec<PgConnection>>,
}

impl Database {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        // The URL may hold a password, so no message repeats it.
        let refusal = |cause: &dyn Display| StoreError::Refused(format!("database: {cause}"));
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(refusal(&"expected a URL such as postgres://USER:PASSWORD@HOST/NAME"));
        }
        let mut options = url.parse::<PgConnectOptions>().map_err(|error| refusal(&error))?;
        let chosen = matches!(options.get_ssl_mode(), PgSslMode::Disable | PgSslMode::VerifyCa);
        if !chosen && (!is_local(&options) || url.contains("hostaddr=")) {
            options = options.ssl_mode(PgSslMode::VerifyFull);
        }
        let name = options.get_application_name().unwrap_or("hexhail").to_owned();
        let options = options.application_name(&name).disable_statement_logging();
        Ok(Self { options, idle: Mutex::default() })
    }

    fn name(&self) -> String {
        let (host, port) = (self.options.get_host(), self.options.get_port());
        format!("PostgreSQL at {host}:{port}/{}", self.options.get_database().unwrap_or_default())
    }

    pub fn failed(&self, cause: impl Display) -> StoreError {
        StoreError::Unreachable(format!("{}: {cause}", self.name()))
    }

    pub fn refused(&self, cause: impl Display) -> StoreError {
        StoreError::Refused(format!("{}: {cause}", self.name()))
    }

    /// A connection of the caller's own, which may hold a long transaction.
    pub async fn connect(&self) -> Result<PgConnection, StoreError> {
        let connect = async {
            let mut connection = self.options.connect().await?;
            sqlx::raw_sql(SESSION).execute(&mut connection).await.map(|_| connection)
        };
        self.within(CONNECT_PATIENCE, connect).await
    }

    /// Runs one statement as a transaction of its own.
    pub async fn rows<T>(&self, query: Statement<'_, T>) -> Result<Vec<T>, StoreError>
    where
        T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => {
                let mut new = self.connect().await?;
                self.within(CONNECT_PATIENCE, sqlx::raw_sql(WRITER_SESSION).execute(&mut new))
                    .await?;
                new
            }
        };
        let rows = self.within(QUERY_PATIENCE, query.fetch_all(&mut connection)).await;
        match rows {
            Ok(_) => self.idle.lock().push(connection),
            // The others most likely broke with it.
            Err(_) => self.disconnect(),
        }
        rows
    }

    pub fn disconnect(&self) {
        self.idle.lock().clear();
    }

    async fn within<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, StoreError> {
        let outcome =
            timeout(patience, work).await.map_err(|_| self.failed("no answer in time"))?;
        outcome.map_err(|error| self.failed(error))
    }

    pub async fn migrate(&self) -> Result<(), StoreError> {
        let migrations = (1..).zip(MIGRATIONS).map(|(version, &(name, sql))| {
            let sql = SqlStr::from_static(sql);
            Migration::new(version, name.into(), MigrationType::Simple, sql, false)
        });
        let migrator = Migrator::with_migrations(migrations.collect());
        match migrator.run_direct(None, &mut self.connect().await?, false).await {
            Ok(()) => Ok(()),
            Err(MigrateError::VersionMissing(_) | MigrateError::VersionMismatch(_)) => {
                Err(self.foreign())
            }
            Err(error) => Err(self.failed(error)),
        }
    }

    pub fn foreign(&self) -> StoreError {
        self.refused("its tables were made by a later version of Hexhail, or by another program")
    }
}

fn is_local(options: &PgConnectOptions) -> bool {
    let host = options.get_host().trim_matches(['[', ']']);
    let socket = options.get_socket().is_some() || host.starts_with('/');
    socket || host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_verified_unless_the_host_is_local_or_the_url_turns_it_off() {
        let verified = |url| {
            matches!(Database::new(url).unwrap().options.get_ssl_mode(), PgSslMode::VerifyFull)
        };
        assert!(verified("postgres://db.example/trips"));
        assert!(verified("postgres://192.0.2.1/trips?sslmode=require"));
        assert!(verified("postgres://localhost/trips?hostaddr=192.0.2.1"));
        assert!(!verified("postgres://db.example/trips?sslmode=disable"));
        assert!(!verified("postgres://127.0.0.1/trips") && !verified("postgres://[::1]/trips"));
        assert!(!verified("postgres:///trips?host=/run/postgresql"));
    }

    #[test]
    fn a_bad_url_is_refused_without_repeating_its_password() {
        for url in ["mysql://me:hunter2@host/db", "postgres://me:hunter2@host:port/db", ""] {
            let refusal = Database::new(url).err().unwrap().to_string();
            assert!(refusal.starts_with("database: ") && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
