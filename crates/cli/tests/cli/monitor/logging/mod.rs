//! The logging calls under our runner, and from a client in autocommit.

mod contention;
mod nested;
mod queries;
mod rollbacks;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use batchwarden_testkit::{Scratch, pg_bin, wait_until};

use super::list_alerts;
use crate::support::{Process, Shell, build_isolated_command};

/// A procedure as a team from Oracle writes it. It waits while the advisory lock 1 is held.
pub const PROCEDURE: &str = "
    create table total (n int unique deferrable initially deferred);
    create procedure aggregate(p_mode text) language plpgsql as $$
    declare
        v_run bigint := batchwarden.start_run('agg', 'JOB_AGG', '2027-01-31', '2027-01');
    begin
        insert into total values (1);
        perform batchwarden.heartbeat(v_run, 'load', 'it''s half done', 500);
        perform pg_advisory_xact_lock(1);
        if p_mode in ('raise', 'swallow') then raise 'no rates' using errcode = 'P0042'; end if;
        if p_mode = 'fail at commit' then insert into total values (1); end if;
        perform batchwarden.finish_success(v_run, 1000);
    exception when others then
        perform batchwarden.finish_failed(v_run, sqlstate, sqlerrm);
        if p_mode <> 'swallow' then raise; end if;
    end $$";

pub const RUNS: &str =
    "select status, scheduler_job_name, target_date, target_key, rows_processed, error_code
    from batchwarden.job_run order by run_id";
pub const BEATS: &str =
    "select phase, message, rows_done from batchwarden.job_heartbeat order by heartbeat_id";
pub const DONE_KEYS: &str = "select target_key from batchwarden.done_key";

/// A psql session that stays open. Each statement is sent by itself.
pub struct Session(Child, BufReader<ChildStdout>);

