//! Queries for undelivered messages.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;

use super::notification_state::{DELIVERY_TTL, build_receiver_upsert, decode_event};
use crate::Result;
use crate::alert::{Delivery, Message, RateLimitState, Undelivered, rule_inputs::OutboxBacklog};
use crate::db::{Statement, Store, sql};

/// The ids of a post's messages, its result, and the result for each receiver name that keeps a copy.
type DeliveryRecord<'a> = (RangeInclusive<i64>, &'a Delivery, &'a [(String, Delivery)]);

const IN_DELIVERED_RANGE: &str =
    "receiver = $1 and message_id between $2 and $3 and given_up_at is null";

impl Store {
    /// Returns the delay until the next delivery to `receiver`, or `None` if nothing is pending.
    pub(crate) async fn get_delivery_delay(&self, receiver: &str) -> Result<Option<Duration>> {
        let query = "select batchwarden.now(), not_before from batchwarden.receiver where receiver = $1
             and exists (select 1 from batchwarden.outbox where receiver = $1 and given_up_at is null)";
        let row = self.fetch_optional(sql!(query, receiver)).await?;
        Ok(row.map(|(now, not_before)| get_duration_between(now, not_before)))
    }

    /// Claims a free `receiver` for `lease`. Returns its rate limit state and last delivery's age.
    pub(crate) async fn claim_receiver(
        &self,
        receiver: &str,
        claim: i64,
        lease: Duration,
    ) -> Result<Option<(RateLimitState, Duration)>> {
        let update = "update batchwarden.receiver set claim = $2, not_before = batchwarden.plus(batchwarden.now(), $3)
             where receiver = $1 and not_before <= batchwarden.now()
             returning heat, failures, posted_at, batchwarden.now()";
        let claimed = self.write(sql!(update, receiver, claim, lease)).await?.first()?;
        Ok(claimed.map(|(heat, failures, posted_at, now)| {
            (RateLimitState { heat, failures }, get_duration_between(posted_at, now))
        }))
    }

    /// Extends `claim` to `lease` from now, if it still holds the receiver.
    pub(crate) async fn renew_receiver_claim(
        &self,
        receiver: &str,
        claim: i64,
        lease: Duration,
    ) -> Result<()> {
        let update =
            "update batchwarden.receiver set not_before = batchwarden.plus(batchwarden.now(), $3)
             where receiver = $1 and claim = $2";
        self.write(sql!(update, receiver, claim, lease)).await.map(drop)
    }

    pub(crate) async fn list_pending_messages(
        &self,
        receiver: &str,
        limit: u32,
    ) -> Result<Vec<Message>> {
        let query = "select message_id, created_at, event from batchwarden.outbox
                 where receiver = $1 and given_up_at is null order by message_id limit $2";
        let rows: Vec<(i64, Timestamp, String)> = self.fetch(sql!(query, receiver, limit)).await?;
        let message = |(message_id, created_at, event): (_, _, String)| {
            Ok(Message { message_id, created_at, event: decode_event(&event)?, output: None })
        };
        rows.into_iter().map(message).collect()
    }

    /// Releases the claim, delays the next delivery by `delay`, and records the delivery result.
    pub(crate) async fn release_receiver(
        &self,
        receiver: &str,
        claim: i64,
        rate_limit: RateLimitState,
        delay: Duration,
        record: Option<DeliveryRecord<'_>>,
    ) -> Result<()> {
        let mut statements = vec![sql!(
            "update batchwarden.receiver set claim = null, heat = $3, failures = $4, posted_at = batchwarden.now(),
                    not_before = batchwarden.plus(batchwarden.now(), $5)
             where receiver = $1 and claim = $2",
            receiver, claim, rate_limit.heat, rate_limit.failures, delay
        )];
        if let Some((ids, _, rejections)) = &record {
            let copy =
                |(name, failure): &(String, Delivery)| copy_messages(receiver, ids, name, failure);
            statements.extend(rejections.iter().flat_map(copy));
        }
        statements.extend(record.map(|(ids, delivery, _)| match delivery {
            Delivery::Done => {
                let delete = format!("delete from batchwarden.outbox where {IN_DELIVERED_RANGE}");
                sql!(delete, receiver, ids.start(), ids.end())
            }
            Delivery::Failed(error, _) | Delivery::Refused(error) => sql!(
                format!(
                    "update batchwarden.outbox set attempts = attempts + 1, error = $4,
                            given_up_at = case when $5 then batchwarden.now() end
                     where {IN_DELIVERED_RANGE}"
                ),
                receiver,
                ids.start(),
                ids.end(),
                error,
                matches!(delivery, Delivery::Refused(_))
            ),
        }));
        self.execute_transaction(statements).await.map(drop)
    }

    pub(crate) async fn undelivered(&self) -> Result<Vec<Undelivered>> {
        let query = "select message_id, receiver, title, created_at, attempts, error, given_up_at
             from batchwarden.outbox order by message_id desc";
        self.fetch(sql!(query)).await
    }

    pub(crate) async fn list_outbox_backlogs(&self) -> Result<Vec<OutboxBacklog>> {
        self.fetch(sql!(
            "select receiver, count(*) as messages, min(created_at) as oldest from batchwarden.outbox group by receiver"
        ))
        .await
    }

    /// A receiver with a delivery in progress stays claimed.
    pub(crate) async fn resend(&self) -> Result<u64> {
        let results = self.execute_transaction(vec![
            sql!("update batchwarden.receiver set not_before = batchwarden.now(), failures = 0 where claim is null"),
            sql!(
                "update batchwarden.outbox set given_up_at = null, expires_at = batchwarden.plus(batchwarden.now(), $1)",
                DELIVERY_TTL
            ),
        ]);
        Ok(results.await?[1].changed)
    }

    pub(crate) async fn discard_undelivered(&self) -> Result<u64> {
        Ok(self.write(sql!("delete from batchwarden.outbox")).await?.changed)
    }
}

/// Copies the posted messages of `receiver` to the receiver `target`, as attempted once.
fn copy_messages(
    receiver: &str,
    ids: &RangeInclusive<i64>,
    target: &str,
    failure: &Delivery,
) -> [Statement; 2] {
    let copy = sql!(
        format!(
            "insert into batchwarden.outbox (receiver, title, event, created_at, expires_at, attempts, error, given_up_at)
             select $4, title, event, created_at, expires_at, attempts + 1, $5, case when $6 then batchwarden.now() end
             from batchwarden.outbox where {IN_DELIVERED_RANGE} order by message_id"
        ),
        receiver, ids.start(), ids.end(), target, failure.error(), matches!(failure, Delivery::Refused(_))
    );
    [build_receiver_upsert(target), copy]
}

fn get_duration_between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}
