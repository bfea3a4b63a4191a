//! Actions as Oracle users write them, and the alert for one that cannot run.

use batchwarden_testkit::wait_until;

use super::Site;
use crate::support::Shell;

const PROCEDURES: &str = "
    create procedure record_entry(entry anycompatible default 'default'::text) language plpgsql as
    $$ begin insert into ledger values (entry); end $$;
    create function record_void() returns void language sql as $$ insert into ledger values ('void') $$;";

const FUTURE: &str = "start_date => '2200-12-31', repeat_interval => 'FREQ=YEARLY'";

#[test]
fn bare_procedure_calls_run_and_other_text_is_unchanged() {
    let site = Site::new();
    site.sql(PROCEDURES);
    site.database().admin_sql(&format!("create schema pkg authorization {}", site.app.name()));
    site.sql(
        "create procedure pkg.load(n integer) begin atomic insert into ledger values (n); end",
    );
    site.create_job("j", "null", "enabled => false");
    for (action, expected_entries) in [
        ("record_entry", "default"),
        ("begin SYS.DBMS_OUTPUT.PUT_LINE('100% of ' || 1); record_entry; end;", "default"),
        ("BEGIN RECORD_ENTRY; record_void; END;\r\n/\r\n", "default\nvoid"),
        (
            r#"pkg.load(1); HR.PKG.LOAD (n => 2); "HR"."PKG"."LOAD"(3); call pkg.load(4)"#,
            "1\n2\n3\n4",
        ),
        ("record_entry(q'[it's; x;]') /* a; /* b; */ c; */; -- record_entry;", "it's; x;"),
        (
            "insert into ledger select case when true then entry end || $a$;x;$a$ from lower('A') entry",
            "a;x;",
        ),
        (
            "<<main>> declare n integer := 0; begin
                 for i in 1..2 loop if i = 1 then pkg.load(i); else record_entry; end if; end loop;
                 begin pkg.load(1 / n); exception when others then record_entry(sqlstate); end;
                 execute immediate 'insert into ledger values (5)';
             end main;",
            "1\n22012\n5\ndefault",
        ),
        ("record_entry(TRUNC(SYSDATE) - 1 + (1 + 1/2)/24 - trunc(sysdate))", "-22:30:00"),
        (
            "record_entry(to_char(last_day(add_months(trunc(sysdate, 'YYYY'), -2)) + 1, 'MMDD'))",
            "1201",
        ),
    ] {
        site.sql(&format!(
            "truncate ledger; call ds.set_attribute('j', 'job_action', $b${action}$b$); call ds.run_job('j')"
        ));
        assert_eq!(site.read_ledger(), expected_entries, "{action}");
    }

    // Integer division must not turn a fraction of a day into 0.
    let action = "declare n integer := 6; begin record_entry(trunc(sysdate) + n/24); end;";
    site.create_job("fraction", action, "enabled => false");
    site.assert_refused("call ds.run_job('fraction')", "date + numeric");
}

#[test]
fn an_action_that_cannot_run_alerts_until_it_is_fixed() {
    let site = Site::new();
    site.sql(PROCEDURES);
    let valid_actions = [
        "begin record_entry(1); record_void; commit; end;",
        "begin dbms_output.put_line('done'); COMMIT WORK; rollback work; end;",
        "declare n integer; begin record_entry(n); end;",
        "commit; begin record_void; exception when others then rollback; end; commit;",
        "create temporary table scratch (n integer); insert into scratch values (1);",
        "insert into ledger values (1 + 1); vacuum ledger;",
        "declare sysdate date := current_date; begin insert into ledger values (sysdate); end;",
        "record_entry(sysdate - 1); record_entry('sysdate'::text); -- sysdate",
        "delete from ledger where entry < current_setting('batchwarden.date');",
    ];
    for (index, action) in valid_actions.iter().enumerate() {
        site.create_job(&format!("valid{index}"), action, &format!("{FUTURE}, enabled => true"));
    }
    let invalid_jobs = [
        ("missing", "begin close_year; end;", "procedure close_year does not exist"),
        ("arity", "record_entry(1, 2);", "record_entry(integer, integer) does not exist"),
        ("syntax", "begin null;", "syntax error"),
        ("relation", "delete from archive;", "archive"),
        ("clock", "declare d date := sysdate; begin null; end;", "sysdate is converted only"),
        ("keyword", "record_entry(undeclared); -- for the report", "undeclared"),
        ("handler", "begin commit; exception when others then raise; end;", "cannot COMMIT"),
        ("nested", "if true then vacuum ledger; end if;", "cannot run in a block"),
    ];
    for (name, action, _) in invalid_jobs {
        site.create_job(name, action, &format!("{FUTURE}, enabled => true"));
    }
    site.sql(&format!(
        "call ds.create_job('stored', 'STORED_PROCEDURE', 'CLOSE_YEAR', {FUTURE}, enabled => true)"
    ));
    let _serves = [site.serve(&site.app), site.serve(&site.app)];
    let invalid_count = "select count(action_error) from ds.user_scheduler_jobs";
    wait_until("the validation", || site.sql(invalid_count) == "9");
    let alerts = site.store.run_cli(&["check"]).assert_exit_code(1).stdout;
    for (name, _, expected_error) in invalid_jobs {
        let name = name.to_uppercase();
        assert!(alerts.contains(&name), "{alerts}");
        assert!(site.query_job(&name, "action_error").contains(expected_error), "{name}");
    }

    site.sql(
        "create procedure close_year() language sql as 'select 1';
         call ds.set_attribute('arity', 'job_action', 'record_entry(1);');
         call ds.disable('syntax, clock, keyword, handler');
         call ds.drop_job('nested'); create table archive ()",
    );
    wait_until("the alerts to clear", || site.sql(invalid_count) == "0");
    site.store.run_cli(&["check"]).assert_exit_code(0);
    assert_eq!(site.query_job("MISSING", "state, run_count"), "SCHEDULED|0");
    assert_eq!(site.sql("table ledger; table batchwarden.job_run"), "");
}
