//! Mutes and acknowledgements.

use std::time::Duration;

use jiff::Timestamp;

use crate::Result;
use crate::alert::{Alert, rule_inputs::Acknowledgement};
use crate::db::{Store, sql};

impl Store {
    /// Returns the expiry time, or `None` if `job` does not exist.
    pub(crate) async fn mute(&self, job: &str, duration: Duration) -> Result<Option<Timestamp>> {
        let update =
            "update batchwarden.job set muted_until = batchwarden.plus(batchwarden.now(), $2)
             where job_name = $1 returning muted_until";
        self.write(sql!(update, job, duration)).await?.first()
    }

    /// `muted_until` stays set, so a monitor sees a mute that ended after its last notification.
    pub(crate) async fn unmute(&self, job: &str) -> Result<bool> {
        let update = "update batchwarden.job set muted_until = batchwarden.now()
             where job_name = $1 and muted_until > batchwarden.now()";
        Ok(self.write(sql!(update, job)).await?.changed > 0)
    }

    pub(crate) async fn list_acknowledgements(&self) -> Result<Vec<Acknowledgement>> {
        self.fetch(sql!(
            "select alert_key, mark, acknowledged_at, note from batchwarden.acknowledgement"
        ))
        .await
    }

    pub(crate) async fn acknowledge(&self, alerts: &[Alert]) -> Result<()> {
        let statements = alerts.iter().map(|alert| {
            sql!(
                "insert into batchwarden.acknowledgement (alert_key, mark, acknowledged_at, note) values ($1, $2, $3, $4)
                 on conflict (alert_key) do update set mark = $2, acknowledged_at = $3, note = $4",
                alert.key(), alert.mark(), alert.acknowledged_at, alert.acknowledged_note
            )
        });
        self.execute_transaction(statements.collect()).await.map(drop)
    }

    /// Skips any acknowledgement that was renewed after it was read.
    pub(crate) async fn delete_acknowledgements(
        &self,
        obsolete: Vec<Acknowledgement>,
    ) -> Result<()> {
        let statements = obsolete.iter().map(|acknowledgement| {
            sql!(
                "delete from batchwarden.acknowledgement where alert_key = $1 and acknowledged_at = $2",
                acknowledgement.alert_key, acknowledgement.acknowledged_at
            )
        });
        self.execute_transaction(statements.collect()).await.map(drop)
    }
}
