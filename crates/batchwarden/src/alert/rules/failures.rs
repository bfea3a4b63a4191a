//! Runs that failed, timed out, were lost, or were canceled without a stop request.

use jiff::Timestamp;

use super::{dates::OpenDates, get_failure_threshold};
use crate::alert::rule_inputs::{RunFact, Subject};
use crate::alert::{Alert, Kind};
use crate::history::{JobRecord, completion::Assessment};
use crate::run::{Source, Status};

/// The failures of a job scope that one alert reports.
#[derive(Clone, Debug)]
pub(super) struct Failures {
    latest: RunFact,
    run_count: usize,
    /// `None` if they begin before the oldest result that was read.
    first_run_id: Option<i64>,
    since: Option<Timestamp>,
    dates: OpenDates,
}

impl Failures {
    /// Returns the failures whose work is not done, if they reach the job's `alert_after`. A date
    /// that the job has moved past gets no further failures, so it alerts by itself.
    pub(super) fn find_open(job: &JobRecord, assessment: &Assessment) -> Option<Self> {
        let runs = &assessment.failures;
        let dated_runs = runs.iter().filter(|_| job.every_date == Some(true));
        let dates =
            OpenDates::new(dated_runs.filter_map(|run| Some((run.target_date?, run.run_id))));
        let failures = Self { dates, ..Self::new(runs)? };
        let first_run_id =
            (runs.len() < job.get_window_size() as usize).then_some(assessment.first_failure_id);
        (runs.len() >= get_failure_threshold(job) as usize || assessment.has_later_success)
            .then_some(Self { first_run_id, ..failures })
    }

    /// Returns the latest failure streak that reached `alert_after` and precedes all open failures.
    pub(super) fn find_cleared(
        job: &JobRecord,
        results: &[RunFact],
        assessment: &Assessment,
    ) -> Option<Self> {
        let is_truncated = results.len() >= job.get_window_size() as usize;
        let oldest_id = results.last().filter(|_| is_truncated).map(|run| run.run_id);
        let first_open_id =
            assessment.failures.first().map_or(i64::MAX, |_| assessment.first_failure_id);
        let runs = results.split(RunFact::is_done).skip(1).find(|runs| {
            runs.len() >= get_failure_threshold(job) as usize && runs[0].run_id < first_open_id
        })?;
        let failures = Self::new(runs)?;
        let first_run_id = failures.first_run_id.filter(|id| Some(*id) != oldest_id);
        Some(Self { first_run_id, ..failures })
    }

    /// `runs` are newest first.
    fn new(runs: &[RunFact]) -> Option<Self> {
        let first = runs.last()?;
        Some(Self {
            latest: runs[0].clone(),
            run_count: runs.len(),
            first_run_id: Some(first.run_id),
            since: first.ended_at,
            dates: OpenDates::default(),
        })
    }

    pub(super) fn get_last_failure_time(&self) -> Timestamp {
        self.latest.ended_at.unwrap_or(self.latest.started_at)
    }

    pub(super) fn build_alert(&self, subject: Subject<'_>) -> Alert {
        let run = &self.latest;
        let (kind, verb) = match run.status {
            Status::Timeout => (Kind::TimedOut, "timed out"),
            Status::Lost => (Kind::Lost, "was lost"),
            Status::Canceled => (Kind::Failed, "was canceled, and not by `stop` or Ctrl-C"),
            _ => (Kind::Failed, "failed"),
        };
        let is_repeated =
            (2..=self.run_count).contains(&(get_failure_threshold(subject.job) as usize));
        let kind = if is_repeated { Kind::FailedRepeatedly } else { kind };
        let reason = run.error_message.as_deref().map(str::trim);
        let mut description =
            match reason.filter(|reason| !reason.is_empty() && run.status != Status::Canceled) {
                Some(reason) if reason.starts_with(verb) => reason.to_owned(),
                Some(reason) => format!("{verb}: {reason}"),
                None => verb.to_owned(),
            };
        description.extend(run.error_code.iter().map(|code| format!(" [{code}]")));
        if run.attempt > 1 {
            description += &format!(", on attempt {}", run.attempt);
        }
        let mut alert = self.dates.add_to(subject.build_run_alert(run, kind, &description));
        if self.run_count > 1 && alert.dates.len() <= 1 {
            let at_least = if self.first_run_id.is_none() { "at least " } else { "" };
            alert.message += &format!("; {at_least}{} failures in a row", self.run_count);
        }
        if run.status == Status::Lost {
            alert.message += "; it may have done more, so look before running it again";
        } else if subject.job.source == Source::File {
            let force = if run.key_done_by.is_some() { " --force" } else { "" };
            alert.command = format!("batchwarden rerun {}{force}", run.run_id);
        }
        Alert { since: self.since, incident_first_run_id: self.first_run_id.unwrap_or(0), ..alert }
    }
}
