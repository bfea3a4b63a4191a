//! Decides which due slots run, and which are skipped or missed.

use std::iter::once;
use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;

use super::queries::slots::{CursorSkip, SkippedSlots};
use super::{CatchUp, ResolvedSchedule, queries::JobScope, rule::subtract_nanosecond};
use crate::run::{Settings, Status, with_date};
use crate::{Result, db::Store, lock::Wait};

/// The reason of [`SkipReason::Waiting`]. It is part of the stored format.
pub(crate) const WAITING_REASON: &str = "an earlier slot was still waiting to start";

/// A gap with more slots than this is recorded as one row with a count.
const MAX_GAP_ROWS: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SkipReason {
    Disabled,
    Overlap,
    Waiting,
    NoParents,
    TooLate,
    Unstarted,
    Rescheduled,
    FastClock,
}

impl SkipReason {
    fn describe(self) -> (Status, &'static str) {
        match self {
            Self::Disabled => (Status::Skipped, "the job is disabled"),
            Self::Overlap => (Status::Skipped, "the previous run was still in progress"),
            Self::Waiting => (Status::Skipped, WAITING_REASON),
            Self::NoParents => (Status::Skipped, "its parents had not run by the next slot"),
            Self::TooLate => (Status::Skipped, "it could not start within its limit"),
            Self::Unstarted => (Status::Missed, "no process was available to start it"),
            Self::Rescheduled => (Status::Missed, "the schedule was changed before it could start"),
            Self::FastClock => (Status::Missed, "the store's clock was wrong at the time"),
        }
    }
}

/// The state of a job whose `cursor` is at or before `now`.
#[derive(Clone, Copy, Debug)]
pub(super) struct DueState {
    pub(super) cursor: Timestamp,
    pub(super) now: Timestamp,
    pub(super) enabled: bool,
    pub(super) has_parents: bool,
    /// When the run in progress began. Only slots due during that run are skipped as overlaps.
    pub(super) running_since: Option<Timestamp>,
    /// The start of the period in which some scheduler has polled this job continuously.
    pub(super) watched_since: Timestamp,
    pub(super) catch_up: CatchUp,
    pub(super) wait: Wait,
    pub(super) start_within: Option<Duration>,
}

/// The slots from `first` up to and including `through`, which will not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gap {
    pub(crate) first: Timestamp,
    pub(crate) through: Timestamp,
    pub(crate) skip_reason: SkipReason,
}

pub(crate) struct GapSummary {
    pub(crate) first: Timestamp,
    pub(crate) last: Timestamp,
    pub(crate) slots: u64,
    pub(crate) reason: String,
}

impl DueState {
    /// Returns the slots that will not run, if any. The first slot after them runs next.
    pub(super) fn find_gap(&self, resolved_schedule: &ResolvedSchedule) -> Option<Gap> {
        let subtract_from_now =
            |span: Duration| self.now.checked_sub(span).unwrap_or(Timestamp::MIN);
        let catch_up_cutoff = || match self.catch_up {
            CatchUp::None => {
                self.find_cutoff(1, resolved_schedule).max(subtract_nanosecond(self.watched_since))
            }
            CatchUp::Latest => self.find_cutoff(1, resolved_schedule),
            CatchUp::All(limit) => {
                self.find_cutoff(limit.clamp(1, CatchUp::MAX_LIMIT), resolved_schedule)
            }
        };
        let (through, skip_reason) = if !self.enabled {
            (self.now, SkipReason::Disabled)
        } else if self.has_parents {
            (self.find_cutoff(1, resolved_schedule), SkipReason::NoParents)
        } else if self.running_since.is_some_and(|since| since <= self.cursor) {
            (subtract_from_now(self.wait.duration()).max(catch_up_cutoff()), SkipReason::Overlap)
        } else {
            let (missed, late_cutoff) =
                (catch_up_cutoff(), self.start_within.map_or(Timestamp::MIN, subtract_from_now));
            match missed >= self.cursor {
                true => (missed.max(late_cutoff), SkipReason::Unstarted),
                false => (late_cutoff, SkipReason::TooLate),
            }
        };
        let (first, end) = (self.cursor, through.min(self.now));
        (through >= first).then_some(Gap { first, through: end, skip_reason })
    }

