//! User operations on scheduled jobs: trigger, rerun, resolve and retire.

use std::fmt;

use jiff::civil::Date;
use serde::Serialize;

use super::Schedules;
use super::param::Declarations;
use super::queries::requests::{Kind, Request, index_by_identity};
use super::queries::timings::Timing;
use crate::internal::api_name::{
    CHECK, ENABLE, FORCE_RERUN, FORCE_RUN, LIST_RUNS, SCHEDULER, STOP,
};
use crate::run::Params;
use crate::run::records::{JobRecord, RunRecord};
use crate::runtime::setters::define_setters;
use crate::{Error, ErrorKind, Result, Warden, run::Status};

pub(super) const MAX_REQUESTS: usize = 10_000;
const MAX_NOTE_BYTES: usize = 4096;

/// The options of a triggered run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trigger {
    /// The business date. Default: today's, by the job's settings.
    pub date: Option<Date>,
    /// Runs even if the key is done, and without waiting for the job's `wait_for`.
    pub force: bool,
    /// Values for the parameters that the job declares.
    pub params: Params,
}

impl Trigger {
    define_setters! { date: Date, force: bool }

    /// Gives the parameter `name` a value.
    #[must_use]
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.params.insert(name.into(), value.into());
        self
    }
}

/// The options of a rerun.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Rerun {
    /// Runs even if the key is done, and without waiting for the job's `wait_for`.
    pub force: bool,
    /// Discards the [checkpoint](crate::run::Run::checkpoint) when the run starts.
    pub from_start: bool,
}

impl Rerun {
    /// Sets the field `force`.
    #[must_use]
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Sets the field `from_start`.
    #[must_use]
    pub fn ignore_checkpoint(self, from_start: bool) -> Self {
        Self { from_start, ..self }
    }
}

/// Requested runs. They are stored, and start one at a time when the job is not running. The
/// `Display` form names the hosts that will start them, or says that there are none.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Requested {
    /// The name of the requested job.
    pub job_name: String,
    /// The number of requested runs.
    pub runs: usize,
    /// How many of those were not added, because an earlier request or run already covers them.
    pub already_requested: usize,
    /// The ids of the requests, including the earlier ones.
    pub request_ids: Vec<i64>,
    /// The hosts whose live schedulers can start them. With none, they wait for one.
    pub hosts: Vec<String>,
    #[serde(skip)]
    pub(super) requests: Vec<Request>,
    /// The scope and id of each run in progress that covers a request.
    #[serde(skip)]
    pub(super) running: Vec<(String, i64)>,
}

impl fmt::Display for Requested {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (runs, pronoun) = match self.runs {
            0 => return write!(f, "nothing of {} is left to run", self.job_name),
            1 => ("a run".to_owned(), "it"),
            runs => (format!("{runs} runs"), "them"),
        };
        let job = &self.job_name;
        match self.already_requested {
            0 => write!(f, "asked for {runs} of {job}")?,
            count if count < self.runs => {
                write!(f, "asked for {runs} of {job}, {count} of them already requested")?;
            }
            _ => write!(f, "{runs} of {job} had already been requested, so none was added")?,
        }
        if self.requests.is_empty() {
            return Ok(());
        }
        match self.hosts.join(", ").as_str() {
            "" => write!(
                f,
                ", but no `serve` with this job is running; start one, and it will run {pronoun}"
            ),
            hosts => write!(f, "; `serve` on {hosts} will start {pronoun}"),
        }
    }
}

pub(super) struct ServedJob {
    pub(super) record: JobRecord,
    pub(super) timing: Timing,
    hosts: Vec<String>,
}

impl ServedJob {
    /// For a per-host job, each host that serves it, or else the caller's host.
    pub(super) fn list_scopes(&self, warden: &Warden) -> Vec<String> {
        match (self.timing.per_host, self.hosts.is_empty()) {
            (false, _) => vec![String::new()],
            (true, true) => vec![warden.host().to_owned()],
            (true, false) => self.hosts.clone(),
        }
    }
}

impl Warden {
    /// Requests a run of `job` now, ignoring its schedule and parents. It triggers its children.
    ///
    /// Here and in [`Warden::rerun`] and [`backfill`](Self::backfill), a request that is
    /// identical to a waiting one is not added; the result refers to the waiting one.
    pub async fn trigger(&self, job: &str, options: Trigger) -> Result<Requested> {
        let served_job = self.get_served_job(job).await?;
        let Trigger { date: target_date, force: forced, params } = options;
        let request = |scope| Request {
            scope,
            target_date,
            forced,
            params: params.clone(),
            ..Request::default()
        };
        let requests = served_job.list_scopes(self).into_iter().map(request).collect();
        self.submit_requests(served_job, requests).await
    }

