//! A named set of jobs and its registration in the store.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::{Timestamp, tz::TimeZone};

use super::boot::register_boot;
use super::digest::{build_timing, compute_digest, encode_definition};
use super::matrix::expand_jobs;
use super::pools::check_pools;
use super::queries::timings::{JobUpdate, StoredJob};
use super::rule::TimetableCache;
use super::{
    JobSource, ScheduledJob, WaitFor, queries::SchedulerId, reschedule::Reschedule,
    validate_dependencies,
};
use crate::run::{Definition, Settings, Source, get_zone_name, records::JobRecord};
use crate::{Error, Result, Warden, calendar, lock::LockName};

/// The maximum number of jobs stored or retired per transaction.
const BATCH_SIZE: usize = 200;

pub(super) struct JobSet {
    pub(super) origin: String,
    pub(super) jobs: HashMap<String, Arc<ScheduledJob>>,
    /// Whether it is a [`JobSource`]'s copy of stored jobs. A copy may be stale, so it retires none.
    pub(super) is_mirror: bool,
}

impl JobSet {
    /// Validates all of `jobs`, and then stores those that have changed.
    pub(super) async fn register(
        warden: &Warden,
        source: &dyn JobSource,
        origin: &str,
        jobs: Vec<ScheduledJob>,
        now: Timestamp,
    ) -> Result<Self> {
        let mut jobs = expand_jobs(jobs)?;
        // Sorting makes hosts that register concurrently lock rows in the same order.
        jobs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        if let Some([duplicate, _]) = jobs.array_windows().find(|[a, b]| a.name == b.name) {
            let name = &duplicate.name;
            return Err(Error::invalid(format!("two jobs are named {name}; rename one")));
        }
        validate_dependencies(&jobs).map_err(|error| Error::invalid(error.to_string()))?;
        check_pools(&jobs)?;
        let stored = warden.store.list_stored_jobs(warden.host()).await?;
        let stored: HashMap<_, _> = stored.iter().map(|job| (job.job_name.as_str(), job)).collect();
        let stored = |job: &ScheduledJob| stored.get(job.name.as_str()).copied();
        jobs.retain(|job| may_define(job, stored(job), source));

        let (mut timetables, mut zones) = (TimetableCache::default(), ZoneResolver::default());
        for job in &mut jobs {
            let stored = stored(job);
            normalize_job(job, stored, &mut zones, &mut timetables)
                .map_err(|error| error.context(format_args!("the job {}", job.name)))?;
        }
        zones.warn_if_tz_differs(now);
        let records = warden.store.jobs().await?;
        let records: HashMap<_, _> = records.iter().map(|job| (&job.job_name, job)).collect();
        for batch in jobs.chunks(BATCH_SIZE) {
            let mut updates = Vec::new();
            for job in batch {
                let mut update =
                    build_update(warden, origin, job, stored(job), &mut timetables, now).await?;
                // The digest does not cover every field of the definition.
                if records.get(&job.name).is_some_and(|record| has_definition_changed(job, record))
                {
                    update.definition = Some(&job.definition);
                }
                updates.push(update);
            }
            warden.store.update_jobs(warden.host(), &updates).await?;
        }
        for job in jobs.iter().filter(|job| job.is_reboot()) {
            if let (Some(rule), Some(zone)) = (&job.rule, &job.definition.tz) {
                register_boot(warden, &job.name, &job.settings, rule, zone, now).await?;
            }
        }
        let declarations =
            jobs.iter().map(|job| (job.name.as_str(), job.parameters.declarations.encode_json()));
        let declarations = declarations.collect();
        warden.store.update_param_declarations(declarations, BATCH_SIZE).await?;
        let jobs = jobs.into_iter().map(|job| (job.name.clone(), Arc::new(job))).collect();
        Ok(Self { origin: origin.to_owned(), jobs, is_mirror: false })
    }

    pub(super) fn get_scheduler_id<'a>(&'a self, warden: &'a Warden) -> SchedulerId<'a> {
        SchedulerId { host: warden.host(), origin: &self.origin }
    }

    /// Records that this host has these jobs, and retires removed jobs that no other job set has.
    pub(super) async fn register_listings(
        &self,
        warden: &Warden,
        awake_since: Timestamp,
    ) -> Result<()> {
        // Each host runs its own copy of a per-host job, so those may differ.
        let jobs = self.jobs.values().map(|job| {
            (job.name.as_str(), if job.settings.per_host { "" } else { job.work.as_str() })
        });
        let jobs: BTreeMap<_, _> = jobs.collect();
        let digest = compute_digest(&jobs.keys().copied().collect::<Vec<_>>().join("\0"));
        let (store, id) = (&warden.store, self.get_scheduler_id(warden));
        // Commit this first: if two hosts remove a job concurrently, one then sees both changes.
        let removed_jobs = store.register_scheduler(id, &jobs, &digest, awake_since).await?;
        if self.is_mirror {
            return Ok(());
        }
        for (job, host, origin) in store.list_conflicting_listings(id).await? {
            tracing::warn!(
                "the job {job} has a different action in {origin} on {host}, and each slot runs only one of the two; \
                 unless a deploy is in progress, rename one or set `per_host`"
            );
        }
        for batch in removed_jobs.chunks(BATCH_SIZE) {
            store.retire_unlisted_jobs(id.host, batch).await?;
        }
        Ok(())
    }
}

