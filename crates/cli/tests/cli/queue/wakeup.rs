//! Idle workers on SQLite.

use batchwarden_testkit::{Scratch, wait_until};

use super::{enqueue_numbers, read_ledger};
use crate::support::Shell;

fn count_idle_workers(store: &Scratch) -> usize {
    let entries = std::fs::read_dir(store.path("state.db-locks")).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("idle-")).count()
}

#[test]
fn workers_are_registered_exactly_while_they_are_idle() {
    let store = Scratch::sqlite();
    let script = "cat >> ledger; until [ -e go ]; do sleep 0.1; done";
    let _workers = [(); 6].map(|()| store.spawn(&["work", "q", "--", "sh", "-c", script]));
    wait_until("all workers to be idle", || count_idle_workers(&store) == 6);
    enqueue_numbers(&store, 4, &[]);
    wait_until("four to be busy", || {
        read_ledger(&store).len() == 4 && count_idle_workers(&store) == 2
    });
    store.write("go", "");
    wait_until("all workers to be idle again", || count_idle_workers(&store) == 6);
    assert_eq!(read_ledger(&store), [1, 2, 3, 4]);
}
