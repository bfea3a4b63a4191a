//! Running a job under its lock, and recording the run.
//!
//! [`Warden::job`](crate::Warden::job) returns a [`Job`] to configure and run. A closure, SQL and a
//! subprocess all follow the same steps: acquire the job's lock, record the start, execute
//! attempts, record the result, and only then release the lock.
//!
//! ```
//! # #[tokio::main] async fn main() -> batchwarden::Result<()> {
//! # let directory = tempfile::tempdir()?;
//! # let db = directory.path().join("state.db").display().to_string();
//! use batchwarden::{Warden, run::Outcome};
//!
//! let warden = Warden::connect(db).await?;
//! let bill = || {
//!     warden.job("billing").key("2027-01").retries(2).run(async |run| {
//!         run.beat("load").rows(1_000).await?;
//!         Ok(())
//!     })
//! };
//! assert!(bill().await?.succeeded());
//! std::assert_matches!(bill().await?, Outcome::KeyDone { .. });
//! # Ok(()) }
//! ```

mod admission;
mod beat;
pub mod blocking;
mod checkpoint;
mod closure;
mod condition;
mod definition;
mod engine;
mod external_sql;
mod handle;
pub(crate) mod interrupt;
mod job;
mod log_buffer;
mod log_writer;
mod outcome;
mod output;
pub(crate) mod params;
mod pending_result;
mod pending_settings;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
pub(crate) mod queries;
mod recorder;
pub(crate) mod records;
mod row_count;
mod run_locks;
mod settings;
mod sql;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
#[cfg(feature = "sqlite")]
mod sqlite_checkpoint;
mod trigger_context;
mod worker_pool;

pub(crate) use admission::{Plan, generate_uuid, get_zone_name};
pub use beat::Beat;
pub(crate) use beat::Progress;
pub use definition::{Definition, Level, Source};
pub use engine::Work;
pub use handle::{Run, Stop};
pub(crate) use interrupt::is_interrupted_by_user;
pub use job::Job;
pub use outcome::{AttemptOutcome, Outcome, Report, Status};
pub(crate) use output::Output;
pub use params::{Params, list_placeholders};
pub use pending_result::PendingResult;
pub(crate) use pending_settings::PendingSettings;
pub use settings::{Settings, has_date_placeholder, with_date};
pub use sql::Sql;
pub(crate) use trigger_context::{BusyLockPolicy, HandoffVersion, TriggerContext, TriggerUpdate};
pub(crate) use worker_pool::WorkerPool;
