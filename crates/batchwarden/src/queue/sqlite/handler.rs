//! Running the user's statement for a task, and completing the task in the same transaction.

use std::sync::{Arc, Mutex};

use rusqlite::{Connection, InterruptHandle};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::complete_task;
use crate::db::error_code::{SQLITE_BUSY, SQLITE_INTERRUPT};
use crate::db::sqlite::{Sqlite, WriteKind};
use crate::queue::queries::ClaimToken;
use crate::runtime::sync::lock_mutex;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Handler {
    store: Sqlite,
    text: Arc<str>,
    /// One statement at a time queues for the write lock, so a lease renewal waits for at most one.
    statement_permit: Semaphore,
}

/// Interrupts the statement when dropped. The outer option is `None` after the drop. The inner one
/// has a handle only while the statement runs, since the connection is then reused.
struct InterruptGuard(Arc<Mutex<Option<Option<InterruptHandle>>>>);

impl Drop for InterruptGuard {
    fn drop(&mut self) {
        let mut state = lock_mutex(&self.0);
        if let Some(interrupt_handle) = state.take().flatten() {
            interrupt_handle.interrupt();
        }
    }
}

impl Sqlite {
    pub(crate) async fn sql_handler(&self, text: &str) -> Result<Handler> {
        let handler =
            Handler { store: self.clone(), text: text.into(), statement_permit: Semaphore::new(1) };
        let text = handler.text.clone();
        match self.read(move |connection| Ok(connection.prepare(&text)?.parameter_count())).await? {
            0 | 1 => Ok(handler),
            _ => Err(Error::invalid("the statement may have only the parameter $1, the payload")),
        }
    }
}

impl Handler {
    /// Calls `on_start` once it has the write lock. Returns false, having run nothing, if
    /// `stopping` is canceled first or the lock stays busy for the whole busy timeout.
    pub(crate) async fn run(
        &self,
        claim_token: ClaimToken,
        payload: &str,
        stopping: &CancellationToken,
        on_start: impl FnOnce() + Send + 'static,
    ) -> Result<bool> {
        let Some(_permit) = stopping.run_until_cancelled(self.statement_permit.acquire()).await
        else {
            return Ok(false);
        };
        let (text, payload) = (self.text.clone(), payload.to_owned());
        let guard = InterruptGuard(Arc::new(Mutex::new(Some(None))));
        let state = guard.0.clone();
        let result = self
            .store
            .write_as(WriteKind::Bulk, stopping, move |tx| {
                on_start();
                complete_task(tx, claim_token)?;
                let set_handle = |handle| {
                    let mut state = lock_mutex(&state);
                    let updated = state.as_mut().map(|slot| *slot = handle);
                    updated.ok_or_else(|| Error::new(ErrorKind::Store, "the task was dropped"))
                };
                set_handle(Some(tx.get_interrupt_handle()))?;
                execute_statement(tx, &text, &payload).and(set_handle(None))
            })
            .await;
        match result {
            Err(error) if matches!(error.code(), Some(SQLITE_BUSY | SQLITE_INTERRUPT)) => Ok(false),
            result => result.map(|()| true),
        }
    }
}

fn execute_statement(connection: &Connection, text: &str, payload: &str) -> Result<()> {
    let mut statement = connection.prepare_cached(text)?;
    if statement.parameter_count() == 1 {
        statement.raw_bind_parameter(1, payload)?;
    }
    let mut rows = statement.raw_query();
    while rows.next()?.is_some() {}
    Ok(())
}
