//! Alert evaluation and delivery: continuously from `serve`, or once from `check`.
//!
//! Each channel has its own loop, so one that hangs delays no other.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use batchwarden::alert::{Alert, Courier, Delivery, Monitor, Next, Post};
use batchwarden::retry::{Backoff, retry_while};
use batchwarden::{Result, Warden};
use futures_util::future::{join, join_all};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Channel, Target, services::PostResult};

const LIVENESS_PING_INTERVAL: Duration = Duration::from_secs(60);

/// `check` starts no post after this timeout. Remaining messages wait for its next invocation.
const DELIVERY_ROUND_TIMEOUT: Duration = Duration::from_secs(15);

/// How long an in-flight post may delay shutdown.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

const STORE_RETRY_DELAY: Duration = Duration::from_secs(2);

fn build_monitor(warden: &Warden, channels: &[Channel]) -> Monitor {
    warden.monitor(channels.iter().filter_map(|channel| channel.receiver.clone()).collect())
}

/// Evaluates the rules once, delivers pending messages, and returns the open alerts.
pub async fn evaluate_and_deliver(warden: &Warden, channels: &[Channel]) -> Result<Vec<Alert>> {
    let evaluation = build_monitor(warden, channels).look().await?;
    let start_time = Instant::now();
    let deliver_pending = async |channel: &Channel| {
        let mut log = ErrorLog::default();
        let Some(receiver) = channel.receiver.clone() else {
            log.log_result(channel, &channel.post(&[]).await);
            return Ok(());
        };
        let courier = warden.courier(receiver).without_digest_delay();
        while let Some(delay) = deliver_next(&courier, channel, &mut log).await? {
            if start_time.elapsed() + delay > DELIVERY_ROUND_TIMEOUT {
                break;
            }
            sleep(delay).await;
        }
        Ok(())
    };
    let channels: Vec<_> = channels.iter().flat_map(Channel::expand_recipients).collect();
    join_all(channels.iter().map(deliver_pending)).await.into_iter().collect::<Result<()>>()?;
    Ok(evaluation.alerts)
}

/// Delivers to the current `tables` until `stop` is cancelled, despite store and receiver errors.
pub async fn follow(
    warden: &Warden,
    mut tables: watch::Receiver<BTreeMap<String, Target>>,
    stop: &CancellationToken,
) {
    while !stop.is_cancelled() {
        let current = tables.borrow().clone();
        // The tables were validated when the jobs file was parsed.
        let channels: Vec<_> =
            current.iter().flat_map(|(name, target)| target.channels(name)).flatten().collect();
        let reload_token = stop.child_token();
        let watch = async {
            let changed = async { tables.wait_for(|tables| *tables != current).await.is_ok() };
            if stop.run_until_cancelled(changed).await == Some(false) {
                stop.cancelled().await;
            }
            reload_token.cancel();
        };
        join(run_delivery_loops(warden, &channels, &reload_token), watch).await;
    }
}

async fn run_delivery_loops(warden: &Warden, channels: &[Channel], stop: &CancellationToken) {
    if channels.is_empty() {
        return;
    }
    let (evaluation_sender, evaluations) = watch::channel(());
    let monitor = build_monitor(warden, channels);
    let evaluation_loop = stop.run_until_cancelled(run_evaluation_loop(monitor, evaluation_sender));
    let channels: Vec<_> = channels.iter().flat_map(Channel::expand_recipients).collect();
    let channel_loops =
        channels.iter().map(|channel| run_channel_loop(warden, channel, evaluations.clone(), stop));
    tokio::select! {
        _ = join(evaluation_loop, join_all(channel_loops)) => {}
        () = async { stop.cancelled().await; sleep(SHUTDOWN_TIMEOUT).await } => {}
    }
}

