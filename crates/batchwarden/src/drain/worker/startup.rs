//! Worker startup, which defers workers until connections are available.

use std::time::Duration;

use futures_util::future::{join, join_all, try_join_all};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::Worker;
use crate::drain::{backend::Table, dispatcher::KeyDispatcher, row::Work};
use crate::internal::api_name::WORKERS;
use crate::runtime::shutdown::Shutdown;
use crate::{Error, Result};

const CONNECT_INTERVAL: Duration = Duration::from_secs(1);

/// Connects up to `worker_count` workers before any claims a row, and runs them to completion.
pub(super) async fn run_workers<T: Table>(
    dispatcher: &KeyDispatcher<'_, T>,
    stop: &Shutdown,
    work: Option<&impl Work>,
    worker_count: usize,
) -> Result<()> {
    let max_count = worker_count.min(dispatcher.table.get_max_sessions());
    let add_context =
        |error: Error| error.context(format_args!("cannot connect with {WORKERS} {worker_count}"));
    let first_session =
        dispatcher.table.session(stop.interrupt.clone()).await.map_err(add_context)?;
    let mut attempts = Vec::new();
    for _ in 1..max_count {
        attempts.push(dispatcher.table.try_open_session(stop.interrupt.clone()));
    }
    let other_sessions = try_join_all(attempts).await.map_err(add_context)?;
    let mut initial_workers = Vec::new();
    for session in [Some(first_session)].into_iter().chain(other_sessions).flatten() {
        initial_workers.push(Worker::new(dispatcher, stop, session).run(work));
    }
    let initial_count = initial_workers.len();
    if initial_count < worker_count {
        dispatcher.send_notice(&format!(
            "starting with {initial_count} of {worker_count} workers, as no more connections are available"
        ));
    }
    let (connect_lock, drain_finished) = (Mutex::new(()), CancellationToken::new());
    let mut late_workers = Vec::new();
    for _ in initial_count..max_count {
        late_workers.push(run_late_worker(dispatcher, stop, work, &connect_lock, &drain_finished));
    }
    let run_initial_workers = async {
        let outcomes = join_all(initial_workers).await;
        drain_finished.cancel();
        outcomes
    };
    let (initial, late) = join(run_initial_workers, join_all(late_workers)).await;
    initial.into_iter().chain(late).collect()
}

/// Runs a worker if it connects before `drain_finished`. `connect_lock` serializes attempts.
async fn run_late_worker<T: Table>(
    dispatcher: &KeyDispatcher<'_, T>,
    stop: &Shutdown,
    work: Option<&impl Work>,
    connect_lock: &Mutex<()>,
    drain_finished: &CancellationToken,
) -> Result<()> {
    let connect = async {
        let _guard = connect_lock.lock().await;
        loop {
            // The workers that are running report an outage.
            if let Ok(Some(session)) =
                dispatcher.table.try_open_session(stop.interrupt.clone()).await
            {
                return session;
            }
            tokio::time::sleep(CONNECT_INTERVAL).await;
        }
    };
    match drain_finished.run_until_cancelled(connect).await {
        Some(session) => Worker::new(dispatcher, stop, session).run(work).await,
        None => Ok(()),
    }
}
