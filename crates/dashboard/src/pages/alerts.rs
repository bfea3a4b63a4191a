//! Every open alert, and the messages that have not been delivered.

use askama::Template;
use axum::extract::Query;
use batchwarden::alert::{Alert, Undelivered};

use super::Search;
use crate::error_page::HandlerResult;
use crate::snapshot::is_handled;
use crate::view::{AlertCard, Badge, Button, PageContext, Pager, format, render};

#[derive(Template)]
#[template(path = "alerts.html")]
struct Page<'a> {
    frame: &'a PageContext,
    search: &'a Search,
    /// Each heading and its alerts.
    groups: [(&'static str, Vec<AlertCard<'a>>); 2],
    pager: Pager,
    outbox: Vec<Undelivered>,
}

pub(super) async fn show_page(Query(search): Query<Search>, frame: PageContext) -> HandlerResult {
    let matches_search = |alert: &&Alert| {
        let tags = [&alert.job_group, &alert.owner_team].into_iter().flatten();
        search.matches_texts(tags.chain([&alert.job_name, &alert.message]).map(String::as_str))
    };
    let mut alerts: Vec<_> = frame.snapshot.alerts.iter().filter(matches_search).collect();
    alerts.sort_by_key(|alert| is_handled(alert));
    let pager = Pager::paginate(&frame, &mut alerts, search.page);
    let groups =
        [("Need attention", false), ("Muted or acknowledged", true)].map(|(name, handled)| {
            let alerts = alerts.iter().filter(|alert| is_handled(alert) == handled);
            (name, alerts.map(|alert| AlertCard::new(&frame, alert)).collect())
        });
    let outbox = frame.warden.undelivered().await?;
    Ok(render(&Page { frame: &frame, search: &search, groups, pager, outbox }))
}

impl Page<'_> {
    fn is_empty(&self) -> bool {
        self.groups.iter().all(|(_, alerts)| alerts.is_empty())
    }
}
