//! Acquisition, conversion and release of one lock.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use tokio::io::AsyncReadExt;
use tokio::sync::watch;

use super::fifo::{FifoId, ORPHAN_POLL_INTERVAL};
use super::marker::{Grant, Marker};
use super::table::{self, Entry, Table};
use super::{Fifo, LockDirectory, ShardId, Sqlite};
use crate::lock::{Claim, ClaimState, Deadline, Mode, Outcome, Request, Wait};
use crate::{Error, ErrorKind, Result, db::Store};

pub(crate) struct Hold {
    store: Sqlite,
    directory: LockDirectory,
    shard: ShardId,
    liveness_fifo: Arc<Fifo>,
    /// Zero while the table has no entry for this lock request.
    request_id: i64,
    holder: i64,
    grant: Option<(Mode, i64)>,
    /// The generation of the table file in which the entry was last seen.
    generation: u64,
    markers: Option<[Marker; 2]>,
    /// The liveness FIFO of the blocker, while this request waits.
    blocker_fifo: Option<FifoId>,
    no_deadline: watch::Sender<Option<Instant>>,
}

impl Hold {
    pub(super) async fn take(
        store: Sqlite,
        directory: LockDirectory,
        liveness_fifo: Arc<Fifo>,
        request: &Request,
        deadline: Deadline,
    ) -> Result<Outcome<Self>> {
        let shard = ShardId::from_key(request.name.key());
        let no_deadline = watch::Sender::new(None);
        let mut hold = Self {
            store,
            directory,
            shard,
            liveness_fifo,
            request_id: 0,
            holder: 0,
            grant: None,
            generation: 0,
            markers: None,
            blocker_fifo: None,
            no_deadline,
        };
        let outcome = hold.request_grant(request, ClaimState::Queued, deadline).await?;
        while hold.grant.is_some() && !hold.try_mark_grant(request) {
            if deadline.is_expired() {
                return Ok(Outcome::Busy);
            }
            tokio::time::sleep(ORPHAN_POLL_INTERVAL.min(deadline.remaining())).await;
            // The directory may have been deleted again.
            hold.update_table(|_, _| {})?;
        }
        Ok(if hold.grant.is_some() { outcome.map(|()| hold) } else { Outcome::Busy })
    }

    pub(crate) async fn convert(
        &mut self,
        request: &Request,
        deadline: Deadline,
    ) -> Result<Outcome<()>> {
        let previous_mode = self.grant().0;
        let outcome = self.request_grant(request, ClaimState::Converting, deadline).await?;
        if !matches!(outcome, Outcome::Done(())) || self.try_mark_grant(request) {
            return Ok(outcome);
        }
        let previous = Request { mode: previous_mode, ..request.clone() };
        let _ = self.request_grant(&previous, ClaimState::Converting, Wait::No.begin()).await?;
        let message = "the lock directory was deleted, and an earlier holder is still alive";
        Err(Error::new(ErrorKind::Contention, message))
    }

    /// Sets the markers of a grant. Returns false, and sets none, if a conflicting holder is alive
    /// that the table does not list because its file was deleted.
    fn try_mark_grant(&mut self, request: &Request) -> bool {
        let Some(file) = self.store.get_marker_file() else { return true };
        let grant =
            Grant { key: request.name.key(), mode: request.mode, generation: self.generation };
        if file.has_orphaned_conflict(grant) {
            return false;
        }
        self.markers = Some(file.mark_grant(self.holder, grant));
        true
    }

    async fn request_grant(
        &mut self,
        request: &Request,
        state: ClaimState,
        deadline: Deadline,
    ) -> Result<Outcome<()>> {
        let previous_grant = self.grant;
        self.enqueue_request(request, state, None)?;
        if self.grant == previous_grant && !deadline.is_expired() {
            let wakeup_fifo = Fifo::create(&self.directory)?;
            let mut wakeup_receiver = wakeup_fifo.listen()?;
            self.enqueue_request(request, state, Some(&wakeup_fifo))?;
            let waiter = Waiter(self);
            while let Some(blocker) = waiter.0.blocker_fifo {
                let mut buffer = [0; 64];
                tokio::select! {
                    read = wakeup_receiver.read(&mut buffer) => read.map(drop)?,
                    exited = blocker.wait_for_exit(&waiter.0.directory) => exited?,
                    () = wakeup_fifo.wait_until_deleted() => break,
                    () = tokio::time::sleep_until(deadline.0) => break,
                }
                waiter.0.update_table(|_, _| {})?;
            }
        }
        match self.grant {
            None if state == ClaimState::Converting => {
                Err(Error::new(ErrorKind::LockLost, "the lock is no longer held"))
            }
            grant if grant == previous_grant => Ok(Outcome::Busy),
            _ => Ok(Outcome::Done(())),
        }
    }

