//! Backlogs in a queue or in the outbox.

use jiff::Timestamp;

use super::format::{format_time_since, quote_shell_word};
use super::progress::get_expired_deadline;
use crate::alert::{Alert, Kind, rule_inputs::OutboxBacklog};
use crate::internal::{format_quantity, format_seconds};

const MAX_TASK_WAIT_SECONDS: f64 = 15.0 * 60.0;
const MAX_MESSAGE_WAIT_SECONDS: f64 = 5.0 * 60.0;

/// `wait_seconds` is the age of the oldest of the `ready` tasks, in seconds.
pub(crate) fn check_backlog(queue: &str, ready: i64, wait_seconds: f64) -> Option<Alert> {
    (wait_seconds > MAX_TASK_WAIT_SECONDS).then(|| {
        let (tasks, age) = (format_quantity(ready, "task"), format_seconds(wait_seconds));
        let message = format!("{tasks} ready, the oldest for {age}");
        Alert::new(queue, Kind::Backlog, message, "batchwarden queues".to_owned())
    })
}

pub(crate) fn build_dead_tasks_alert(
    queue: &str,
    dead: i64,
    last_dead_task_at: Option<Timestamp>,
) -> Alert {
    let message = format!("the queue has {}", format_quantity(dead, "dead task"));
    let command = format!("batchwarden tasks {} --dead", quote_shell_word(queue));
    Alert { last_dead_task_at, ..Alert::new(queue, Kind::DeadTasks, message, command) }
}

pub(crate) fn check_undelivered(backlog: &OutboxBacklog, now: Timestamp) -> Option<Alert> {
    let since = get_expired_deadline(backlog.oldest, MAX_MESSAGE_WAIT_SECONDS, now)?;
    let (messages, age) =
        (format_quantity(backlog.messages, "message"), format_time_since(backlog.oldest, now));
    let message = format!("{messages} could not be delivered, the oldest from {age} ago");
    let command = "batchwarden outbox".to_owned();
    let alert = Alert::new(&backlog.receiver, Kind::Undelivered, message, command);
    Some(Alert { since: Some(since), ..alert })
}
