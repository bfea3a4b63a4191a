//! Handlers for the action buttons.

use std::{fmt, sync::Arc};

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, header::REFERER};
use axum::response::{IntoResponse, Redirect};
use batchwarden::schedule::{Requested, Trigger};
use batchwarden::{Error, Result, Warden, alert::SubjectType, duration, run::Status};
use serde::{Deserialize, Serialize};

use crate::{App, error_page::HandlerResult, view::links};

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Trigger,
    Withdraw,
    Rerun,
    Resolve,
    Stop,
    Disable,
    Enable,
    Mute,
    Unmute,
    Acknowledge,
    Resend,
    Requeue,
    RequeueAll,
    Pause,
    Resume,
}

/// The result of an action, as the next page reports it.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Notice {
    AlreadyRequested,
    #[serde(untagged)]
    Performed(Action),
}

impl Notice {
    pub fn get_text(self) -> &'static str {
        match self {
            Self::AlreadyRequested => "This run was already requested, so none was added.",
            Self::Performed(verb) => verb.get_notice_text(),
        }
    }
}

/// Formats the notice as a URL parameter.
impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The target of an action.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Subject {
    name: String,
    run: i64,
    task: i64,
    subject_type: Option<SubjectType>,
}

/// The submitted form fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FormFields {
    note: String,
    span: String,
}

/// Performs the action, and redirects to the referring page.
pub async fn perform(
    State(app): State<Arc<App>>,
    Path(verb): Path<Action>,
    Query(subject): Query<Subject>,
    headers: HeaderMap,
    Form(fields): Form<FormFields>,
) -> HandlerResult {
    let notice = verb.perform(&app.warden, &subject, &fields).await?;
    app.snapshots.invalidate().await;
    let page = headers.get(REFERER).and_then(|page| page.as_bytes().try_into().ok());
    let page = links::remove_param(&page.unwrap_or_default(), "done");
    Ok(Redirect::to(&links::add_param(&page, "done", notice)).into_response())
}

impl Action {
    async fn perform(
        self,
        warden: &Warden,
        subject: &Subject,
        fields: &FormFields,
    ) -> Result<Notice> {
        let Subject { name, run, task, subject_type } = subject;
        let note = Some(fields.note.trim()).filter(|note| !note.is_empty());
        let to_notice = |requested: Requested| match requested.already_requested == requested.runs {
            true => Notice::AlreadyRequested,
            false => Notice::Performed(self),
        };
        let result = match self {
            Self::Trigger => return warden.trigger(name, Trigger::default()).await.map(to_notice),
            Self::Withdraw => warden.withdraw(name).await.map(drop),
            Self::Rerun => return warden.rerun(*run).await.map(to_notice),
            Self::Resolve => warden.resolve(*run, &fields.note).await.map(drop),
            Self::Stop => stop_run(warden, *run).await,
            Self::Disable => warden.disable(name).await,
            Self::Enable => warden.enable(name).await,
            Self::Mute => warden.mute(name, duration::parse(&fields.span)?).await.map(drop),
            Self::Unmute => warden.unmute(name).await.map(drop),
            Self::Acknowledge => match subject_type {
                Some(subject_type) => {
                    warden.alerts().acknowledge_subject(*subject_type, name, note).await.map(drop)
                }
                None => warden.acknowledge(name, note).await.map(drop),
            },
            Self::Resend => warden.alerts().resend_undelivered().await.map(drop),
            Self::Requeue => warden.queue(name).requeue(&[*task]).await.map(drop),
            Self::RequeueAll => warden.queue(name).requeue_all().await.map(drop),
            Self::Pause => warden.queue(name).pause().await,
            Self::Resume => warden.queue(name).resume().await,
        };
        result.map(|()| Notice::Performed(self))
    }

    /// Returns the confirmation text for the next page.
    fn get_notice_text(self) -> &'static str {
        match self {
            Self::Trigger | Self::Rerun => {
                "A run is requested. A scheduler starts it once the job is free."
            }
            Self::Withdraw => "The requests are withdrawn.",
            Self::Resolve => "The run is resolved.",
            Self::Stop => "The run has been asked to stop.",
            Self::Disable => "The job is disabled.",
            Self::Enable => "The job is enabled.",
            Self::Mute => "The job is muted.",
            Self::Unmute => "The job is no longer muted.",
            Self::Acknowledge => "Acknowledged. There will be no more reminders.",
            Self::Resend => "The messages will be tried again.",
            Self::Requeue => "The task is requeued.",
            Self::RequeueAll => "The dead tasks are requeued.",
            Self::Pause => "The queue is paused.",
            Self::Resume => "The queue hands out tasks again.",
        }
    }
}

/// Formats the verb as a URL path segment.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Checks that `run_id` is still running, so that a stale page cannot stop a later run.
async fn stop_run(warden: &Warden, run_id: i64) -> Result<()> {
    let run = warden.history().get_run(run_id).await?;
    if run.status != Status::Running {
        return Err(Error::invalid(format!("run {run_id} has ended already; reload the page")));
    }
    warden.admin().stop_job(&run.job_name).await.map(drop)
}
