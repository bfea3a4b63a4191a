//! The behavior of `dbms_scheduler` calls without a running `serve`.

use super::Site;
use crate::support::Shell;

const RECORD_CALL: &str = "
    create procedure note(day date, words text) language plpgsql as
    $$ begin insert into ledger values (concat_ws(' ', day, words, current_setting('TimeZone'))); end $$;";

#[test]
fn a_job_runs_here_with_its_own_arguments_zone_and_path() {
    let site = Site::new();
    site.sql(&format!(
        "{RECORD_CALL} set timezone = 'Asia/Tokyo'; set datestyle = 'SQL, DMY';
         call ds.create_job('noter', 'stored_procedure', 'NOTE', 2::bigint);
         call ds.set_job_argument_value('noter', 1, date '2027-02-01');"
    ));
    site.assert_refused("call ds.enable('noter')", "argument 2 has no value");
    let after = site.sql(
        r"call ds.set_job_argument_value('NOTER', 2, '''); drop table ledger; -- \');
          set search_path = public; set timezone = 'UTC';
          begin; call ds.run_job('noter'); show search_path; show timezone;
          select count(*) from batchwarden.lock_claim where name = 'NOTER'; commit;
          begin; call ds.run_job('noter'); rollback;",
    );
    assert_eq!(after, "public\nUTC\n1");
    assert_eq!(site.read_ledger(), r"2027-02-01 '); drop table ledger; -- \ Asia/Tokyo");
    assert_eq!(site.query_log("NOTER", r#"status, "error#""#), "SUCCEEDED|0");
    assert_eq!(site.query_job("NOTER", "state, enabled, run_count"), "DISABLED|FALSE|0");
    assert_eq!(site.store.list_statuses("NOTER"), ["SUCCESS"]);

    site.sql("call ds.purge_log(1); call ds.purge_log(job_name => 'other')");
    assert_eq!(site.query_log("NOTER", "status"), "SUCCEEDED");
    site.sql("call ds.purge_log()");
    assert_eq!(site.query_log("NOTER", "status"), "");
}

#[test]
fn a_job_that_runs_here_receives_its_date() {
    let site = Site::new();
    let block = "insert into ledger values (current_setting('batchwarden.date'))";
    site.create_job("dated", block, "enabled => false");
    let after = site.sql(
        "begin; set local batchwarden.date = '2000-01-01'; call ds.run_job('dated');
         select current_setting('batchwarden.date'); commit;",
    );
    assert_eq!(after, "2000-01-01");
    assert_eq!(site.read_ledger(), site.sql("select target_date from batchwarden.job_run"));
}

#[test]
fn a_block_may_be_written_as_oracle_allows() {
    let site = Site::new();
    let blocks = [
        "insert into ledger values (0)",
        "insert into ledger values (1) -- no semicolon",
        "BEGIN insert into ledger values (2); END; /* done */ -- really",
        "DECLARE n integer := 3; BEGIN insert into ledger values (n); END",
    ];
    for (i, block) in blocks.iter().enumerate() {
        site.create_job(&format!("b{i}"), block, "enabled => false");
    }
    site.sql("call ds.run_job('b0, b1,b2, b3')");
    assert_eq!(site.read_ledger(), "0\n1\n2\n3");
}

#[test]
fn a_job_inherits_from_its_program_and_schedule() {
    let site = Site::new();
    site.sql(&format!(
        r#"{RECORD_CALL} set timezone = 'UTC';
        call ds.create_program('p', 'STORED_PROCEDURE', 'note', 2);
        call ds.define_program_argument('p', 1, 'day', 'DATE');
        call ds.define_program_argument('p', 2, argument_type => 'VARCHAR2', default_value => null);
        set timezone = 'GMT-9';
        call ds.create_schedule('s', repeat_interval => 'FREQ=DAILY');
        set timezone = 'UTC';
        call ds.create_job('"a, b"', program_name => 'P', schedule_name => 's');"#
    ));
    site.assert_refused(r#"call ds.enable('"a, b"')"#, "argument 1");
    site.sql(r#"call ds.set_job_argument_value('"a, b"', 'Day', '2027-03-01')"#);
    site.assert_refused(r#"call ds.run_job('"a, b"')"#, "its program P is disabled");
    site.sql(r#"call ds.enable('p, "a, b"'); call ds.run_job('"a, b"')"#);
    assert_eq!(site.read_ledger(), "2027-03-01 UTC");

    site.sql("call ds.set_attribute('s', 'REPEAT_INTERVAL', 'FREQ=HOURLY')");
    assert_eq!(site.sql("select schedule, tz from batchwarden.job_master"), "FREQ=HOURLY|+09:00");
    site.assert_refused("call ds.drop_program('p')", "uses the program P");
    site.sql("call ds.drop_schedule('s', force => true)");
    assert_eq!(site.query_job("a, b", "state"), "DISABLED");
    site.assert_refused(r#"call ds.enable('"a, b"')"#, "its schedule S does not exist");
}

#[test]
fn an_attribute_that_is_set_to_null_has_its_default() {
    let site = Site::new();
    site.create_job("j", "null", "auto_drop => false");
    site.sql(
        "call ds.set_attribute('j', 'job_priority', 1); call ds.set_attribute('j', 'max_runs', 2)",
    );
    for attribute in ["job_priority", "max_runs", "auto_drop"] {
        site.sql(&format!("call ds.set_attribute_null('j', '{attribute}')"));
    }
    assert_eq!(site.query_job("J", "job_priority, max_runs, auto_drop"), "3||TRUE");
}

#[test]
fn invalid_or_unsupported_arguments_are_rejected_by_name() {
    let site = Site::new();
    site.create_job("j", "commit;", "enabled => false");
    site.store.run_cli(&["run", "TAKEN", "--", "true"]).assert_exit_code(0);
    for (call, why) in [
        ("create_job('j', 'PLSQL_BLOCK', 'null')", "J already exists"),
        ("create_job('taken', 'PLSQL_BLOCK', 'null')", "a job named TAKEN already exists"),
        ("create_job('x', 'CHAIN', 'c')", "after"),
        ("create_job('x', 'PLSQL_BLOCK', 'null', 1)", "takes no arguments"),
        ("create_job('x', 'STORED_PROCEDURE', 'p(1)')", "its name alone"),
        ("create_job('x', 'PLSQL_BLOCK', 'null', event_condition => 'e')", "event_condition"),
        (
            "create_job('x', 'PLSQL_BLOCK', 'null', end_date => '2001-01-01', enabled => true)",
            "has passed",
        ),
        ("create_job('x', program_name => 'none')", "has no program NONE"),
        ("create_job('x')", "needs the type"),
        ("create_job('a b', 'PLSQL_BLOCK', 'null')", "not a name"),
        ("create_job(repeat('x', 129), 'PLSQL_BLOCK', 'null')", "128 bytes"),
        ("set_attribute('j', 'raise_events', 1)", "raise_events is not supported"),
        ("set_attribute('j', 'job_priority', 9)", "job_priority"),
        ("set_job_argument_value('j', 1, 'x')", "no argument 1"),
        ("enable(null)", "not a name"),
        ("stop_job('j')", "not running"),
        ("run_job('j')", "use_current_session => false"),
        ("enable('j', 'SOMETIMES')", "commit_semantics"),
        ("create_job('x', 'PLSQL_BLOCK', 'null', credential_name => 'c')", "credential_name"),
    ] {
        site.assert_refused(&format!("call ds.{call}"), why);
    }
}

#[test]
fn the_command_line_and_the_calls_act_on_one_job() {
    let site = Site::new();
    site.create_job("j", "null", "repeat_interval => 'FREQ=DAILY'");
    site.sql("call ds.set_attribute('j', 'max_run_duration', interval '5' minute)");
    site.store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    site.store.run_cli(&["enable", "J"]).assert_exit_code(0);
    assert_eq!(site.query_job("J", "state"), "SCHEDULED");
    site.sql("begin; call ds.drop_job('j'); rollback; call ds.disable('j')");
    assert_eq!(site.sql("select enabled, sla from batchwarden.job_master"), "f|00:05:00");

    let run_job_script = "\"$0\" -XAt -d \"$1\" -c \"call dbms_scheduler.run_job('j')\"";
    let psql = batchwarden_testkit::pg_bin("psql");
    let args =
        ["lock", "J", "--", "sh", "-c", run_job_script, psql.to_str().unwrap(), site.app.url()];
    site.store.run_cli(&args).assert_exit_code(1).assert_stderr_contains("job J is running");

    site.store.run_cli(&["retire", "J"]).assert_exit_code(0);
    assert_eq!(site.query_job("J", "state"), "");
    site.create_job("j", "null", "enabled => true");
    assert_eq!(site.sql("select enabled, sla from batchwarden.job_master"), "t|");
}

#[test]
fn labels_are_truncated_and_appear_in_the_activity_view() {
    let site = Site::new();
    let application_name_query =
        "select application_name from pg_stat_activity where pid = pg_backend_pid();";
    let labels = site.sql(&format!(
        "call dbms_application_info.set_module(repeat('m', 100), '集計'); {application_name_query}
         call dbms_session.set_identifier(repeat('c', 100)); {application_name_query}
         call dbms_application_info.set_module(null, null); call dbms_session.clear_identifier(); {application_name_query}"
    ));
    let module = "m".repeat(48);
    assert_eq!(labels, format!("{module} / ??\n{module} / ?? / ccccccc\npsql"));
}
