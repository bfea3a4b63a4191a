//! Running commands so that no process of their session outlives its lock.
//!
//! A guardian, the subreaper of the command's orphans, starts it, and kills the tree if this process
//! dies or stops renewing its lease. If the guardian dies, the tree is reparented to this process,
//! which kills it. In both cases the lock is released only afterwards.

mod budget;
mod check;
mod children;
mod command;
pub mod control_socket;
mod discard;
pub mod guardian;
mod input;
pub mod item;
mod launch;
mod pipes;
mod protocol;
mod redirections;
mod relay;
mod signals;
mod tree;

pub use budget::{cap_worker_count, get_worker_capacity};
pub use check::run_check;
pub use command::CommandWork;
pub use launch::{Launch, is_held_by_caller, list_ancestor_holders};
pub use signals::{Signals, cancel_on_signal};
pub use tree::{CommandExit, StopSignal, Tree};
