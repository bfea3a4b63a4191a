//! A drain as a recorded run.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::backend::{Table, add_option_context};
use super::worker::{self, RECONNECT_BACKOFF};
use super::{Drain, Event, Totals, dispatcher::KeyDispatcher, row::Work};
use crate::internal::api_name::CONDITION;
use crate::run::{self, AttemptOutcome, Outcome, Run, Status};
use crate::runtime::{backoff::RetryTimer, periodic::run_periodically, shutdown::Shutdown};
use crate::{Error, ErrorKind, Result};

/// Below this row count, a full table scan is too cheap for a missing-index notice.
const MIN_ROWS_FOR_INDEX_NOTICE: u64 = 1000;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const BUSY_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
const IDLE_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn execute<T: Table>(
    drain: &Drain,
    table: T,
    work: Option<impl Work>,
) -> Result<Totals> {
    let name = drain.job.clone().unwrap_or_else(|| format!("drain:{}", table.name()));
    let open_dispatcher = async {
        table.reserve_connections().await?;
        let opened = KeyDispatcher::open(drain, &table).await;
        opened.map_err(|error| add_option_context(CONDITION.get_text(), error))
    };
    let dispatcher = tokio::select! {
        dispatcher = open_dispatcher => dispatcher?,
        () = drain.wait_for_stop() => {
            return Ok(Totals { job: name, not_started: Some(Outcome::Canceled), ..Totals::default() });
        }
    };
    if let Some(missing) = table.missing_index()
        && missing.table_rows.max(dispatcher.get_totals().total) >= MIN_ROWS_FOR_INDEX_NOTICE
    {
        dispatcher.send_notice(&missing.advice);
    }
    let mut drain_work = DrainWork { dispatcher: &dispatcher, work, error: None };
    let mut timer = RetryTimer::start(RECONNECT_BACKOFF);
    let outcome = loop {
        let settings = run::Settings { lease: drain.lease, ..Default::default() };
        let job = drain.warden.job(&name).settings(settings).with_shared_lock();
        let outcome = job.cancel_on(drain.cancel.clone()).execute(&mut drain_work).await;
        match drain_work.error.take().map_or(outcome, Err) {
            // A follower starts a new run if the last one lost its lock in an outage.
            Err(error)
                if drain.follow
                    && !drain.finish.is_cancelled()
                    && matches!(error.kind(), ErrorKind::LockLost | ErrorKind::Unreachable) =>
            {
                if timer.failure_count == 0 || error.kind() == ErrorKind::LockLost {
                    let notice = format!("{error}; a new run starts when the store is available");
                    dispatcher.send_notice(&notice);
                }
                tokio::select! {
                    () = sleep(timer.next_delay()) => dispatcher.request_rescan(),
                    () = drain.wait_for_stop() => return Err(error),
                }
            }
            outcome => break outcome?,
        }
    };
    let stopped = outcome.status() == Some(Status::Canceled);
    let mut totals = Totals { job: name, stopped, ..dispatcher.get_totals() };
    match outcome {
        Outcome::Ran(report) => totals.run_id = Some(report.run_id),
        not_started => totals.not_started = Some(not_started),
    }
    (drain.on_event)(Event::Progress(&totals));
    Ok(totals)
}

struct DrainWork<'a, T: Table, W> {
    dispatcher: &'a KeyDispatcher<'a, T>,
    work: Option<W>,
    /// The error that ended the last run, other than a row failure.
    error: Option<Error>,
}

impl<T: Table, W: Work> run::Work for DrainWork<'_, T, W> {
    async fn attempt(&mut self, run: &Run) -> AttemptOutcome {
        let (dispatcher, drain) = (self.dispatcher, self.dispatcher.drain);
        let stop = Shutdown::new(drain.cancel.child_token());
        let done_before = dispatcher.get_totals().done;
        let send_heartbeat = |totals: &Totals| {
            let rows = |count: u64| count.saturating_sub(done_before) as i64;
            let beat = run.beat("drain").rows(rows(totals.done)).total(rows(totals.total));
            beat.message(totals.to_string()).send();
        };
        let forward_stop = async {
            run.stopping().await;
            stop.interrupt.cancel();
            std::future::pending().await
        };
        dispatcher.log_to(run.clone());
        let outcome = tokio::select! {
            biased;
            () = forward_stop => Ok(()),
            () = report_progress(dispatcher, send_heartbeat) => Ok(()),
            outcome = worker::run_until_shutdown(dispatcher, &stop, self.work.as_ref()) => outcome,
        };
        let totals = dispatcher.get_totals();
        send_heartbeat(&totals);
        let ended_early =
            stop.interrupt.is_cancelled() || (stop.finish.is_cancelled() && !drain.follow);
        match (run.stop_reason(), outcome, &totals.first_failure) {
            (Some(lost @ run::Stop::LockLost), ..) => {
                self.error = Some(Error::new(ErrorKind::LockLost, lost.to_string()));
                AttemptOutcome::stopped(lost)
            }
            (_, Err(error), _) => AttemptOutcome::failed(
                self.error.insert(error.with_hint(format_args!("progress: {totals}"))),
            ),
            (Some(reason), ..) => AttemptOutcome::stopped(reason),
            _ if ended_early => AttemptOutcome::stopped(run::Stop::Canceled),
            (.., Some(first)) => {
                AttemptOutcome::new(Status::Failed, format_args!("{totals}; {first}"))
            }
            _ => AttemptOutcome::success(),
        }
    }
}

async fn report_progress<T: Table>(dispatcher: &KeyDispatcher<'_, T>, on_beat: impl Fn(&Totals)) {
    let (mut last_beat_at, mut last_count) = (None::<Instant>, 0);
    let report_once = || {
        let totals = dispatcher.get_totals();
        (dispatcher.drain.on_event)(Event::Progress(&totals));
        let processed_count = totals.done + totals.failed;
        let is_busy = processed_count > last_count;
        let interval = if is_busy { BUSY_HEARTBEAT_INTERVAL } else { IDLE_HEARTBEAT_INTERVAL };
        if last_beat_at.is_none_or(|at| at.elapsed() >= interval) {
            on_beat(&totals);
            (last_beat_at, last_count) = (Some(Instant::now()), processed_count);
        }
        std::future::ready(PROGRESS_INTERVAL)
    };
    run_periodically(report_once).await;
}