async fn run_evaluation_loop(mut monitor: Monitor, evaluation_sender: watch::Sender<()>) {
    let mut log = ErrorLog::default();
    loop {
        let evaluation = monitor.look().await;
        let error = evaluation.as_ref().err();
        log.log_if_changed(error.map(|error| format!("cannot evaluate alerts: {error}")));
        if evaluation.is_ok() {
            evaluation_sender.send_replace(());
        }
        sleep(evaluation.map_or(STORE_RETRY_DELAY, |evaluation| evaluation.pause)).await;
    }
}

/// Wakes after each successful evaluation until they end, so a store outage stops liveness pings.
async fn run_channel_loop(
    warden: &Warden,
    channel: &Channel,
    mut evaluations: watch::Receiver<()>,
    stop: &CancellationToken,
) {
    let mut log = ErrorLog::default();
    let Some(receiver) = channel.receiver.clone() else {
        while evaluations.changed().await.is_ok() {
            log.log_result(channel, &channel.post(&[]).await);
            stop.run_until_cancelled(sleep(LIVENESS_PING_INTERVAL)).await;
            evaluations.mark_unchanged();
        }
        return;
    };
    let courier = warden.courier(receiver);
    let mut delay = Duration::MAX;
    while !matches!(timeout(delay, evaluations.changed()).await, Ok(Err(_))) {
        let result = deliver_next(&courier, channel, &mut log).await;
        if let Err(error) = &result {
            log.log_if_changed(Some(format!("cannot use the outbox of {}: {error}", channel.name)));
        }
        delay = result.ok().flatten().unwrap_or(Duration::MAX);
    }
}

/// Delivers the next batch of messages if one is due. Returns the delay until the next call, unless the outbox is empty.
async fn deliver_next(
    courier: &Courier,
    channel: &Channel,
    log: &mut ErrorLog,
) -> Result<Option<Duration>> {
    let post = match courier.next().await? {
        Next::Idle => return Ok(None),
        Next::Wait(delay) => return Ok(Some(delay)),
        Next::Post(post) => post,
    };
    let result = tokio::select! {
        result = channel.post(&post.messages) => result,
        never = renew_claim_periodically(courier, &post) => never,
    };
    log.log_result(channel, &result);
    let name_rejection =
        |(recipient, failure): (String, _)| (channel.format_recipient_name(&recipient), failure);
    let rejections: Vec<_> = result.rejections.into_iter().map(name_rejection).collect();
    let record_result = || courier.settle_with_rejections(&post, &result.delivery, &rejections);
    // A post whose result is not recorded is sent again, so retry through a short store outage.
    let backoff = Backoff::new(STORE_RETRY_DELAY, STORE_RETRY_DELAY).jitter_percent(0);
    retry_while(backoff, record_result, |_, timer| timer.failure_count < 5).await?;
    Ok(Some(Duration::ZERO))
}

/// Keeps other couriers from repeating `post` while a slow receiver processes it.
async fn renew_claim_periodically(courier: &Courier, post: &Post) -> ! {
    loop {
        sleep(Post::TIME_LIMIT / 2).await;
        if let Err(error) = courier.renew_claim(post).await {
            tracing::debug!("cannot renew the claim on a post: {error}");
        }
    }
}

/// Suppresses consecutive duplicate errors.
#[derive(Default)]
struct ErrorLog(Option<String>);

impl ErrorLog {
    fn log_if_changed(&mut self, error_message: Option<String>) {
        if let Some(new) = error_message.as_ref().filter(|_| error_message != self.0) {
            tracing::warn!("{new}");
        }
        self.0 = error_message;
    }

    fn log_result(&mut self, channel: &Channel, result: &PostResult) {
        let name = &channel.name;
        let describe = |delivery: &Delivery| match delivery {
            Delivery::Done => None,
            Delivery::Failed(reason, _) => Some(format!("cannot deliver to {name} yet: {reason}")),
            Delivery::Refused(reason) => Some(format!(
                "{name} refused a message: {reason}; correct the cause, then run `batchwarden outbox --resend`"
            )),
        };
        let messages = result.list_deliveries().filter_map(describe);
        self.log_if_changed(messages.reduce(|all, next| format!("{all}; {next}")));
    }
}
