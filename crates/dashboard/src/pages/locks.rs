//! Lock holders, waiters and their blockers.

use askama::Template;
use axum::extract::Query;
use batchwarden::history::RunRecord;
use batchwarden::lock::{LockInfo, LockState, Mode};

use super::Search;
use crate::error_page::HandlerResult;
use crate::view::{Badge, PageContext, Pager, format, render};

#[derive(Template)]
#[template(path = "locks.html")]
struct Page<'a> {
    frame: &'a PageContext,
    search: &'a Search,
    claims: Vec<&'a LockInfo>,
    waiting: usize,
    held: usize,
    pager: Pager,
}

pub(super) async fn show_page(Query(search): Query<Search>, frame: PageContext) -> HandlerResult {
    let all_locks = frame.warden.admin().list_locks().await?;
    let is_waiting = |claim: &LockInfo| claim.state == LockState::Waiting;
    let mut locks: Vec<_> = all_locks.chunk_by(|a, b| a.name == b.name).collect();
    locks.retain(|claims| {
        claims.iter().any(|claim| search.matches_texts([&*claim.name, &*claim.host]))
    });
    locks.sort_by_key(|claims| !claims.iter().any(is_waiting));
    let mut claims: Vec<_> = locks.into_iter().flatten().collect();
    let pager = Pager::paginate(&frame, &mut claims, search.page);
    let waiting = all_locks.iter().filter(|claim| is_waiting(claim)).count();
    let held = all_locks.len() - waiting;
    Ok(render(&Page { frame: &frame, search: &search, claims, waiting, held, pager }))
}

impl Page<'_> {
    /// Returns the run that holds `claim`, if any.
    fn find_holding_run(&self, claim: &LockInfo) -> Option<&RunRecord> {
        let mut runs = self.frame.snapshot.list_running().map(|(_, run)| run);
        runs.find(|run| {
            let per_host =
                claim.name.strip_suffix(&claim.host).and_then(|name| name.strip_suffix('@'));
            claim.state == LockState::Held
                && (claim.name == run.job_name || per_host == Some(&run.job_name))
                && run.host.as_ref() == Some(&claim.host)
        })
    }
}

fn build_badge(claim: &LockInfo) -> Badge {
    match claim.state {
        LockState::Held => Badge::new("busy", "lock", "Holds"),
        LockState::Waiting => Badge::new("warn", "clock", "Waits"),
    }
}

fn format_mode(claim: &LockInfo) -> String {
    match claim.mode {
        Mode::X => "exclusive".to_owned(),
        Mode::S => "shared".to_owned(),
        other => other.to_string().to_uppercase(),
    }
}
