//! The queue's SQL fragments that differ between the stores.

use std::time::Duration;

use crate::db::Dialect;

impl Dialect {
    /// Selects leased tasks: the columns of `task`, plus `lease_id`, `holder` and `worker`.
    pub(super) fn format_leased_tasks(self) -> &'static str {
        self.choose(
            "(select l.lease_id, l.holder, l.worker, t.*
              from batchwarden.task_lease l, pg_catalog.unnest(l.tasks) t)",
            "(select l.lease_id, l.holder, l.worker, l.queue, value ->> 0 as task_id,
                     value ->> 1 as run_at, value ->> 2 as size, value ->> 3 as lane,
                     value ->> 4 as priority, value ->> 5 as max_attempts, value ->> 6 as attempts,
                     value ->> 7 as crashes, value ->> 8 as has_extra, value ->> 9 as payload
              from batchwarden.task_lease l cross join json_each(l.tasks))",
        )
    }

    /// Returns a query that estimates the ready and delayed task counts of the queue `$1`.
    pub(super) fn format_count_estimate(self) -> &'static str {
        self.choose(
            "with part as (
                 select least(1, 8e6 / (pg_relation_size('batchwarden.task') + 1)) as share)
             select (count(*) filter (where run_at <= now()) / (select share from part))::bigint,
                    (count(*) filter (where run_at > now()) / (select share from part))::bigint
             from batchwarden.task tablesample system ((select 100 * share from part)) where queue = $1",
            "with recursive span (low, high) as (
                 select (select min(task_id) from batchwarden.task),
                        (select max(task_id) from batchwarden.task)),
             probe (id, step, high) as (
                 select low, (high - low) / 10000 + 1, high from span
                 union all select id + step, step, high from probe where id + step <= high)
             select coalesce(sum(step * (run_at <= batchwarden.now())), 0),
                    coalesce(sum(step * (run_at > batchwarden.now())), 0)
             from probe cross join batchwarden.task on task_id = id where +queue = $1",
        )
    }

    /// Returns the expression that the index of `task` stores for the queue `name`.
    pub(super) fn format_queue_key(self, name: &str) -> String {
        match self {
            Self::Postgres => format!("batchwarden.queue_key({name})"),
            Self::Sqlite => name.to_owned(),
        }
    }

    /// Builds a condition that selects the rows of `task t` in the queue `$1`.
    pub(super) fn build_queue_filter(self) -> String {
        let [column, value] = ["t.queue", "$1"].map(|name| self.format_queue_key(name));
        format!("{column} = {value} and t.queue = $1")
    }

    /// Builds a join of the leased tasks `t`, each with its outcome `o` if it has one.
    pub(super) fn build_outcome_join(self) -> String {
        let key = "o.lease_id = t.lease_id and o.task_id = t.task_id";
        let join = self.format_lookup_join("batchwarden.task_outcome", "o", key);
        format!("{} t {join}", self.format_leased_tasks())
    }

    /// Builds a test of membership in the JSON array of ids in `parameter`.
    pub(crate) fn build_id_filter(self, parameter: &str) -> String {
        let ids = self.format_elements(parameter);
        self.format_membership_test(&format!("select cast(value as bigint) from {ids}"))
    }

    /// Returns the poll interval of a single idle worker.
    pub(crate) fn get_min_poll_interval(self) -> Duration {
        self.choose(Duration::from_secs(1), Duration::from_millis(50))
    }
}
