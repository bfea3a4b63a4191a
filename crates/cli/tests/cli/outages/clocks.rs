//! Clocks that are wrong, and clocks that jump.

use batchwarden_testkit::{Clock, Cluster};

use super::*;

const SKEW_SECONDS: i64 = 180;

fn start_with_clock(store: &Scratch, name: &str, clock: &Clock, args: &[&str]) -> Process {
    Process::start(build_holder_command(store, name, args).envs(clock.variables()))
}

/// Waits until the lease of the only holder has been renewed, from now on.
fn wait_for_renewal(store: &Scratch) {
    let end = || store.sql("select expires_at from batchwarden.lock_holder");
    let before = end();
    wait_until("a renewal", || end() != before);
}

#[test]
fn hosts_with_fast_slow_and_jumping_clocks_take_turns() {
    let store = Scratch::postgres();
    let (slow, fast) =
        (Clock::with_offset_seconds(-SKEW_SECONDS), Clock::with_offset_seconds(SKEW_SECONDS));
    let first = start_with_clock(&store, "a", &slow, &["run", "job", "--lease", "8s"]);
    wait_for_work(&store, "a");
    start_with_clock(&store, "x", &fast, &["run", "job"]).wait().assert_exit_code(75);
    let second = start_with_clock(&store, "b", &fast, &["run", "job", "--wait", "2m"]);
    wait_for_waiter(&store);
    slow.set_offset_seconds(SKEW_SECONDS);
    fast.set_offset_seconds(3 * SKEW_SECONDS);
    (0..2).for_each(|_| wait_for_renewal(&store));
    finish_holder(&store, "a", first);
    finish_holder(&store, "b", second);
    assert_eq!(list_holder_sequence(&store), ["a", "b"]);
    let skewed_count_sql = "select count(*) from batchwarden.job_run
                    where ended_at not between started_at and now() or started_at < now() - interval '170s'";
    assert_eq!(store.sql(skewed_count_sql), "0");
}

#[test]
fn hosts_with_fast_and_slow_clocks_agree_on_the_slot() {
    let store = Scratch::postgres();
    let clocks = [-SKEW_SECONDS, 0, SKEW_SECONDS].map(Clock::with_offset_seconds);
    let slot_command = ["--", "sh", "-c", "echo $BATCHWARDEN_SLOT >> slots"];
    let run = [&["run", "job", "--schedule", "* * * * *"][..], &slot_command].concat();
    for clock in clocks.iter().chain(&clocks) {
        Process::start(store.build_command(&run).envs(clock.variables()))
            .wait()
            .assert_exit_code(0);
    }
    let recorded = "select to_char(scheduled_at at time zone 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SSZ')
                    from batchwarden.job_run where status = 'SUCCESS'
                      and started_at - scheduled_at between '-10s' and '70s' order by scheduled_at";
    assert_ne!(store.read("slots"), "");
    assert_eq!(store.read("slots").trim(), store.sql(recorded));
}

#[test]
fn a_jump_of_the_stores_clock_takes_no_lock_from_a_connected_holder() {
    let (cluster, clock) = (Cluster::start(), Clock::with_offset_seconds(0));
    cluster.restart_with(&clock);
    let store = Scratch::from(cluster.database());
    let first = start_holder(&store, "a", &["run", "job", "--lease", "24s"]);
    let second =
        Process::start(&mut build_holder_command(&store, "b", &["run", "job", "--wait", "1h"]));
    wait_for_waiter(&store);
    wait_for_renewal(&store);
    clock.set_offset_seconds(SKEW_SECONDS);
    let renewed = "select expires_at > now() and since < now() - interval '170s' from batchwarden.lock_holder";
    wait_until("a renewal by the new time", || {
        assert_eq!(store.list_statuses("job"), ["RUNNING"]);
        store.sql(renewed) == "t"
    });
    finish_holder(&store, "a", first);
    finish_holder(&store, "b", second);
    assert_eq!(list_holder_sequence(&store), ["a", "b"]);
}