    /// Requests a rerun with the same slot, date, key, parameters and correlation id. It triggers its children.
    ///
    /// It is an error if the run's key is done. [`Schedules::force_rerun`] repeats it anyway.
    pub async fn rerun(&self, run_id: i64) -> Result<Requested> {
        self.request_rerun(run_id, Rerun::default()).await
    }

    async fn request_rerun(&self, run_id: i64, options: Rerun) -> Result<Requested> {
        let run = self.get_ended_run(run_id).await?;
        let key_done_by =
            self.store.list_runs_by_id(&[run_id]).await?.pop().and_then(|run| run.key_done_by);
        if !options.force
            && let Some((key, done_by)) = run.target_key.as_ref().zip(key_done_by)
        {
            return Err(Error::invalid(format!(
                "the key {key:?} of run {run_id} was completed by run {done_by}; {} reruns it",
                FORCE_RERUN.with_argument(run_id)
            )));
        }
        // If the key is done while the request waits, the run is skipped.
        let forced = options.force || run.target_key.is_none();
        let request = Request {
            kind: Kind::Rerun,
            scope: self.store.get_run_scope(run.run_id).await?,
            scheduled_at: run.scheduled_at,
            target_date: run.target_date,
            target_key: run.target_key,
            params: run.params,
            correlation_id: Some(run.correlation_id),
            from_start: options.from_start.then_some(true),
            forced,
            ..Request::default()
        };
        let served_job = self.get_served_job(&run.job_name).await?;
        let requested = self.submit_requests(served_job, vec![request]).await?;
        if options.force {
            self.store.exempt_from_wait(&requested.request_ids).await?;
        }
        Ok(requested)
    }

    /// Resolves an unsuccessful run manually: its key becomes done, and its children proceed.
    pub async fn resolve(&self, run_id: i64, note: &str) -> Result<RunRecord> {
        validate_note(note)?;
        if self.get_ended_run(run_id).await?.status == Status::Success {
            return Err(Error::invalid(format!(
                "run {run_id} succeeded, so there is nothing to resolve"
            )));
        }
        self.store.resolve_run(run_id, note).await?;
        self.history().get_run(run_id).await
    }

    /// Stops scheduling and alerting for `job` until it runs or is loaded again. Keeps its history.
    pub async fn retire(&self, job: &str) -> Result<()> {
        self.history().get_job(job).await?;
        self.store.retire_job(job).await
    }

