//! Page handlers. Each loads its data and renders its template.

mod alerts;
mod job;
mod jobs;
mod locks;
mod overview;
mod queues;
mod rerun_safety;
mod run;
mod runs;
mod timeline;

use std::sync::Arc;

use axum::{Router, routing::get};
use batchwarden::alert::JobStatus;
use serde::Deserialize;

use crate::App;

pub fn build_routes() -> Router<Arc<App>> {
    Router::new()
        .route("/", get(overview::show_page))
        .route("/timeline", get(timeline::show_page))
        .route("/jobs", get(jobs::show_page))
        .route("/job", get(job::show_page))
        .route("/runs", get(runs::show_page))
        .route("/runs/{id}", get(run::show_page))
        .route("/locks", get(locks::show_page))
        .route("/queues", get(queues::show_list))
        .route("/queue", get(queues::show_page))
        .route("/alerts", get(alerts::show_page))
}

/// The search text and page number of a list.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    q: String,
    page: usize,
}

/// The job or the queue that a page is about.
#[derive(Deserialize)]
struct NameQuery {
    name: String,
}

impl Search {
    /// Whether each word of the search occurs in one of `texts`, ignoring case.
    fn matches_texts<'a>(&self, texts: impl IntoIterator<Item = &'a str> + Clone) -> bool {
        self.q
            .to_lowercase()
            .split_whitespace()
            .all(|word| texts.clone().into_iter().any(|text| text.to_lowercase().contains(word)))
    }

    fn matches_job(&self, JobStatus { job, .. }: &JobStatus) -> bool {
        let others = [&job.display_name, &job.job_group, &job.owner_team].into_iter().flatten();
        self.matches_texts(others.chain([&job.job_name]).map(String::as_str))
    }
}
