//! Queues, from the command line.

mod crashes;
mod enqueue;
mod idle;
mod manage;
mod until_empty;
mod wakeup;
mod work;
mod write_lock;

use batchwarden_testkit::Scratch;
use serde_json::Value;

use crate::support::Shell;

/// Enqueues the numbers from 1 to `last` in the queue `q`.
fn enqueue_numbers(store: &Scratch, last: u32, options: &[&str]) {
    store.write("numbers", (1..=last).map(|n| format!("{n}\n")).collect::<String>());
    store.run_cli(&[&["enqueue", "q", "--file", "numbers"], options].concat()).assert_exit_code(0);
}

/// Returns the field `name` of the first queue.
fn get_queue_field(store: &Scratch, name: &str) -> Value {
    store.run_json(&["queues"])[0][name].clone()
}

/// The numbers that commands have written to the file `ledger`, in order of size.
fn read_ledger(store: &Scratch) -> Vec<u32> {
    let mut numbers: Vec<u32> = store.read("ledger").lines().map(|n| n.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}
