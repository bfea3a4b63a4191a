//! Scopes on rusqlite. SQLite has no locks of this kind, so the scope keeps a guard for each.

use std::collections::HashSet;

use rusqlite::{Connection, Transaction};

use super::{Call, CallArgs, CallResult, Driver, Scope};
use crate::Result;
use crate::lock::{Converted, Guard, request::acquire_guard};

async fn execute_call(CallArgs { warden, held, name, call }: CallArgs<'_>) -> Result<CallResult> {
    let within: Vec<i64> = held.values().flatten().map(Guard::holder).collect();
    Ok(match (call, held.get_mut(name).and_then(Option::as_mut)) {
        (Call::Request(mode, wait), None) => {
            let mut request = warden.create_lock(name.clone()).mode(mode).request?;
            request.within.extend(within);
            let outcome = acquire_guard(&warden.store, request, wait.begin()).await?;
            Some(outcome.map(|guard| _ = held.insert(name.clone(), Some(guard))).into_converted())
        }
        (Call::Convert(mode, wait), Some(guard)) => {
            Some(guard.convert_within(mode, wait, within).await?)
        }
        (Call::Release, Some(_)) => {
            if let Some(guard) = held.remove(name).flatten() {
                guard.release().await?;
            }
            Some(Converted::Done)
        }
        _ => None,
    })
}

macro_rules! impl_driver {
    ($($type:ty),*) => {$(
        impl Driver for $type {
            async fn call(&mut self, args: CallArgs<'_>) -> Result<CallResult> {
                execute_call(args).await
            }
        }
    )*};
}

impl_driver!(Connection, &mut Connection, Transaction<'_>);

/// A savepoint in a SQLite transaction, to which its changes and its locks can be rolled back.
#[derive(Debug)]
pub struct Savepoint {
    name: String,
    holders: HashSet<i64>,
}

impl Scope<Transaction<'_>> {
    /// Sets a savepoint.
    pub fn savepoint(&mut self) -> Result<Savepoint> {
        let name = format!("batchwarden_{:x}", fastrand::u64(..));
        self.execute_batch(&format!("savepoint {name}"))?;
        Ok(Savepoint { name, holders: self.held.values().flatten().map(Guard::holder).collect() })
    }

    /// Rolls back to `savepoint`, and then releases the locks acquired after it.
    pub fn rollback_to(&mut self, savepoint: &Savepoint) -> Result<()> {
        self.execute_batch(&format!("rollback to {}", savepoint.name))?;
        self.held.retain(|_, guard| {
            guard.as_ref().is_some_and(|guard| savepoint.holders.contains(&guard.holder()))
        });
        Ok(())
    }

    /// Commits, and then releases the locks. Dropping the scope rolls back, and then releases them.
    pub async fn commit(mut self) -> Result<()> {
        self.connection.take().map_or(Ok(()), Transaction::commit)?;
        for guard in std::mem::take(&mut self.held).into_values().flatten() {
            guard.release().await?;
        }
        Ok(())
    }
}
