//! The table of the settings that are stored with a job. `Definition`, `JobRecord` and the
//! statements that read and write a job are generated from it.

/// Invokes the macro `$generate` with one row for each setting:
///
/// - the field of `Definition`, which is an `Option` of the given type;
/// - `record`: the field of `JobRecord`, which is also the `--json` key;
/// - `column`: the column of `batchwarden.job`, and the value to read for null, if any;
/// - `clear_if`, optionally: a predicate for the value that clears the stored setting.
macro_rules! with_stored_settings {
    ($generate:ident) => { $generate! {
        /// A name shared by related jobs.
        group: String, record(job_group: Option<String>), column(job_group);
        /// A human-readable name.
        display_name: String, record(display_name: Option<String>), column(display_name);
        /// The schedule's expression.
        schedule: String, record(schedule: Option<String>), column(schedule);
        /// The name of the job's time zone.
        tz: String, record(tz: Option<String>), column(tz);
        /// How long a run usually takes.
        expected: Duration, record(expected_duration: Option<f64>), column(expected_sec),
            clear_if(Duration::is_zero);
        /// Alert when a run takes longer than this.
        sla: Duration, record(sla: Option<f64>), column(sla_sec), clear_if(Duration::is_zero);
        /// The team that owns the job.
        owner_team: String, record(owner_team: Option<String>), column(owner_team);
        /// The level of the job's alerts. Default: warn.
        alert_level: Level, record(alert_level: Level), column(alert_level, "'warn'");
        /// Alert when beats are further apart than this.
        stall: Duration, record(stall: Option<f64>), column(stall_sec), clear_if(Duration::is_zero);
        /// Alert when a start is later than this. Default: [`Self::GRACE`].
        grace: Duration, record(grace: Option<f64>), column(grace_sec);
        /// Consecutive failures before an alert. Default: 1.
        alert_after: u32, record(alert_after: Option<u32>), column(alert_after);
        /// How long successful and skipped runs are kept. Default: [`Self::KEEP`].
        keep: Duration, record(keep: Option<f64>), column(keep_sec);
        /// How long other runs are kept. Default: [`Self::KEEP_FAILED`], or `keep` if longer.
        keep_failed: Duration, record(keep_failed: Option<f64>), column(keep_failed_sec);
        /// Whether each business date must succeed by itself, so that a later date does not clear
        /// the alert of an earlier one. Default: true if the job has a `date_offset`, or `{date}`
        /// in its key or arguments.
        every_date: bool, record(every_date: Option<bool>), column(every_date);
    } };
}

/// Builds the statement that replaces a job's definition, and keeps its disabled and muted states.
/// `$values` is the SQL for `prune_at`, `job_name`, `source` and each `$column`.
macro_rules! build_job_upsert {
    ([$($column:ident)*], $values:expr) => { concat!(
        "insert into batchwarden.job (created_at, updated_at, prune_at, job_name, source",
        $(", ", stringify!($column),)*
        ")\nvalues (batchwarden.now(), batchwarden.now(), ", $values, ")\n",
        "on conflict (job_name) do update set source = excluded.source, ",
        $(stringify!($column), " = excluded.", stringify!($column), ", ",)*
        "prune_at = batchwarden.now(), retired_at = null, updated_at = batchwarden.now()\n"
    ) };
}

pub(crate) use {build_job_upsert, with_stored_settings};
