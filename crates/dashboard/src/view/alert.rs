//! An alert with its action buttons.

use askama::Template;
use batchwarden::alert::{Alert, Kind};
use batchwarden::run::Status;

use super::{Badge, Button, Clock, PageContext, format, links};
use crate::snapshot::is_handled;

#[derive(Template)]
#[template(path = "parts/alert.html")]
pub struct AlertCard<'a> {
    alert: &'a Alert,
    clock: &'a Clock,
    /// The page of the job, the queue or the outbox.
    link: String,
    /// The run concerned, unless this is on its page.
    other_run: Option<i64>,
    buttons: Vec<Button>,
}

impl<'a> AlertCard<'a> {
    pub fn new(frame: &'a PageContext, alert: &'a Alert) -> Self {
        let name = &alert.job_name;
        let other_run = alert.run_id.filter(|id| frame.uri.path() != links::build_run_url(*id));
        let job = frame.snapshot.get_job(name).filter(|_| alert.kind.is_about_a_job());
        let run = job.and_then(|job| job.last_run.as_ref());
        let active_run =
            run.filter(|run| run.status == Status::Running && other_run == Some(run.run_id));
        let buttons = [
            active_run.and_then(Button::stop),
            (alert.kind == Kind::DeadTasks).then(|| Button::requeue_all(name)),
            alert.acknowledged_at.is_none().then(|| Button::acknowledge(alert)),
            job.map(|job| Button::mute(&job.job, &frame.clock)),
        ];
        let buttons = buttons.into_iter().flatten().map(|button| button.with_context(&alert.key()));
        let link = match alert.kind {
            Kind::Undelivered => "/alerts#outbox".to_owned(),
            kind if kind.is_about_a_job() => links::build_job_url(name),
            _ => links::build_queue_url(name),
        };
        Self { alert, clock: &frame.clock, link, other_run, buttons: buttons.collect() }
    }

    fn get_color(&self) -> &'static str {
        if is_handled(self.alert) { "calm" } else { Badge::from_level(&self.alert.level).color }
    }
}
