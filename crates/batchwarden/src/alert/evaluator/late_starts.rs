//! Loads the rule inputs for runs that should have started.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::cache::CacheEntry;
use crate::alert::rule_inputs::{Holder, JobScope, Jobs, Subject};
use crate::alert::{Alert, rules};
use crate::lock::{LockInfo, LockName, LockState, Mode};
use crate::schedule::queries::waits::WaitRecord;
use crate::{Result, Warden};

/// Returns `no_scheduler`, `name_clash`, and at most one `not_started` for each job scope.
pub(super) async fn list_start_alerts(
    warden: &Warden,
    jobs: &Jobs,
    job_scopes: &HashMap<JobScope, CacheEntry>,
    waits: &[WaitRecord],
    now: Timestamp,
) -> Result<Vec<Alert>> {
    let store = &warden.store;
    let get_subject = |name: &String| Some(Subject { job: jobs.get(name)?, now });
    let excusing_waits = waits.iter().filter(|wait| {
        get_subject(&wait.job_name)
            .is_some_and(|subject| rules::is_excused_by_wait(subject, wait.seen_at))
    });
    let excused_jobs: HashSet<_> = excusing_waits.map(|wait| &wait.job_name).collect();
    let mut late_alerts = Vec::from_iter(job_scopes.iter().filter_map(|((name, scope), entry)| {
        let subject = get_subject(name)?;
        let overdue = rules::list_overdue(subject, &entry.summary.unstarted);
        rules::build_unstarted_alert(subject, scope, &overdue)
    }));
    let latest_runs = store.list_latest_scheduled_runs().await?;
    let cursor_jobs = store.list_jobs_with_cursors().await?;
    let latest_runs: HashMap<_, _> = latest_runs.iter().map(|run| (&run.job_name, run)).collect();
    let expected_jobs = jobs.iter().filter(|(name, _)| !excused_jobs.contains(name));
    late_alerts.extend(expected_jobs.filter_map(|(name, job)| {
        let has_cursor = cursor_jobs.contains(name);
        rules::check_not_started(Subject { job, now }, latest_runs.get(name).copied(), has_cursor)
    }));
    let waiting = store.list_waiting_job_scopes().await?;
    let needs_locks = !late_alerts.is_empty() || !waiting.is_empty();
    let locks = if needs_locks { store.list_locks().await? } else { Vec::new() };
    let held_locks = locks.iter().filter(|lock| lock.state == LockState::Held);
    let locks: HashMap<_, _> = held_locks.map(|lock| (lock.name.as_str(), lock)).collect();
    if !waiting.is_empty() {
        for work in store.list_unclaimed_work().await? {
            let job_scope = (work.job_name.clone(), work.scope.clone());
            if find_holder(&job_scope, job_scopes, &locks).is_none()
                && !excused_jobs.contains(&work.job_name)
                && let Some(subject) = get_subject(&work.job_name)
            {
                late_alerts.extend(rules::build_unclaimed_alert(subject, &work));
            }
        }
    }
    late_alerts.extend(waiting.into_iter().filter_map(|(name, scope, since)| {
        let job_scope = (name, scope);
        let holder = find_holder(&job_scope, job_scopes, &locks)?;
        rules::build_blocked_alert(get_subject(&job_scope.0)?, &job_scope.1, since, &holder)
    }));
    let links = store.list_parent_links().await?;
    late_alerts.extend(links.chunk_by(|a, b| a.job_name == b.job_name).filter_map(|parents| {
        rules::check_unsatisfiable_dependencies(get_subject(&parents[0].job_name)?, parents)
    }));

    let mut alerts = merge_by_key(late_alerts);
    for alert in &mut alerts {
        let job_scope = (alert.job_name.clone(), alert.host.clone().unwrap_or_default());
        if let Some(holder) = find_holder(&job_scope, job_scopes, &locks) {
            rules::add_holder(Subject { job: &jobs[&job_scope.0], now }, alert, &holder);
        }
    }
    for job in &store.unattended().await? {
        alerts.extend(get_subject(&job.job_name).and_then(|s| rules::check_no_scheduler(s, job)));
    }
    for conflict in &store.list_name_conflicts().await? {
        let subject = get_subject(&conflict.job_name);
        alerts.extend(subject.and_then(|subject| rules::check_name_clash(subject, conflict)));
    }
    Ok(alerts)
}

/// Joins the messages of `alerts` that have the same key.
fn merge_by_key(mut alerts: Vec<Alert>) -> Vec<Alert> {
    alerts.sort_by_cached_key(Alert::key);
    alerts.dedup_by(|next, first| {
        let is_duplicate = next.key() == first.key();
        if is_duplicate {
            first.message += &format!("; {}", next.message);
        }
        is_duplicate
    });
    alerts
}

/// Returns the run in progress in `job_scope`, or else the process that holds a lock that it needs.
fn find_holder(
    job_scope: &JobScope,
    job_scopes: &HashMap<JobScope, CacheEntry>,
    locks: &HashMap<&str, &LockInfo>,
) -> Option<Holder> {
    if let Some(run) = job_scopes.get(job_scope).and_then(|entry| entry.state.get_running()) {
        let (host, pid) = (run.host.clone().unwrap_or_default(), run.pid.unwrap_or_default());
        return Some(Holder { run_id: Some(run.run_id), host, pid, since: Some(run.started_at) });
    }
    // The runs of a per-host job share its plain name.
    let (name, scope) = job_scope;
    let plain_lock =
        locks.get(name.as_str()).filter(|lock| scope.is_empty() || lock.mode != Mode::S);
    let lock =
        plain_lock.or_else(|| locks.get(LockName::new(name).ok()?.per_host(scope).as_str()))?;
    Some(Holder { run_id: None, host: lock.host.clone(), pid: lock.pid.into(), since: lock.since })
}
