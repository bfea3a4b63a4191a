//! Scheduler registration, heartbeats and job listings.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::SchedulerId;
use crate::db::{Store, sql};
use crate::{Result, schedule::SchedulerRecord};

/// SQL condition: the scheduler `s` is alive. It may miss two heartbeats.
const LIVE: &str = "(not s.stopped and s.seen_at > batchwarden.plus(batchwarden.now(), -30.0))";

/// A job whose action differs between live schedulers.
#[derive(Debug, Deserialize)]
pub(crate) struct NameConflict {
    pub(crate) job_name: String,
    /// Two of the conflicting job sets, each as its origin and host.
    pub(crate) one: String,
    pub(crate) other: String,
    pub(crate) since: Timestamp,
}

impl Store {
    /// Stores `jobs` (name to action digest) as the scheduler's job set. Returns the removed jobs.
    ///
    /// A dead scheduler with identical jobs, before or after the change, served this set under
    /// another name. Its row is deleted, so that it does not prevent jobs from being retired.
    pub(crate) async fn register_scheduler(
        &self,
        id: SchedulerId<'_>,
        jobs: &BTreeMap<&str, &str>,
        digest: &str,
        awake_since: Timestamp,
    ) -> Result<Vec<String>> {
        let SchedulerId { host, origin } = id;
        let listings_query =
            "select job_name from batchwarden.listing where host = $1 and origin = $2";
        let mut removed_jobs: Vec<String> = self.fetch(sql!(listings_query, host, origin)).await?;
        removed_jobs.retain(|job| !jobs.contains_key(job.as_str()));
        removed_jobs.sort_unstable();
        let delete_renamed = format!(
            "delete from batchwarden.scheduler as s where not {LIVE} and not (host = $1 and origin = $2)
             and (digest = $3 or digest = (select digest from batchwarden.scheduler where host = $1 and origin = $2))"
        );
        let mut statements = vec![
            sql!(delete_renamed, host, origin, digest),
            sql!(
                "insert into batchwarden.scheduler values ($1, $2, $3, $4, $5, batchwarden.now(), false)
                 on conflict (host, origin) do update
                 set pid = $3, digest = $4, awake_since = $5, seen_at = batchwarden.now(), stopped = false",
                host, origin, std::process::id(), digest, awake_since
            ),
        ];
        let delete =
            "delete from batchwarden.listing where host = $1 and origin = $2 and job_name = $3";
        statements.extend(removed_jobs.iter().map(|job| sql!(delete, host, origin, job)));
        // Upsert every job: another host may have just deleted this scheduler's listings as dead.
        let upsert =
            "insert into batchwarden.listing as l values ($1, $2, $3, $4, batchwarden.now())
            on conflict (job_name, host, origin)
            do update set work = $4, work_since = batchwarden.now() where l.work <> $4";
        statements.extend(jobs.iter().map(|(job, work)| sql!(upsert, host, origin, job, work)));
        self.execute_transaction(statements).await?;
        Ok(removed_jobs)
    }

    pub(crate) async fn list_host_listings(&self, host: &str) -> Result<Vec<(String, String)>> {
        let query = "select origin, job_name from batchwarden.listing where host = $1";
        self.fetch(sql!(query, host)).await
    }

