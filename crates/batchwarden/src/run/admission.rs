//! Planning a run, and checking whether it may start.

use std::time::Duration;

use jiff::{Timestamp, civil::Date, tz::TimeZone};

use super::queries::{JobScope, jobs::PreflightState};
use super::settings::with_date;
use super::{BusyLockPolicy, Definition, Job, Outcome, PendingSettings, Source, TriggerContext};
use crate::run::records::JobRecord;
use crate::{Result, calendar, lock::LockName};

const BUSY_CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// The parameters of a run that are resolved before its lock is acquired.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) name: LockName,
    pub(crate) host: String,
    /// The host for a per-host job, else empty.
    pub(crate) scope: String,
    /// The store's time before the lock was requested.
    pub(crate) called_at: Timestamp,
    pub(crate) slot: Option<Timestamp>,
    pub(crate) force: bool,
    pub(crate) date: Date,
    pub(crate) key: Option<String>,
    pub(crate) correlation_id: String,
    pub(crate) scheduler_job_name: Option<String>,
    /// The definition to store, if the stored one is missing or out of date.
    pub(crate) define: Option<Definition>,
    /// The pending settings to store, if this call changes them.
    pub(crate) pending_settings: Option<PendingSettings>,
    /// Whether to store that the job is date-partitioned.
    pub(crate) infers_every_date: bool,
    pub(crate) enabled: bool,
    /// Whether some job's history is due to be pruned.
    pub(crate) prune: bool,
    pub(crate) trigger_context: TriggerContext,
}

impl Plan {
    pub(super) fn get_job_scope(&self) -> JobScope<'_> {
        JobScope { job: self.name.as_str(), scope: &self.scope }
    }

    /// Whether the monitor expects this run without a record of the call, because a slot or a
    /// scheduler triggered it.
    pub(super) fn is_expected(&self) -> bool {
        let context = &self.trigger_context;
        self.slot.is_some() || context.cause.is_some() || context.preflight_time.is_some()
    }
}

impl Job {
    pub(super) async fn build_plan(&self) -> Result<Plan> {
        let name = LockName::new(&self.name).map_err(|error| error.context("invalid job name"))?;
        self.settings.check()?;
        let preflight = match self.trigger_context.preflight_time {
            Some(now) => PreflightState { now, ..PreflightState::default() },
            None => self.warden.store.read_preflight_state(&self.name).await?,
        };
        let stored = preflight.job.as_ref();
        let tz = match (&self.settings.tz, stored.and_then(|job| job.tz.as_deref())) {
            (Some(tz), _) => tz.clone(),
            (None, Some(recorded)) => calendar::zone(recorded)?,
            (None, None) => calendar::host_zone()?,
        };
        let date = self.settings.business_date(self.slot.unwrap_or(preflight.now), &tz)?;
        let host = self.warden.host().to_owned();
        let is_direct_call = self.trigger_context.preflight_time.is_none();
        let (define, pending_settings) = match is_direct_call {
            true => self.resolve_definition(&preflight, &tz),
            false => Default::default(),
        };
        Ok(Plan {
            name,
            scope: if self.settings.per_host { host.clone() } else { String::new() },
            host,
            called_at: preflight.now,
            slot: self.slot,
            force: self.force,
            date,
            key: self.settings.key.as_deref().map(|key| with_date(key, date)),
            correlation_id: self.correlation_id.clone().unwrap_or_else(generate_uuid),
            scheduler_job_name: self.scheduler_job_name.clone(),
            define,
            pending_settings: (pending_settings != preflight.pending_settings)
                .then_some(pending_settings),
            infers_every_date: is_direct_call && self.implies_every_date(stored),
            enabled: stored.is_none_or(|job| job.enabled),
            prune: preflight.prune,
            trigger_context: self.trigger_context.clone(),
        })
    }

    /// Whether this call is the first to show that the job is date-partitioned. A jobs file's
    /// definition is never changed by a call.
    fn implies_every_date(&self, stored: Option<&JobRecord>) -> bool {
        let is_undecided = |job: &JobRecord| {
            job.retired_at.is_some() || (job.every_date.is_none() && job.source != Source::File)
        };
        (self.has_date_argument || self.settings.uses_date()) && stored.is_none_or(is_undecided)
    }

