//! The context shared by every page's layout.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::{Uri, request::Parts};
use batchwarden::Warden;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::{Badge, Clock, format, links};
use crate::{App, actions::Notice, error_page::ErrorPage, snapshot::Snapshot};

pub struct PageContext {
    pub warden: Warden,
    pub snapshot: Arc<Snapshot>,
    pub clock: Clock,
    pub uri: Uri,
    /// The result of the action that redirected here.
    pub notice: Option<&'static str>,
}

#[derive(Deserialize)]
struct NoticeQuery {
    done: Notice,
}

impl FromRequestParts<Arc<App>> for PageContext {
    type Rejection = ErrorPage;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self, ErrorPage> {
        let snapshot = app.snapshots.get().await?;
        let done = Query::<NoticeQuery>::try_from_uri(&request.uri).ok();
        Ok(Self {
            warden: app.warden.clone(),
            snapshot,
            clock: Clock { now: app.warden.now().await?, zone: TimeZone::system() },
            uri: links::remove_param(&request.uri, "done").parse().unwrap_or_default(),
            notice: done.map(|query| query.done.get_text()),
        })
    }
}

impl PageContext {
    /// Returns each section's path and name, and whether it contains this page.
    pub fn list_sections(&self) -> impl Iterator<Item = (&'static str, &'static str, bool)> {
        let section = self.uri.path().split('/').nth(1).unwrap_or_default().trim_end_matches('s');
        [
            ("/", "Overview"),
            ("/timeline", "Timeline"),
            ("/jobs", "Jobs"),
            ("/runs", "Runs"),
            ("/locks", "Locks"),
            ("/queues", "Queues"),
            ("/alerts", "Alerts"),
        ]
        .into_iter()
        .map(move |(path, name)| (path, name, path[1..].trim_end_matches('s') == section))
    }

    /// Returns a badge with the count of alerts that need attention, if there are any.
    pub fn build_alert_badge(&self) -> Option<Badge> {
        let level = self.snapshot.get_max_level()?;
        let label = format::count(self.snapshot.list_unhandled_alerts().count());
        Some(Badge { label, ..Badge::from_level(&level) })
    }

    /// Returns this page's URL with the parameter `key` set to `value`.
    pub fn build_url(&self, key: &str, value: impl std::fmt::Display) -> String {
        links::add_param(&links::remove_param(&self.uri, key), key, value)
    }
}
