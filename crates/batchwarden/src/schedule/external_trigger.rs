//! Slot assignment for externally triggered jobs, such as those started by cron on several hosts.

use jiff::{SignedDuration, Timestamp};

use super::boot::register_boot;
use super::due::{Gap, SkipReason, list_used_slots};
use super::queries::timings::{JobUpdate, StoredJob, Timing};
use super::reschedule::Reschedule;
use super::rewind::rewind_cursor;
use super::rule::subtract_nanosecond;
use super::{
    ResolvedSchedule, Rule, digest::build_timing, job_set::ZoneResolver, queries::JobScope,
};
use crate::internal::{api_name::NEXT_SLOTS, format_duration};
use crate::run::{Definition, Job, TriggerUpdate};
use crate::{Error, Result, lock::LockName};

/// How long before a slot a call is still assigned to it.
pub(super) const EARLY_TOLERANCE: SignedDuration = SignedDuration::from_secs(5);

impl Job {
    /// Assigns the run to the slot of `rule` that matches this host's clock, so that it runs once
    /// however many hosts call. Earlier slots that had no call are recorded as missed. For
    /// `@reboot`, the job is per-host and the slot is that of this host's current boot.
    ///
    /// Call this after the job's other settings.
    pub async fn on_schedule(mut self, rule: impl Into<Rule>) -> Result<Self> {
        let (rule, warden) = (rule.into(), self.warden.clone());
        LockName::new(&self.name).map_err(|error| error.context("invalid job name"))?;
        self.settings.check()?;
        self.settings.per_host |= rule.is_reboot();
        let expression = rule.expression().to_owned();
        let rule = rule.resolve_hashed_fields(&self.name)?;
        let (store, host) = (&warden.store, warden.host());
        let read_job = || store.get_stored_job(host, &self.name);
        let mut stored = read_job().await?;
        let mut zones = ZoneResolver::default();
        let zone = zones.resolve_name(&self.definition, &self.settings, stored.as_ref())?;
        let resolved_schedule = rule.resolve(&zone)?;
        let (before, now, after) = (Timestamp::now(), warden.now().await?, Timestamp::now());
        // Clocks that differ by less than the round trip count as equal.
        let call_time = select_call_time(&resolved_schedule, now, now.max(before).min(after));
        let slot = assign_slot(&resolved_schedule, call_time);
        if slot.is_none() && !rule.is_reboot() {
            return Err(Error::invalid(format!(
                "the schedule has had no slot yet; {NEXT_SLOTS} shows when it begins"
            )));
        }
        let timing = build_timing(None, Some(rule.to_stored(&zone)), &self.settings, "");

        // If a scheduler defined the job, only the scheduler maintains its cursor.
        let owns_cursor = stored.as_ref().is_none_or(|job| job.origin.is_none());
        let is_current = stored.as_ref().is_some_and(|job| {
            job.digest.as_ref() == Some(&timing.digest) && job.has_host_cursor == timing.per_host
        });
        let is_on_time = slot.is_some_and(|slot| call_time <= slot + Definition::GRACE);
        let is_adopted = !owns_cursor
            || stored.as_ref().is_none_or(|job| may_reschedule(job, &timing, is_on_time, now));
        if is_adopted {
            self.definition.schedule = Some(expression);
        } else {
            tracing::info!(
                "the stored schedule is retained until a call is on time for the new schedule"
            );
        }
        if owns_cursor && is_adopted && !is_current {
            let mut definition = None;
            if stored.as_ref().is_none_or(|job| job.retired) {
                let preflight = store.read_preflight_state(&self.name).await?;
                definition = self.resolve_definition(&preflight, resolved_schedule.zone()).0;
            }
            let mut update = JobUpdate {
                job: &self.name,
                definition: definition.as_ref(),
                host_cursor: timing.per_host.then(|| resolved_schedule.next_after(now)),
                ..JobUpdate::default()
            };
            let reschedule = Reschedule {
                settings: &self.settings,
                timing: timing.clone(),
                resolved_schedule: Some(&resolved_schedule),
                stored: stored.as_ref(),
                now,
            };
            reschedule.add_to_update(&mut update, store).await?;
            store.update_jobs(host, &[update]).await?;
            stored = read_job().await?;
        }

        let Some(slot) = slot else {
            let slot =
                register_boot(&warden, &self.name, &self.settings, &rule, &zone, now).await?;
            self.trigger_context.updates =
                vec![TriggerUpdate::AdvanceCursor { from: slot, to: None }];
            return Ok(self.slot(slot));
        };
        let job_scope =
            JobScope { job: &self.name, scope: if timing.per_host { host } else { "" } };
        let has_same_slots =
            |job: &StoredJob| job.slots_digest.as_ref() == Some(&timing.slots_digest);
        // A concurrent call may advance the cursor first, by fewer slots. The run must not begin
        // ahead of the cursor, where a gap that is being written could count its slot again.
        while let Some(job) = stored.filter(has_same_slots) {
            let cursor = if timing.per_host { job.host_cursor } else { job.next_run_at };
            let Some(first) = cursor.filter(|cursor| owns_cursor && *cursor < slot) else {
                if owns_cursor {
                    // A host with a fast clock may have run the next slot, which is no regression.
                    let horizon = resolved_schedule.next_after(now).unwrap_or(now).max(call_time);
                    rewind_cursor(store, job_scope, &resolved_schedule, cursor, slot, horizon)
                        .await?;
                }
                let to = resolved_schedule.next_after(slot);
                self.trigger_context.updates =
                    vec![TriggerUpdate::AdvanceCursor { from: slot, to }];
                break;
            };
            let gap = Gap {
                first,
                through: subtract_nanosecond(slot),
                skip_reason: SkipReason::Unstarted,
            };
            let used =
                list_used_slots(store, job_scope, &resolved_schedule, first..=gap.through).await?;
            let rows = gap.build_rows(&resolved_schedule, &self.settings, &used)?;
            store.skip_slots(host, &[gap.build_skip(job_scope, rows, Some(slot))]).await?;
            stored = read_job().await?;
        }
        Ok(self.slot(slot))
    }
}

