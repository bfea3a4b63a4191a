//! Schedules after the store's clock has been far ahead, and was corrected.

use batchwarden_testkit::{Clock, Cluster};

use super::*;

const MINUTE: jiff::SignedDuration = jiff::SignedDuration::from_mins(1);
const YEAR: i64 = 365 * 86_400;

/// Runs `test` on each store, with that store's clock. On SQLite that is each process's own.
fn run_with_store_clocks(test: impl Fn(&Scratch, &Clock)) {
    test(&Scratch::sqlite(), &Clock::with_offset_seconds(0));
    let (cluster, clock) = (Cluster::start(), Clock::with_offset_seconds(0));
    cluster.restart_with(&clock);
    test(&Scratch::from(cluster.database()), &clock);
}

fn start_with_clock(store: &Scratch, clock: &Clock, args: &[&str]) -> Process {
    Process::start(
        store.build_command(args).envs(clock.variables()).env("BATCHWARDEN_HOST", "alpha"),
    )
}

/// The slots that the job has run for, each as its distance from now in seconds.
fn list_slot_offsets(store: &Scratch, job: &str) -> Vec<i64> {
    let from_now = |slot: &String| {
        slot.parse::<Timestamp>().unwrap().as_second() - Timestamp::now().as_second()
    };
    store.read_lines(job).iter().map(from_now).collect()
}

fn wait_for_slot(store: &Scratch, job: &str, in_the_future: bool) {
    let is_in_range = |slot: &i64| (*slot > YEAR / 2) == in_the_future;
    wait_until("a slot", || list_slot_offsets(store, job).last().is_some_and(is_in_range));
}

/// Up to the slots that ran a year early, each is in the history once.
#[track_caller]
fn assert_no_gap(store: &Scratch, job: &str, scope: &str) {
    let rows = store.list_slots(job, scope);
    let past_rows = Vec::from_iter(rows.iter().filter(|row| row.0 < Timestamp::now() + MINUTE));
    for [(slot, count, _), (next, ..)] in past_rows.array_windows() {
        assert_eq!(slot.as_second() + count, next.as_second(), "{rows:?}");
    }
    assert!(past_rows.iter().all(|(_, count, _)| *count < YEAR / 2), "{rows:?}");
}

#[test]
fn serve_continues_whether_it_sees_the_correction_or_starts_after_it() {
    run_with_store_clocks(|store, clock| {
        let jobs_toml =
            format!("schedule = 'every 1s'\nkeep = '9999d'\nkeep_failed = '9999d'\n{RECORD_SLOT}");
        let jobs = format!(
            "[job.tick]\n{jobs_toml}\n[job.local]\n{jobs_toml}\nper_host = true\ncatch_up = 'none'"
        );
        store.write("jobs.toml", &jobs);
        let serve = || start_with_clock(store, clock, &["serve", "jobs.toml"]);
        let wait_for_both_jobs = |in_the_future| {
            wait_for_slot(store, "tick", in_the_future);
            wait_for_slot(store, "local", in_the_future);
        };
        let first = serve();
        wait_for_both_jobs(false);
        clock.set_offset_seconds(YEAR);
        wait_for_both_jobs(true);
        clock.set_offset_seconds(0);
        wait_for_both_jobs(false);
        first.wait_for_log("the store's clock was set back");

        clock.set_offset_seconds(2 * YEAR);
        wait_for_both_jobs(true);
        first.stop();
        clock.set_offset_seconds(0);
        let second = serve();
        wait_for_both_jobs(false);
        second.stop();
        assert_no_gap(store, "tick", "");
        assert_no_gap(store, "local", "alpha");
    });
}

#[test]
fn a_crontabs_job_continues_and_a_slot_that_ran_early_does_not_run_again() {
    run_with_store_clocks(|store, clock| {
        let record_slot = "echo $BATCHWARDEN_SLOT >> $BATCHWARDEN_JOB";
        // Half a day away, so that no slot is due during the test.
        let hour = (Timestamp::now().as_second() / 3600 + 12) % 24;
        let daily = format!("0 {hour} * * *");
        let schedule = ["run", "daily", "--schedule", &daily, "--tz", "UTC"];
        let trailing_args =
            ["--keep", "9999d", "--keep-failed", "9999d", "--", "sh", "-c", record_slot];
        for day in [0, 365, 2, 3, 365, 366] {
            clock.set_offset_seconds(day * 86_400);
            if store.is_postgres() {
                let ahead = format!(
                    "select round((date_part('epoch', now()) - {}) / 86400)",
                    Timestamp::now().as_second()
                );
                store.wait_for_sql(&ahead, &day.to_string());
            }
            start_with_clock(store, clock, &[&schedule[..], &trailing_args].concat())
                .wait()
                .assert_exit_code(0);
        }
        let days = Vec::from_iter(
            list_slot_offsets(store, "daily").iter().map(|slot| (slot + 86_400) / 86_400),
        );
        assert_eq!(days, [0, 365, 2, 3, 366]);
        store.assert_accounted("daily", "", 86_400);
    });
}

#[test]
fn a_cursor_that_a_worker_moves_during_the_correction_is_also_rewound() {
    let (store, clock) = (Scratch::sqlite(), Clock::with_offset_seconds(YEAR));
    store.write("jobs.toml", format!("[job.tick]\nschedule = 'every 1s'\n{RECORD_SLOT}"));
    let serve = start_with_clock(&store, &clock, &["serve", "jobs.toml"]);
    wait_for_slot(&store, "tick", true);
    store.sql(
        "create table races as select 0 as lost;
         create trigger worker before update of next_run_at on batchwarden.job
         when new.next_run_at < old.next_run_at and (select lost from races) = 0 begin
             update races set lost = 1;
             select raise(ignore);
         end",
    );
    clock.set_offset_seconds(0);
    wait_for_slot(&store, "tick", false);
    serve.stop();
    assert_eq!(store.sql("select lost from races"), "1");
}

#[test]
fn a_slot_that_was_backfilled_early_stays_used() {
    let (store, clock) = (Scratch::sqlite(), Clock::with_offset_seconds(0));
    store.write(
        "jobs.toml",
        format!("[job.daily]\nschedule = 'every 1d'\ntz = 'UTC'\n{RECORD_SLOT}"),
    );
    let serve = start_with_clock(&store, &clock, &["serve", "jobs.toml"]);
    serve.wait_for_log("serving on");
    let slot = store.get_next_run_at("daily").unwrap() + 3 * 1440 * MINUTE;
    clock.set_offset_seconds(YEAR);
    wait_for_slot(&store, "daily", true);
    let day = slot.strftime("%F").to_string();
    start_with_clock(&store, &clock, &["backfill", "daily", "--from", &day, "--to", &day])
        .wait()
        .assert_exit_code(0);
    wait_until("the backfill", || store.read_lines("daily").contains(&slot.to_string()));
    clock.set_offset_seconds(0);
    serve.wait_for_log("the store's clock was set back");
    serve.stop();
    assert!(store.list_slots("daily", "").contains(&(slot, 1, "SUCCESS".to_owned())));
}