impl Session {
    pub fn open(store: &Scratch) -> Self {
        let mut psql = build_isolated_command("sh", store.dir());
        psql.args(["-c", r#"exec "$0" -XAtq "$1" 2>&1"#]).arg(pg_bin("psql")).arg(store.db());
        let mut child = psql.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    pub fn send(&mut self, sql: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{sql};\n\\echo DONE").unwrap();
    }

    /// The rows or the error of what was sent.
    pub fn read_result(&mut self) -> String {
        let lines = (&mut self.1).lines().map(Result::unwrap).take_while(|line| line != "DONE");
        lines.collect::<Vec<_>>().join("\n").trim().to_owned()
    }

    pub fn run_query(&mut self, sql: &str) -> String {
        self.send(sql);
        self.read_result()
    }

    #[track_caller]
    pub fn assert_fails(&mut self, sql: &str, expected_text: &str) {
        let answer = self.run_query(sql);
        assert!(answer.contains("ERROR") && answer.contains(expected_text), "{answer}");
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

fn create_logging_store() -> Scratch {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.sql(PROCEDURE);
    store
}

#[test]
fn under_the_runner_a_beat_shows_at_once_and_survives_the_rollback() {
    let store = create_logging_store();
    let mut gate = Session::open(&store);
    gate.run_query("select pg_advisory_lock(1)");
    let run = store.spawn(&[
        "run",
        "agg",
        "--sql",
        "set client_min_messages = error; call aggregate('raise')",
    ]);
    wait_until("the beat", || store.sql(BEATS) == "load|it's half done|500");
    assert_eq!(store.sql(RUNS), "RUNNING|JOB_AGG|2027-01-31|2027-01|500|");
    drop(gate);
    assert!(
        !run.wait()
            .assert_exit_code(1)
            .assert_stderr_contains("no rates")
            .stderr
            .contains("half done")
    );
    assert_eq!(store.sql(RUNS), "FAILED|JOB_AGG|2027-01-31|2027-01|500|P0042");
    assert_eq!(
        store.sql(&format!("{BEATS}; select count(*) from total")),
        "load|it's half done|500\n0"
    );
}

#[test]
fn under_the_runner_only_a_commit_makes_a_success() {
    let store = create_logging_store();
    let run = |mode: &str| {
        store.run_cli(&["run", "monthly", "--sql", &format!("call aggregate('{mode}')")])
    };
    run("fail at commit").assert_exit_code(1).assert_stderr_contains("duplicate key");
    run("swallow").assert_exit_code(1).assert_stderr_contains("no rates");
    assert_eq!(store.sql(DONE_KEYS), "");
    assert_eq!(run("succeed").assert_exit_code(0).stderr, "");
    assert_eq!(store.list_statuses("monthly"), ["FAILED", "FAILED", "SUCCESS"]);
    assert_eq!(store.sql(DONE_KEYS), "2027-01");
    assert_eq!(store.list_statuses("agg"), ["FAILED", "FAILED", "SUCCESS"]);
    assert!(store.sql(RUNS).ends_with("SUCCESS|JOB_AGG|2027-01-31|2027-01|1000|"));

    let mut other = Session::open(&store);
    other.run_query("select batchwarden.start_run('agg')");
    run("succeed").assert_exit_code(1).assert_stderr_contains("the job agg is running already");
}

#[test]
fn under_autocommit_a_run_holds_the_jobs_lock_until_it_is_finished() {
    let store = create_logging_store();
    let (mut job, mut other) = (Session::open(&store), Session::open(&store));
    job.run_query("select batchwarden.define_job('agg', sla => '1h30m', alert_level => 'Critical', job_group => 'close')");
    assert_eq!(
        store.sql("select sla, alert_level, job_group from batchwarden.job_master"),
        "01:30:00|critical|close"
    );
    assert_eq!(job.run_query("select batchwarden.start_run('agg', p_target_key => 'a;b')"), "1");
    job.run_query("select batchwarden.heartbeat(1, 'load', p_rows_done => 5)");
    other.run_query("select batchwarden.heartbeat(1, null, 'from a pool')");
    assert_eq!(store.sql(BEATS), "load||5\nload|from a pool|");

    assert_eq!(
        job.run_query("select batchwarden.try_lock('agg'), batchwarden.unlock('agg')"),
        "f|f"
    );
    store.run_cli(&["run", "agg", "--", "true"]).assert_exit_code(75);
    other.assert_fails("select batchwarden.start_run('agg')", "running already");
    job.assert_fails("select batchwarden.start_run('agg')", "as run 1");
    other.assert_fails("select batchwarden.finish_success(1)", "another session");

    job.run_query("select batchwarden.finish_success(1, 9)");
    job.assert_fails("select batchwarden.heartbeat(1, 'late')", "has ended as SUCCESS");
    assert_eq!(other.run_query("select batchwarden.try_lock('agg'), batchwarden.start_run('agg', p_target_key => 'a;b')"), "t|2");
    assert_eq!(other.run_query("select batchwarden.unlock('agg')"), "t");
    store.run_cli(&["run", "agg", "--", "true"]).assert_exit_code(75);
    other.run_query("select batchwarden.finish_failed(2, -20001, 'no rates')");
    assert_eq!(store.sql(RUNS), "SUCCESS|||a;b|9|\nFAILED|||a;b||-20001");
    assert_eq!(list_alerts(&store), ["agg failed critical"]);
    store.run_cli(&["run", "agg", "--key", "a;b", "--", "false"]).assert_exit_code(0);
    store.run_cli(&["run", "agg", "--", "true"]).assert_exit_code(0);
}

#[test]
fn a_run_is_lost_when_its_session_ends() {
    let store = create_logging_store();
    store.sql("select batchwarden.start_run('agg')");
    wait_until("the view to say so", || {
        store.sql("select status from batchwarden.job_run") == "LOST"
    });
    let mut next = Session::open(&store);
    next.assert_fails("select batchwarden.heartbeat(1, 'late')", "keep that connection");
    assert_eq!(next.run_query("select batchwarden.start_run('agg')"), "2");
    assert_eq!(store.list_statuses("agg"), ["LOST", "RUNNING"]);
}

#[test]
fn stop_and_disable_bind_a_job_in_sql() {
    let store = create_logging_store();
    let mut job = Session::open(&store);
    job.run_query("select batchwarden.start_run('agg')");
    store.run_cli(&["stop", "agg"]).assert_exit_code(0);
    job.assert_fails("select batchwarden.heartbeat(1, 'load')", "stopped on request");
    job.run_query("select batchwarden.finish_failed(1, '57000', 'stopped')");
    store.run_cli(&["disable", "agg"]).assert_exit_code(0);
    job.assert_fails("select batchwarden.start_run('agg')", "disabled");
    assert_eq!(store.list_statuses("agg"), ["CANCELED"]);
    store.run_cli(&["lock", "agg", "--", "true"]).assert_exit_code(0);
}

#[test]
fn a_log_that_a_rollback_would_erase_is_refused() {
    let store = create_logging_store();
    let mut job = Session::open(&store);
    for sql in [
        "call aggregate('succeed')",
        "begin; select batchwarden.start_run('agg'); rollback",
        r"begin \; select batchwarden.start_run('agg'); rollback",
        r"select batchwarden.start_run('agg') \; select 1 / 0",
        "set batchwarden.run_id = 1; do $$ begin perform batchwarden.heartbeat(1, 'x'); end $$",
    ] {
        job.assert_fails(sql, "batchwarden loopback");
    }
    assert_eq!(store.sql(RUNS), "");
    store.run_cli(&["lock", "agg", "--", "true"]).assert_exit_code(0);
}

#[test]
fn bad_arguments_are_named_and_leave_nothing() {
    let store = create_logging_store();
    let mut job = Session::open(&store);
    for (call, cause) in [
        ("define_job('')", "1 to 128 bytes"),
        ("define_job('j', alert_level => 'loud')", "alert_level"),
        ("define_job('j', sla => '-1s')", "duration"),
        ("define_job('j', tz => 'Europe/Berln')", "Europe/Berln"),
        ("start_run(null)", "1 to 128 bytes"),
        ("start_run('j', p_target_date => 'infinity')", "target date"),
        ("start_run('j', p_target_key => repeat('k', 513))", "512 bytes"),
        ("heartbeat(7, 'x')", "no run 7"),
    ] {
        job.assert_fails(&format!("select batchwarden.{call}"), cause);
    }
    assert_eq!(store.sql("select count(*) from batchwarden.job"), "0");
}

#[test]
fn history_stays_bounded_where_only_sql_runs() {
    let store = create_logging_store();
    let mut job = Session::open(&store);
    job.run_query("select batchwarden.define_job('agg', keep => '0s')");
    for _ in 0..5 {
        job.run_query("select batchwarden.finish_success(batchwarden.start_run('agg'))");
    }
    job.run_query("select batchwarden.start_run('agg')");
    job.run_query(
        "select count(batchwarden.heartbeat(6, 'load', null, n)) from generate_series(1, 1200) n",
    );
    assert_eq!(store.list_statuses("agg"), ["SUCCESS", "RUNNING"]);
    let beats = "select count(*), min(rows_done), max(rows_done) from batchwarden.job_heartbeat";
    assert_eq!(store.sql(beats), "1000|1|1200");
}

/// The driver switches from unnamed to named statements at the fifth use.
const JAVA: &str = r#"
    public class Job {
        public static void main(String[] args) throws Exception {
            var connection = java.sql.DriverManager.getConnection(args[0], args[1], args[2]);
            connection.createStatement().execute("select batchwarden.start_run('java')");
            var beat = connection.prepareStatement("select batchwarden.heartbeat(1, 'load', null, ?)");
            for (int rows = 1; rows <= 8; rows++) {
                beat.setLong(1, rows);
                beat.execute();
            }
            connection.setAutoCommit(false);
            try {
                beat.execute();
            } catch (java.sql.SQLException refusal) {
                System.out.println(refusal.getSQLState());
            }
            connection.rollback();
            // On its first use a statement looks just as it does under autocommit.
            connection.createStatement().execute("select batchwarden.start_run('hidden')");
            try {
                connection.commit();
            } catch (java.sql.SQLException refusal) {
                System.out.println(refusal.getSQLState() + " at commit");
            }
            connection.setAutoCommit(true);
            var free = connection.createStatement().executeQuery(
                "select count(*) from batchwarden.lock_claim where key = batchwarden.lock_key('hidden')");
            free.next();
            System.out.println(free.getInt(1) + " holds");
            connection.createStatement().execute("select batchwarden.finish_success(1)");
        }
    }"#;

#[test]
fn java_logs_under_autocommit_and_is_refused_in_a_transaction() {
    let store = create_logging_store();
    let database = store.database().unwrap();
    store.write("Job.java", JAVA);
    let url = format!("jdbc:postgresql://127.0.0.1:{}/{}", database.port(), database.name());
    let mut java = build_isolated_command("java", store.dir());
    java.args([
        "-cp",
        "/usr/share/java/postgresql.jar",
        "Job.java",
        &url,
        database.name(),
        database.owner().password(),
    ]);
    Process::start(&mut java)
        .wait()
        .assert_exit_code(0)
        .assert_stdout_contains("25001\n25001 at commit\n0 holds");
    assert_eq!(store.sql(RUNS), "SUCCESS||||8|");
}
