//! Queries that follow a parent's run to the runs of its children.

use jiff::{Timestamp, civil::Date};
use serde::Deserialize;

use super::{JobScope, TIMING};
use crate::Result;
use crate::db::{Store, sql};

/// A parent's result that no scheduler has processed for the child.
#[derive(Deserialize)]
pub(crate) struct PendingHandoff {
    /// False if the child's `per_host` differs from the parent's, so that no scheduler will.
    pub(crate) is_schedulable: bool,
    /// The child's own slot, if the child waits for it and it is over a minute away.
    pub(crate) deferred_until: Option<Timestamp>,
}

impl Store {
    pub(crate) async fn list_caused_runs(
        &self,
        child: JobScope<'_>,
        date: Date,
        parent_run_id: i64,
    ) -> Result<Vec<(i64, String)>> {
        let query = "select run_id, cause from batchwarden.run
            where job_name = $1 and scope = $2 and target_date = $3 and run_id > $4 and cause is not null
            order by run_id";
        self.fetch(sql!(query, child.job, child.scope, date, parent_run_id)).await
    }

    pub(crate) async fn list_pending_handoffs(
        &self,
        child: JobScope<'_>,
        date: Date,
    ) -> Result<Vec<PendingHandoff>> {
        let query = format!(
            "select (select 1 {TIMING}) is not null as is_schedulable,
                    case when not_before > batchwarden.plus(batchwarden.now(), 60.0) then not_before end as deferred_until
             from batchwarden.handoff x where x.job_name = $1 and x.scope = $2 and x.target_date = $3"
        );
        self.fetch(sql!(query, child.job, child.scope, date)).await
    }
}
