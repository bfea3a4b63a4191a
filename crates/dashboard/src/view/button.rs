//! Action buttons and their confirmation dialogs.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use askama::Template;
use batchwarden::alert::Alert;
use batchwarden::history::{JobRecord, RunRecord};
use batchwarden::queue::{QueueInfo, TaskInfo};

use super::{Clock, links};
use crate::actions::Action;

#[derive(Template)]
#[template(path = "parts/button.html")]
pub struct Button {
    /// The POST URL. The subject is in the query, since a form rewrites line breaks in a field.
    action: String,
    label: &'static str,
    /// A class in the style sheet.
    class: &'static str,
    confirmation: Option<Confirmation>,
    /// Distinguishes it from an identical button elsewhere on the page.
    context: String,
}

struct Confirmation {
    title: String,
    explanation: String,
    field: Field,
}

#[derive(PartialEq)]
enum Field {
    None,
    Note,
    RequiredNote,
    Span,
}

impl Button {
    pub fn trigger(job: &str) -> Self {
        Self::from_name(Action::Trigger, "Run now", "primary", job).with_confirmation(
            format!("Run {job} now?"),
            "It starts as soon as it is not running, whatever its schedule and parents say. \
             Jobs that run after it follow.",
            Field::None,
        )
    }

    pub fn withdraw(job: &str) -> Self {
        Self::from_name(Action::Withdraw, "Withdraw requests", "", job)
    }

    /// `safety_label` is the text that states whether a rerun is safe.
    pub fn rerun(run: &RunRecord, safety_label: &str) -> Self {
        Self::new(Action::Rerun, "Rerun", "primary").with_parameter("run", run.run_id).with_confirmation(
            format!("Run {} again?", run.job_name),
            format!(
                "{safety_label}. It gets the same slot, date and key, and jobs that run after it follow."
            ),
            Field::None,
        )
    }

    pub fn resolve(run: &RunRecord) -> Self {
        Self::new(Action::Resolve, "Resolve", "")
            .with_parameter("run", run.run_id)
            .with_confirmation(
                format!("Was run {} put right by hand?", run.run_id),
                "Its alert clears, its key counts as done, and jobs that run after it go on.",
                Field::RequiredNote,
            )
    }

    pub fn stop(run: &RunRecord) -> Option<Self> {
        let button = Self::new(Action::Stop, "Stop", "danger")
            .with_parameter("run", run.run_id)
            .with_confirmation(
                format!("Stop {}?", run.job_name),
                "It is asked to end, wherever it runs, and is killed if it does not. \
             What it has committed stays.",
                Field::None,
            );
        run.stop_requested_at.is_none().then_some(button)
    }

    /// Disables the job, or enables it if it is disabled.
    pub fn disable(job: &JobRecord) -> Self {
        if !job.enabled {
            return Self::from_name(Action::Enable, "Enable", "", &job.job_name);
        }
        Self::from_name(Action::Disable, "Disable", "", &job.job_name).with_confirmation(
            format!("Disable {}?", job.job_name),
            "Nothing starts it until it is enabled again. A run in progress goes on.",
            Field::None,
        )
    }

    /// Mutes the job, or unmutes it if it is muted.
    pub fn mute(job: &JobRecord, clock: &Clock) -> Self {
        if clock.is_future(&job.muted_until) {
            return Self::from_name(Action::Unmute, "Unmute", "", &job.job_name);
        }
        Self::from_name(Action::Mute, "Mute", "", &job.job_name).with_confirmation(
            format!("Mute {}?", job.job_name),
            "It still runs, but none of its alerts are sent. Those still open at the end are.",
            Field::Span,
        )
    }

    pub fn acknowledge(alert: &Alert) -> Self {
        let (name, subject_type) = (&alert.job_name, alert.kind.get_subject_type());
        Self::from_name(Action::Acknowledge, "Acknowledge", "", name)
            .with_parameter("subject_type", subject_type)
            .with_confirmation(
                format!("Are you on {name}?"),
                "Its alerts stay open, and reminders stop. A later trouble alerts afresh.",
                Field::Note,
            )
    }

    pub fn resend() -> Self {
        Self::new(Action::Resend, "Send again", "")
    }

    pub fn requeue(queue: &str, task: &TaskInfo) -> Self {
        Self::from_name(Action::Requeue, "Requeue", "", queue).with_parameter("task", task.task_id)
    }

    pub fn requeue_all(queue: &str) -> Self {
        Self::from_name(Action::RequeueAll, "Requeue all", "", queue).with_confirmation(
            format!("Requeue every dead task of {queue}?"),
            "Each becomes ready, with all its attempts.",
            Field::None,
        )
    }

    /// Pauses the queue, or resumes it if it is paused.
    pub fn pause(queue: &QueueInfo) -> Self {
        if queue.paused {
            return Self::from_name(Action::Resume, "Resume", "", &queue.queue);
        }
        Self::from_name(Action::Pause, "Pause", "", &queue.queue).with_confirmation(
            format!("Pause {}?", queue.queue),
            "It hands out no more tasks. Those that workers hold go on.",
            Field::None,
        )
    }

    pub fn with_context(self, context: &str) -> Self {
        Self { context: context.to_owned(), ..self }
    }

    fn new(verb: Action, label: &'static str, class: &'static str) -> Self {
        let action = format!("/do/{verb}");
        Self { action, label, class, confirmation: None, context: String::new() }
    }

    fn from_name(verb: Action, label: &'static str, class: &'static str, name: &str) -> Self {
        Self::new(verb, label, class).with_parameter("name", name)
    }

    fn with_parameter(self, key: &str, value: impl std::fmt::Display) -> Self {
        Self { action: links::add_param(&self.action, key, value), ..self }
    }

    fn with_confirmation(
        self,
        title: String,
        explanation: impl Into<String>,
        field: Field,
    ) -> Self {
        let confirmation = Some(Confirmation { title, explanation: explanation.into(), field });
        Self { confirmation, ..self }
    }

    /// Stable across refreshes, so that the focused button is never replaced by another.
    fn get_id(&self) -> String {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        format!("b{:x}", hasher.hash_one((&self.action, &self.context)))
    }
}
