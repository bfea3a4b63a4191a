//! Parsing and validation of the jobs file.

mod command;
mod control_flow;
mod database;
mod dependencies;
mod diagnostic;
mod document;
#[cfg(test)]
mod fuzz;
mod inputs;
mod job;
mod job_table;
mod params;
mod sources;
mod tables;
mod value;
mod variables;
mod warnings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use batchwarden::Result;
use batchwarden::calendar::Calendars;
use batchwarden::schedule::ScheduledJob;

use self::dependencies::{JobSource, resolve_parents};
use self::diagnostic::Diagnostic;
use self::document::Document;
pub use self::inputs::Inputs;
use self::job::{ParseContext, parse_number, parse_optional};
pub use self::job_table::DefinitionFlags;
use self::job_table::JobTable;
use self::sources::Sources;
use self::tables::{CalendarEntry, File};
use self::warnings::Warnings;
use crate::notify::Target;
use crate::values;

const MAX_JOBS: usize = 50_000;
pub const MAX_WORKERS: u32 = 1_000;

pub struct JobsFile {
    pub jobs: Vec<ScheduledJob>,
    pub workers: Option<u32>,
    pub notify: BTreeMap<String, Target>,
    /// The files that have no key.
    pub empty_files: Vec<PathBuf>,
    warnings: Warnings,
}

pub fn generate_schema() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<File>()
}

impl JobsFile {
    /// Reads the file or the directory `path`, and adds all that it depends on to `inputs`.
    pub fn read(path: &Path, inputs: &mut Inputs) -> Result<Self> {
        let sources = Sources::load(path, inputs)?;
        let file = Self::parse(&sources).map_err(|diagnostic| diagnostic.into_error(&sources))?;
        if file.jobs.is_empty() && file.notify.is_empty() {
            tracing::warn!("warning: {} has no jobs and no [notify] table", path.display());
        }
        for (offset, message) in &file.warnings {
            tracing::warn!("warning: {}: {message}", sources.format_location(*offset));
        }
        Ok(file)
    }

    fn parse(sources: &Sources) -> Result<Self, Diagnostic> {
        let Document { mut root, zones, external_jobs, empty_files, mut warnings } =
            Document::merge_sources(sources)?;
        let tables = tables::take_section::<JobTable>(&mut root, "job")?;
        let notify = tables::take_section::<Target>(&mut root, "notify")?;
        let file = tables::deserialize_root(root)?;
        let workers = parse_number(&file.workers, 1..=MAX_WORKERS)?;
        let mut parse_context = ParseContext::new(&file, sources, &zones)?;

        let (mut jobs, mut job_sources, mut users) = (Vec::new(), Vec::new(), Vec::new());
        for table in tables {
            let (name, table) = table?;
            let (job, first_index) = (parse_context.parse_job(&name, &table)?, jobs.len());
            jobs.extend(params::expand_job(job, &name, &table, &mut warnings)?);
            if jobs.len() > MAX_JOBS {
                let message =
                    format!("more than {MAX_JOBS} jobs; split them over several `serve`s");
                return Err(Diagnostic::new(name.span(), message));
            }
            if let Some(user) = &table.user {
                users.push((user.span().start, user.to_text()?));
            }
            let job_indexes = first_index..jobs.len();
            job_sources.push(JobSource { name, after: table.after, job_indexes });
        }
        resolve_parents(&mut jobs, &job_sources, &external_jobs, sources)?;
        command::check_users(users, &mut warnings);

        let check_target = |table: Result<(toml::Spanned<String>, Target), Diagnostic>| {
            let (name, target) = table?;
            target.channels(name.get_ref()).map_err(|error| Diagnostic::new(name.span(), error))?;
            Ok((name.into_inner(), target))
        };
        let notify = notify.map(check_target).collect::<Result<_, Diagnostic>>()?;
        Ok(Self { jobs, workers, notify, empty_files, warnings })
    }
}

/// Parses the named calendars of `file`, and validates their references to each other.
fn parse_calendars(
    file: &File,
    sources: &Sources,
    zones: &[Option<String>],
) -> Result<Calendars, Diagnostic> {
    let mut calendars = Calendars::new();
    for (name, entry) in &file.calendar {
        let CalendarEntry { schedule, start } = entry;
        let zone = zones[sources.find_index(schedule.span().start)].as_deref();
        let start = parse_optional(start, |text| {
            values::parse_instant(text, &values::parse_zone(zone.unwrap_or("UTC"))?)
        })?;
        calendars
            .define(name, &schedule.to_text()?, start)
            .map_err(|error| schedule.locate_error(&error))?;
    }
    calendars.check().map_err(|error| file.locate_error(&error, None))?;
    Ok(calendars)
}
