//! The SQL interfaces for code that is converted from Oracle.

mod autonomous;
mod jdbc;
mod package;
mod retry;

use batchwarden_testkit::{Scratch, wait_until};

use crate::support::Shell;

fn create_oracle_store() -> Scratch {
    let store = Scratch::postgres();
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    store
}

/// Returns the code blocks of `page` that are in `language`.
fn extract_examples<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fence = format!("```{language}\n");
    page.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

/// Waits until exactly `count` sessions of the store's database wait for a lock.
fn wait_for_blocked_sessions(store: &Scratch, count: usize) {
    let query = "select count(*) from pg_stat_activity
        where datname = current_database() and cardinality(pg_blocking_pids(pid)) > 0";
    wait_until(&format!("{count} blocked sessions"), || store.sql(query) == count.to_string());
}
