//! `import oracle`, and its output in psql.

use batchwarden_testkit::{Database, Scratch, wait_until};

use crate::support::{ProcessOutput, Shell};

const EXPORT: &str = include_str!("export.sql");

fn import_script(store: &Scratch, script: impl AsRef<[u8]>, flags: &[&str]) -> ProcessOutput {
    store.write("export.sql", script);
    store.run_cli(&[&["import", "oracle", "export.sql"], flags].concat())
}

fn create_oracle_store() -> Scratch {
    let store = Scratch::postgres();
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    store
}

fn query_job(database: &Database, name: &str, columns: &str) -> String {
    database.sql(&format!(
        "select {columns} from dbms_scheduler.user_scheduler_jobs where job_name = '{name}'"
    ))
}

/// Returns a call that creates a job, with `extra_arguments` after its action.
fn build_job_call(name: &str, extra_arguments: &str) -> String {
    format!("dbms_scheduler.create_job('{name}', 'PLSQL_BLOCK', 'null;', {extra_arguments});\n")
}

#[test]
fn an_export_creates_its_jobs_and_they_run() {
    let store = create_oracle_store();
    let database = store.database().unwrap();
    database.sql(
        "create table ledger (entry text);
         create procedure record_entry(p_entry text) language sql as 'insert into ledger values ($1)';
         call dbms_scheduler.create_job('OLD_JOB', 'PLSQL_BLOCK', 'null;')",
    );
    let output = import_script(&store, EXPORT, &[]).assert_exit_code(0);
    database.sql(&output.assert_stderr_contains("line 7: the owner SHOP is removed").stdout);

    assert_eq!(query_job(database, "OLD_JOB", "job_name"), "");
    assert_eq!(
        query_job(
            database,
            "NIGHTLY",
            "job_action, comments, enabled, restartable, max_run_duration"
        ),
        "begin record_entry('nightly'); end;|The shop's totals|TRUE|TRUE|01:30:00"
    );
    assert_eq!(
        query_job(database, "CLOSING", "program_name, schedule_name, enabled"),
        "RECORD|MONTH_END|FALSE"
    );
    assert_eq!(
        database.sql(
            "select start_date = '2021-07-06 01:30Z' from dbms_scheduler.user_scheduler_schedules"
        ),
        "t"
    );
    assert_eq!(
        database.sql("select what, broken from dbms_job.user_jobs"),
        "record_entry('legacy');|Y"
    );

    let _server = store.spawn(&["serve"]);
    wait_until("ONCE to succeed", || query_job(database, "ONCE", "state") == "SUCCEEDED");
    database.sql("call dbms_scheduler.run_job('CLOSING')");
    assert_eq!(database.sql("select entry from ledger order by entry"), "closing\nonce");
    let next_run = "to_char(next_run_date at time zone 'Asia/Tokyo', 'MM-DD HH24:MI')";
    wait_until("NIGHTLY to be planned", || {
        query_job(database, "NIGHTLY", next_run) == "03-01 02:00"
    });
}

#[test]
fn times_and_text_keep_their_values_and_an_error_creates_nothing() {
    let store = create_oracle_store();
    let database = store.database().unwrap();
    let times = [
        ("TO_DATE('31-12-2030 23:59', 'dd-mm-yyyy hh24:mi:ss')", "'2030-12-31 23:59Z'"),
        ("'01-FEB-31 12.05.00 AM Europe/Paris'", "'2031-01-31 23:05Z'"),
        (
            "FROM_TZ(TIMESTAMP '2031-01-01 09:00:00', '+05:30') + INTERVAL '1 2' DAY TO HOUR",
            "'2031-01-02 05:30Z'",
        ),
        ("ADD_MONTHS(DATE '2031-02-28', 1) + 1/24", "'2031-03-31 01:00Z'"),
        ("LAST_DAY(TRUNC(DATE '2032-02-10', 'MM')) - 90/(24*60)", "'2032-02-28 22:30Z'"),
        ("NEXT_DAY(DATE '2031-01-06', 'MONDAY')", "'2031-01-13Z'"),
        (
            "TO_DATE(TO_CHAR(DATE '2031-01-06' + 1, 'yyyymmdd') || ' 04', 'yyyymmdd hh24')",
            "'2031-01-07 04:00Z'",
        ),
        ("TIMESTAMP '2031-07-01 00:00:00 UTC' AT TIME ZONE 'Asia/Tokyo'", "'2031-07-01Z'"),
    ];
    let text = "'); $import$; $$ \\' \\\\ :USER :'USER'\n\\echo text\n\\.\n\u{1b}[0m é";
    let mut script = build_job_call("TEXT", &format!("comments => q'<{text}>'"));
    for (index, (expression, _)) in times.iter().enumerate() {
        script += &build_job_call(&format!("T{index}"), &format!("start_date => {expression}"));
    }
    script += &build_job_call("ENDED", "end_date => DATE '2001-01-01', enabled => TRUE");
    let output = import_script(&store, script, &[]).assert_exit_code(0);
    let sql = output.assert_stderr_contains("its end_date has passed").stdout;

    database.sql("call dbms_scheduler.create_job('ENDED', 'PLSQL_BLOCK', 'null;')");
    assert!(database.try_sql(&sql).unwrap_err().contains("ENDED already exists"));
    assert_eq!(database.sql("select job_name from dbms_scheduler.user_scheduler_jobs"), "ENDED");
    database.sql("call dbms_scheduler.drop_job('ENDED')");

    let settings = "set timezone = 'UTC'; set standard_conforming_strings = off;";
    assert_eq!(database.sql(&format!("{settings}\n{sql}")), "");
    assert_eq!(query_job(database, "TEXT", "comments"), text);
    assert_eq!(query_job(database, "ENDED", "enabled"), "FALSE");
    for (index, (expression, expected)) in times.iter().enumerate() {
        let condition = format!("start_date = {expected}");
        assert_eq!(query_job(database, &format!("T{index}"), &condition), "t", "{expression}");
    }
}

