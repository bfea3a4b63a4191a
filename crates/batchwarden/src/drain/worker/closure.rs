//! Work that is a closure, called while its row is claimed.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::{Worker, classify_row_error};
use crate::drain::backend::{Reread, Session, Table, Waiter, build_unreadable_row_error};
use crate::drain::{Row, row::Work};
use crate::internal::api_name::{CONDITION, SET, SQL};
use crate::runtime::handler::catch_panic;
use crate::{ErrorKind, Result, internal::format_duration};

const WAITER_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Processed rows whose marks are not yet committed.
struct PendingMarks<K> {
    succeeded: Vec<K>,
    failed: Vec<(K, String)>,
    /// The version in which each row was claimed.
    versions: HashMap<K, u64>,
}

impl<T: Table> Worker<'_, T> {
    /// Claims up to `limit` of `keys`, calls `work` on each and marks them. Returns untried keys.
    pub(super) async fn run_closure_batch(
        &mut self,
        keys: &[T::Key],
        limit: usize,
        work: &impl Work,
    ) -> Result<Vec<T::Key>> {
        let rows = self.claim(keys, limit).await?;
        let claimed: Vec<_> = rows.iter().map(|row| row.index).collect();
        let untried_keys = self.record_claim(keys, limit, &claimed).to_vec();
        let versions = rows.iter().map(|row| (keys[row.index].clone(), row.version)).collect();
        let mut marks = PendingMarks { succeeded: Vec::new(), failed: Vec::new(), versions };
        let application_name = format!("batchwarden drain {:016x}", fastrand::u64(..));
        for row in rows {
            if self.stop.finish.is_cancelled() {
                break;
            }
            let key = keys[row.index].clone();
            // The claim has just read its first row.
            let reread = match row.index == claimed[0] {
                true => Ok(Reread::Unchanged),
                false => self.session.reread_row(&key).await,
            };
            let json = match reread {
                Ok(Reread::Unchanged) => row.json.ok_or_else(build_unreadable_row_error),
                Ok(Reread::Matched(json)) => Ok(json),
                Ok(Reread::Unmatched) => {
                    let event = format!(
                        "changed before its work and no longer matches {CONDITION}, so it is skipped"
                    );
                    self.dispatcher.report_row(&key, &event);
                    continue;
                }
                Err(error) => Err(error),
            };
            let json = match json {
                Ok(json) => json,
                Err(error) => {
                    marks.failed.push((key, error.to_string()));
                    continue;
                }
            };
            let interrupted = self.stop.interrupt.child_token();
            let row = Row { json, application_name: application_name.clone(), interrupted };
            match self.run_closure(&key, row, work).await {
                Ok(()) => marks.succeeded.push(key),
                Err(_) if self.stop.interrupt.is_cancelled() => {}
                Err(reason) => marks.failed.push((key, reason)),
            }
        }
        self.commit_marks_with_reconnect(marks).await?;
        Ok(untried_keys)
    }

    /// Calls `work`, and interrupts it if the drain is cancelled or a session waits for the row.
    async fn run_closure(&self, key: &T::Key, row: Row, work: &impl Work) -> Result<(), String> {
        let (interrupted, name) = (row.interrupted.clone(), row.application_name.clone());
        let mut work_future = pin!(async {
            let outcome = catch_panic(work.clone()(row)).await;
            outcome.unwrap_or_else(|panic| Err(format!("the closure {panic}")))
        });
        let mut reason = String::new();
        let watch = async {
            reason = self.wait_for_blocked_session(key, &name).await;
            interrupted.cancel();
        };
        let mut outcome = tokio::select! {
            biased;
            outcome = &mut work_future => Some(outcome),
            () = interrupted.cancelled() => None,
            () = watch => None,
        };
        if outcome.is_none() {
            let grace_period = timeout(self.dispatcher.drain.grace, work_future);
            outcome = tokio::join!(grace_period, self.session.cancel_statements(&name)).0.ok();
        }
        outcome.filter(|_| reason.is_empty()).unwrap_or(Err(reason))
    }

    /// Returns an error message once a session that may be the work's own is blocked on the claim.
    /// The server cannot detect that deadlock, as half of the cycle is in this process.
    async fn wait_for_blocked_session(&self, key: &T::Key, application_name: &str) -> String {
        let hint = format!("leave changes to the claimed row to {SET}, or use {SQL}");
        let drain = self.dispatcher.drain;
        let mut waiting: Option<(Waiter, Instant)> = None;
        loop {
            sleep(WAITER_POLL_INTERVAL).await;
            match (self.session.find_waiter(application_name).await, waiting) {
                (None, _) => waiting = None,
                (Some(waiter), _) if waiter.is_own_session => {
                    break format!("its work is blocked on its own claimed row; {hint}");
                }
                (Some(waiter), Some((previous_waiter, since))) if waiter == previous_waiter => {
                    if since.elapsed() >= drain.blocking_timeout {
                        let (pid, waited) = (waiter.pid, format_duration(drain.blocking_timeout));
                        break format!(
                            "session {pid} waited {waited} for the claimed row, so the work was stopped; \
                             if that session is the work's own, {hint}"
                        );
                    }
                }
                (Some(waiter), _) => {
                    let (pid, row) = (waiter.pid, self.dispatcher.table.format_key(key));
                    let notice =
                        format!("session {pid} waits for a row claimed for the work on {row}");
                    self.dispatcher.send_notice(&notice);
                    waiting = Some((waiter, Instant::now()));
                }
            }
        }
    }

    /// A broken connection ends the claim but need not lose the work: the rows are claimed again
    /// and marked, unless they have changed or another session holds them.
    async fn commit_marks_with_reconnect(&mut self, mut marks: PendingMarks<T::Key>) -> Result<()> {
        let mut outcome = self.commit_marks(&mut marks).await;
        while let Some(error) = outcome.err() {
            if error.kind() != ErrorKind::Unreachable || self.stop.interrupt.is_cancelled() {
                return Err(error);
            }
            self.dispatcher.request_rescan();
            self.reconnect(error, &self.stop.interrupt).await?;
            outcome = match self.reclaim_rows(&mut marks).await {
                Ok(()) => self.commit_marks(&mut marks).await,
                Err(error) => Err(error),
            };
        }
        Ok(())
    }

    async fn reclaim_rows(&mut self, marks: &mut PendingMarks<T::Key>) -> Result<()> {
        let failed = marks.failed.iter().map(|(key, _)| key);
        let keys: Vec<_> = marks.succeeded.iter().chain(failed).cloned().collect();
        let claimed = self.claim(&keys, keys.len()).await?;
        let unchanged: HashSet<_> = (claimed.iter().map(|row| (&keys[row.index], row.version)))
            .filter_map(|(key, version)| (marks.versions[key] == version).then_some(key))
            .collect();
        for key in keys.iter().filter(|key| !unchanged.contains(key)) {
            self.dispatcher.report_row(
                key,
                "was changed or locked while the connection was broken, so it is not marked; \
                 its work is repeated if it still matches",
            );
        }
        marks.succeeded.retain(|key| unchanged.contains(key));
        marks.failed.retain(|(key, _)| unchanged.contains(key));
        Ok(())
    }

    async fn commit_marks(&mut self, marks: &mut PendingMarks<T::Key>) -> Result<()> {
        let mut failed = marks.failed.clone();
        let mut batches = vec![&marks.succeeded[..]];
        while let Some(batch) = batches.pop().filter(|batch| !batch.is_empty()) {
            if let Err(error) = self.mark_rows(batch).await {
                match (classify_row_error(error)?, batch) {
                    (error, [key]) => {
                        failed.push((key.clone(), format!("its work is done, but {error}")))
                    }
                    _ => batches.extend(batch.chunks(1).rev()),
                }
            }
        }
        let mut still_matching = Vec::new();
        for (key, reason) in &mut failed {
            still_matching.push(self.mark_failed(key, reason).await?);
        }
        self.session.release().await?;
        let unmarked: HashSet<_> = failed.iter().map(|(key, _)| key).collect();
        let done: Vec<_> = marks.succeeded.iter().filter(|key| !unmarked.contains(key)).collect();
        let removed_keys = self.dispatcher.record_key_changes(self.session.take_key_changes());
        self.dispatcher.record_done(&done, &removed_keys);
        for ((key, reason), still_matching) in failed.into_iter().zip(still_matching) {
            self.dispatcher.record_failure(&key, reason, still_matching, &removed_keys);
        }
        Ok(())
    }

    /// Retries with the claim still held, so that the work is not repeated.
    async fn mark_rows(&mut self, keys: &[T::Key]) -> Result<()> {
        let mut attempts = self.dispatcher.drain.spec.retry.attempts();
        while let Err(error) = self.session.mark(keys).await {
            attempts.pause(error).await?;
        }
        Ok(())
    }
}
