//! `@reboot` jobs, which have one slot for each boot of each host.
//!
//! The first process that sees a new boot id points the host's cursor at the current second. From
//! then on it is an ordinary slot. Its time is stored, because the kernel's boot time moves with
//! every correction of the clock.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::due::{Gap, SkipReason};
use super::queries::JobScope;
use super::{CatchUp, Rule, ScheduledJob};
use crate::{Error, Result, Warden, lock::Wait, run::Settings};

const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";
const BOOT_ID_VARIABLE: &str = "BATCHWARDEN_BOOT_ID";

/// A previous slot that is further in the future than this came from a wrong clock.
const MAX_SLOT_LEAD: SignedDuration = SignedDuration::from_mins(1);

impl ScheduledJob {
    pub(super) fn is_reboot(&self) -> bool {
        self.rule.as_ref().is_some_and(Rule::is_reboot)
    }

    pub(super) fn is_per_host(&self) -> bool {
        self.settings.per_host || self.is_reboot()
    }

    /// A boot's slot always precedes the scheduler's start, so it must be caught up. It waits for
    /// the lock, which a run from before the boot may hold until its lease expires.
    pub(super) fn apply_reboot_settings(&mut self) {
        if self.is_reboot() {
            (self.settings.per_host, self.catch_up) = (true, CatchUp::Latest);
            if self.settings.wait == Wait::No {
                self.settings.wait = Wait::Forever;
            }
        }
    }
}

/// Returns the slot of `job` for this host's current boot, and creates it if the boot is new.
pub(super) async fn register_boot(
    warden: &Warden,
    job: &str,
    settings: &Settings,
    rule: &Rule,
    zone: &str,
    now: Timestamp,
) -> Result<Timestamp> {
    let (store, boot_id) = (&warden.store, read_boot_id()?);
    let job_scope = JobScope { job, scope: warden.host() };
    let mut slot = Timestamp::from_second(now.as_second()).unwrap_or(now);
    if let Some(previous) = store.get_host_boot(job_scope).await? {
        let previous_slot = previous.scheduled_at;
        if previous.boot_id == boot_id {
            return Ok(previous_slot);
        }
        if previous.is_pending {
            let skip_reason = SkipReason::Unstarted;
            let gap = Gap { first: previous_slot, through: previous_slot, skip_reason };
            let rows = gap.build_rows(&rule.resolve(zone)?, settings, &[])?;
            store.skip_slots(warden.host(), &[gap.build_skip(job_scope, rows, None)]).await?;
        }
        if (slot..slot + MAX_SLOT_LEAD).contains(&previous_slot) {
            slot = previous_slot + Duration::from_secs(1);
        }
    }
    store.record_host_boot(job_scope, &boot_id, slot, &rule.to_stored(zone)).await
}

fn read_boot_id() -> Result<String> {
    if let Some(boot_id) = std::env::var_os(BOOT_ID_VARIABLE).filter(|value| !value.is_empty()) {
        return Ok(boot_id.to_string_lossy().into_owned());
    }
    let boot_id = std::fs::read_to_string(BOOT_ID_PATH).map_err(|error| {
        Error::invalid(format!(
            "`@reboot` cannot read {BOOT_ID_PATH}: {error}; set {BOOT_ID_VARIABLE} to a value that changes at each boot"
        ))
    })?;
    Ok(boot_id.trim().to_owned())
}
