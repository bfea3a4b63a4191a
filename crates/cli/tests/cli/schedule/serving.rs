//! Slots under `serve`: once each, and all accounted for.

use std::collections::BTreeSet;

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::{Daemon, RECORD_SLOT, Serving, build_skewed_command};
use crate::support::{Process, Shell};

on_both_stores!(
    three_hosts_run_each_slot_once_and_survive_a_kill,
    a_per_host_job_runs_each_slot_on_each_host,
    a_slot_due_during_a_run_is_skipped_unless_it_may_wait,
    sql_gets_its_business_date_as_an_argument,
);

fn three_hosts_run_each_slot_once_and_survive_a_kill(store: Scratch) {
    let first =
        store.serve(&format!("[job.tick]\nschedule = 'every 1s'\nlease = 2\n{RECORD_SLOT}"));
    let others = ["beta", "gamma"].map(|host| store.serve_on(host, &[]));
    store.wait_for_lines("tick", 2);
    first.signal(Signal::KILL);
    store.wait_for_lines("tick", store.read_lines("tick").len() + 2);
    drop(others.map(Daemon::stop));

    let ledger = store.read_lines("tick");
    assert_eq!(ledger.iter().collect::<BTreeSet<_>>().len(), ledger.len(), "{ledger:?}");
    assert_eq!(store.get_next_run_at("tick"), Some(store.assert_accounted("tick", "", 1)));
}

fn a_per_host_job_runs_each_slot_on_each_host(store: Scratch) {
    let alpha = store.serve("[job.logs]\nschedule = 'every 1s'\nper_host = true\ncommand = 'echo $BATCHWARDEN_SLOT >> $BATCHWARDEN_HOST'");
    let beta = store.serve_on("beta", &[]);
    wait_until("a slot on both hosts", || {
        store.read_lines("beta").iter().any(|slot| store.read_lines("alpha").contains(slot))
    });
    beta.stop();
    store.wait_for_lines("alpha", store.read_lines("alpha").len() + 2);
    alpha.stop();

    let [alpha, beta] = ["alpha", "beta"].map(|host| store.assert_accounted("logs", host, 1));
    assert!(beta < alpha);
    assert_eq!(store.get_next_run_at("logs"), Some(beta), "the host that is behind shows");
    store.run_cli(&["retire", "logs", "--host", "beta"]).assert_exit_code(0);
    assert_eq!(store.get_next_run_at("logs"), Some(alpha));
    store
        .run_cli(&["retire", "logs", "--host", "beta"])
        .assert_exit_code(2)
        .assert_stderr_contains("not a per-host job");
}

fn a_slot_due_during_a_run_is_skipped_unless_it_may_wait(store: Scratch) {
    let slow = "schedule = 'every 1s'\ncommand = 'echo $BATCHWARDEN_SLOT >> $BATCHWARDEN_JOB; until [ -e go ]; do sleep 0.05; done'";
    let serve = store.serve(&format!(
        "[job.hasty]\n{slow}\n[job.patient]\nwait = 'forever'\ncatch_up = 'all'\n{slow}"
    ));
    wait_until("two skips", || {
        store.list_slots("hasty", "").iter().filter(|row| row.2 == "SKIPPED").count() >= 2
    });
    assert_eq!(store.read_lines("hasty").len(), 1);
    store.write("go", "");
    store.wait_for_lines("patient", 3);
    serve.stop();

    store.assert_accounted("hasty", "", 1);
    store.assert_accounted("patient", "", 1);
    assert!(store.list_slots("patient", "").iter().all(|row| row.2 == "SUCCESS"));
}

