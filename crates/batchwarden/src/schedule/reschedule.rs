//! Changes a job's schedule without losing the slots that were due under the old one.

use jiff::Timestamp;

use super::due::{Gap, SkipReason, list_used_slots};
use super::queries::timings::{JobUpdate, StoredJob, Timing};
use super::{ResolvedSchedule, queries::JobScope, rule::subtract_nanosecond};
use crate::{Result, db::Store, run::Settings};

pub(super) struct Reschedule<'a> {
    pub(super) settings: &'a Settings,
    pub(super) timing: Timing,
    pub(super) resolved_schedule: Option<&'a ResolvedSchedule>,
    pub(super) stored: Option<&'a StoredJob>,
    pub(super) now: Timestamp,
}

impl Reschedule<'_> {
    /// A new job gets no backfill. An overdue job follows its new schedule from its old cursor, and
    /// the slots due before the new schedule's first slot are recorded in the history.
    pub(super) async fn add_to_update(
        self,
        update: &mut JobUpdate<'_>,
        store: &Store,
    ) -> Result<()> {
        let job = update.job;
        let cursor = self.stored.and_then(|job| job.next_run_at);
        let since = cursor.map_or(self.now, |cursor| subtract_nanosecond(cursor).min(self.now));
        let first = self
            .resolved_schedule
            .and_then(|resolved_schedule| resolved_schedule.next_after(since));
        let through = first.map_or(self.now, |first| subtract_nanosecond(first).min(self.now));
        if let Some((stored, cursor)) = self.stored.zip(cursor)
            && cursor <= through
            && stored.slots_digest.as_ref() != Some(&self.timing.slots_digest)
            && let Some(Timing { rule: Some(rule), per_host, .. }) = store.get_timing(job).await?
            // An invalid stored rule must not prevent its own replacement.
            && let Ok(old_timetable) = ResolvedSchedule::from_stored(&rule)
        {
            let cursors = match per_host {
                true => store.list_host_cursors(job).await?,
                false => vec![(String::new(), cursor)],
            };
            let skip_reason =
                if stored.enabled { SkipReason::Rescheduled } else { SkipReason::Disabled };
            for (scope, cursor) in cursors.into_iter().filter(|(_, cursor)| *cursor <= through) {
                let job_scope = JobScope { job, scope: &scope };
                let used_slots =
                    list_used_slots(store, job_scope, &old_timetable, cursor..=through).await?;
                let gap = Gap { first: cursor, through, skip_reason };
                let rows = gap.build_rows(&old_timetable, self.settings, &used_slots)?;
                update.skips.push(gap.build_skip(job_scope, rows, first));
            }
        }
        update.timing = Some((self.timing, first));
        Ok(())
    }
}
