//! Batch jobs that never run twice at once and never fail unnoticed, using only the database you
//! already have: a SQLite file on one host, PostgreSQL on many.
//!
//! The entry point is [`Warden`], a handle on one store.

#[cfg(not(any(feature = "postgres", feature = "sqlite")))]
compile_error!("enable the feature `postgres`, `sqlite` or both");

mod admin;
pub mod alert;
pub mod blocking;
mod db;
pub mod drain;
pub mod duration;
mod error;
pub mod history;
#[doc(hidden)]
pub mod internal;
pub mod lock;
mod oracle;
pub mod queue;
pub mod retry;
pub mod run;
mod runtime;
pub mod schedule;
pub mod secrets;
mod warden;

#[cfg(all(feature = "postgres", feature = "sqlite"))]
pub use admin::copy;
pub use admin::{Admin, doctor, setup};
pub use batchwarden_calendar as calendar;
pub use error::{BoxError, Error, ErrorKind, Result};
pub use jiff;
pub use runtime::shutdown::begin_shutdown;
pub use tokio_util::sync::CancellationToken;
pub use warden::Warden;