fn sql_gets_its_business_date_as_an_argument(store: Scratch) {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.sql("create table seen (day date, word text)");
    let serve = store.serve(
        "tz = 'Pacific/Kiritimati'
         [job.load]
         schedule = 'every 1s'
         sql = 'insert into seen values ($1, $2)'
         args = ['{date}', \"it's; --\"]
         date_offset = '-1 month'
         key = 'load-{date}'",
    );
    wait_until("a slot whose key is done", || {
        store.list_slots("load", "").iter().any(|row| row.2 == "SKIPPED")
    });
    serve.stop();

    let (slot, ..) =
        store.list_slots("load", "").into_iter().find(|row| row.2 == "SUCCESS").unwrap();
    let day = (slot + jiff::SignedDuration::from_hours(14))
        .to_zoned_datetime(jiff::tz::TimeZone::UTC)
        .date();
    let date = day - jiff::Span::new().months(1);
    assert_eq!(store.sql("select * from seen order by 1 limit 1"), format!("{date}|it's; --"));
    assert_eq!(store.sql("select count(*) - count(distinct day) from seen"), "0");
}

#[test]
fn downtime_is_caught_up_by_policy_and_a_new_job_gets_no_backfill() {
    for store in [Scratch::sqlite(), Scratch::postgres()] {
        let policies = [
            ("none", "catch_up = 'none'"),
            ("latest", ""),
            ("all", "catch_up = 'all'\nmax_catch_up = 5"),
        ];
        // The slots are a week apart, and the nearest is days away.
        let weekday = (jiff::Timestamp::now()
            .to_zoned_datetime(jiff::tz::TimeZone::UTC)
            .weekday()
            .to_sunday_zero_offset()
            + 3)
            % 7;
        let job = |name: &str, policy| {
            format!("[job.{name}]\nschedule = '0 2 * * {weekday}'\n{policy}\n{RECORD_SLOT}\n")
        };
        let jobs = policies.map(|(name, policy)| {
            job(&format!("{name}-1"), policy) + &job(&format!("{name}-100"), policy)
        });
        store.serve(&jobs.concat()).stop();
        let next_slot = store.get_next_run_at("latest-1");
        store.serve_on("alpha", &[]).stop();
        assert_eq!(store.sql("select count(*) from batchwarden.run"), "0");
        assert_eq!(
            store.get_next_run_at("latest-1"),
            next_slot,
            "a restart does not put a weekly job off"
        );

        const WEEK: i64 = 7 * 86_400;
        let cases = [
            ("none-1", 1, 0),
            ("latest-1", 1, 1),
            ("all-1", 1, 1),
            ("none-100", 100, 0),
            ("latest-100", 100, 1),
            ("all-100", 100, 5),
        ];
        let first_slots = cases.map(|(job, slots, _)| store.rewind_cursor(job, slots * WEEK));
        let hosts = ["alpha", "beta"].map(|host| store.serve_on(host, &[]));
        store.wait_for_sql(
            "select sum(slots) from batchwarden.run where status <> 'RUNNING'",
            "303",
        );
        drop(hosts.map(Daemon::stop));

        for ((job, slots, runs), first) in cases.into_iter().zip(first_slots) {
            assert_eq!(Some(store.assert_accounted(job, "", WEEK)), next_slot);
            let rows = store.list_slots(job, "");
            let missed: i64 = rows.iter().filter(|row| row.2 == "MISSED").map(|row| row.1).sum();
            assert_eq!((rows[0].0, missed), (first, slots - runs), "{job}");
            let latest: Vec<_> =
                rows[rows.len() - runs as usize..].iter().map(|row| row.0.to_string()).collect();
            assert_eq!(store.read_lines(job), latest, "{job}");
        }
    }
}

on_both_stores!(two_hundred_jobs_on_four_workers_are_all_accounted_for_while_one_hangs);

fn two_hundred_jobs_on_four_workers_are_all_accounted_for_while_one_hangs(store: Scratch) {
    let blocking_job =
        "command = 'touch hanging; until [ -e go ]; do sleep 0.05; done'\npriority = 1";
    let job = |n| {
        format!(
            "[job.j{n}]\nschedule = 'every 1000d'\n{}\n",
            if n == 0 { blocking_job } else { "sql = 'select 1'" }
        )
    };
    store.serve(&(0..200).map(job).collect::<String>()).stop();
    let slot = store.rewind_cursor("j0", 1000 * 86_400);
    store.sql(
        "update batchwarden.job set next_run_at = (select min(next_run_at) from batchwarden.job)",
    );
    let serve = store.serve_on("alpha", &["--workers", "4"]);
    store.wait_for_sql("select count(*) from batchwarden.run where status = 'SUCCESS'", "199");
    assert_eq!(store.list_slots("j0", ""), [(slot, 1, "RUNNING".to_owned())]);
    assert!(store.get_next_run_at("j0") > Some(slot), "a slot is in the history from its start");
    store.write("go", "");
    serve.stop();
    assert_eq!(store.sql("select count(*), count(distinct job_name), min(status), max(status) from batchwarden.run"), "200|200|SUCCESS|SUCCESS");
}

#[test]
fn no_more_jobs_run_at_once_than_there_are_workers() {
    let store = Scratch::sqlite();
    let command =
        "command = 'echo + >> ledger; until [ -e go ]; do sleep 0.05; done; echo - >> ledger'";
    let serve = store.serve(&format!(
        "workers = 2\n{}",
        (0..5).map(|n| format!("[job.j{n}]\n{command}\n")).collect::<String>()
    ));
    for n in 0..5 {
        store.run_cli(&["trigger", &format!("j{n}")]).assert_exit_code(0);
    }
    store.wait_for_lines("ledger", 2);
    store.write("go", "");
    let steps =
        store.wait_for_lines("ledger", 10).into_iter().map(|line| if line == "+" { 1 } else { -1 });
    let (_, peak) = steps.fold((0, 0), |(now, peak), step| (now + step, peak.max(now + step)));
    assert_eq!(peak, 2);
    serve.stop();
}

#[test]
fn hosts_in_different_zones_agree_on_the_slots() {
    let store = Scratch::sqlite();
    store.write("jobs.toml", "[job.night]\nschedule = '0 2 29 2 *'\nsql = 'select 1'");
    for (host, zone) in [("alpha", "Asia/Tokyo"), ("beta", "America/New_York")] {
        let mut command = store.build_command(&["serve", "jobs.toml"]);
        let serve = Process::start(
            command
                .env("BATCHWARDEN_HOST", host)
                .env("BATCHWARDEN_TZ", zone)
                .env("TZDIR", "/nonexistent"),
        );
        serve.wait_for_log("serving on");
        serve.stop();
        assert_eq!(store.sql("select tz from batchwarden.job_master"), "Asia/Tokyo");
        assert_eq!(
            store.get_next_run_at("night").unwrap().strftime("%m-%d %H:%M").to_string(),
            "02-28 17:00"
        );
    }
}

#[test]
fn hosts_whose_clocks_are_minutes_apart_run_no_slot_twice_or_early() {
    let store = Scratch::postgres();
    store.sql("create table ledger (slot timestamptz, at timestamptz default now())");
    store.write("jobs.toml", "[job.tick]\nschedule = 'every 1s'\nsql = \"insert into ledger values (current_setting('batchwarden.slot')::timestamptz)\"");
    let hosts = ["+3m", "-3m"].map(|skew| {
        Process::start(
            build_skewed_command(&store, skew, &["serve", "jobs.toml"])
                .env("BATCHWARDEN_HOST", skew),
        )
    });
    hosts.iter().for_each(|host| host.wait_for_log("serving on"));
    store.wait_for_sql("select count(*) >= 3 from ledger", "t");
    drop(hosts.map(Daemon::stop));
    assert_eq!(
        store.sql("select count(*) - count(distinct slot), bool_and(at >= slot) from ledger"),
        "0|t"
    );
    store.assert_accounted("tick", "", 1);
}

#[test]
fn many_new_jobs_do_not_each_scan_a_table_that_was_small_when_last_analysed() {
    let store = Scratch::postgres();
    store.run_cli(&["run", "first", "--", "true"]).assert_exit_code(0);
    store
        .sql("alter table batchwarden.job set (autovacuum_enabled = off); analyze batchwarden.job");
    let jobs = (0..3000).map(|n| format!("[job.job-{n}]\ncommand = 'true'\n"));
    store.serve(&jobs.collect::<String>()).stop();
    let format_stats_query =
        |count| format!("select {count} from pg_stat_user_tables where relname = 'job'");
    store.wait_for_sql(&format_stats_query("n_tup_ins"), "3001");
    let scanned: u32 = store.sql(&format_stats_query("seq_tup_read")).parse().unwrap();
    assert!(scanned < 1_000_000, "{scanned} rows were scanned");
}
