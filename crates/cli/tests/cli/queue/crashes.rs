//! Workers that are killed or frozen. What happened is judged from ledgers that the tasks write.

use std::time::Duration;

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::support::Process;

on_both_stores!(
    with_workers_killed_at_random_no_task_is_lost_and_no_statement_repeated,
    a_task_that_kills_every_worker_ends_dead_and_other_tasks_do_not,
    a_limit_holds_when_a_holder_is_killed,
);

fn start_worker(store: &Scratch, queue: &str, more: &[&str]) -> Process {
    store.spawn(&[&["work", queue, "--lease", "1", "--backoff", "0"], more].concat())
}

/// `BATCHWARDEN_SOAK_KILLS` makes it longer.
fn with_workers_killed_at_random_no_task_is_lost_and_no_statement_repeated(store: Scratch) {
    let kills: u32 = std::env::var("BATCHWARDEN_SOAK_KILLS").map_or(12, |n| n.parse().unwrap());
    let (statements, commands) = (kills * 200, kills * 8);
    store.sql("create table ledger (n bigint)");
    store.write("rows", (1..=statements).map(|n| format!("[{n}]\n")).collect::<String>());
    store
        .run_cli(&["enqueue", "sql", "--file", "rows", "--max-attempts", "1000"])
        .assert_exit_code(0);
    enqueue_numbers(&store, commands, &["--max-attempts", "1000"]);
    let start = |index: usize, more: &[&str]| {
        let sql =
            ["--workers", "3", "--sql", "insert into ledger values (cast($1 ->> 0 as bigint))"];
        let command = ["--workers", "2", "--", "sh", "-c", "sleep 0.03; cat >> ledger"];
        match index % 2 {
            0 => start_worker(&store, "sql", &[more, &sql].concat()),
            _ => start_worker(&store, "q", &[more, &command].concat()),
        }
    };

    let mut workers: Vec<Process> = (0..4).map(|index| start(index, &[])).collect();
    let mut random = fastrand::Rng::with_seed(5);
    wait_until("work to begin", || store.sql("select count(*) from ledger") != "0");
    for _ in 0..kills {
        std::thread::sleep(Duration::from_millis(random.u64(..120)));
        let index = random.usize(..workers.len());
        workers[index] = start(index, &[]);
    }
    drop(workers);
    for finisher in [0, 1, 2, 3].map(|index| start(index, &["--until-empty"])) {
        finisher.wait().assert_exit_code(0);
    }

    let expected = format!("{statements}|{statements}");
    assert_eq!(store.sql("select count(*), count(distinct n) from ledger"), expected);
    let mut processed = read_ledger(&store);
    processed.dedup();
    assert!(processed.into_iter().eq(1..=commands));
    assert_eq!(store.sql("select count(*) from batchwarden.task_outcome"), "0");
}

fn a_task_that_kills_every_worker_ends_dead_and_other_tasks_do_not(store: Scratch) {
    enqueue_numbers(&store, 4, &["--max-attempts", "2"]);
    // The other tasks are still running whenever the task that kills the worker runs concurrently.
    let script =
        "read n; if [ $n = 2 ]; then touch killer; sleep 600; fi; sleep 0.3; echo $n >> ledger";
    let start = || start_worker(&store, "q", &["--workers", "4", "--", "sh", "-c", script]);
    let mut current = start();
    wait_until("the killer to be dead", || {
        if store.path("killer").exists() {
            current = start();
            std::fs::remove_file(store.path("killer")).unwrap();
        }
        get_queue_field(&store, "dead") == 1
    });
    start_worker(&store, "q", &["--until-empty", "--", "sh", "-c", script])
        .wait()
        .assert_exit_code(0);
    let dead = store.run_json(&["tasks", "q", "--dead"]);
    assert_eq!((dead.as_array().unwrap().len(), &dead[0]["payload"]), (1, &json!(2)));
    assert!(dead[0]["errors"][0]["error"].as_str().unwrap().contains("died or stopped responding"));
    let mut processed = read_ledger(&store);
    processed.dedup();
    assert_eq!(processed, [1, 3, 4]);
}

fn a_limit_holds_when_a_holder_is_killed(store: Scratch) {
    enqueue_numbers(&store, 12, &[]);
    store.run_cli(&["limit", "q", "3"]).assert_exit_code(0);
    // A task that finds all three seats taken is a fourth. The kernel frees a dead task's seat.
    let script = "for seat in 1 2 3; do
            flock -n $seat sh -c 'touch began; until [ -e go ]; do sleep 0.02; done; cat >> ledger' && exit
        done; touch fourth";
    let start = || start_worker(&store, "q", &["--until-empty", "--", "sh", "-c", script]);
    let killed = start();
    store.wait_for_file("began");
    let others = [(); 4].map(|()| start());
    wait_until("three to run", || {
        get_queue_field(&store, "running") == 3 && store.path("3").exists()
    });
    drop(killed);
    wait_until("the task to return", || {
        others.iter().any(|other| other.stderr().contains("is dead; leased tasks"))
    });
    store.write("go", "");
    for other in others {
        other.wait().assert_exit_code(0);
    }
    assert!(!store.path("fourth").exists());
    let mut processed = read_ledger(&store);
    processed.dedup();
    assert!(processed.into_iter().eq(1..=12));
}

#[test]
fn a_frozen_workers_statement_does_not_take_effect_twice() {
    let store = Scratch::postgres();
    store.sql("create table ledger (n jsonb)");
    enqueue_numbers(&store, 1, &[]);
    let insert = "insert into ledger select $1";
    let blocked_statement = format!("{insert} from pg_sleep(4)");
    let frozen = start_worker(&store, "q", &["--until-empty", "--sql", &blocked_statement]);
    let sleep_query = "select count(*) from pg_stat_activity
         where datname = current_database() and wait_event = 'PgSleep'";
    wait_until("the statement to start", || store.sql(sleep_query) == "1");
    frozen.signal(Signal::STOP);
    start_worker(&store, "q", &["--until-empty", "--sql", insert]).wait().assert_exit_code(0);
    wait_until("the frozen worker's statement to end", || store.sql(sleep_query) == "0");
    frozen.signal(Signal::CONT);
    frozen.wait().assert_exit_code(0);
    assert_eq!(store.sql("select count(*) from ledger"), "1");
}