    /// Returns the end of the interval that contains all due slots except the latest `count`.
    fn find_cutoff(&self, count: u32, resolved_schedule: &ResolvedSchedule) -> Timestamp {
        let mut through = self.now;
        if resolved_schedule.next_after(self.cursor).is_none_or(|second| second > self.now) {
            return subtract_nanosecond(self.cursor);
        }
        for _ in 0..count {
            match resolved_schedule.latest_at_or_before(through) {
                Some(slot) if slot > self.cursor => through = subtract_nanosecond(slot),
                _ => return subtract_nanosecond(self.cursor),
            }
        }
        through
    }
}

/// Returns the slots in `span` that have a row although the cursor has not passed them, as after a
/// manual run during scheduler downtime. [`Gap::build_rows`] needs them only for a long gap: in
/// a short gap, each row is checked by the unique index on the slot.
pub(super) async fn list_used_slots(
    store: &Store,
    job_scope: JobScope<'_>,
    resolved_schedule: &ResolvedSchedule,
    span: RangeInclusive<Timestamp>,
) -> Result<Vec<Timestamp>> {
    let (first, through) = span.into_inner();
    // Slots are whole seconds, so the first test avoids the count in most calls.
    let is_long = first + Duration::from_secs(MAX_GAP_ROWS) <= through
        && resolved_schedule.count_between(first, through) >= MAX_GAP_ROWS;
    if is_long { store.list_used_slots(job_scope, first, through).await } else { Ok(Vec::new()) }
}

impl Gap {
    /// Adjusts the gap of a job whose `waiting_slot` waits, or has just waited, for a condition or a
    /// permit. That slot keeps its turn, and the later ones were not missed but skipped.
    pub(super) fn apply_wait(self, waiting_slot: Option<Timestamp>) -> Option<Self> {
        match waiting_slot.filter(|_| self.skip_reason == SkipReason::Unstarted) {
            Some(slot) if slot == self.first => None,
            Some(_) => Some(Self { skip_reason: SkipReason::Waiting, ..self }),
            None => Some(self),
        }
    }

    pub(crate) fn count_slots(&self, resolved_schedule: &ResolvedSchedule) -> u64 {
        1 + resolved_schedule.count_between(self.first, self.through)
    }

    /// `slots` is the result of [`count_slots`](Self::count_slots).
    pub(crate) fn summarize(&self, resolved_schedule: &ResolvedSchedule, slots: u64) -> GapSummary {
        let (first, (_, reason)) = (self.first, self.skip_reason.describe());
        let last = resolved_schedule.latest_at_or_before(self.through).unwrap_or(first);
        let reason = match slots {
            1 => reason.to_owned(),
            _ => format!("{slots} slots, from {first} to {last}: {reason}"),
        };
        GapSummary { first, last, slots, reason }
    }

    pub(super) fn build_skip(
        &self,
        job_scope: JobScope<'_>,
        rows: Vec<SkippedSlots>,
        to: Option<Timestamp>,
    ) -> CursorSkip {
        let (job, scope) = (job_scope.job.to_owned(), job_scope.scope.to_owned());
        CursorSkip { job, scope, rows, from: self.first, to }
    }

    /// The gap as rows of history, none of which spans one of the [`list_used_slots`].
    pub(super) fn build_rows(
        &self,
        resolved_schedule: &ResolvedSchedule,
        settings: &Settings,
        used_slots: &[Timestamp],
    ) -> Result<Vec<SkippedSlots>> {
        let ends = used_slots.iter().map(|slot| subtract_nanosecond(*slot).min(self.through));
        let starts = used_slots.iter().map(|slot| resolved_schedule.next_after(*slot));
        let mut rows = Vec::new();
        for (first, through) in once(Some(self.first)).chain(starts).zip(ends.chain([self.through]))
        {
            if let Some(first) = first.filter(|first| *first <= through) {
                let part = Self { first, through, ..*self };
                rows.extend(part.build_contiguous_rows(resolved_schedule, settings)?);
            }
        }
        Ok(rows)
    }

