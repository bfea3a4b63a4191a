//! Recovery of schedules after the store's clock has been set back.
//!
//! A fast clock moves cursors into the future and records the slots in between as missed or
//! skipped. Those slots become due again. A slot that ran keeps its row, so it does not run again.

use std::collections::HashSet;

use jiff::Timestamp;

use super::due::{Gap, SkipReason};
use super::queries::{JobScope, SchedulerId, rewind::Rewind};
use super::rule::{TimetableCache, subtract_nanosecond};
use super::{ResolvedSchedule, external_trigger::EARLY_TOLERANCE};
use crate::{Result, db::Store};

/// Tracks which of a scheduler's job sets may have cursors ahead of the clock.
#[derive(Default)]
pub(super) struct Rewinder {
    clock_moved_back: bool,
    /// The origins of the job sets that are known to have no such cursor.
    checked_origins: HashSet<String>,
}

impl Rewinder {
    pub(super) fn record_clock_regression(&mut self) {
        *self = Self { clock_moved_back: true, checked_origins: HashSet::new() };
    }

    /// Moves the scheduler's cursors back to their jobs' next slots. A cursor that a worker or a
    /// user is concurrently changing is left for the next call.
    pub(super) async fn rewind_cursors(
        &mut self,
        store: &Store,
        id: SchedulerId<'_>,
        timetables: &mut TimetableCache,
        now: Timestamp,
    ) -> Result<()> {
        if self.checked_origins.contains(id.origin) {
            return Ok(());
        }
        let mut is_complete = true;
        if self.clock_moved_back || store.has_future_dates().await? {
            for cursor in store.list_scheduler_cursors(id).await? {
                // An invalid rule is reported when its job is due.
                let Ok(resolved_schedule) = timetables.get(&cursor.rule) else { continue };
                let Some(next) = resolved_schedule.next_after(now) else { continue };
                let job_scope = JobScope { job: &cursor.job_name, scope: &cursor.scope };
                is_complete &= cursor.is_unlocked
                    && rewind_cursor(
                        store,
                        job_scope,
                        &resolved_schedule,
                        cursor.next_run_at,
                        next,
                        now,
                    )
                    .await?;
            }
        }
        self.checked_origins.extend(is_complete.then(|| id.origin.to_owned()));
        Ok(())
    }
}

/// Moves `cursor` back to `to` if it has passed a slot more than `2 * EARLY_TOLERANCE` after `now`.
/// Returns false if `cursor` or `now` has become stale.
pub(super) async fn rewind_cursor(
    store: &Store,
    job_scope: JobScope<'_>,
    resolved_schedule: &ResolvedSchedule,
    cursor: Option<Timestamp>,
    to: Timestamp,
    now: Timestamp,
) -> Result<bool> {
    let is_passed = |slot: &Timestamp| cursor.is_none_or(|cursor| cursor > *slot);
    let Some(passed_slot) =
        resolved_schedule.next_after(now + 2 * EARLY_TOLERANCE).filter(is_passed)
    else {
        return Ok(true);
    };
    let shortened = store.find_premature_gap(job_scope, to).await?.map(|first| {
        let gap =
            Gap { first, through: subtract_nanosecond(to), skip_reason: SkipReason::FastClock };
        gap.summarize(resolved_schedule, gap.count_slots(resolved_schedule))
    });
    let rewind =
        Rewind { job_scope, from: cursor, to, before: passed_slot - EARLY_TOLERANCE, shortened };
    let has_moved = store.rewind(rewind).await?;
    if has_moved {
        let job = job_scope.job;
        tracing::warn!("the store's clock was set back; the job {job} resumes at {to}");
    }
    Ok(has_moved)
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use jiff::SignedDuration;

    use super::super::Rule;
    use super::*;
    use crate::run::{Outcome, Status};
    use crate::{Warden, db::sql};

    const DAY: SignedDuration = SignedDuration::from_hours(24);

    #[tokio::test]
    async fn a_delayed_call_moves_no_cursor_and_finds_its_slot_used_by_a_long_gap() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("state.db").into_string().unwrap();
        let warden = Warden::connect(&file).await.unwrap();
        let (store, rule) = (&warden.store, Rule::new("every 1d"));
        let resolved_schedule = rule.resolve("UTC").unwrap();
        let call = async || warden.job("night").on_schedule(rule.clone()).await.unwrap();
        let today = call().await.slot.unwrap();
        let update = sql!("update batchwarden.job set next_run_at = $1", today - 30 * DAY);
        store.write(update).await.unwrap();
        let job = call().await;
        let call_slot = job.slot.unwrap();
        let _ = job.run(async |_| Ok(())).await.unwrap();
        let cursor = async || store.job("night").await.unwrap().unwrap().next_run_at;
        let tomorrow = cursor().await;

        for slot in [today - 15 * DAY, today - 2 * DAY] {
            let job_scope = JobScope { job: "night", scope: "" };
            assert!(
                !rewind_cursor(store, job_scope, &resolved_schedule, tomorrow, slot, slot)
                    .await
                    .unwrap()
            );
            assert_eq!(cursor().await, tomorrow);
            let outcome = warden.job("night").slot(slot).run(async |_| Ok(())).await.unwrap();
            std::assert_matches!(outcome, Outcome::SlotTaken { status: Status::Missed, .. });
        }
        let history = sql!("select status, slots from batchwarden.run order by scheduled_at");
        let history: Vec<(Status, i64)> = store.fetch(history).await.unwrap();
        let days = call_slot.duration_since(today - 30 * DAY).as_hours() / 24;
        assert_eq!(history, [(Status::Missed, days), (Status::Success, 1)]);
    }
}
