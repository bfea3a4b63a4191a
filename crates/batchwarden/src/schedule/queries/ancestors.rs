//! Queries on the ancestors of a job with `run_if`, whose parent was skipped.

use jiff::civil::Date;

use super::JobScope;
use crate::Result;
use crate::db::{Store, sql};
use crate::run::Status;

impl Store {
    /// Whether an ancestor of `child` is running or about to run for `date`. A job is skipped at its
    /// first parent's failure, so its other parents may still be running.
    pub(crate) async fn has_active_ancestor(
        &self,
        child: JobScope<'_>,
        date: Date,
    ) -> Result<bool> {
        let query = "with recursive ancestor (name) as (
                select parent_name from batchwarden.job_parent where job_name = $1
                union
                select p.parent_name from batchwarden.job_parent p join ancestor on p.job_name = ancestor.name)
            select exists (
                select 1 from batchwarden.run where status = 'RUNNING' and scope = $2 and target_date <= $3
                    and job_name in (select name from ancestor)
                union all select 1 from batchwarden.request where scope = $2 and coalesce(target_date, $3) = $3
                    and job_name in (select name from ancestor)
                union all select 1 from batchwarden.handoff where scope = $2 and target_date = $3
                    and job_name in (select name from ancestor))";
        self.fetch_one(sql!(query, child.job, child.scope, date)).await
    }

    /// Returns the status and cause of the run `run_id`, unless it has been pruned.
    pub(crate) async fn find_run_cause(
        &self,
        run_id: i64,
    ) -> Result<Option<(Status, Option<String>)>> {
        let query = "select status, cause from batchwarden.run where run_id = $1";
        self.fetch_optional(sql!(query, run_id)).await
    }
}