    /// Stops expecting `host` to run the per-host job `job`.
    pub async fn retire_host(&self, job: &str, host: &str) -> Result<()> {
        self.history().get_job(job).await?;
        if self.store.delete_host_cursor(job, host).await? {
            return Ok(());
        }
        let message =
            format!("{job} is not a per-host job of {host:?}; {LIST_RUNS} shows its hosts");
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// Deletes the pending requests for `job`, and returns their count.
    pub async fn withdraw(&self, job: &str) -> Result<u64> {
        self.history().get_job(job).await?;
        self.store.withdraw_requests(job).await
    }

    async fn get_ended_run(&self, run_id: i64) -> Result<RunRecord> {
        match self.history().get_run(run_id).await? {
            run if run.status == Status::Running => Err(Error::invalid(format!(
                "run {run_id} is still running; wait for it, or end it with {STOP}"
            ))),
            run => Ok(run),
        }
    }

    pub(super) async fn get_served_job(&self, job: &str) -> Result<ServedJob> {
        let record = self.history().get_job(job).await?;
        let timing = self.store.get_timing(job).await?;
        let Some(timing) = timing.filter(|timing| timing.origin.is_some()) else {
            return Err(Error::invalid(match record.retired_at {
                Some(_) => {
                    format!("the job {job} is retired; add it to a jobs file to run it")
                }
                None => format!(
                    "no {SCHEDULER} has the job {job}, and the store keeps no commands; \
                     start it yourself, with {FORCE_RUN}"
                ),
            }));
        };
        if !record.enabled {
            return Err(Error::invalid(format!("the job {job} is disabled; {ENABLE} enables it")));
        }
        let schedulers = self.schedules().list_job_schedulers(job).await?;
        let mut hosts: Vec<_> = schedulers.into_iter().map(|scheduler| scheduler.host).collect();
        hosts.dedup();
        Ok(ServedJob { record, timing, hosts })
    }

    /// Stores those of `requests` that have no id and no identical waiting request.
    pub(super) async fn submit_requests(
        &self,
        served_job: ServedJob,
        mut requests: Vec<Request>,
    ) -> Result<Requested> {
        let ServedJob { record: JobRecord { job_name, .. }, mut hosts, .. } = served_job;
        // The host that runs the job validates them again, against its own declarations.
        if let Some(Request { params, .. }) = requests.first() {
            let json = self.store.get_param_declarations(&job_name).await?;
            Declarations::decode_json(json.as_deref())
                .resolve_values(params)
                .map_err(|error| error.context(format_args!("the job {job_name}")))?;
        }
        let pending_requests = self.store.list_requests(&job_name).await?;
        let pending_ids = index_by_identity(&pending_requests);
        let mut new_requests = Vec::new();
        for request in requests.iter_mut().filter(|request| request.request_id == 0) {
            request.job_name.clone_from(&job_name);
            match pending_ids.get(&request.get_identity()) {
                Some(id) => request.request_id = *id,
                None => new_requests.push(request),
            }
        }
        if pending_requests.len() + new_requests.len() > MAX_REQUESTS {
            return Err(Error::invalid(format!(
                "more than {MAX_REQUESTS} runs of {job_name} would be waiting; request fewer at a time"
            )));
        }
        // This writes even with no new request, so that a sealed or read-only store refuses the call.
        let last_seen_id = pending_requests.last().map_or(0, |request| request.request_id);
        let added_count =
            self.store.add_requests(&job_name, &mut new_requests, last_seen_id).await?;
        hosts.retain(|host| {
            requests.iter().any(|request| request.scope.is_empty() || request.scope == *host)
        });
        Ok(Requested {
            job_name,
            runs: requests.len(),
            already_requested: requests.len() - added_count,
            request_ids: requests.iter().map(|request| request.request_id).collect(),
            hosts,
            requests,
            running: Vec::new(),
        })
    }
}

impl Schedules<'_> {
    /// Like [`Warden::rerun`], even if the run's key is done or its job's `wait_for` is false.
    pub async fn force_rerun(&self, run_id: i64) -> Result<Requested> {
        self.rerun_with(run_id, Rerun::default().force(true)).await
    }

    /// Like [`Warden::rerun`], with `options`.
    pub async fn rerun_with(&self, run_id: i64, options: Rerun) -> Result<Requested> {
        self.warden.request_rerun(run_id, options).await
    }

    /// [Resolves](Warden::resolve) every run of `job` whose work is not done, and discards its calls
    /// that found the lock busy. Returns those runs, oldest first.
    pub async fn resolve_job(&self, job: &str, note: &str) -> Result<Vec<RunRecord>> {
        validate_note(note)?;
        let warden = self.warden;
        warden.sweep().await?;
        let mut run_ids = Vec::new();
        let mut has_open_work = false;
        for assessment in warden.assess_job(&warden.history().get_job(job).await?).await? {
            has_open_work |= !assessment.failures.is_empty() || !assessment.unstarted.is_empty();
            let unstarted_runs = assessment.unstarted.iter().filter_map(|entry| entry.run.as_ref());
            run_ids.extend(assessment.failures.iter().chain(unstarted_runs).map(|run| run.run_id));
            // A run superseded by a newer one must not reopen when the newer one is resolved.
            warden.store.close_runs(&assessment.closable_run_ids, &[]).await?;
        }
        if !has_open_work {
            let message = format!(
                "the job {job} has no open run or call to resolve; {CHECK} lists its alerts"
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        warden.store.close_runs(&[], &warden.store.list_busy_calls(Some(job)).await?).await?;
        run_ids.sort_unstable();
        let mut runs = Vec::new();
        for run_id in run_ids {
            runs.push(warden.resolve(run_id, note).await?);
        }
        Ok(runs)
    }
}

fn validate_note(note: &str) -> Result<()> {
    if note.trim().is_empty() || note.len() > MAX_NOTE_BYTES {
        return Err(Error::invalid(format!(
            "`note` must describe the resolution in at most {MAX_NOTE_BYTES} bytes"
        )));
    }
    Ok(())
}
