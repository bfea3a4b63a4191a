//! Operator actions: muting and acknowledging alerts, and managing the outbox.

use std::time::Duration;

use jiff::Timestamp;

use super::{Alert, Alerts, SubjectType, Undelivered};
use crate::internal::api_name::{CHECK, SUBJECT_TYPE};
use crate::{Error, ErrorKind, Result, Warden, duration};

const MAX_NOTE_BYTES: usize = 1000;

impl Warden {
    /// Suppresses the notifications of `job` for `duration`, and returns the expiry time. Alerts
    /// still open then are sent. Redefining the job does not end the mute.
    pub async fn mute(&self, job: &str, duration: Duration) -> Result<Timestamp> {
        match self.store.mute(job, duration.min(duration::MAX)).await? {
            Some(until) => Ok(until),
            None => Err(self.build_job_not_found_error(job).await),
        }
    }

    /// Unmutes `job`. Returns false if it was not muted.
    pub async fn unmute(&self, job: &str) -> Result<bool> {
        self.history().get_job(job).await?;
        self.store.unmute(job).await
    }

    /// Acknowledges and returns the open alerts of the job or queue `name`. They stay open without
    /// further reminders; a later incident opens a new alert.
    ///
    /// Fails if several subject types have alerts under `name`; use [`Alerts::acknowledge_subject`].
    pub async fn acknowledge(&self, name: &str, note: Option<&str>) -> Result<Vec<Alert>> {
        self.acknowledge_matching(None, name, note).await
    }

    async fn acknowledge_matching(
        &self,
        subject_type: Option<SubjectType>,
        name: &str,
        note: Option<&str>,
    ) -> Result<Vec<Alert>> {
        if let Some(size) = note.map(str::len).filter(|size| *size > MAX_NOTE_BYTES) {
            return Err(Error::invalid(format!("note has {size} bytes, max {MAX_NOTE_BYTES}")));
        }
        let mut alerts = self.alerts().check_subject(name).await?;
        alerts.retain(|alert| {
            subject_type.is_none_or(|expected| expected == alert.kind.get_subject_type())
        });
        let mut types = alerts.iter().map(|alert| alert.kind.get_subject_type());
        let Some(first) = types.next() else {
            let prefix = subject_type.map_or_default(|subject_type| format!("the {subject_type} "));
            let message = format!("{prefix}{name:?} has no open alert; {CHECK} lists them");
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        if let Some(second) = types.find(|other| *other != first) {
            return Err(Error::invalid(format!(
                "a {first} and a {second} named {name:?} both have open alerts; choose one with {} or {}",
                SUBJECT_TYPE.with_argument(first),
                SUBJECT_TYPE.with_argument(second)
            )));
        }
        let now = self.now().await?;
        for alert in &mut alerts {
            alert.acknowledged_at = Some(now);
            alert.acknowledged_note = note.map(str::to_owned);
        }
        self.store.acknowledge(&alerts).await?;
        Ok(alerts)
    }

    /// Lists the pending and abandoned messages in the outbox, newest first.
    pub async fn undelivered(&self) -> Result<Vec<Undelivered>> {
        self.store.undelivered().await
    }
}

impl Alerts<'_> {
    /// Like [`Warden::acknowledge`], for the alerts of one `subject_type` only.
    pub async fn acknowledge_subject(
        &self,
        subject_type: SubjectType,
        name: &str,
        note: Option<&str>,
    ) -> Result<Vec<Alert>> {
        self.warden.acknowledge_matching(Some(subject_type), name, note).await
    }

    /// Schedules every undelivered message for an immediate retry, and returns their count.
    pub async fn resend_undelivered(&self) -> Result<u64> {
        self.warden.store.resend().await
    }

    /// Deletes every undelivered message, and returns their count.
    pub async fn discard_undelivered(&self) -> Result<u64> {
        self.warden.store.discard_undelivered().await
    }
}