    fn build_contiguous_rows(
        &self,
        resolved_schedule: &ResolvedSchedule,
        settings: &Settings,
    ) -> Result<Vec<SkippedSlots>> {
        let (status, reason) = self.skip_reason.describe();
        let row = |slot, slots, reason| {
            let date = settings.business_date(slot, resolved_schedule.zone())?;
            let key = settings.key.as_deref().map(|key| with_date(key, date));
            Ok(SkippedSlots { slot, slots, last: None, date, key, status, reason })
        };
        let count = self.count_slots(resolved_schedule);
        if count > MAX_GAP_ROWS {
            let GapSummary { last, reason, .. } = self.summarize(resolved_schedule, count);
            return Ok(vec![SkippedSlots { last: Some(last), ..row(self.first, count, reason)? }]);
        }
        let slots =
            std::iter::successors(Some(self.first), |slot| resolved_schedule.next_after(*slot));
        slots.take(count as usize).map(|slot| row(slot, 1, reason.to_owned())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Rule;
    use super::*;

    fn get_minute(n: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + n * 60).unwrap()
    }

    /// Slots 0 to 300 are due, and a scheduler has just started.
    fn build_downtime_state() -> DueState {
        let now = get_minute(300) + Duration::from_secs(20);
        DueState {
            cursor: get_minute(0),
            now,
            enabled: true,
            has_parents: false,
            running_since: None,
            watched_since: now,
            catch_up: CatchUp::Latest,
            wait: Wait::No,
            start_within: None,
        }
    }

    /// Returns the count of slots that do not run, and the reason.
    fn count_skipped(due_state: DueState) -> Option<(u64, SkipReason)> {
        let resolved_schedule = Rule::new("* * * * *").resolve("UTC").unwrap();
        let gap = due_state.find_gap(&resolved_schedule)?;
        let rows = gap.build_rows(&resolved_schedule, &Settings::default(), &[]).unwrap();
        Some((rows.iter().map(|row| row.slots).sum(), gap.skip_reason))
    }

    #[test]
    fn catch_up_policy_decides_which_slots_are_missed() {
        let missed = |cursor, catch_up| {
            count_skipped(DueState {
                cursor: get_minute(cursor),
                catch_up,
                ..build_downtime_state()
            })
            .map(|(count, _)| count)
        };
        assert_eq!(missed(0, CatchUp::None), Some(301));
        assert_eq!(missed(0, CatchUp::Latest), Some(300));
        assert_eq!(missed(0, CatchUp::All(100)), Some(201));
        assert_eq!(missed(200, CatchUp::All(100)), Some(1));
        assert_eq!(missed(201, CatchUp::All(100)), None);
        assert_eq!(missed(300, CatchUp::None), Some(1));
        assert_eq!(missed(300, CatchUp::Latest), None);
    }

    #[test]
    fn a_slot_that_only_waited_for_a_worker_is_not_downtime() {
        let queued_state = DueState {
            cursor: get_minute(300),
            watched_since: get_minute(0),
            catch_up: CatchUp::None,
            ..build_downtime_state()
        };
        assert_eq!(count_skipped(queued_state), None);
        let limit = Some(Duration::from_secs(10));
        assert_eq!(
            count_skipped(DueState { start_within: limit, ..queued_state }),
            Some((1, SkipReason::TooLate))
        );
    }

    #[test]
    fn a_slot_due_during_a_run_is_skipped_after_the_wait_timeout() {
        let build_overlap_state = |cursor, wait| DueState {
            cursor: get_minute(cursor),
            running_since: Some(get_minute(290)),
            wait,
            ..build_downtime_state()
        };
        let overlap = |count| Some((count, SkipReason::Overlap));
        assert_eq!(count_skipped(build_overlap_state(300, Wait::No)), overlap(1));
        let timeout = |seconds| Wait::For(Duration::from_secs(seconds));
        assert_eq!(count_skipped(build_overlap_state(300, timeout(19))), overlap(1));
        assert_eq!(count_skipped(build_overlap_state(300, timeout(21))), None);
        assert_eq!(count_skipped(build_overlap_state(298, Wait::Forever)), overlap(2));
        let catching_up =
            DueState { catch_up: CatchUp::All(100), ..build_overlap_state(280, Wait::No) };
        assert_eq!(count_skipped(catching_up), None);
    }
}
