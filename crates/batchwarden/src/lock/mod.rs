//! Named locks in six modes, with conversion and deadlock detection.
//!
//! ```no_run
//! # async fn example(warden: batchwarden::Warden) -> batchwarden::Result<()> {
//! if let Some(guard) = warden.lock("maint:reindex").try_acquire().await? {
//!     tokio::select! {
//!         () = reindex(guard.fence()) => {}
//!         () = guard.lost() => eprintln!("the lock is lost; stopping"),
//!     }
//!     guard.release().await?;
//! }
//! # Ok(()) }
//! # async fn reindex(_: i64) {}
//! ```
//!
//! A name identifies the same lock in this library, on the command line and in SQL.

pub mod blocking;
mod claim;
mod deadlock;
mod guard;
mod guardian;
mod info;
mod lock_all;
mod mode;
mod name;
mod permit;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod request;
mod scope;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;

#[cfg(feature = "sqlite")]
pub(crate) use claim::find_blockers;
pub(crate) use claim::{Claim, ClaimState};
#[cfg(feature = "postgres")]
pub(crate) use deadlock::await_with_deadlock_detection;
pub use guard::{Converted, Guard, LockHandoff};
pub use guardian::run_with_grace_period;
pub use info::{Blocker, LockInfo, LockState};
pub use mode::Mode;
pub use name::LockName;
pub use permit::Permit;
pub(crate) use permit::Semaphore;
pub use request::{Acquired, Lock, Wait};
pub(crate) use request::{Deadline, Outcome, Request};
#[cfg(feature = "sqlite")]
pub use scope::Savepoint;
pub use scope::{Scope, ScopeConnection};
