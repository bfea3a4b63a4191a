//! Jobs as `serve` runs them.

use batchwarden_testkit::wait_until;

use super::{Site, create_job_owner, expand_package_name};
use crate::schedule::{Daemon, Serving};
use crate::support::Shell;

const EACH_SECOND: &str = "repeat_interval => 'FREQ=SECONDLY', auto_drop => false";

fn list_alerts(site: &Site) -> String {
    site.store.run_cli(&["check", "--json"]).stdout
}

#[test]
fn a_job_with_no_calendar_runs_once() {
    let site = Site::new();
    let _serves = [site.serve(&site.app), site.serve(&site.app)];
    let format_insert = |word| format!("insert into ledger values ('{word}'); commit;");
    site.create_job("now", &format_insert("now"), "enabled => true");
    site.create_job(
        "past",
        &format_insert("past"),
        "start_date => '2020-01-01', enabled => true, auto_drop => false",
    );
    site.create_job(
        "soon",
        &format_insert("soon"),
        "start_date => now() + interval '2s', enabled => true, auto_drop => false",
    );
    site.create_job("bad", "perform 1 / 0;", "enabled => true");
    site.wait_for_state("SOON", "SUCCEEDED");
    site.wait_for_state("PAST", "SUCCEEDED");
    site.wait_for_log("NOW", "SUCCEEDED");
    site.wait_for_log("BAD", "FAILED");
    assert_eq!(site.read_ledger(), "now\npast\nsoon");
    assert_eq!(
        site.query_job("SOON", "last_start_date >= date_trunc('second', start_date), enabled"),
        "t|FALSE"
    );
    assert_eq!(site.sql("select count(*) from ds.user_scheduler_jobs"), "2");
    assert!(site.query_log("BAD", r#""error#", additional_info"#).starts_with("22012|22012: "));
    assert!(list_alerts(&site).contains("division by zero"), "a dropped job's failure is noticed");

    site.create_job("bad", "null", "enabled => true");
    site.sql("call ds.enable('past')");
    site.wait_for_log("BAD", "FAILED\nSUCCEEDED");
    site.wait_for_log("PAST", "SUCCEEDED\nSUCCEEDED");
}

#[test]
fn a_job_ends_by_its_count_its_failures_or_its_date() {
    let site = Site::new();
    let _serves = [site.serve(&site.app), site.serve(&site.app)];
    site.create_job("twice", "insert into ledger values ('x');", EACH_SECOND);
    site.create_job("fails", "raise 'no luck';", "repeat_interval => 'FREQ=SECONDLY'");
    site.sql(
        "call ds.set_attribute('twice', 'max_runs', 2); call ds.set_attribute('fails', 'max_failures', 2);
         call ds.enable('twice, fails')",
    );
    site.create_job(
        "dated",
        "null",
        &format!("{EACH_SECOND}, end_date => now() + interval '2s', enabled => true"),
    );
    site.wait_for_state("TWICE", "COMPLETED");
    site.wait_for_state("FAILS", "BROKEN");
    site.wait_for_state("DATED", "COMPLETED");
    assert_eq!(site.read_ledger(), "x\nx");
    assert_eq!(site.query_job("FAILS", "run_count, failure_count, next_run_date"), "2|2|");
    assert!(list_alerts(&site).contains("no luck"));

    site.sql("call ds.enable('twice')");
    site.wait_for_state("TWICE", "COMPLETED");
    assert_eq!(site.read_ledger(), "x\nx\nx\nx");
}

#[test]
fn an_invalid_calendar_breaks_its_own_job_only() {
    let site = Site::new();
    site.sql("call ds.create_schedule('off', repeat_interval => 'FREQ=WEEKLY;BYDAY=SUNN')");
    site.create_job("typo", "null", "repeat_interval => 'FREQ=DAILY;BYHUOR=2', enabled => true");
    site.create_job(
        "inner",
        "null",
        "repeat_interval => 'FREQ=DAILY;EXCLUDE=off', enabled => true",
    );
    site.create_job("fine", "null", "repeat_interval => 'FREQ=DAILY', enabled => true");
    let _serves = [site.serve(&site.app), site.serve(&site.app)];
    site.wait_for_state("TYPO", "BROKEN");
    site.wait_for_state("INNER", "BROKEN");
    site.wait_for_log("FINE", "SUCCEEDED");
    assert_eq!(site.query_log("TYPO", "status"), "FAILED");
    assert!(site.query_log("INNER", "additional_info").contains("SUNN"));
    assert!(list_alerts(&site).contains("did you mean `BYHOUR`"));
}

#[test]
fn a_running_job_is_guarded_and_can_be_stopped() {
    let site = Site::new();
    let _serve = site.serve(&site.app);
    site.create_job("long", "perform pg_sleep(600);", "enabled => true, auto_drop => false");
    let wait_event_query = "select wait_event from ds.user_scheduler_running_jobs join pg_stat_activity on pid = session_id";
    wait_until("the job's session", || site.sql(wait_event_query) == "PgSleep");
    for call in ["disable", "drop_job", "run_job"] {
        site.assert_refused(&format!("call ds.{call}('long')"), "is running");
    }
    site.sql("call ds.stop_job('long')");
    site.wait_for_state("LONG", "STOPPED");

    site.sql("call ds.enable('long')");
    site.wait_for_state("LONG", "RUNNING");
    site.sql("call ds.drop_job('long', force => true)");
    site.wait_for_log("LONG", "STOPPED\nSTOPPED");
}

#[test]
fn missed_slots_become_one_run_unless_it_would_be_too_late() {
    let site = Site::new();
    let daily = "start_date => now() - interval '30 days 1 hour', repeat_interval => 'FREQ=DAILY', enabled => true";
    for name in ["new", "late", "limited"] {
        site.create_job(name, &format!("insert into ledger values ('{name}');"), daily);
    }
    site.sql(
        "call ds.set_attribute('limited', 'schedule_limit', interval '1' minute);
         update ds.object set plan_from = now() - interval '25 days' where name <> 'NEW'",
    );
    let _serve = site.serve(&site.app);
    let planned = "select count(*) from ds.user_scheduler_jobs where next_run_date > now()";
    wait_until("all to be planned", || site.sql(planned) == "3");
    site.wait_for_log("LATE", "SUCCEEDED");
    assert_eq!(site.read_ledger(), "late");
    assert_eq!(site.store.list_statuses("LATE"), ["MISSED", "SUCCESS"]);
    assert!(
        !site.store.list_statuses("LIMITED").is_empty()
            && site.store.list_statuses("NEW").is_empty()
    );
}

#[test]
fn a_restartable_job_retries_within_one_run() {
    let site = Site::new();
    let _serve = site.serve(&site.app);
    site.create_job("waits", "assert exists (select from ledger);", "auto_drop => false");
    site.sql("call ds.set_attribute('waits', 'restartable', true); call ds.enable('waits')");
    site.wait_for_state("WAITS", "RETRY SCHEDULED");
    site.sql("insert into ledger values ('go')");
    site.wait_for_state("WAITS", "SUCCEEDED");
    assert_eq!(site.sql("select attempt > 1 from batchwarden.job_run"), "t");
}

#[test]
fn a_change_to_a_named_calendar_moves_the_next_slot() {
    let site = Site::new();
    let _serve = site.serve(&site.app);
    site.sql("call ds.create_schedule('off', repeat_interval => 'FREQ=YEARLY;BYDATE=0101')");
    let rule =
        "start_date => '2200-01-01', repeat_interval => 'FREQ=DAILY;EXCLUDE=off', enabled => true";
    site.create_job("j", "null", rule);
    wait_until("the first plan", || site.query_job("J", "next_run_date::date") == "2200-01-02");
    site.sql("call ds.set_attribute('off', 'repeat_interval', 'FREQ=YEARLY;BYDATE=0102')");
    wait_until("the second plan", || site.query_job("J", "next_run_date::date") == "2200-01-01");
}

#[test]
fn a_jobs_file_cannot_take_over_a_roles_job() {
    let site = Site::new();
    site.create_job("j", "null", "enabled => false");
    let serve = site.store.serve("[job.J]\ncommand = 'true'\n[job.other]\ncommand = 'touch ran'");
    site.store.run_cli(&["trigger", "other"]).assert_exit_code(0);
    site.store.wait_for_file("ran");
    serve
        .stop()
        .assert_stderr_contains("the job J is ignored")
        .assert_stderr_contains(site.app.name());
    assert_eq!(site.sql("select source from batchwarden.job where job_name = 'J'"), "sql");
}

#[test]
fn code_that_guards_and_logs_itself_works_as_a_job() {
    let site = Site::new();
    let locking_block = "declare h text; begin
        call dbms_lock.allocate_unique('SELF', h);
        assert dbms_lock.request(h, timeout => 0) = 0;
        assert dbms_lock.release(h) = 0;
        assert exists (select from batchwarden.lock_claim where name = 'SELF'); end;";
    site.create_job("self", locking_block, "enabled => false");
    let claim_count_query = "select count(*) from batchwarden.lock_claim";
    assert_eq!(
        site.sql(&format!(
            "call ds.run_job('self, self'); call ds.run_job('self'); {claim_count_query}"
        )),
        "0"
    );

    let logged = "declare id bigint := batchwarden.start_run('LOGS'); begin
        perform batchwarden.heartbeat(id, 'load'), batchwarden.finish_success(id, 7); end;";
    site.create_job("logs", logged, "enabled => true");
    site.sql("call ds.enable('self')");
    let _serve = site.serve(&site.app);
    site.wait_for_log("SELF", &["SUCCEEDED"; 4].join("\n"));
    site.wait_for_log("LOGS", "SUCCEEDED");
    let rows = "select rows_processed from batchwarden.job_run where job_name = 'LOGS'";
    assert_eq!(site.sql(rows), "7");
}

#[test]
fn an_uncommitted_change_to_one_job_blocks_no_other() {
    let site = Site::new();
    site.create_job("held", "null", &format!("{EACH_SECOND}, enabled => true"));
    let serve = site.serve(&site.app);
    wait_until("a first run", || site.query_log("HELD", "status").contains("SUCCEEDED"));
    serve.stop();

    let change = "do $$ begin call dbms_scheduler.disable('held'); perform pg_sleep(600); end $$";
    let _open = site.store.spawn(&["run", "open", "--db", site.app.url(), "--sql", change]);
    let sleep_count_query = "select count(*) from pg_stat_activity
                    where wait_event = 'PgSleep' and datname = current_database()";
    wait_until("the change", || site.sql(sleep_count_query) == "1");
    let overdue_condition = "next_run_date < now() - interval '2 seconds'";
    wait_until("slots to pass", || site.query_job("HELD", overdue_condition) == "t");

    site.create_job("free", "null", "enabled => true");
    let _serve = site.serve(&site.app);
    site.wait_for_log("FREE", "SUCCEEDED");
}

#[test]
fn a_new_schedule_leaves_the_overdue_slots_in_the_history() {
    let site = Site::new();
    let daily = "start_date => now() - interval '252 hours', repeat_interval => 'FREQ=DAILY'";
    site.sql(&format!("call ds.create_schedule('s', {daily})"));
    site.create_job("own", "null", &format!("{daily}, enabled => true"));
    site.create_job("punctual", "null", &format!("{daily}, enabled => true"));
    site.create_job("named", "null", "schedule_name => 's', enabled => true");
    let serve = site.serve(&site.app);
    let planned = "select count(*) from ds.user_scheduler_jobs where next_run_date > now()";
    wait_until("all to be planned", || site.sql(planned) == "3");
    serve.stop();

    let overdue = ["OWN", "NAMED"].map(|job| (job, site.store.rewind_cursor(job, 3 * 86_400)));
    for name in ["own", "punctual", "s"] {
        site.sql(&format!("call ds.set_attribute('{name}', 'repeat_interval', 'FREQ=YEARLY')"));
    }
    let _serve = site.serve(&site.app);
    for (job, slot) in overdue {
        wait_until("the count", || {
            site.store.list_slots(job, "") == [(slot, 3, "MISSED".to_owned())]
        });
    }
    assert!(site.store.list_statuses("PUNCTUAL").is_empty());
}

#[test]
fn a_cursor_that_a_fast_clock_left_is_rewound_by_its_own_role_and_stops_no_other() {
    let site = Site::new();
    let other = create_job_owner(&site.store, "other");
    site.create_job(
        "tick",
        "begin null; end;",
        "repeat_interval => 'FREQ=SECONDLY', enabled => true",
    );
    let runs = || site.query_log("TICK", "status").lines().count();
    let first = site.serve(&site.app);
    wait_until("a run", || runs() > 0);
    first.stop();
    site.sql("update batchwarden.job set next_run_at = next_run_at + '1 year', updated_at = now() + '1 year'");

    other.sql(&expand_package_name(
        "call ds.create_job('theirs', 'PLSQL_BLOCK', 'begin null; end;', enabled => true)",
    ));
    let _theirs = site.serve(&other);
    wait_until("the other role's run", || site.store.list_statuses("THEIRS") == ["SUCCESS"]);
    let (before, _ours) = (runs(), site.serve(&site.app));
    wait_until("another run", || runs() > before);
}
