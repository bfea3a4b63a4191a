//! Resolving and validating each job's `after`.

use std::collections::HashSet;
use std::ops::Range;

use batchwarden::schedule::{AfterError, ScheduledJob, expand_parents, validate_dependencies};
use toml::Spanned;

use super::diagnostic::{Diagnostic, suggest_name};
use super::sources::Sources;
use super::value::{List, Value};

/// The source of a `[job.NAME]` table's dependencies.
pub struct JobSource {
    pub name: Spanned<String>,
    pub after: Option<List>,
    /// The indexes of the jobs that the table expands to.
    pub job_indexes: Range<usize>,
}

impl JobSource {
    fn list_parents(&self) -> &[Value] {
        self.after.as_ref().map_or_default(List::items)
    }

    fn locate_parent(&self, position: usize, message: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(
            self.list_parents().get(position).map_or(self.name.span(), Value::span),
            message,
        )
    }
}

/// Expands the matrices in each `after` of `jobs`, and rejects an unknown parent or a cycle.
pub fn resolve_parents(
    jobs: &mut [ScheduledJob],
    tables: &[JobSource],
    external_jobs: &[String],
    sources: &Sources,
) -> Result<(), Diagnostic> {
    check_names(jobs, tables, external_jobs, sources)?;
    let find_table = |jobs: &[ScheduledJob], error: &AfterError| {
        let index = jobs.iter().position(|job| job.name == error.job).unwrap_or_default();
        (index, &tables[tables.partition_point(|table| table.job_indexes.end <= index)])
    };
    if let Err(error) = expand_parents(jobs) {
        return Err(find_table(jobs, &error).1.locate_parent(error.position, &error));
    }
    validate_dependencies(jobs).map_err(|error| {
        let (index, table) = find_table(jobs, &error);
        // Expansion has moved the positions, so the entry is found by its name.
        let parent = &jobs[index].after[error.position];
        let get_stem = |name: &str| name.split('[').next().unwrap_or_default().to_owned();
        let position = table.list_parents().iter().position(|entry| {
            entry.to_text().is_ok_and(|name| get_stem(&name) == get_stem(parent))
        });
        table.locate_parent(position.unwrap_or_default(), &error)
    })
}

/// Rejects a name that an instance shares with another job, and a parent that is not defined.
fn check_names(
    jobs: &[ScheduledJob],
    tables: &[JobSource],
    external_jobs: &[String],
    sources: &Sources,
) -> Result<(), Diagnostic> {
    let mut names: HashSet<&str> = tables.iter().map(|table| &**table.name.get_ref()).collect();
    for table in tables {
        for job in &jobs[table.job_indexes.clone()] {
            if job.name != *table.name.get_ref() && !names.insert(&job.name) {
                let other = tables.iter().find(|other| *other.name.get_ref() == job.name);
                let detail = other.map_or_default(|other| {
                    format!("; it is also at {}", sources.format_location(other.name.span().start))
                });
                let message = format!("the job {:?} is defined twice{detail}", job.name);
                return Err(Diagnostic::new(table.name.span(), message));
            }
        }
    }
    names.extend(external_jobs.iter().map(String::as_str));
    for table in tables {
        let instances = &jobs[table.job_indexes.clone()];
        let mut parents = instances.iter().flat_map(|job| job.after.iter().enumerate());
        if let Some((position, parent)) = parents.find(|(_, name)| !names.contains(name.as_str())) {
            let hint = suggest_name(parent, names.iter().copied()).unwrap_or_else(|| {
                format!(
                    "if another process runs it, add `external = [{parent:?}]` at the top of the file"
                )
            });
            return Err(
                table.locate_parent(position, format!("there is no job {parent:?}; {hint}"))
            );
        }
    }
    Ok(())
}
