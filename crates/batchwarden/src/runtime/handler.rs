//! Calling a user's handler.

use std::panic::AssertUnwindSafe;

use futures_util::{FutureExt, TryFutureExt};

/// Polls `call`, and converts a panic to the error `panicked: MESSAGE`.
pub(crate) fn catch_panic<F: Future>(call: F) -> impl Future<Output = Result<F::Output, String>> {
    AssertUnwindSafe(call).catch_unwind().map_err(|panic| {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(panic.downcast_ref::<&str>().copied());
        format!("panicked: {}", message.unwrap_or("no message"))
    })
}
