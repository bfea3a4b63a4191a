//! Queries for the `past_deadline` rule.

use jiff::civil::Date;
use jiff::{Span, Timestamp};
use serde::Deserialize;

use crate::db::{Store, sql};
use crate::run::queries::JobScope;
use crate::schedule::queries::handoffs::NOT_DUE;
use crate::{Result, calendar};

#[derive(Deserialize)]
pub(crate) struct JobDeadline {
    pub(crate) job_name: String,
    pub(crate) scope: String,
    /// A time of day.
    pub(crate) deadline: String,
}

/// A slot or a request, or a run that has no slot.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct DueWork {
    pub(crate) due_at: Timestamp,
    /// Unknown if no run records it and the job has no stored timing.
    pub(crate) target_date: Option<Date>,
}

impl Store {
    pub(crate) async fn list_deadlines(&self) -> Result<Vec<JobDeadline>> {
        self.fetch(sql!(
            "select t.job_name, coalesce(c.host, '') as scope, t.deadline from batchwarden.timing t
             left join batchwarden.host_cursor c on c.job_name = t.job_name
             where t.deadline is not null and t.origin is not null"
        ))
        .await
    }

    /// Returns each job that has no schedule with each of its parents.
    pub(crate) async fn list_unscheduled_children(&self) -> Result<Vec<(String, String)>> {
        self.fetch(sql!(
            "select p.job_name, p.parent_name from batchwarden.job_parent p
             where (select schedule from batchwarden.job j where j.job_name = p.job_name) is null"
        ))
        .await
    }

    /// Returns the latest work of `job_scope` that was due before `before`: a slot if the job has a
    /// schedule, and otherwise a run or a request.
    pub(crate) async fn find_latest_due_work(
        &self,
        job_scope: JobScope<'_>,
        before: Timestamp,
    ) -> Result<Option<DueWork>> {
        let is_unscheduled = "(select schedule from batchwarden.job where job_name = $1) is null";
        let query = format!(
            "select due_at, target_date from (
                 select * from (select scheduled_at as due_at, target_date from batchwarden.run
                                where job_name = $1 and scope = $2 and scheduled_at < $3 and not forced
                                order by scheduled_at desc limit 1) slot
                 union all
                 select next_run_at, null from batchwarden.job where job_name = $1 and $2 = '' and enabled
                 union all
                 select next_run_at, null from batchwarden.host_cursor where job_name = $1 and host = $2
                 union all
                 select * from (select started_at, target_date from batchwarden.run
                                where job_name between $1 and $1 and scope = $2 and started_at < $3 and {is_unscheduled}
                                order by job_name desc, run_id desc limit 1) latest_run
                 union all
                 select created_at, target_date from batchwarden.request
                 where job_name = $1 and scope = $2 and kind <> 'backfill' and {is_unscheduled}) due
             where due_at < $3 order by due_at desc limit 1"
        );
        let mut latest_work: Option<DueWork> =
            self.fetch_optional(sql!(query, job_scope.job, job_scope.scope, before)).await?;
        if let Some(work) = &mut latest_work
            && work.target_date.is_none()
        {
            work.target_date = self.find_default_date(job_scope.job, work.due_at).await?;
        }
        Ok(latest_work)
    }

    /// Returns the business date that a run of `job` gets by default if it is due at `due_at`.
    async fn find_default_date(&self, job: &str, due_at: Timestamp) -> Result<Option<Date>> {
        let query = "select j.tz, t.date_offset from batchwarden.job j
            join batchwarden.timing t using (job_name) where job_name = $1";
        let row: Option<(Option<String>, String)> = self.fetch_optional(sql!(query, job)).await?;
        Ok(row.and_then(|(zone_name, date_offset)| {
            let zone = calendar::zone(zone_name.as_deref().unwrap_or("UTC")).ok()?;
            let date_offset: Span = date_offset.parse().unwrap_or_default();
            zone.to_datetime(due_at).date().checked_add(date_offset).ok()
        }))
    }

    /// Whether `job_scope` has succeeded or been resolved since `work` was due, or had no need to run.
    /// If the date of `work` is unknown, any run but a backfill or a rerun counts.
    pub(crate) async fn is_work_done(
        &self,
        job_scope: JobScope<'_>,
        work: DueWork,
    ) -> Result<bool> {
        let date_condition = match work.target_date {
            Some(_) => "target_date >= $4",
            None => {
                "$4 is null and coalesce(cause, '') not like 'backfill %' and coalesce(cause, '') not like 'rerun %'"
            }
        };
        let query = format!(
            "select exists (
                 select 1 from batchwarden.run where job_name = $1 and scope = $2 and {date_condition}
                   and (status = 'SUCCESS' or resolved_at is not null) and coalesce(resolved_at, ended_at) >= $3
                 union all
                 select 1 from batchwarden.run r
                 where job_name = $1 and status = 'SKIPPED' and scope = $2 and {date_condition} and started_at >= $3
                   and (cause like '{NOT_DUE}%' or error_message like '%the job is disabled'
                        or exists (select 1 from batchwarden.done_key k
                                   where k.job_name = $1 and k.scope = $2 and k.target_key = r.target_key)))"
        );
        let JobScope { job, scope } = job_scope;
        self.fetch_one(sql!(query, job, scope, work.due_at, work.target_date)).await
    }
}
