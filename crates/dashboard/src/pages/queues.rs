//! The queues, and one queue's tasks.

use askama::Template;
use axum::extract::Query;
use batchwarden::queue::{QueueInfo, TaskInfo, TaskState};
use batchwarden::{Error, ErrorKind};

use super::{NameQuery, Search};
use crate::error_page::HandlerResult;
use crate::view::{Badge, Button, PageContext, Pager, format, links, render};

const MAX_TASKS: usize = 25;

#[derive(Template)]
#[template(path = "queues.html")]
struct List<'a> {
    frame: &'a PageContext,
    search: &'a Search,
    queues: Vec<QueueInfo>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "queue.html")]
struct Page<'a> {
    frame: &'a PageContext,
    queue: QueueInfo,
    dead: Vec<TaskInfo>,
    live: Vec<TaskInfo>,
}

pub(super) async fn show_list(Query(search): Query<Search>, frame: PageContext) -> HandlerResult {
    let mut names = frame.warden.admin().list_queue_names().await?;
    names.retain(|name| search.matches_texts([name.as_str()]));
    let pager = Pager::paginate(&frame, &mut names, search.page);
    let mut queues = Vec::new();
    for name in names {
        queues.push(frame.warden.queue(name).info().await?);
    }
    Ok(render(&List { frame: &frame, search: &search, queues, pager }))
}

pub(super) async fn show_page(
    Query(NameQuery { name }): Query<NameQuery>,
    frame: PageContext,
) -> HandlerResult {
    if !frame.warden.admin().list_queue_names().await?.contains(&name) {
        let message = format!("there is no queue {name:?}; the page Queues lists them");
        return Err(Error::new(ErrorKind::NotFound, message).into());
    }
    let queue = frame.warden.queue(name);
    let (dead, live) = (queue.dead_tasks(MAX_TASKS).await?, queue.tasks(MAX_TASKS).await?);
    Ok(render(&Page { frame: &frame, queue: queue.info().await?, dead, live }))
}

/// Returns the badge of the queue's most severe alert, or else of its activity.
fn build_badge(frame: &PageContext, queue: &QueueInfo) -> Badge {
    let mut alerts = frame.snapshot.alerts.iter().filter(|alert| !alert.kind.is_about_a_job());
    match alerts.find(|alert| alert.job_name == queue.queue) {
        _ if queue.paused => Badge::new("calm", "pause", "Paused"),
        Some(alert) => Badge::from_alert(alert),
        None if queue.running > 0 => Badge::new("busy", "running", "Working"),
        None if queue.depth > 0 => Badge::new("calm", "clock", "Waiting"),
        None => Badge::new("good", "check", "Idle"),
    }
}

/// Formats a task count, marked as approximate from `QueueInfo::COUNTED` upwards.
fn format_task_count(count: &i64) -> String {
    format!("{}{}", if *count >= QueueInfo::COUNTED { "≈ " } else { "" }, format::count(count))
}

fn build_task_badge(task: &TaskInfo) -> Badge {
    match task.state {
        TaskState::Delayed => Badge::new("calm", "clock", "Delayed"),
        TaskState::Ready => Badge::new("calm", "skip", "Ready"),
        TaskState::Running => Badge::new("busy", "running", "Running"),
        TaskState::Dead => Badge::new("bad", "cross", "Dead"),
    }
}
