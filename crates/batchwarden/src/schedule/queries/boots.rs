//! The latest boot of each host, for `@reboot` jobs.

use jiff::Timestamp;
use serde::Deserialize;

use super::JobScope;
use crate::Result;
use crate::db::{Store, sql};
use crate::run::queries::triggers::update_host_cursors;

#[derive(Deserialize)]
pub(crate) struct HostBoot {
    pub(crate) boot_id: String,
    pub(crate) scheduled_at: Timestamp,
    /// Whether the host's cursor is still at `scheduled_at`.
    pub(crate) is_pending: bool,
}

impl Store {
    pub(crate) async fn get_host_boot(&self, job_scope: JobScope<'_>) -> Result<Option<HostBoot>> {
        let query = "select b.boot_id, b.scheduled_at, c.host is not null as is_pending
            from batchwarden.host_boot b
            left join batchwarden.host_cursor c
                on c.job_name = b.job_name and c.host = b.host and c.next_run_at = b.scheduled_at
            where b.job_name = $1 and b.host = $2";
        self.fetch_optional(sql!(query, job_scope.job, job_scope.scope)).await
    }

    /// Stores `slot` for `boot_id`, unless a concurrent process has already stored one, and returns
    /// the stored slot. The host's cursor moves to it only if `rule` is the job's stored rule.
    pub(crate) async fn record_host_boot(
        &self,
        job_scope: JobScope<'_>,
        boot_id: &str,
        slot: Timestamp,
        rule: &str,
    ) -> Result<Timestamp> {
        let JobScope { job, scope: host } = job_scope;
        let move_cursor = sql!(
            "update batchwarden.host_cursor set next_run_at = $4 where job_name = $1 and host = $2
             and not exists (select 1 from batchwarden.host_boot where job_name = $1 and host = $2 and boot_id = $3)
             and exists (select 1 from batchwarden.timing where job_name = $1 and rule = $5)",
            job, host, boot_id, slot, rule
        );
        let mut statements = update_host_cursors(job, move_cursor);
        statements.push(sql!(
            "insert into batchwarden.host_boot as b (job_name, host, boot_id, scheduled_at) values ($1, $2, $3, $4)
             on conflict (job_name, host) do update set boot_id = $3, scheduled_at = $4 where b.boot_id <> $3",
            job, host, boot_id, slot
        ));
        self.write_all(statements).await?;
        Ok(self.get_host_boot(job_scope).await?.map_or(slot, |boot| boot.scheduled_at))
    }

    /// Deletes boots older than 366 days whose host no longer has the job. Until then, a job that
    /// is removed and added again does not run twice in one boot.
    pub(crate) async fn delete_stale_boots(&self) -> Result<()> {
        let delete = "delete from batchwarden.host_boot as b
            where scheduled_at < batchwarden.plus(batchwarden.now(), $1) and not exists (
                select 1 from batchwarden.host_cursor c where c.job_name = b.job_name and c.host = b.host)";
        self.write(sql!(delete, -366.0 * 86_400.0)).await.map(drop)
    }
}
