//! Backoff, and retries of transactions that failed from contention.
//!
//! [`Backoff`] computes the delay between attempts. [`Retry`] adds limits and the choice of
//! retryable errors, and runs transactions for each driver:
//!
//! | Driver | Call |
//! | --- | --- |
//! | tokio-postgres | `Retry::transaction` |
//! | sqlx, with the feature `sqlx` | `Retry::transaction_sqlx` |
//! | rusqlite | `Retry::transaction_sqlite` |
//! | any other | [`Retry::call`], [`Retry::call_blocking`], or a loop around [`Retry::attempts`] |

mod attempts;
mod classify;
mod policy;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "sqlx")]
mod sqlx;
mod uncommitted;

pub use crate::runtime::backoff::Backoff;
#[doc(hidden)]
pub use crate::runtime::{backoff::retry_while, outage::OutageLog};
pub use attempts::Attempts;
pub use policy::Retry;
#[cfg(feature = "postgres")]
pub use postgres::Isolation;
pub(crate) use uncommitted::add_no_retry_hint;
