//! Items that only the command line and the dashboard use. They are not part of the stable API.

pub mod api_name;
mod format;
mod supervisor;

pub use crate::run::interrupt::register_interrupt_check;
pub use format::*;
