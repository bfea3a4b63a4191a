//! The flags and commands that replace the library's API names in its messages.

use batchwarden::internal::api_name::*;

pub const FLAG_NAMES: &[(ApiName, &str)] = &[
    (CONDITION, "--where"),
    (SET, "--set"),
    (ON_FAIL, "--on-fail"),
    (ORDER_BY, "--order-by"),
    (SQL, "--sql"),
    (WORKERS, "--workers"),
    (BATCH, "--batch"),
    (FOLLOW, "--follow"),
    (DB, "--db"),
    (EVERY_DAY, "--every-day"),
    (SUBJECT_TYPE, "--{}"),
    (CONNECT, "`batchwarden init --db URL`"),
    (MIGRATE, "`batchwarden migrate`"),
    (MIGRATION_SCRIPT, "`batchwarden migrate --print`"),
    (RUNTIME_ROLE, "`batchwarden migrate --runtime-role {}`"),
    (READER_ROLE, "--reader-role"),
    (LIST_JOBS, "`batchwarden jobs`"),
    (LIST_RUNS, "`batchwarden runs`"),
    (CHECK, "`batchwarden check`"),
    (NEXT_SLOTS, "`batchwarden next`"),
    (FORCE_RERUN, "`batchwarden rerun {} --force`"),
    (STOP, "`batchwarden stop`"),
    (ENABLE, "`batchwarden enable`"),
    (FORCE_RUN, "`batchwarden run JOB --force --date DATE -- COMMAND`"),
    (SCHEDULER, "`serve`"),
    (SEVERAL_STATEMENTS, "repeat --sql, or make `sql` an array in the jobs file"),
];