    /// Returns the definition to store, if this call changes it, and the changes that stay pending.
    /// `tz` is the zone of this call's date.
    pub(crate) fn resolve_definition(
        &self,
        preflight: &PreflightState,
        tz: &TimeZone,
    ) -> (Option<Definition>, PendingSettings) {
        let (specified, call_zone) =
            (&self.definition, self.settings.tz.as_ref().and_then(get_zone_name));
        let build_new_definition = || {
            // A host's zone may have no name of its own.
            let tz = get_zone_name(tz).filter(|name| calendar::zone(name).is_ok());
            let tz = tz.or_else(|| calendar::host_zone_name().ok());
            specified.merge_with_fallback(&Definition {
                source: specified.source,
                tz,
                ..Definition::default()
            })
        };
        let Some(job) = &preflight.job else {
            return (Some(build_new_definition()), Default::default());
        };
        let stored = job.definition();
        let explicit = specified.merge_with_fallback(&Definition {
            tz: call_zone.clone().or(stored.tz.clone()),
            ..stored.clone()
        });
        let is_replaceable =
            job.retired_at.is_some() || (is_placeholder(&stored) && explicit != stored);
        if !is_replaceable && matches!(stored.source, Source::File | Source::Sql) {
            if explicit != stored && stored.source != specified.source {
                let owner = if stored.source == Source::File { "a jobs file" } else { "SQL" };
                tracing::warn!(
                    "the job {} is defined in {owner} with different settings, which take precedence; edit that definition",
                    self.name
                );
            }
            return Default::default();
        }
        let baseline = match is_replaceable {
            // The definition is reset, but its retention settings still protect the history.
            true => Definition {
                keep: stored.keep,
                keep_failed: stored.keep_failed,
                ..build_new_definition()
            },
            false => stored,
        };
        let (merged, pending) =
            preflight.pending_settings.merge(specified, call_zone, &baseline, preflight.now);
        let has_changed = is_replaceable || merged != baseline;
        (has_changed.then_some(Definition { source: specified.source, ..merged }), pending)
    }

    /// Returns the outcome to report if another run has consumed the plan's cause, slot or key.
    pub(super) async fn find_duplicate_run(&self, plan: &Plan) -> Result<Option<Outcome>> {
        let store = &self.warden.store;
        if let Some((run_id, status)) = store.find_run_by_cause_or_slot(plan).await? {
            return Ok(Some(Outcome::SlotTaken { run_id, status }));
        }
        let Some(key) = plan.key.as_ref().filter(|_| !plan.force) else { return Ok(None) };
        let run_id = store.find_run_by_key(plan.get_job_scope(), key).await?;
        Ok(run_id.map(|run_id| Outcome::KeyDone { run_id }))
    }

    /// Whether the job is disabled, or another run has consumed its cause, slot or key.
    pub(crate) async fn is_redundant(&self) -> Result<bool> {
        let plan = self.build_plan().await?;
        Ok(!plan.enabled || self.find_duplicate_run(&plan).await?.is_some())
    }

    /// Records the run as skipped for `reason`, unless its slot or cause is already consumed.
    pub(crate) async fn skip(self, reason: &str) -> Result<()> {
        self.warden.store.skip_run(&self.build_plan().await?, reason).await.map(drop)
    }

    /// Records the plan's slot as skipped, and returns `rejection` as the outcome.
    pub(super) async fn reject_run(&self, plan: &Plan, rejection: Outcome) -> Result<Outcome> {
        let reason = match &rejection {
            Outcome::Busy(_) | Outcome::Deadlock => match plan.trigger_context.busy_lock_policy {
                BusyLockPolicy::Always => return Ok(rejection),
                BusyLockPolicy::WhenRunning if self.warden.store.is_running(plan).await? => {
                    return Ok(rejection);
                }
                _ => "the job's lock was busy".to_owned(),
            },
            Outcome::KeyDone { run_id } => format!("the key was completed by run {run_id}"),
            Outcome::Disabled => "the job is disabled".to_owned(),
            _ => return Ok(rejection),
        };
        let must_record_skip =
            plan.trigger_context.cause.is_some() || (plan.slot.is_some() && !plan.force);
        if !must_record_skip && matches!(rejection, Outcome::Busy(_) | Outcome::Deadlock) {
            self.record_busy_call(plan).await;
        }
        if !must_record_skip || self.warden.store.skip_run(plan, &reason).await? {
            return Ok(rejection);
        }
        match rejection {
            Outcome::Busy(_) => Ok(self.find_duplicate_run(plan).await?.unwrap_or(rejection)),
            _ => Ok(rejection),
        }
    }

    /// Records, for the monitor, a call that has no row in the history. A failure, as while the
    /// lock's holder has SQLite's write lock, does not change the caller's outcome.
    pub(super) async fn record_busy_call(&self, plan: &Plan) {
        let write = self.warden.store.record_busy_call(plan);
        if let Ok(Err(error)) = tokio::time::timeout(BUSY_CALL_TIMEOUT, write).await {
            tracing::warn!("cannot record that {} was not started: {error}", self.name);
        }
    }
}

/// Whether the job exists only because SQL called `start_run`, which stores no settings.
fn is_placeholder(stored: &Definition) -> bool {
    let Definition { alert_level, every_date, .. } = *stored;
    *stored == Definition { source: Source::Sql, alert_level, every_date, ..Definition::default() }
}

/// Returns the name that [`calendar::zone`] resolves to `tz`.
pub(crate) fn get_zone_name(tz: &TimeZone) -> Option<String> {
    let offset = || Some(tz.to_fixed_offset().ok()?.to_string());
    tz.iana_name().map(str::to_owned).or_else(offset)
}

/// Generates a version 4 UUID.
pub(crate) fn generate_uuid() -> String {
    uuid::Uuid::new_v4().to_string()
}