/// Whether a call's `timing` may replace the stored one. A manual call with other flags must not
/// move the job's cursor, so the call must be on time, or the stored slots must be overdue.
fn may_reschedule(stored: &StoredJob, timing: &Timing, is_on_time: bool, now: Timestamp) -> bool {
    stored.digest.as_ref().is_none_or(|digest| *digest == timing.digest)
        || stored.next_run_at.is_none_or(|cursor| cursor + Definition::GRACE < now)
        || is_on_time
}

/// Returns `host_time`, which cron follows, unless the clock skew reaches the schedule's interval.
/// That host would consume slots out of order, so `store_time` is returned instead.
fn select_call_time(
    resolved_schedule: &ResolvedSchedule,
    store_time: Timestamp,
    host_time: Timestamp,
) -> Timestamp {
    let skew = host_time.duration_since(store_time).abs();
    let exceeds_interval = |time| {
        let bounds =
            resolved_schedule.latest_at_or_before(time).zip(resolved_schedule.next_after(time));
        bounds.is_some_and(|(latest, next)| skew >= next.duration_since(latest))
    };
    if skew.is_zero() || !(exceeds_interval(store_time) && exceeds_interval(host_time)) {
        return host_time;
    }
    tracing::warn!(
        "this host's clock differs from the store's by {}, which exceeds the schedule's interval, \
         so the store's clock decides the slot; synchronize the clocks",
        format_duration(skew.unsigned_abs())
    );
    store_time
}

/// Returns the latest slot at `now`, or the next slot if it is nearer and within `EARLY_TOLERANCE`.
fn assign_slot(resolved_schedule: &ResolvedSchedule, now: Timestamp) -> Option<Timestamp> {
    let latest = resolved_schedule.latest_at_or_before(now);
    let tolerance =
        latest.map_or(EARLY_TOLERANCE, |slot| now.duration_since(slot).min(EARLY_TOLERANCE));
    resolved_schedule
        .next_after(now)
        .filter(|next| next.duration_since(now) <= tolerance)
        .or(latest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_assigned_to_its_intended_slot() {
        let slot = |rule: &str, time: &str| {
            let now = format!("2027-03-{time}Z").parse().unwrap();
            assign_slot(&Rule::new(rule).resolve("UTC").unwrap(), now)
                .unwrap()
                .strftime("%dT%T")
                .to_string()
        };
        assert_eq!(slot("0 2 * * *", "02T01:59:58"), "02T02:00:00");
        assert_eq!(slot("0 2 * * *", "02T02:00:20"), "02T02:00:00");
        assert_eq!(slot("0 2 * * *", "02T15:00:00"), "02T02:00:00");
        assert_eq!(slot("0 2 * * *", "02T01:59:50"), "01T02:00:00");
        assert_eq!(slot("every 2s", "02T02:00:00.3"), "02T02:00:00");
    }

    #[test]
    fn the_hosts_clock_decides_unless_the_skew_exceeds_the_interval() {
        let host_time: Timestamp = "2027-03-02T02:00:00.2Z".parse().unwrap();
        for (rule, seconds_ahead, uses_host_clock) in [
            ("0 2 * * *", 7, true),
            ("0 2 * * *", 3_600, true),
            ("0 2 * * *", 365 * 86_400, false),
            ("0,1 2 * * *", 180, true),
            ("* * * * *", 40, true),
            ("* * * * *", -57, true),
            ("* * * * *", 180, false),
            ("* * * * *", -180, false),
        ] {
            let resolved_schedule = Rule::new(rule).resolve("UTC").unwrap();
            let store_time = host_time - SignedDuration::from_secs(seconds_ahead);
            let expected = if uses_host_clock { host_time } else { store_time };
            let actual = select_call_time(&resolved_schedule, store_time, host_time);
            assert_eq!(actual, expected, "{rule}, {seconds_ahead}s ahead");
        }
    }
}
