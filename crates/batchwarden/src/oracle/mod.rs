//! Jobs created with `dbms_scheduler`, which only their owner's login may run.

#[cfg(feature = "postgres")]
mod planner;
#[cfg(feature = "postgres")]
mod queries;
#[cfg(feature = "postgres")]
mod synchronizer;
#[cfg(feature = "postgres")]
mod validator;

use futures_util::{FutureExt, future::BoxFuture};

use crate::schedule::{JobSource, Scheduler};
use crate::{Result, Warden, db::Store};

/// The prefix of the origin of a role's job set, here and in `dbms_scheduler.origin`.
const ORIGIN_PREFIX: &str = "dbms_scheduler as ";

pub(crate) struct OracleSource;

impl JobSource for OracleSource {
    fn describe_name_conflict(&self, origin: &str) -> Option<String> {
        let role = origin.strip_prefix(ORIGIN_PREFIX)?;
        Some(format!("{role} has a dbms_scheduler job of that name"))
    }

    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    fn synchronize<'a>(
        &'a self,
        warden: &'a Warden,
        scheduler: &'a Scheduler,
    ) -> BoxFuture<'a, ()> {
        match &warden.store {
            #[cfg(feature = "postgres")]
            Store::Postgres(_) => synchronizer::run_sync_loop(warden, scheduler).boxed(),
            #[cfg(feature = "sqlite")]
            Store::Sqlite(_) => async {}.boxed(),
        }
    }
}

/// Returns the warning that no scheduler serves `origin`, if it is a `dbms_scheduler` set.
pub(crate) fn describe_missing_scheduler(origin: &str) -> Option<String> {
    let role = origin.strip_prefix(ORIGIN_PREFIX)?;
    Some(format!(
        "no `serve` is logged in as {role}, so that role's dbms_scheduler jobs cannot run"
    ))
}

impl Scheduler {
    /// Also runs the jobs that this store's login creates with `dbms_scheduler`, and tracks their
    /// changes. Call it before [`run`](Self::run). On SQLite it does nothing.
    pub fn include_sql_jobs(&self) {
        self.enable_source();
    }
}

impl Warden {
    /// Returns a warning for each role that has enabled jobs and no live scheduler.
    pub(crate) async fn list_missing_sql_schedulers(&self) -> Result<Vec<String>> {
        let origins = self.store.list_origins_in_use().await?;
        let live_schedulers = self.store.list_live_schedulers(None).await?;
        let unserved =
            origins.iter().filter(|&origin| live_schedulers.iter().all(|s| s.origin != *origin));
        Ok(unserved.filter_map(|origin| describe_missing_scheduler(origin)).collect())
    }
}
