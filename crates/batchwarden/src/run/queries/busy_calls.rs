//! Calls with no slot that found the job's lock busy.

use super::runs::build_plan_statements;
use crate::db::{Store, sql};
use crate::{Result, run::Plan};

impl Store {
    /// Adds the plan's call to its date's series. A run that ended since the last call starts a new
    /// series.
    ///
    /// It stores `called_at`, since the run that held the lock may end before this write does.
    pub(crate) async fn record_busy_call(&self, plan: &Plan) -> Result<()> {
        let name = plan.name.as_str();
        let upsert = sql!(
            "insert into batchwarden.busy_call as series
                 (job_name, scope, target_date, target_key, host, first_call_at, last_call_at)
             values ($1, $2, $3, $4, $5, $6, $6)
             on conflict (job_name, scope, target_date) do update
             set target_key = $4, host = $5, last_call_at = excluded.last_call_at, first_call_at = case when exists (
                 select 1 from batchwarden.run where ended_at >= series.last_call_at and run_id in (
                     (select run_id from batchwarden.run
                      where job_name = $1 and scope between $2 and $2 and status in ('SUCCESS', 'FAILED', 'TIMEOUT', 'LOST')
                      order by scope desc, run_id desc limit 1),
                     (select run_id from batchwarden.run
                      where job_name = $1 and status between 'CANCELED' and 'CANCELED' and scope || '' = $2
                      order by status desc, run_id desc limit 1)))
                 then excluded.first_call_at else series.first_call_at end",
            name, plan.scope, plan.date, plan.key, plan.host, plan.called_at
        );
        let mut statements = build_plan_statements(plan, []);
        statements.push(upsert);
        self.execute_transaction(statements).await.map(drop)
    }
}