    /// Moves the listings of `old_scheduler` to `new_origin` on the same host, and deletes its row.
    pub(crate) async fn rename_origin(
        &self,
        old_scheduler: SchedulerId<'_>,
        new_origin: &str,
    ) -> Result<()> {
        let statements = [
            "insert into batchwarden.scheduler (host, origin, pid, digest, awake_since, seen_at, stopped)
             select host, $3, pid, digest, awake_since, seen_at, true from batchwarden.scheduler
             where host = $1 and origin = $2 on conflict do nothing",
            "insert into batchwarden.listing (host, origin, job_name, work, work_since)
             select host, $3, job_name, work, work_since from batchwarden.listing
             where host = $1 and origin = $2 on conflict do nothing",
            "update batchwarden.timing set origin = $3 where origin = $2 and job_name in (
                 select job_name from batchwarden.listing where host = $1 and origin = $2)",
            "delete from batchwarden.scheduler where host = $1 and origin = $2 and origin <> $3",
        ];
        let bind =
            |text: &'static str| sql!(text, old_scheduler.host, old_scheduler.origin, new_origin);
        self.execute_transaction(statements.map(bind).into()).await.map(drop)
    }

    /// The scheduler's jobs whose action differs in another job set, with its host and origin.
    pub(crate) async fn list_conflicting_listings(
        &self,
        id: SchedulerId<'_>,
    ) -> Result<Vec<(String, String, String)>> {
        let query = "select l.job_name, other.host, other.origin
            from batchwarden.listing l join batchwarden.listing other on other.job_name = l.job_name
            where l.host = $1 and l.origin = $2 and l.work <> '' and other.work not in ('', l.work)
            order by 1, 2, 3";
        self.fetch(sql!(query, id.host, id.origin)).await
    }

    pub(crate) async fn list_name_conflicts(&self) -> Result<Vec<NameConflict>> {
        let build_listing_query = |work| {
            format!(
                "(select min(origin || ' on ' || host) from batchwarden.listing
                  where job_name = c.job_name and work = c.{work})"
            )
        };
        self.fetch(sql!(format!(
            "select job_name, since, {} as one, {} as other
             from (select job_name, min(work) as low, max(work) as high, max(work_since) as since
                   from batchwarden.listing join batchwarden.scheduler s using (host, origin)
                   where work <> '' and {LIVE} group by job_name) c
             where low <> high",
            build_listing_query("low"),
            build_listing_query("high")
        )))
        .await
    }

    /// Writes the scheduler's heartbeat. Returns false if its row has been deleted.
    pub(crate) async fn heartbeat_scheduler(
        &self,
        id: SchedulerId<'_>,
        awake_since: Timestamp,
    ) -> Result<bool> {
        let update = sql!(
            "update batchwarden.scheduler set pid = $3, awake_since = $4, seen_at = batchwarden.now(), stopped = false
             where host = $1 and origin = $2",
            id.host, id.origin, std::process::id(), awake_since
        );
        Ok(self.write(update).await?.changed > 0)
    }

    pub(crate) async fn deregister_scheduler(&self, id: SchedulerId<'_>) -> Result<()> {
        let update = "update batchwarden.scheduler set stopped = true where host = $1 and origin = $2 and pid = $3";
        self.write(sql!(update, id.host, id.origin, std::process::id())).await.map(drop)
    }

    pub(crate) async fn list_live_schedulers(
        &self,
        job: Option<&str>,
    ) -> Result<Vec<SchedulerRecord>> {
        let query = format!(
            "select host, origin, pid, awake_since, seen_at from batchwarden.scheduler s
             where {LIVE} and ($1 is null or exists (select 1 from batchwarden.listing l
                 where l.job_name = $1 and l.host = s.host and l.origin = s.origin))
             order by host, origin"
        );
        self.fetch(sql!(query, job)).await
    }

    pub(crate) async fn list_unattended_jobs(&self) -> Result<Vec<String>> {
        self.fetch(sql!(format!(
            "select job_name from batchwarden.timing t where origin is not null and not exists (
                 select 1 from batchwarden.listing l cross join batchwarden.scheduler s
                 where l.job_name = t.job_name and s.host = l.host and s.origin = l.origin and {LIVE})
             order by job_name"
        )))
        .await
    }

    /// Deletes schedulers with no heartbeat for 30 days, and handoffs unprocessed for 366 days.
    pub(crate) async fn delete_stale_schedulers(&self) -> Result<()> {
        const DAY: f64 = 86_400.0;
        self.write_all(vec![
            sql!("delete from batchwarden.scheduler where seen_at < batchwarden.plus(batchwarden.now(), $1)", -30.0 * DAY),
            sql!(
                "delete from batchwarden.handoff where coalesce(not_before, news_at) < batchwarden.plus(batchwarden.now(), $1)",
                -366.0 * DAY
            ),
        ])
        .await
    }
}
