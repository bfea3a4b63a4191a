//! The statements that read and write jobs and runs.

mod busy_calls;
pub(crate) mod checkpoints;
pub(crate) mod jobs;
pub(crate) mod logs;
pub(crate) mod runs;
pub(crate) mod triggers;
pub(crate) mod updates;

/// A job within a scope: the host for a per-host job, else empty.
#[derive(Clone, Copy)]
pub(crate) struct JobScope<'a> {
    pub(crate) job: &'a str,
    pub(crate) scope: &'a str,
}
