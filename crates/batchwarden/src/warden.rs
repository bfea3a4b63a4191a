//! The handle on a store.

use std::{fmt, sync::Arc};

use jiff::Timestamp;

use crate::db::{Store, Upgrade, sql};
use crate::{Error, Result, oracle::OracleSource, schedule::Scheduler};

/// A handle on one store. Clones are cheap and share its connections.
#[derive(Clone)]
pub struct Warden {
    pub(crate) store: Store,
    host: Arc<str>,
    /// The ids of the enclosing lock holders, which every lock wait of this handle blocks.
    pub(crate) within: Arc<[i64]>,
    /// Stored with each guarded lock.
    pub(crate) guardian_id: Option<Arc<str>>,
}

impl Warden {
    /// Opens a store: a PostgreSQL URL or key=value string, or the path of a SQLite file.
    ///
    /// The first use creates batchwarden's schema, which is safe to do concurrently. If a
    /// PostgreSQL server is at its connection limit, this retries for up to 30 seconds.
    pub async fn connect(db: impl AsRef<str>) -> Result<Self> {
        Self::open(db.as_ref(), Upgrade::Compatible).await
    }

    /// Opens a store as [`connect`](Self::connect) does, but never creates one.
    ///
    /// The error is of kind [`NoStore`](crate::ErrorKind::NoStore) if the store does not exist.
    pub async fn connect_existing(db: impl AsRef<str>) -> Result<Self> {
        Self::open(db.as_ref(), Upgrade::Existing).await
    }

    pub(crate) async fn open(db: &str, upgrade: Upgrade) -> Result<Self> {
        let host = std::env::var("BATCHWARDEN_HOST")
            .ok()
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
        Ok(Self {
            store: Store::open(
                db,
                upgrade,
                #[cfg(feature = "sqlite")]
                crate::lock::sqlite::register_is_alive,
            )
            .await?,
            host: host.into(),
            within: Arc::default(),
            guardian_id: None,
        })
    }

    /// Overrides the host name used in records and for per-host jobs.
    pub fn with_host(self, host: &str) -> Self {
        Self { host: host.into(), ..self }
    }

    /// Limits the PostgreSQL connections of this handle and its clones; at the limit, work waits.
    /// The minimum is 2, and a drain needs 3. It has no effect on SQLite.
    ///
    /// Regardless of this limit, 10% of the server's connections are reserved for other clients.
    pub fn with_max_connections(self, max_connections: usize) -> Result<Self> {
        if max_connections < 2 {
            return Err(Error::invalid(format!(
                "`max_connections` must be at least 2, got {max_connections}"
            )));
        }
        #[cfg(feature = "postgres")]
        if let Some(postgres) = self.store.as_postgres() {
            postgres.set_max_connections(max_connections);
        }
        Ok(self)
    }

    /// This host's name: `BATCHWARDEN_HOST` if that is set, else the system's.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Returns the current time of the store's clock, which is authoritative for all hosts.
    pub async fn now(&self) -> Result<Timestamp> {
        self.store.fetch_one(sql!("select batchwarden.now()")).await
    }

    /// Creates a scheduler with no jobs.
    pub fn scheduler(&self) -> Scheduler {
        Scheduler::new(self, OracleSource)
    }

    /// Closes idle connections gracefully, so that the server logs no connection reset on exit.
    pub async fn close(self) {
        self.store.close().await;
    }
}

/// Formats the store's address without its password.
impl fmt::Display for Warden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}

impl fmt::Debug for Warden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Warden({self})")
    }
}
