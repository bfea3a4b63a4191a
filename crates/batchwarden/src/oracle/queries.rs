//! The `dbms_scheduler` jobs that this connection's login role owns.

use jiff::Timestamp;
use serde::Deserialize;

use crate::Result;
use crate::db::{Store, sql};
use crate::schedule::due::GapSummary;

/// A job's timing, including the attributes inherited from its named schedule.
#[derive(Deserialize)]
pub(crate) struct SqlJob {
    pub(crate) name: String,
    revision: i64,
    pub(crate) start_date: Option<Timestamp>,
    pub(crate) repeat_interval: Option<String>,
    pub(crate) end_date: Option<Timestamp>,
    pub(crate) zone: Option<String>,
    pub(crate) since: Option<Timestamp>,
    /// Set if the job's first slot has not been computed yet.
    pub(crate) plan_from: Option<Timestamp>,
    pub(crate) schedule_limit: Option<f64>,
    pub(crate) job_priority: u8,
}

#[derive(Deserialize)]
pub(crate) struct SqlWork {
    /// A JSON array.
    pub(crate) statements: String,
    pub(crate) search_path: String,
    pub(crate) time_zone: String,
    pub(crate) restartable: bool,
}

/// A MISSED row for the slots of `rule` that were due when a job's schedule changed.
#[derive(Deserialize)]
pub(crate) struct UncountedGap {
    run_id: i64,
    pub(crate) rule: String,
    pub(crate) first_slot: Timestamp,
    pub(crate) changed_at: Timestamp,
}

/// A job's rule as it is stored, and its first slot.
pub(crate) type JobPlan = (String, Option<Timestamp>);

/// A schedule's name, expression and start.
pub(crate) type NamedSchedule = (String, String, Option<Timestamp>);

/// The `from` and `where` clauses for the login's jobs `o`, each expanded as `f`. The table's owner
/// bypasses row-level security, so the condition on `owner` is what excludes other roles' jobs.
const OWN_JOBS_SQL: &str = "from dbms_scheduler.object o cross join dbms_scheduler.in_full(o) f
    where o.owner = dbms_scheduler.login() and o.kind = 'job'";

impl Store {
    /// The login role, if the package is installed and the role may create jobs.
    pub(crate) async fn get_sql_job_owner(&self) -> Result<Option<String>> {
        let query = "select session_user::text where pg_catalog.to_regclass('dbms_scheduler.object') is not null
            and pg_catalog.has_table_privilege('batchwarden.job', 'insert')";
        self.fetch_optional(sql!(query)).await
    }

    /// Completes the jobs that have no slot left. Returns a revision that changes with any job.
    pub(crate) async fn maintain_sql_jobs(&self) -> Result<i64> {
        self.fetch_one(sql!("select dbms_scheduler.tend()")).await
    }

    pub(crate) async fn list_sql_jobs(&self) -> Result<Vec<SqlJob>> {
        self.fetch(sql!(format!(
            "select f.name, f.revision, f.repeat_interval, f.zone, f.job_priority,
                    date_trunc('second', f.start_date) as start_date, f.since,
                    case when f.end_date < '2300-01-01Z' then greatest(f.end_date, '1900-01-01Z') end as end_date,
                    date_trunc('second', f.plan_from) as plan_from,
                    date_part('epoch', f.schedule_limit) as schedule_limit {OWN_JOBS_SQL} order by o.name"
        )))
        .await
    }

    pub(crate) async fn list_sql_schedules(&self) -> Result<Vec<NamedSchedule>> {
        let query = "select name, repeat_interval, date_trunc('second', start_date) from dbms_scheduler.object
            where owner = dbms_scheduler.login() and kind = 'schedule' and repeat_interval is not null";
        self.fetch(sql!(query)).await
    }

    pub(crate) async fn list_uncounted_gaps(&self) -> Result<Vec<UncountedGap>> {
        let query = "select run_id, uncounted_rule as rule, scheduled_at as first_slot, started_at as changed_at
            from dbms_scheduler.log join batchwarden.run using (run_id)
            where owner = dbms_scheduler.login() and uncounted_rule is not null and status = 'MISSED'";
        self.fetch(sql!(query)).await
    }

    pub(crate) async fn update_gap(&self, gap: &UncountedGap, summary: GapSummary) -> Result<()> {
        let GapSummary { last, slots, reason, .. } = summary;
        let count = "update batchwarden.run set slots = $2, last_slot_at = $3, error_message = $4 where run_id = $1";
        let count = sql!(count, gap.run_id, slots, (slots > 1).then_some(last), reason);
        let clear = "update dbms_scheduler.log set uncounted_rule = null where run_id = $1";
        self.write_all(vec![count, sql!(clear, gap.run_id)]).await
    }

    /// Stores each plan, or marks its job broken. Returns false if a job changed concurrently.
    pub(crate) async fn store_plans(
        &self,
        host: &str,
        plans: Vec<(&SqlJob, Result<JobPlan>)>,
    ) -> Result<bool> {
        let calls = plans.into_iter().map(|(job, plan)| {
            let (rule, first, error) = match plan {
                Ok((rule, first)) => (Some(rule), first, None),
                Err(error) => (None, None, Some(error.to_string())),
            };
            let call = "select dbms_scheduler.plan($1, $2, $3, $4, $5, $6)";
            sql!(call, job.name, job.revision, rule, first, error, host)
        });
        let mut is_complete = true;
        for reply in self.execute_transaction(calls.collect()).await? {
            is_complete &= reply.first()? == Some(true);
        }
        Ok(is_complete)
    }

    /// Lists the jobs whose action needs validation, each with a number that changes with the result.
    pub(crate) async fn list_action_versions(&self) -> Result<Vec<(String, i64)>> {
        self.fetch(sql!("select job_name, version from dbms_scheduler.list_action_versions()"))
            .await
    }

    /// Opens or clears the alert for `job`'s action. Returns false if the job changed concurrently.
    pub(crate) async fn validate_action(&self, job: &str, host: &str) -> Result<bool> {
        self.fetch_one(sql!("select dbms_scheduler.validate_action($1, $2)", job, host)).await
    }

    pub(crate) async fn get_sql_work(&self, job: &str) -> Result<Option<SqlWork>> {
        let query = format!(
            "select array_to_json(dbms_scheduler.list_statements(f))::text as statements,
                    coalesce(f.search_path, o.search_path) as search_path,
                    f.time_zone, f.restartable {OWN_JOBS_SQL} and o.name = $1"
        );
        self.fetch_optional(sql!(query, job)).await
    }
}
