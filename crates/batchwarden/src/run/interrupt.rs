//! Distinguishing a user's Ctrl-C from other cancellations.

use std::sync::OnceLock;

static INTERRUPT_CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// Registers the function that returns whether a user has interrupted this process, as with
/// Ctrl-C at a terminal. Only the first registration counts.
///
/// A run that is canceled while `is_interrupted` returns true is recorded as stopped on request, and
/// raises no alert. Any other canceled run does, because its work is not done.
pub fn register_interrupt_check(is_interrupted: fn() -> bool) {
    INTERRUPT_CHECK.get_or_init(|| is_interrupted);
}

pub(crate) fn is_interrupted_by_user() -> bool {
    INTERRUPT_CHECK.get().is_some_and(|is_interrupted| is_interrupted())
}
