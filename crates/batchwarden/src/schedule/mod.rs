//! Starts jobs on a schedule, after other jobs, and on request.
//!
//! Any number of [`Scheduler`]s may have the same jobs. There is no leader: each slot runs once
//! because the store accepts one record per slot. Every slot is recorded as run, skipped or missed.
//!
//! ```
//! # #[tokio::main] async fn main() -> batchwarden::Result<()> {
//! # let directory = tempfile::tempdir()?;
//! # let db = directory.path().join("state.db").display().to_string();
//! use batchwarden::Warden;
//! use batchwarden::schedule::{Action, ScheduledJob};
//!
//! let warden = Warden::connect(db).await?;
//! let scheduler = warden.scheduler();
//!
//! let load = Action::closure(|run| async move {
//!     run.beat("load").rows(1_000).await?;
//!     Ok(())
//! });
//! let stopper = scheduler.clone();
//! let report = Action::closure(move |_| {
//!     stopper.stop();
//!     async { Ok(()) }
//! });
//! let jobs = [
//!     ScheduledJob::new("load", load).schedule("every 1s"),
//!     ScheduledJob::new("report", report).after(["load"]),
//! ];
//! scheduler.load("billing", jobs).await?;
//! scheduler.run().await;
//!
//! assert_eq!(warden.schedules().list_children("load").await?, ["report"]);
//! # Ok(()) }
//! ```
//!
//! For externally triggered jobs, [`Job::on_schedule`](crate::run::Job::on_schedule) provides the
//! same guarantee.

mod active_runs;
mod backfill;
mod boot;
mod condition_checks;
mod dependencies;
mod digest;
mod dispatch;
pub(crate) mod due;
mod external_trigger;
mod graph;
mod inspect;
mod job;
mod job_set;
mod matrix;
mod origins;
mod outcome;
mod param;
mod planner;
mod pools;
pub(crate) mod queries;
mod requests;
mod reschedule;
mod rewind;
mod rule;
mod scheduler;
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
mod source;
mod wait_for;
mod waits;

pub use backfill::Backfill;
pub use dependencies::RunIf;
pub use graph::{AfterError, validate_dependencies};
pub use inspect::{SchedulerRecord, Schedules};
pub use job::{Action, CatchUp, ScheduledJob};
pub use matrix::expand_parents;
pub use outcome::{DeferredJob, RequestOutcome};
pub use param::Param;
pub use requests::{Requested, Rerun, Trigger};
pub use rule::{ResolvedSchedule, Rule};
pub use scheduler::Scheduler;
pub(crate) use source::JobSource;
pub use wait_for::{DueRun, WaitFor};
