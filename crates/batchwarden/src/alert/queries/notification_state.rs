//! Queries for each receiver's notification state.

use std::time::Duration;

use jiff::Timestamp;

use crate::alert::notification_state::{
    MAX_CLEARED_ALERT_AGE, NotificationState, SentNotification,
};
use crate::alert::{Event, Receiver};
use crate::db::{Statement, Store, sql};
use crate::{Error, ErrorKind, Result};

/// How long delivery of a message is retried.
pub(super) const DELIVERY_TTL: Duration = Duration::from_hours(24);

/// Retention of abandoned messages.
const MESSAGE_RETENTION: Duration = Duration::from_hours(7 * 24);

/// Retention of a receiver that no monitor uses.
const RECEIVER_RETENTION: Duration = Duration::from_hours(35 * 24);

/// The maximum number of outbox messages per receiver. The oldest are deleted first.
const MAX_OUTBOX_MESSAGES: u32 = 20_000;

impl Store {
    pub(crate) async fn read_notification_state(
        &self,
        receiver: &str,
    ) -> Result<NotificationState> {
        let version_query =
            sql!("select turn, created_at from batchwarden.receiver where receiver = $1", receiver);
        let (version, since) = match self.fetch_optional(version_query.clone()).await? {
            Some(row) => row,
            None => {
                self.write(build_receiver_upsert(receiver)).await?;
                self.fetch_one(version_query).await?
            }
        };
        let query =
            "select alert_key, mark, told_at, event from batchwarden.told where receiver = $1";
        let rows: Vec<(String, i64, Timestamp, String)> = self.fetch(sql!(query, receiver)).await?;
        let sent = rows.into_iter().map(|(key, mark, at, event)| {
            Ok((key, SentNotification { mark, at, event: decode_event(&event)? }))
        });
        let sent = sent.collect::<Result<_>>()?;
        Ok(NotificationState { version, since, sent, pending_events: Vec::new() })
    }

    /// Enqueues the pending events. Returns false if another monitor wrote after `state` was read.
    pub(crate) async fn write_pending_events(
        &self,
        receiver: &str,
        state: &NotificationState,
    ) -> Result<bool> {
        const IF_VERSION_MATCHES: &str =
            "from batchwarden.receiver where receiver = $1 and turn = $2";
        let version = fastrand::i64(..);
        let mut statements = vec![sql!(
            "update batchwarden.receiver set turn = $2 where receiver = $1 and turn = $3",
            receiver,
            version,
            state.version
        )];
        for (key, SentNotification { mark, at, event }) in &state.pending_events {
            let (json, cleared) =
                (serde_json::json!(event).to_string(), matches!(event, Event::Cleared(_)));
            statements.push(sql!(
                format!(
                    "insert into batchwarden.told (receiver, alert_key, mark, cleared, told_at, event)
                     select $1, $3, $4, $5, $6, $7 {IF_VERSION_MATCHES}
                     on conflict (receiver, alert_key) do update set mark = $4, cleared = $5, told_at = $6, event = $7"
                ),
                receiver, version, key, mark, cleared, at, json
            ));
            statements.push(sql!(
                format!(
                    "insert into batchwarden.outbox (receiver, title, event, created_at, expires_at)
                     select $1, $3, $4, $5, batchwarden.plus($5, $6) {IF_VERSION_MATCHES}"
                ),
                receiver,
                version,
                event.title(),
                json,
                at,
                DELIVERY_TTL
            ));
        }
        statements.push(sql!(
            "delete from batchwarden.outbox where receiver = $1 and message_id <= (
                 select message_id from batchwarden.outbox where receiver = $1
                 order by message_id desc limit 1 offset $2)",
            receiver,
            MAX_OUTBOX_MESSAGES
        ));
        Ok(self.execute_transaction(statements).await?[0].changed > 0)
    }

    /// Updates `seen_at` and deletes expired rows. Separate commits prevent deadlocks of monitors.
    pub(crate) async fn prune_outbox(&self, receivers: &[Receiver]) -> Result<()> {
        let build_expiry_statement = |statement: &'static str, age: Duration| {
            let text = format!("{statement} < batchwarden.plus(batchwarden.now(), $1)");
            sql!(text, -age.as_secs_f64())
        };
        let cleanup_statements = [
            build_expiry_statement(
                "update batchwarden.outbox set given_up_at = batchwarden.now(), error = coalesce(error, 'nobody tried to send it')
                 where given_up_at is null and expires_at",
                Duration::ZERO,
            ),
            build_expiry_statement("delete from batchwarden.outbox where given_up_at", MESSAGE_RETENTION),
            build_expiry_statement("delete from batchwarden.told where cleared and told_at", MAX_CLEARED_ALERT_AGE * 2),
            build_expiry_statement("delete from batchwarden.receiver where seen_at", RECEIVER_RETENTION),
        ];
        let upserts: Vec<_> =
            receivers.iter().map(|receiver| build_receiver_upsert(&receiver.name)).collect();
        for statement in upserts.into_iter().chain(cleanup_statements) {
            self.write(statement).await?;
        }
        Ok(())
    }
}

pub(super) fn build_receiver_upsert(receiver: &str) -> Statement {
    sql!(
        "insert into batchwarden.receiver (receiver, created_at, seen_at, not_before, posted_at)
         values ($1, batchwarden.now(), batchwarden.now(), batchwarden.now(), batchwarden.now())
         on conflict (receiver) do update set seen_at = batchwarden.now()",
        receiver
    )
}

pub(super) fn decode_event(event: &str) -> Result<Event> {
    serde_json::from_str(event).map_err(|error| {
        Error::new(ErrorKind::Store, format!("cannot decode the stored `event` JSON: {error}"))
    })
}
