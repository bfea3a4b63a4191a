//! Finds the jobs whose work was not done by their `deadline`.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use crate::alert::queries::deadlines::{DueWork, JobDeadline};
use crate::alert::rule_inputs::{Jobs, Subject};
use crate::alert::{Alert, rules};
use crate::run::queries::JobScope;
use crate::{Result, Warden};

pub(super) async fn list_deadline_alerts(
    warden: &Warden,
    jobs: &Jobs,
    now: Timestamp,
) -> Result<Vec<Alert>> {
    let (store, mut alerts) = (&warden.store, Vec::new());
    let mut deadlines = store.list_deadlines().await?;
    deadlines.retain(|entry| jobs.get(&entry.job_name).is_some_and(|job| job.enabled));
    if deadlines.is_empty() {
        return Ok(alerts);
    }
    let mut parents = HashMap::<String, Vec<String>>::new();
    for (child, parent) in store.list_unscheduled_children().await? {
        parents.entry(child).or_default().push(parent);
    }
    let mut due_work_cache = HashMap::<_, Option<DueWork>>::new();
    for JobDeadline { job_name, scope, deadline } in &deadlines {
        let subject = Subject { job: &jobs[job_name], now };
        let Some(deadline) = rules::Deadline::parse(subject.job, deadline) else { continue };
        let Some(expiry) = deadline.find_latest_expiry(now) else { continue };
        let mut root_work = Vec::new();
        for root in list_roots(job_name, &parents) {
            let key = (root, scope, expiry);
            let work = match due_work_cache.get(&key) {
                Some(work) => *work,
                None => store.find_latest_due_work(JobScope { job: root, scope }, expiry).await?,
            };
            due_work_cache.insert(key, work);
            root_work.push(work);
        }
        // A child is due only once all of its roots are, as with a daily and a monthly parent.
        let work = root_work.into_iter().min_by_key(|work| work.map(|work| work.due_at)).flatten();
        if let Some(work) = work.filter(|work| work.due_at >= subject.job.created_at)
            && !store.is_work_done(JobScope { job: job_name, scope }, work).await?
        {
            alerts.push(deadline.build_alert(subject, scope, work));
        }
    }
    Ok(alerts)
}

/// Returns `job` or its nearest ancestors that have a schedule or no parent. `parents` has the
/// parents of each job without a schedule.
fn list_roots<'a>(job: &'a str, parents: &'a HashMap<String, Vec<String>>) -> Vec<&'a str> {
    let (mut stack, mut visited, mut roots) = (vec![job], HashSet::new(), Vec::new());
    while let Some(name) = stack.pop() {
        match parents.get(name) {
            _ if !visited.insert(name) => {}
            Some(parent_names) => stack.extend(parent_names.iter().map(String::as_str)),
            None => roots.push(name),
        }
    }
    roots
}
