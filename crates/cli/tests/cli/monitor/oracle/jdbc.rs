//! The `CallableStatement` example in docs/oracle-migration.md.

use super::{create_oracle_store, extract_examples};
use crate::monitor::logging::RUNS;
use crate::support::{Process, Shell, build_isolated_command};

const GUIDE: &str = include_str!("../../../../../../docs/oracle-migration.md");

#[test]
fn callable_statements_lock_and_log_without_the_loopback() {
    let store = create_oracle_store();
    let database = store.database().unwrap();
    store.write("MonthlyClose.java", extract_examples(GUIDE, "java").concat());
    let (port, name, password) = (database.port(), database.name(), database.owner().password());
    let url = format!("jdbc:postgresql://127.0.0.1:{port}/{name}?user={name}&password={password}");
    let mut java = build_isolated_command("java", store.dir());
    java.args(["-cp", "/usr/share/java/postgresql.jar", "MonthlyClose.java", &url]);
    Process::start(&mut java).wait().assert_exit_code(0).assert_stdout_contains("done");
    assert_eq!(store.sql(RUNS), "SUCCESS||2027-01-01||800|");
    assert_eq!(store.sql("select count(*) from pkg_job_monitor.job_heartbeat"), "8");
}