#[test]
fn stop_job_after_an_omitted_run_job_does_not_fail_the_script() {
    let store = create_oracle_store();
    let database = store.database().unwrap();
    let script = format!(
        "begin {} dbms_scheduler.run_job('TRIAL', false); dbms_scheduler.stop_job('TRIAL'); end;",
        build_job_call("TRIAL", "enabled => false")
    );
    database.sql(&import_script(&store, script, &[]).assert_exit_code(0).stdout);
    assert_eq!(query_job(database, "TRIAL", "state"), "DISABLED");
}

#[test]
fn schema_statements_are_omitted_and_reported() {
    let store = Scratch::sqlite();
    let schema = "create table t (n number);
        grant execute on dbms_job to shop;
        begin execute immediate 'drop table t'; end;
        create procedure add_job is n number; begin dbms_job.submit(n, 'null;'); end;
    ";
    import_script(&store, schema, &[]).assert_exit_code(2);
    let script = schema.to_owned() + &build_job_call("J", "enabled => true");
    import_script(&store, &script, &[])
        .assert_exit_code(0)
        .assert_stdout_contains("-- Omitted, for the schema migration: lines 3 to 3.")
        .assert_stderr_contains("line 2: the statement that ends on line 2 is omitted")
        .assert_stderr_contains("line 4: this scheduler call is in the body of a stored procedure");
    import_script(&store, script + "exec add_job", &[])
        .assert_exit_code(2)
        .assert_stderr_contains("line 6 is refused");
}

#[test]
fn select_into_and_its_handlers_run_with_and_without_a_row() {
    let store = create_oracle_store();
    let database = store.database().unwrap();
    let script = "
        declare n number; begin
            select job into n from all_jobs where what = 'replaced;'; dbms_job.remove(n);
        end;
        declare n number; is_found boolean := false; begin
            begin
                select j.job into n from user_jobs j where what = 'retained;'; is_found := true;
            exception when no_data_found then n := null; end;
            if not is_found then dbms_job.submit(n, 'retained;'); end if;
            dbms_job.submit(n, 'replaced;');
        end;";
    let sql = import_script(&store, script, &[]).assert_exit_code(0).stdout;
    for _ in 0..2 {
        database.sql(&sql);
        assert_eq!(
            database.sql("select what from dbms_job.user_jobs order by what"),
            "replaced;\nretained;"
        );
    }
}

#[test]
fn encodings_line_ends_and_case_do_not_change_the_output() {
    let store = Scratch::sqlite();
    let convert = |script: &[u8]| import_script(&store, script, &[]).assert_exit_code(0).stdout;
    let expected = convert(EXPORT.as_bytes());
    let windows_text = format!("\u{feff}{}", EXPORT.replace('\n', "\r\n"));
    let utf16_bytes: Vec<_> = windows_text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(convert(windows_text.as_bytes()), expected);
    assert_eq!(convert(&utf16_bytes), expected);
    assert_eq!(convert(&[b"/* caf\xe9 */", EXPORT.as_bytes()].concat()), expected);
    // A name in double quotes keeps its case.
    let lowercase_output = convert(EXPORT.to_lowercase().as_bytes()).replace('"', "");
    assert_eq!(lowercase_output.to_lowercase(), expected.to_lowercase().replace('"', ""));
}

