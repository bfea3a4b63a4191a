//! Validation of the job dependency graph.

use std::{collections::HashMap, fmt};

use super::ScheduledJob;

pub(super) const MAX_PARENTS: usize = 100;

/// An invalid entry in a job's `after`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AfterError {
    /// The name of the job with the invalid `after`.
    pub job: String,
    /// The parent's index in the job's `after`.
    pub position: usize,
    /// The description of the error.
    pub message: String,
    /// The suggested fix.
    pub hint: &'static str,
}

impl fmt::Display for AfterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.hint)
    }
}

impl std::error::Error for AfterError {}

/// Rejects a cycle, more than 100 parents, and a parent and child of which only one is per-host. A
/// parent that is not in `jobs` is assumed to run elsewhere. Instances of a matrix are not counted.
pub fn validate_dependencies(jobs: &[ScheduledJob]) -> Result<(), AfterError> {
    let indexes: HashMap<&str, usize> =
        jobs.iter().enumerate().map(|(index, job)| (job.name.as_str(), index)).collect();
    let is_instance = |name: &str| {
        indexes.get(name).is_some_and(|index| jobs[*index].parameters.matrix_name.is_some())
    };
    let find_excess_parent = |job: &ScheduledJob| {
        let mut parents = job.after.iter().enumerate().filter(|(_, name)| !is_instance(name));
        parents.nth(MAX_PARENTS).map(|(position, _)| position)
    };
    let excess_positions: Vec<_> = jobs.iter().map(find_excess_parent).collect();
    let (mut visited, mut finished) = (vec![false; jobs.len()], vec![false; jobs.len()]);
    for root in 0..jobs.len() {
        // The depth-first search stack: each job's index, and the position of its next parent.
        let mut path = vec![(root, 0)];
        while let Some((index, position)) = path.pop() {
            let job = &jobs[index];
            visited[index] = true;
            let Some(name) = job.after.get(position).filter(|_| !finished[index]) else {
                finished[index] = true;
                continue;
            };
            path.push((index, position + 1));
            let reject =
                |message, hint| Err(AfterError { job: job.name.clone(), position, message, hint });
            if excess_positions[index] == Some(position) {
                return reject(
                    format!("{} has more than {MAX_PARENTS} parents", job.name),
                    "group some of them under an intermediate job",
                );
            }
            if job.is_reboot() {
                return reject(
                    format!("{} has parents and the schedule `@reboot`", job.name),
                    "remove `after`, or give that schedule to the parent instead",
                );
            }
            let Some(&parent) = indexes.get(name.as_str()) else { continue };
            if jobs[parent].is_per_host() != job.is_per_host() {
                return reject(
                    format!("only one of {} and its parent {name} is per_host", job.name),
                    "set per_host on both or on neither",
                );
            }
            if visited[parent] && !finished[parent] {
                let cycle = path.iter().skip_while(|(index, _)| *index != parent);
                let names: Vec<_> =
                    cycle.take(20).map(|(index, _)| jobs[*index].name.as_str()).collect();
                return reject(
                    format!("a cycle in `after`: {} -> {name}", names.join(" -> ")),
                    "remove one of these dependencies",
                );
            }
            path.push((parent, 0));
        }
    }
    Ok(())
}
