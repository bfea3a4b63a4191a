//! DBMS_SCHEDULER and the session labels, from `psql`, with `serve` running the jobs.

mod actions;
mod calls;
mod dbms_job;
mod exports;
mod guide;
mod rights;
mod serving;
mod transactions;

use batchwarden_testkit::{Database, Role, Scratch, wait_until};

use crate::support::{Process, Shell};

/// A store with the Oracle packages, and a role that may create jobs but does not own it.
struct Site {
    store: Scratch,
    app: Role,
}

impl Site {
    fn new() -> Self {
        let store = Scratch::postgres();
        store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
        let app = create_job_owner(&store, "app");
        app.sql("create table ledger (entry text)");
        Self { store, app }
    }

    fn database(&self) -> &Database {
        self.store.database().unwrap()
    }

    fn serve(&self, role: &Role) -> Process {
        self.store.spawn(&["serve", "--db", role.url()])
    }

    /// Runs SQL as `app`, with `ds.` for `dbms_scheduler.`.
    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        self.app.sql(&expand_package_name(sql))
    }

    #[track_caller]
    fn assert_refused(&self, sql: &str, expected_error: &str) {
        assert_role_refused(&self.app, sql, expected_error);
    }

    /// Creates a job from a PL/pgSQL block. `more` are further arguments of `create_job`.
    #[track_caller]
    fn create_job(&self, name: &str, block: &str, more: &str) {
        self.sql(&format!("call ds.create_job('{name}', 'PLSQL_BLOCK', $b${block}$b$, {more})"));
    }

    fn query_job(&self, name: &str, columns: &str) -> String {
        self.sql(&format!("select {columns} from ds.user_scheduler_jobs where job_name = '{name}'"))
    }

    fn query_log(&self, name: &str, columns: &str) -> String {
        self.sql(&format!(
            "select {columns} from ds.user_scheduler_job_run_details where job_name = '{name}' order by log_id"
        ))
    }

    #[track_caller]
    fn wait_for_state(&self, name: &str, state: &str) {
        wait_until(&format!("{name} to be {state}"), || self.query_job(name, "state") == state);
    }

    #[track_caller]
    fn wait_for_log(&self, name: &str, statuses: &str) {
        wait_until(&format!("{name} to log {statuses}"), || {
            self.query_log(name, "status") == statuses
        });
    }

    fn read_ledger(&self) -> String {
        self.sql("select entry from ledger order by entry")
    }
}

/// A runtime role with a schema of its own.
fn create_job_owner(store: &Scratch, name: &str) -> Role {
    let database = store.database().unwrap();
    let role = database.role(name);
    database.admin_sql(&format!("create schema authorization {}", role.name()));
    store.run_cli(&["migrate", "--runtime-role", role.name()]).assert_exit_code(0);
    role
}

fn expand_package_name(sql: &str) -> String {
    sql.replace(" ds.", " dbms_scheduler.")
}

#[track_caller]
fn assert_role_refused(role: &Role, sql: &str, expected_error: &str) {
    let error = role.try_sql(&expand_package_name(sql)).expect_err(sql);
    assert!(error.contains(expected_error), "{sql}: {expected_error:?} is not in: {error}");
}
