//! Repeatable functions, views and triggers. A store reapplies all when their checksum changes.

use sha2::{Digest, Sha256};

macro_rules! routine {
    ($path:literal) => {
        include_str!(concat!("../../routines/", $path, ".sql"))
    };
}

/// Wraps the statements in `routines/record` as functions, so SQL callers make the same writes.
#[cfg(feature = "postgres")]
macro_rules! functions {
    ($($name:literal ($params:literal) -> $result:literal $(, $condition:literal)?;)*) => {
        concat!($(
            "create or replace function batchwarden.record_", $name, "(", $params, ")\nreturns ", $result, " language sql as $$\n",
            include_str!(concat!("../../routines/record/", $name, ".sql")), $($condition,)? "$$;\n\n"
        ),*)
    };
}

#[cfg(feature = "postgres")]
const RECORD_FUNCTIONS: &str = functions! {
    "beat" ("bigint, bigint, float8, text, text, bigint") -> "void";
    "progress" ("bigint, text, bigint, bigint, float8") -> "void";
    "thinning" ("bigint, bigint, bigint") -> "void";
    "end" ("bigint, text, bigint, text, text, bigint, float8") -> "void";
    "key" ("bigint") -> "void";
    "lost" ("text") -> "void", "and job_name = $1 and not batchwarden.is_alive(holder)\n";
};

#[cfg(feature = "postgres")]
macro_rules! generate_record_job {
    ($($(#[$doc:meta])* $field:ident: $type:ident, record $record:tt,
        column($column:ident $(, $default:literal)?) $(, clear_if $predicate:tt)?;)*) => {
        const RECORD_JOB: &str = concat!(
            "create or replace function batchwarden.record_job(batchwarden.job) returns void language sql as $$\n",
            crate::db::stored_settings::build_job_upsert!(
                [$($column)*],
                concat!("batchwarden.now(), ($1).job_name, 'sql'", $(", ($1).", stringify!($column)),*)
            ),
            "$$;\n"
        );
    };
}
#[cfg(feature = "postgres")]
crate::db::stored_settings::with_stored_settings!(generate_record_job);

#[cfg(feature = "postgres")]
const RECORD_PRUNING: &str = concat!(
    "create or replace function batchwarden.record_pruning(text, text, float8, bigint)
returns void language sql as $$\n",
    include_str!("../../routines/record/closing.sql"),
    ";\n",
    include_str!("../../routines/record/pruning.sql"),
    "$$;\n"
);

#[cfg(feature = "postgres")]
const POSTGRES_HAND_OFF: &str = concat!(
    "create or replace function batchwarden.hand_off() returns trigger language plpgsql as $$
begin\n",
    routine!("shared/hand_off"),
    "    return null;
end $$;
create or replace trigger hand_off after insert or update of status, resolved_at on batchwarden.run
for each row when (new.status <> 'RUNNING') execute function batchwarden.hand_off();\n"
);

#[cfg(feature = "sqlite")]
const SQLITE_HAND_OFF: &str = concat!(
    "drop trigger if exists batchwarden_hand_off_new;
create trigger batchwarden_hand_off_new after insert on batchwarden.run
when new.status <> 'RUNNING' begin\n",
    routine!("shared/hand_off"),
    "end;
drop trigger if exists batchwarden_hand_off;
create trigger batchwarden_hand_off after update of status, resolved_at on batchwarden.run
when new.status <> 'RUNNING' begin\n",
    routine!("shared/hand_off"),
    "end;\n"
);

/// The routines of the schema `batchwarden`, in dependency order.
#[cfg(feature = "postgres")]
pub(crate) const POSTGRES: &[&str] = &[
    routine!("postgres/clock"),
    routine!("postgres/grants"),
    routine!("postgres/encoding"),
    routine!("postgres/drain"),
    routine!("postgres/locks"),
    routine!("postgres/lock_snapshot"),
    routine!("postgres/lock_ledger"),
    routine!("postgres/session_locks"),
    routine!("postgres/try_lock"),
    routine!("postgres/leases"),
    routine!("postgres/runner"),
    routine!("postgres/lock_claims"),
    routine!("postgres/views"),
    RECORD_FUNCTIONS,
    RECORD_JOB,
    RECORD_PRUNING,
    routine!("postgres/log_write"),
    routine!("postgres/log_route"),
    routine!("postgres/log_report"),
    routine!("postgres/logging"),
    routine!("postgres/autonomous"),
    routine!("postgres/retry"),
    routine!("postgres/nested_runs"),
    routine!("postgres/checkpoint"),
    routine!("postgres/external_effects"),
    POSTGRES_HAND_OFF,
    routine!("postgres/queue"),
];

/// The routines of the `dbms_*` schemas, in dependency order.
#[cfg(feature = "postgres")]
pub(crate) const ORACLE: &[&str] = &[
    routine!("oracle/dbms_lock"),
    routine!("oracle/dbms_session"),
    routine!("oracle/pkg_job_monitor"),
    routine!("oracle/dbms_scheduler_parser"),
    routine!("oracle/dbms_scheduler_dates"),
    routine!("oracle/dbms_scheduler_zones"),
    routine!("oracle/dbms_scheduler_objects"),
    routine!("oracle/dbms_scheduler_checks"),
    routine!("oracle/dbms_scheduler_records"),
    routine!("oracle/dbms_scheduler_views"),
    routine!("oracle/dbms_scheduler_loopback"),
    routine!("oracle/dbms_scheduler_calls"),
    routine!("oracle/dbms_scheduler_attributes"),
    routine!("oracle/dbms_scheduler_control"),
    routine!("oracle/dbms_scheduler_run_job"),
    routine!("oracle/dbms_scheduler_validation"),
    routine!("oracle/dbms_scheduler_serving"),
    routine!("oracle/dbms_job"),
];

#[cfg(feature = "sqlite")]
pub(crate) const SQLITE: &[&str] = &[routine!("sqlite/views"), SQLITE_HAND_OFF];

/// Returns the checksum of `scripts` in hexadecimal.
pub(crate) fn compute_checksum<'a>(scripts: impl IntoIterator<Item = &'a &'a str>) -> String {
    let digest = scripts.into_iter().fold(Sha256::new(), Digest::chain_update).finalize();
    digest[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
