//! Running a job for a range of past dates.

use std::collections::HashMap;

use jiff::{Span, Timestamp, ToSpan, civil::Date};

use super::queries::requests::{Kind, Request};
use super::requests::{MAX_REQUESTS, ServedJob};
use super::{Requested, ResolvedSchedule, queries::JobScope, rule::subtract_nanosecond};
use crate::internal::api_name::EVERY_DAY;
use crate::{Error, Result, Warden};

/// Which dates to run a job for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Backfill {
    /// The first business date.
    pub from: Date,
    /// The last business date.
    pub to: Date,
    /// Runs once for each date, whatever the job's schedule. A job with no schedule always does.
    pub every_day: bool,
    /// Also runs the dates that have already succeeded.
    pub force: bool,
}

/// A business date, and the slot that it belongs to.
type DatedSlot = (Date, Option<Timestamp>);

/// The existing run or request that covers a [`DatedSlot`].
enum Coverage<'a> {
    Done,
    Running(i64),
    Pending(&'a Request),
}

impl Backfill {
    /// Selects the past slots with business dates from `from` to `to`, except those that succeeded.
    pub fn new(from: Date, to: Date) -> Self {
        Self { from, to, every_day: false, force: false }
    }

    /// Returns the slots in the range up to `last`, limited to `MAX_REQUESTS + 1`.
    fn list_slots(
        &self,
        resolved_schedule: &ResolvedSchedule,
        offset: Span,
        last: Timestamp,
    ) -> Option<Vec<DatedSlot>> {
        // Months differ in length, so subtracting `offset` only approximates the first day.
        let approximate_day = self.from.checked_sub(offset).ok()?.checked_sub(4.days()).ok()?;
        let to_business_date = |day: Date| day.checked_add(offset).ok();
        let first_day = approximate_day
            .series(1.day())
            .find(|day| to_business_date(*day) >= Some(self.from))?;
        let zone = resolved_schedule.zone();
        let slots = resolved_schedule
            .slots_from(zone.to_timestamp(first_day.into()).ok()?)
            .take_while(|slot| *slot <= last);
        let dated_slots = slots
            .map_while(|slot| Some((to_business_date(zone.to_datetime(slot).date())?, Some(slot))));
        Some(dated_slots.take_while(|(date, _)| *date <= self.to).take(MAX_REQUESTS + 1).collect())
    }
}

impl Warden {
    /// Requests runs of `job` for the dates in `range`, oldest first. The job's own slots and other
    /// requests take priority over them. Each run triggers the job's children.
    pub async fn backfill(&self, job: &str, range: &Backfill) -> Result<Requested> {
        let Backfill { from, to, force, .. } = *range;
        if from > to {
            return Err(Error::invalid(format!(
                "the start date {from} is after the end date {to}; swap the dates"
            )));
        }
        let served_job = self.get_served_job(job).await?;
        let dated_slots = self.list_dated_slots(&served_job, range).await?;
        if dated_slots.len() > MAX_REQUESTS {
            return Err(Error::invalid(format!(
                "the range {from} to {to} has more than {MAX_REQUESTS} runs; choose a shorter range"
            )));
        }
        // Requests are read before runs, so that one which starts in between is still seen.
        let pending_requests = self.store.list_requests(job).await?;
        // A run whose lock holder is dead covers no date.
        self.sweep().await?;
        let (mut requests, mut running) = (Vec::new(), Vec::new());
        for scope in served_job.list_scopes(self) {
            let coverages = match force {
                true => Vec::new(),
                false => {
                    self.list_coverage(JobScope { job, scope: &scope }, range, &pending_requests)
                        .await?
                }
            };
            let by_dated_slot: HashMap<_, _> =
                coverages.iter().map(|(dated_slot, coverage)| (*dated_slot, coverage)).collect();
            let by_date: HashMap<_, _> =
                coverages.iter().map(|((date, _), coverage)| (*date, coverage)).collect();
            for day in dated_slots.chunk_by(|a, b| a.0 == b.0) {
                for &(date, slot) in day {
                    // Any run for a date covers that date's slot, but only if it has exactly one.
                    let coverage = match day.len() {
                        1 => by_date.get(&date),
                        _ => by_dated_slot.get(&(date, slot)),
                    };
                    match coverage {
                        Some(Coverage::Done) => {}
                        Some(Coverage::Running(run_id)) => running.push((scope.clone(), *run_id)),
                        Some(Coverage::Pending(request)) => requests.push(Request::clone(request)),
                        None => requests.push(Request {
                            kind: Kind::Backfill,
                            scope: scope.clone(),
                            scheduled_at: slot,
                            target_date: Some(date),
                            forced: force,
                            ..Request::default()
                        }),
                    }
                }
            }
        }
        let mut requested = self.submit_requests(served_job, requests).await?;
        requested.runs += running.len();
        requested.already_requested += running.len();
        requested.running = running;
        Ok(requested)
    }

    /// The coverage of each date and slot in `range`. Among duplicates, the last takes precedence.
    async fn list_coverage<'a>(
        &self,
        job_scope: JobScope<'_>,
        range: &Backfill,
        pending_requests: &'a [Request],
    ) -> Result<Vec<(DatedSlot, Coverage<'a>)>> {
        let mut runs = self.store.list_covering_runs(job_scope, range.from, range.to).await?;
        runs.sort_by_key(|run| !run.is_running);
        let requests = pending_requests.iter().filter(|request| request.scope == job_scope.scope);
        let requests = requests.filter_map(|request| {
            Some(((request.target_date?, request.scheduled_at), Coverage::Pending(request)))
        });
        let runs = runs.into_iter().map(|run| {
            let coverage =
                if run.is_running { Coverage::Running(run.run_id) } else { Coverage::Done };
            ((run.target_date, run.scheduled_at), coverage)
        });
        Ok(requests.chain(runs).collect())
    }

    async fn list_dated_slots(
        &self,
        served_job: &ServedJob,
        range: &Backfill,
    ) -> Result<Vec<DatedSlot>> {
        let Backfill { from, to, every_day, .. } = *range;
        let Some(rule) = served_job.timing.rule.as_deref().filter(|_| !every_day) else {
            let dates = from.series(1.day()).take_while(|date| *date <= to);
            return Ok(dates.take(MAX_REQUESTS + 1).map(|date| (date, None)).collect());
        };
        // The scheduler runs the slots from the cursor on, or records them as missed.
        let now = self.now().await?;
        let last = served_job
            .record
            .next_run_at
            .map_or(now, |cursor| subtract_nanosecond(cursor).min(now));
        let offset = served_job.timing.date_offset.parse().unwrap_or_default();
        let slots = range.list_slots(&ResolvedSchedule::from_stored(rule)?, offset, last);
        slots.filter(|slots| !slots.is_empty()).ok_or_else(|| {
            let job = &served_job.record.job_name;
            Error::invalid(format!("{job} has no past slot with a business date from {from} to {to}; {EVERY_DAY} runs it for each date"))
        })
    }
}