    fn enqueue_request(
        &mut self,
        request: &Request,
        state: ClaimState,
        wakeup_fifo: Option<&Fifo>,
    ) -> Result<()> {
        let (holder, liveness_fifo) = (self.holder, self.liveness_fifo.id);
        self.update_table(|table, request_id| {
            if state == ClaimState::Queued {
                *request_id = table.shard.allocate_id();
            } else if !table.entries.iter().any(|entry| entry.request_id == *request_id) {
                return;
            }
            let claim = Claim {
                key: request.name.key(),
                name: request.name.to_string(),
                mode: request.mode,
                state,
                holder,
                host: request.host.clone(),
                pid: std::process::id(),
                sql_session: false,
                since: Some(Timestamp::now()),
                within: request.within.clone(),
            };
            table.entries.push(Entry {
                claim,
                request_id: *request_id,
                fence: 0,
                liveness_fifo,
                guarded: request.guarded,
                wakeup_fifo: wakeup_fifo.map(|fifo| fifo.id),
                blocker_fifo: None,
            });
        })
    }

    /// Applies `update` to the table, and refreshes this request's state from the result.
    fn update_table(&mut self, update: impl FnOnce(&mut Table, &mut i64)) -> Result<()> {
        let entries = table::update_shard(&self.directory, self.shard, |table| {
            self.generation = table.shard.generation;
            update(table, &mut self.request_id);
        })?;
        let own_entries = || entries.iter().filter(|entry| entry.request_id == self.request_id);
        let held = own_entries().find(|entry| entry.claim.is_held());
        self.holder = held.map_or(0, |entry| entry.claim.holder);
        self.grant = held.map(|entry| (entry.claim.mode, entry.fence));
        self.blocker_fifo = own_entries().find_map(|entry| entry.blocker_fifo);
        if own_entries().next().is_none() {
            self.request_id = 0;
        }
        Ok(())
    }

    fn remove_entries(&mut self) -> Result<()> {
        self.markers = None;
        if self.request_id == 0 {
            return Ok(());
        }
        self.update_table(|table, request_id| {
            table.entries.retain(|entry| entry.request_id != *request_id)
        })
    }

    pub(crate) async fn release(mut self) -> Result<()> {
        self.remove_entries()
    }

    pub(crate) fn grant(&self) -> (Mode, i64) {
        self.grant.unwrap_or((Mode::Nl, 0))
    }

    pub(crate) fn holder(&self) -> i64 {
        self.holder
    }

    pub(crate) async fn lost(&self) {
        std::future::pending().await
    }

    pub(crate) fn is_lost(&self) -> bool {
        false
    }

    pub(crate) fn deadline(&self) -> watch::Receiver<Option<Instant>> {
        self.no_deadline.subscribe()
    }

    pub(crate) fn duplicate_liveness_fd(&self) -> Result<Option<OwnedFd>> {
        self.liveness_fifo.duplicate().map(Some)
    }

    pub(crate) fn store(&self) -> Store {
        Store::Sqlite(self.store.clone())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Err(error) = self.remove_entries() {
            tracing::warn!(%error, "a lock stays held until this handle's other locks are released");
        }
    }
}

/// Dequeues the request on drop. A grant made just before that is kept.
struct Waiter<'a>(&'a mut Hold);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let dequeue_request = |table: &mut Table, request_id: &mut i64| {
            table.entries.retain(|entry| entry.request_id != *request_id || entry.claim.is_held());
        };
        if self.0.blocker_fifo.is_some()
            && let Err(error) = self.0.update_table(dequeue_request)
        {
            tracing::warn!(%error, "cannot dequeue a lock request");
        }
    }
}
