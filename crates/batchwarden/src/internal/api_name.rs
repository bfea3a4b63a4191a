//! The names of parameters and operations in messages. The command line replaces them with its
//! flags and commands, so that errors, logs and stored results agree.

#![allow(missing_docs, reason = "the value of each constant names what it stands for")]

use std::{fmt, sync::OnceLock};

static REPLACEMENTS: OnceLock<&[(ApiName, &str)]> = OnceLock::new();

/// A parameter or an operation, as the library names it. `{}` stands for an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ApiName(&'static str);

pub const CONDITION: ApiName = ApiName("`condition`");
pub const SET: ApiName = ApiName("`set`");
pub const ON_FAIL: ApiName = ApiName("`on_fail`");
pub const ORDER_BY: ApiName = ApiName("`order_by`");
pub const SQL: ApiName = ApiName("`sql`");
pub const WORKERS: ApiName = ApiName("`workers`");
pub const BATCH: ApiName = ApiName("`batch`");
pub const FOLLOW: ApiName = ApiName("`follow`");
pub const DB: ApiName = ApiName("`db`");
pub const EVERY_DAY: ApiName = ApiName("`every_day`");
pub const SUBJECT_TYPE: ApiName = ApiName("`acknowledge_subject({})`");
pub const CONNECT: ApiName = ApiName("`Warden::connect`");
pub const MIGRATE: ApiName = ApiName("`Setup::apply`");
pub const MIGRATION_SCRIPT: ApiName = ApiName("`Setup::postgres_script`");
pub const RUNTIME_ROLE: ApiName = ApiName("`Setup::runtime_grants({})`");
pub const READER_ROLE: ApiName = ApiName("`Setup::reader_grants`");
pub const LIST_JOBS: ApiName = ApiName("`History::list_jobs`");
pub const LIST_RUNS: ApiName = ApiName("`History::list_runs`");
pub const CHECK: ApiName = ApiName("`Warden::check`");
pub const NEXT_SLOTS: ApiName = ApiName("`Timetable::slots_from`");
pub const FORCE_RERUN: ApiName = ApiName("`Schedules::force_rerun({})`");
pub const STOP: ApiName = ApiName("`Admin::stop_job`");
pub const ENABLE: ApiName = ApiName("`Warden::enable`");
pub const FORCE_RUN: ApiName = ApiName("`Job::force` and `Job::date`");
pub const SCHEDULER: ApiName = ApiName("scheduler");
pub const SEVERAL_STATEMENTS: ApiName = ApiName("use `Sql::from_statements`");

/// Sets the text that replaces each name in this process. Only the first call has an effect.
pub fn register_replacements(replacements: &'static [(ApiName, &'static str)]) {
    REPLACEMENTS.get_or_init(|| replacements);
}

impl ApiName {
    pub(crate) fn get_text(self) -> &'static str {
        let replacement =
            REPLACEMENTS.get().and_then(|all| all.iter().find(|(name, _)| *name == self));
        replacement.map_or(self.0, |(_, text)| text)
    }

    pub(crate) fn with_argument(self, argument: impl fmt::Display) -> String {
        self.get_text().replace("{}", &argument.to_string())
    }
}

impl fmt::Display for ApiName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.get_text())
    }
}
