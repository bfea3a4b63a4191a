//! The job list, with each job's status.

use askama::Template;
use axum::extract::Query;
use batchwarden::alert::{JobStatus, Kind};
use batchwarden::history::JobRecord;
use batchwarden::run::Status;
use serde::Deserialize;

use super::Search;
use crate::error_page::HandlerResult;
use crate::view::{Badge, PageContext, Pager, Sparkline, format, links, render};

/// The status category by which jobs are filtered.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Category {
    Succeeded,
    Failed,
    Running,
    Unfinished,
    New,
}

#[derive(Deserialize)]
pub struct FilterQuery {
    show: Option<Category>,
}

#[derive(Template)]
#[template(path = "jobs.html")]
struct Page<'a> {
    frame: &'a PageContext,
    search: &'a Search,
    show: Option<Category>,
    jobs: Vec<(&'a JobStatus, Sparkline)>,
    pager: Pager,
}

impl Category {
    pub const ALL: [Self; 5] =
        [Self::Succeeded, Self::Failed, Self::Running, Self::Unfinished, Self::New];

    pub fn from_job(job: &JobStatus) -> Self {
        let Some(run) = &job.last_run else { return Self::New };
        match run.status {
            Status::Running => Self::Running,
            status if status.is_failure() && run.resolved_at.is_none() => Self::Failed,
            _ if matches!(job.alert, Some(Kind::Failed | Kind::FailedRepeatedly)) => Self::Failed,
            _ if job.alert == Some(Kind::NotStarted) => Self::Unfinished,
            status if status == Status::Success || run.resolved_at.is_some() => Self::Succeeded,
            _ => Self::Unfinished,
        }
    }

    /// Returns the URL parameter value.
    pub fn as_str(self) -> &'static str {
        ["succeeded", "failed", "running", "unfinished", "new"][self as usize]
    }

    pub fn to_badge(self) -> Badge {
        match self {
            Self::Succeeded => Badge::from_status(&Status::Success),
            Self::Failed => Badge::from_status(&Status::Failed),
            Self::Running => Badge::from_status(&Status::Running),
            Self::Unfinished => Badge::new("calm", "skip", "Skipped or stopped"),
            Self::New => Badge::new("calm", "clock", "Not yet run"),
        }
    }
}

pub(super) async fn show_page(
    Query(search): Query<Search>,
    Query(FilterQuery { show }): Query<FilterQuery>,
    frame: PageContext,
) -> HandlerResult {
    let in_category =
        |job: &&JobStatus| show.is_none_or(|category| Category::from_job(job) == category);
    let jobs = frame.snapshot.jobs.iter().filter(in_category).filter(|job| search.matches_job(job));
    let mut jobs: Vec<_> = jobs.collect();
    let pager = Pager::paginate(&frame, &mut jobs, search.page);
    let names: Vec<_> = jobs.iter().map(|status| status.job.job_name.as_str()).collect();
    let histories = frame.warden.history().list_outlines(&names, Sparkline::RUNS).await?;
    let jobs = jobs.into_iter().zip(histories);
    let jobs =
        jobs.map(|(job, runs)| (job, Sparkline::new(&job.job, &runs, &frame.clock))).collect();
    Ok(render(&Page { frame: &frame, search: &search, show, jobs, pager }))
}

impl Page<'_> {
    fn is_shown(&self, category: &Category) -> bool {
        self.show == Some(*category)
    }
}

/// Formats the subtitle under a job's name.
fn format_subtitle(job: &JobRecord) -> String {
    let facts = [&job.display_name, &job.job_group, &job.owner_team, &job.schedule];
    Vec::from_iter(facts.into_iter().flatten().map(String::as_str)).join(" · ")
}
