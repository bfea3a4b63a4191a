//! The PostgreSQL store. All of its connections come from one [`pool`].

pub(crate) mod commit_detection;
pub(crate) mod connection;
pub(crate) mod encoding;
pub(crate) mod error;
mod external;
pub(crate) mod migrate;
pub(crate) mod pool;
mod pooler;
pub(crate) mod settings;
pub(crate) mod work_session;

use std::{fmt, sync::Arc, time::Duration};

use batchwarden_conninfo::ConnInfo;

pub(crate) use connection::Connection;

use self::pool::{Pool, Profile};
use super::{Reply, Statement, Store, Upgrade};
use crate::{Error, ErrorKind, Result};

/// The timeout for the response to a short statement, after which the connection is assumed lost.
pub(crate) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Clone)]
pub(crate) struct Postgres {
    pub(crate) pool: Arc<Pool>,
    /// A lock's session, which statements use in preference to the pool.
    session: Option<Arc<Connection>>,
    /// The state of the locks that this handle holds.
    pub(crate) locks: Arc<super::Extension>,
    pub(crate) behind_pooler: bool,
}

impl Postgres {
    pub(crate) async fn open(db: &str, upgrade: Upgrade) -> Result<Self> {
        if !ConnInfo::is_postgres(db) {
            return Err(Error::invalid(
                "the store's name has an unrecognized format; expected a postgres:// URL, a key=value string, or the plain path of a SQLite file",
            ));
        }
        let info = ConnInfo::parse(db)?.application_name_or("batchwarden");
        let (first, behind_pooler, login_duration) = pool::connect_first(&info).await?;
        let pool = Pool::new(info, first, login_duration);
        let store = Self { pool, session: None, locks: Arc::default(), behind_pooler };
        migrate::ensure_schema(&*store.borrow_connection().await?, upgrade).await?;
        Ok(store)
    }

    /// Pools `connection` unless it is shared. It must have no transaction, lock or new setting.
    pub(crate) fn release_dedicated(&self, connection: Arc<Connection>) {
        if let Some(connection) = Arc::into_inner(connection) {
            self.pool.release(connection, Profile::Standard);
        }
    }

    /// Returns a handle that sends its statements on `session` until that is closed.
    pub(crate) fn with_session(&self, session: Arc<Connection>) -> Self {
        Self { session: Some(session), ..self.clone() }
    }

    pub(crate) async fn query(&self, query: Statement) -> Result<Reply> {
        Ok(self.execute_transaction(vec![query]).await?.remove(0))
    }

    pub(crate) async fn execute_transaction(
        &self,
        statements: Vec<Statement>,
    ) -> Result<Vec<Reply>> {
        // Boxed, since callers nest deeply, and a debug build copies their futures on the stack.
        let replies = Box::pin(async {
            match self.session.as_ref().filter(|session| !session.is_closed()) {
                Some(session) => session.execute_transaction(&statements).await,
                None => self.borrow_connection().await?.execute_transaction(&statements).await,
            }
        });
        match tokio::time::timeout(RESPONSE_TIMEOUT, replies).await {
            Ok(replies) => replies.map_err(error::add_grant_hint),
            Err(_) => Err(self.create_timeout_error()),
        }
    }

    fn create_timeout_error(&self) -> Error {
        let message = format!("{self} timed out after {} seconds", RESPONSE_TIMEOUT.as_secs());
        Error::new(ErrorKind::Unreachable, message)
    }

    pub(crate) async fn close(&self) {
        self.pool.close_idle().await;
    }
}

impl Store {
    pub(crate) fn as_postgres(&self) -> Option<&Postgres> {
        match self {
            Self::Postgres(postgres) => Some(postgres),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => None,
        }
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pool.info.fmt(f)
    }
}
