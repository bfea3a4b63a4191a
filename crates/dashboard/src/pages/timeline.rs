//! The runs of each job within a time range.

use askama::Template;
use axum::extract::Query;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::Search;
use crate::error_page::HandlerResult;
use crate::view::{PageContext, Pager, Timeline, Window, links, render};

#[derive(Deserialize)]
pub struct TimeRangeQuery {
    /// In seconds.
    span: Option<u32>,
    /// Default: the current time of each refresh.
    until: Option<Timestamp>,
}

#[derive(Template)]
#[template(path = "timeline.html")]
struct Page<'a> {
    frame: &'a PageContext,
    search: &'a Search,
    time_range: &'a TimeRangeQuery,
    span: u32,
    window: Window,
    timeline: Timeline,
    pager: Pager,
}

pub(super) async fn show_page(
    Query(search): Query<Search>,
    Query(time_range): Query<TimeRangeQuery>,
    frame: PageContext,
) -> HandlerResult {
    let [shortest, .., longest] = Window::SPANS;
    let span = time_range.span.unwrap_or_else(|| Window::get_default_span(&frame));
    let span = span.clamp(shortest, longest);
    let now = frame.clock.now;
    let until = time_range.until.map_or(now, |until| until.clamp(Timestamp::UNIX_EPOCH, now));
    let window = Window::from_end(until, span);
    let jobs = frame.snapshot.jobs.iter().filter(|job| {
        let has_alert = frame.snapshot.get_top_alert(&job.job.job_name).is_some();
        (has_alert || window.has_activity(job)) && search.matches_job(job)
    });
    let mut jobs: Vec<_> = jobs.collect();
    let pager = Pager::paginate(&frame, &mut jobs, search.page);
    let timeline = Timeline::read(&frame, &jobs, window).await?;
    let (frame, search, time_range) = (&frame, &search, &time_range);
    Ok(render(&Page { frame, search, time_range, span, window, timeline, pager }))
}

impl Page<'_> {
    fn is_selected(&self, span: &u32) -> bool {
        self.span == *span
    }

    fn build_previous_url(&self) -> String {
        self.frame.build_url("until", self.window.from)
    }

    fn build_next_url(&self) -> String {
        match self.window.until + SignedDuration::from_secs(self.span.into()) {
            until if until < self.frame.clock.now => self.frame.build_url("until", until),
            _ => links::remove_param(&self.frame.uri, "until"),
        }
    }
}