#[test]
fn each_unconvertible_line_is_named() {
    let store = Scratch::sqlite();
    let deep_expression = format!("max_runs', {}1{}", "(".repeat(40), ")".repeat(40));
    let cases = [
        ("alter session set time_zone = 'UTC';", "TIME_ZONE"),
        ("\\! date;", "`\\`"),
        ("@other.sql", "an included script"),
        ("exec dbms_scheduler.create_chain('C')", "DBMS_SCHEDULER.CREATE_CHAIN"),
        ("exec dbms_scheduler.create_job('J1', 'EXECUTABLE', '/bin/true')", "EXECUTABLE"),
        ("exec dbms_scheduler.set_attribute('J2', 'raise_events', 6)", "raise_events"),
        (
            "exec dbms_scheduler.create_schedule('S1', repeat_interval => 'FREQ=DAILY;BYHOUR=25')",
            "`25`",
        ),
        ("exec dbms_scheduler.create_schedule('S0', null, 'FREQ=DAYLY')", "DAYLY"),
        ("exec dbms_scheduler.create_schedule('S2', '01/02/2031')", "NLS settings"),
        ("exec dbms_scheduler.create_schedule('S3', pg_read_file('x'))", "PG_READ_FILE"),
        (
            "exec dbms_scheduler.create_schedule('S4', '01-DEC-20', 'FREQ=DAILY', '31-DEC-50')",
            "end_date (timestamp '1950-12-31 00:00:00') must be after start_date",
        ),
        (
            "declare n number; begin select failures into n from user_jobs; dbms_job.remove(n); end;",
            "only the columns job",
        ),
        ("exec dbms_scheduler.enable('A.J3,B.J3')", "the same name"),
        ("exec dbms_job.broken(21, true)", "the number 21"),
        (
            "begin dbms_job.remove(1); exception when others then delete from t; end;",
            "exception handler",
        ),
        ("begin execute immediate 'begin dbms_job.remove(1); end;'; end;", "EXECUTE IMMEDIATE"),
        (&format!("exec dbms_scheduler.set_attribute('J4', '{deep_expression})"), "32 levels"),
        ("exec dbms_scheduler.enable('J5)", "no closing delimiter"),
    ];
    let script = cases.map(|(line, _)| line).join("\n");
    let output = import_script(&store, script, &[]).assert_exit_code(2);
    assert_eq!(output.stdout, "");
    for (index, (_, expected)) in cases.iter().enumerate() {
        let prefix = format!("export.sql, line {} is refused: ", index + 1);
        let is_reported = |line: &str| line.contains(&prefix) && line.contains(expected);
        assert!(output.stderr.lines().any(is_reported), "{expected}: {}", output.stderr);
    }
    for (script, expected) in [
        (" ".repeat((16 << 20) + 1), "at most 16 MiB"),
        ("begin ".repeat(10_000) + "dbms_job.remove(1);", "32 levels"),
        (
            format!(
                "declare a clob := 'x'; begin {} dbms_job.remove(1); end;",
                "a := a || a;".repeat(21)
            ),
            "at most 1 MiB",
        ),
        ("prompt Done".into(), "no dbms_scheduler or dbms_job call"),
    ] {
        import_script(&store, script, &[]).assert_exit_code(2).assert_stderr_contains(expected);
    }
}

#[test]
fn a_partial_import_omits_every_call_for_a_refused_job() {
    let store = Scratch::sqlite();
    let script = [
        "begin\n",
        &build_job_call("VALID", "enabled => true"),
        &build_job_call("INCOMPLETE", "enabled => true"),
        "dbms_scheduler.create_program('COMMAND', 'EXECUTABLE', '/bin/true');\nend;\n/\n",
        "exec dbms_scheduler.create_job('DEPENDENT', program_name => 'COMMAND')\n",
        "exec dbms_scheduler.set_attribute('incomplete', 'end_date', compute_end)\n",
        "begin while false loop\n",
        &build_job_call("IN_LOOP", "enabled => true"),
        "end loop; end;\nexec dbms_scheduler.enable('IN_LOOP')\n",
    ];
    let output = import_script(&store, script.concat(), &["--partial"])
        .assert_exit_code(0)
        .assert_stdout_contains("'VALID'")
        .assert_stderr_contains("line 4 is refused")
        .assert_stderr_contains("line 3: omitted, because a line that INCOMPLETE needs");
    assert_eq!(output.stdout.matches("call dbms_scheduler.").count(), 1, "{}", output.stdout);
}
