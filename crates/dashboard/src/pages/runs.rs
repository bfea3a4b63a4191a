//! The history, newest first.

use askama::Template;
use axum::extract::Query;
use batchwarden::history::{RunFilter, RunRecord};
use batchwarden::run::Status;
use serde::Deserialize;

use crate::error_page::HandlerResult;
use crate::view::{Badge, PageContext, Pager, Progress, format, links, render};

#[derive(Deserialize)]
pub struct FilterQuery {
    job: Option<String>,
    status: Option<Status>,
    before: Option<i64>,
}

#[derive(Template)]
#[template(path = "runs.html")]
struct Page<'a> {
    frame: &'a PageContext,
    filter: &'a RunFilter,
    runs: Vec<RunRecord>,
    pager: Pager,
}

pub async fn show_page(
    Query(FilterQuery { job, status, before }): Query<FilterQuery>,
    frame: PageContext,
) -> HandlerResult {
    let mut filter = RunFilter::default().limit(Pager::SIZE as u32 + 1);
    (filter.job, filter.status, filter.before) = (job, status, before);
    let mut runs = frame.warden.history().list_runs(&filter).await?;
    let pager = Pager::paginate_by_id(&frame, &mut runs, |run| run.run_id);
    Ok(render(&Page { frame: &frame, filter: &filter, runs, pager }))
}

impl Page<'_> {
    /// Returns the URL and label of each status tab, and whether it is selected.
    fn list_tabs(&self) -> impl Iterator<Item = (String, String, bool)> {
        let all =
            self.filter.job.as_deref().map_or_else(|| "/runs".to_owned(), links::build_runs_url);
        let tabs = Status::ALL.map(|status| {
            let address = links::add_param(&all, "status", status);
            (address, Badge::from_status(&status).label, self.filter.status == Some(status))
        });
        [(all, "All".to_owned(), self.filter.status.is_none())].into_iter().chain(tabs)
    }
}