/// Whether `job` may replace `stored`. Logs a warning if their sources conflict. A jobs file takes
/// precedence over a program, and both over SQL, to which more users have access. Nothing replaces
/// a job that `job_source` owns.
fn may_define(job: &ScheduledJob, stored: Option<&StoredJob>, job_source: &dyn JobSource) -> bool {
    let origin = stored.and_then(|stored| stored.origin.as_deref());
    if let Some(conflict) = origin.and_then(|origin| job_source.describe_name_conflict(origin)) {
        tracing::warn!(
            "the job {} is ignored, because {conflict}; rename the job, or remove the conflicting definition and reload",
            job.name
        );
        return false;
    }
    let source = job.definition.source;
    let Some(stored) = stored.filter(|stored| !stored.retired && stored.source != source) else {
        return true;
    };
    let describe_source = |source| match source {
        Source::Flags => "the flags of `run`",
        Source::Library => "a program",
        Source::File => "a jobs file",
        Source::Sql => "SQL",
    };
    let (name, old, new) = (&job.name, describe_source(stored.source), describe_source(source));
    let is_overridden = stored.source == Source::File || source == Source::Sql;
    if is_overridden {
        tracing::warn!(
            "the job {name} is defined by {old}, so its definition by {new} is ignored; rename or retire one"
        );
    } else {
        tracing::warn!("the job {name} was defined by {old}, and is now defined by {new}");
    }
    !is_overridden
}

fn has_definition_changed(job: &ScheduledJob, record: &JobRecord) -> bool {
    let alert_level = Some(job.definition.alert_level.unwrap_or_default());
    record.definition() != Definition { alert_level, ..job.definition.clone() }
}

/// Resolves jobs' time zone names. The host's zone is looked up lazily, at most once.
#[derive(Default)]
pub(super) struct ZoneResolver(Option<String>);

impl ZoneResolver {
    /// Containers often set only `TZ`, and users expect schedules to follow it.
    fn warn_if_tz_differs(&self, now: Timestamp) {
        if let Some(name) = &self.0
            && std::env::var_os("BATCHWARDEN_TZ").is_none()
            && let Ok(zone) = calendar::zone(name)
            && zone.to_offset(now) != TimeZone::system().to_offset(now)
        {
            tracing::warn!(
                "new jobs without `tz` default to the host's time zone, {name}, not to TZ; set `tz` to override"
            );
        }
    }

    pub(super) fn resolve_name(
        &mut self,
        definition: &Definition,
        settings: &Settings,
        stored: Option<&StoredJob>,
    ) -> Result<String> {
        let explicit_zone = definition.tz.clone().or_else(|| get_zone_name(settings.tz.as_ref()?));
        let stored_zone = stored.and_then(|job| job.tz.as_deref());
        let name = match explicit_zone.as_deref().or(stored_zone).or(self.0.as_deref()) {
            Some(name) => name,
            None => self.0.insert(calendar::host_zone_name()?),
        };
        Ok(get_zone_name(&calendar::zone(name)?).unwrap_or_else(|| name.to_owned()))
    }
}

fn normalize_job(
    job: &mut ScheduledJob,
    stored: Option<&StoredJob>,
    zones: &mut ZoneResolver,
    timetables: &mut TimetableCache,
) -> Result<()> {
    LockName::new(&job.name)?;
    job.settings.check()?;
    job.wait_for.as_ref().map_or(Ok(()), WaitFor::validate)?;
    job.infer_every_date();
    let zone = zones.resolve_name(&job.definition, &job.settings, stored)?;
    job.apply_reboot_settings();
    job.definition.schedule = job.rule.as_ref().map(|rule| rule.expression().to_owned());
    job.rule = job.rule.take().map(|rule| rule.resolve_hashed_fields(&job.name)).transpose()?;
    if let Some(rule) = &job.rule {
        timetables.get(&rule.to_stored(&zone))?;
    }
    job.definition.tz = Some(zone);
    job.definition = job.definition.merge_with_fallback(&Definition {
        source: job.definition.source,
        ..Definition::default()
    });
    job.settings.tz = None;
    Ok(())
}

async fn build_update<'a>(
    warden: &Warden,
    origin: &str,
    job: &'a ScheduledJob,
    stored: Option<&StoredJob>,
    timetables: &mut TimetableCache,
    now: Timestamp,
) -> Result<JobUpdate<'a>> {
    let (name, definition) = (&job.name, &job.definition);
    let rule =
        job.rule.as_ref().zip(definition.tz.as_ref()).map(|(rule, zone)| rule.to_stored(zone));
    let resolved_schedule = rule.as_deref().map(|rule| timetables.get(rule)).transpose()?;
    let encoded_definition = encode_definition(definition, &job.after);
    let timing = build_timing(Some(origin), rule, &job.settings, &encoded_definition);
    let needs_cursor = timing.per_host && !stored.is_some_and(|stored| stored.has_host_cursor);
    let mut update = JobUpdate { job: name, ..JobUpdate::default() };
    let is_current = stored.is_some_and(|stored| {
        stored.digest.as_ref() == Some(&timing.digest) && stored.source == definition.source
    });
    if !is_current {
        let stored_origin = stored.and_then(|stored| stored.origin.as_deref());
        if let Some(other) = stored_origin.filter(|other| *other != origin) {
            tracing::warn!(
                "the job {name} had different settings in {other}; those in {origin} replace them"
            );
        }
        let (settings, resolved_schedule) = (&job.settings, resolved_schedule.as_ref());
        let reschedule = Reschedule { settings, timing, resolved_schedule, stored, now };
        reschedule.add_to_update(&mut update, &warden.store).await?;
        update.definition = Some(definition);
        update.parents = Some(&job.after);
    }
    let deadline = job.deadline.map(|time| time.to_string());
    let stored_deadline = stored.and_then(|stored| stored.deadline.as_ref());
    update.deadline = (deadline.as_ref() != stored_deadline).then_some(deadline);
    update.host_cursor = needs_cursor.then(|| resolved_schedule?.next_after(now));
    Ok(update)
}
