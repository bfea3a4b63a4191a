//! Claims outbox messages for one receiver, with rate limiting and batching.

use std::time::Duration;

use serde::Deserialize;

use super::{Interest, Message, Receiver};
use crate::{Result, Warden, retry::Backoff};

const POST_INTERVAL: Duration = Duration::from_secs(1);
const DIGEST_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_mins(5));
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
const MAX_DIGEST_MESSAGES: u32 = 1000;
const MAX_OUTPUT_BYTES: usize = 2000;
/// Maximum failures delivered separately. More are batched, to bound the backlog.
const MAX_SEPARATE_FAILURES: usize = 4;

/// Consumes one receiver's messages from the outbox, in order. Only one courier per receiver
/// delivers at a time. If it dies before recording the result, the delivery is repeated.
pub struct Courier {
    warden: Warden,
    receiver: Receiver,
    digest_interval: Duration,
}

/// The result of polling the outbox with a [`Courier`].
#[derive(Debug)]
pub enum Next {
    /// Make this post within [`Post::TIME_LIMIT`], or [renew its claim](Courier::renew_claim), and
    /// [settle](Courier::settle) it.
    Post(Post),
    /// Messages are pending, but not due until after this delay.
    Wait(Duration),
    /// No messages are pending.
    Idle,
}

/// One message or, above the rate limit, a digest of several.
#[derive(Debug)]
pub struct Post {
    /// At least one, oldest first.
    pub messages: Vec<Message>,
    claim: i64,
    rate_limit: RateLimitState,
    is_rate_limited: bool,
}

impl Post {
    /// The delivery timeout, unless the claim is renewed.
    pub const TIME_LIMIT: Duration = Duration::from_secs(10);
}

/// The result of a delivery. Error text is stored and displayed, so omit the address from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The receiver accepted the messages.
    Done,
    /// A transient failure, with the minimum retry delay if the receiver specified one.
    Failed(String, Option<Duration>),
    /// A permanent failure.
    Refused(String),
}

impl Delivery {
    /// Returns the error text, or `None` if the delivery succeeded.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Done => None,
            Self::Failed(error, _) | Self::Refused(error) => Some(error),
        }
    }
}

/// A receiver's rate limit level and consecutive failure count.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct RateLimitState {
    /// Leaky-bucket level: increases by one per message, and decays with time.
    pub(crate) heat: f64,
    pub(crate) failures: u32,
}

impl Warden {
    /// Creates a courier for `receiver`.
    pub fn courier(&self, receiver: Receiver) -> Courier {
        Courier { warden: self.clone(), receiver, digest_interval: DIGEST_INTERVAL }
    }
}

impl Courier {
    /// Disables the extra delay after a digest, for a caller that cron already rate-limits.
    pub fn without_digest_delay(self) -> Self {
        Self { digest_interval: POST_INTERVAL, ..self }
    }

    /// Returns the bucket level above which messages are batched, and its decay per minute.
    fn get_rate_limits(&self) -> (f64, f64) {
        match self.receiver.interest {
            Interest::Alerts(_) => (10.0, 10.0),
            Interest::Runs(_) => (3.0, 2.0),
        }
    }

    /// Claims the next post, if one is due.
    pub async fn next(&self) -> Result<Next> {
        let (store, name) = (&self.warden.store, &self.receiver.name);
        match store.get_delivery_delay(name).await? {
            None => return Ok(Next::Idle),
            Some(wait) if !wait.is_zero() => return Ok(Next::Wait(wait)),
            Some(_) => {}
        }
        let claim = fastrand::i64(..);
        let Some((mut rate_limit, idle_time)) =
            store.claim_receiver(name, claim, Post::TIME_LIMIT * 2).await?
        else {
            return Ok(Next::Wait(POST_INTERVAL));
        };
        let (burst_limit, decay_per_minute) = self.get_rate_limits();
        rate_limit.heat =
            (rate_limit.heat - decay_per_minute * idle_time.as_secs_f64() / 60.0).max(0.0);
        let mut messages = store.list_pending_messages(name, MAX_DIGEST_MESSAGES).await?;
        let is_rate_limited = rate_limit.heat + messages.len() as f64 > burst_limit;
        messages.truncate(if is_rate_limited { choose_digest_length(&messages) } else { 1 });
        match &mut messages[..] {
            [] => {
                store.release_receiver(name, claim, rate_limit, Duration::ZERO, None).await?;
                return Ok(Next::Idle);
            }
            [only] => self.attach_output(only).await?,
            [.., last] if last.event.failed_run().is_some() => self.attach_output(last).await?,
            _ => {}
        }
        Ok(Next::Post(Post { messages, claim, rate_limit, is_rate_limited }))
    }

    async fn attach_output(&self, message: &mut Message) -> Result<()> {
        let Some(run_id) = message.event.get_output_run_id() else { return Ok(()) };
        let output = self.warden.store.output(run_id).await?.unwrap_or_default().to_string();
        let tail =
            &output[output.ceil_char_boundary(output.len().saturating_sub(MAX_OUTPUT_BYTES))..];
        message.output = Some(tail.to_owned()).filter(|tail| !tail.trim().is_empty());
        Ok(())
    }

    /// Allows `post` another [`Post::TIME_LIMIT`] from now before another courier may repeat it.
    pub async fn renew_claim(&self, post: &Post) -> Result<()> {
        let store = &self.warden.store;
        store.renew_receiver_claim(&self.receiver.name, post.claim, Post::TIME_LIMIT * 2).await
    }

    /// Records `delivery` as the result of `post`.
    pub async fn settle(&self, post: &Post, delivery: &Delivery) -> Result<()> {
        self.settle_with_rejections(post, delivery, &[]).await
    }

    /// Like [`settle`](Self::settle), for a post that some of its recipients did not get. For each
    /// of `rejections`, the messages stay in the outbox under that receiver name, with that result.
    /// A courier for that name retries them.
    pub async fn settle_with_rejections(
        &self,
        post: &Post,
        delivery: &Delivery,
        rejections: &[(String, Delivery)],
    ) -> Result<()> {
        let Post { ref messages, claim, mut rate_limit, is_rate_limited } = *post;
        let pause = match delivery {
            Delivery::Failed(_, retry_after) => {
                rate_limit.failures += 1;
                let min_delay = retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
                RETRY_BACKOFF.delay(rate_limit.failures).max(min_delay)
            }
            Delivery::Done | Delivery::Refused(_) => {
                let heat =
                    (rate_limit.heat + messages.len() as f64).min(self.get_rate_limits().0 * 2.0);
                rate_limit = RateLimitState { heat, failures: 0 };
                if is_rate_limited { self.digest_interval } else { POST_INTERVAL }
            }
        };
        let ids = messages[0].message_id..=messages[messages.len() - 1].message_id;
        let (store, result) = (&self.warden.store, Some((ids, delivery, rejections)));
        store.release_receiver(&self.receiver.name, claim, rate_limit, pause, result).await
    }
}

/// Counts the `messages` of one post. It ends at a failed run, which a later success would hide.
fn choose_digest_length(messages: &[Message]) -> usize {
    let is_failure = |index: &usize| messages[*index].event.failed_run().is_some();
    let failure_indexes: Vec<_> = (0..messages.len()).filter(is_failure).collect();
    let last_index = match failure_indexes.len() > MAX_SEPARATE_FAILURES {
        true => failure_indexes.last(),
        false => failure_indexes.first(),
    };
    last_index.map_or(messages.len(), |index| index + 1)
}
