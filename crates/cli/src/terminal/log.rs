//! Log messages, on standard error.

use std::fmt::{Debug, Display, Write as _};
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::{Event, Level, Metadata, field::Field};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer};

use super::{escape_control_characters, format_local_time};

static VERBOSE: AtomicBool = AtomicBool::new(false);
static STALLED: AtomicBool = AtomicBool::new(false);

/// Prints `message` with the program name or a timestamp as its prefix.
pub fn print_message(message: impl Display) {
    let prefix = match VERBOSE.load(Ordering::Relaxed) {
        true => format_local_time(jiff::Timestamp::now()),
        false => "batchwarden:".to_owned(),
    };
    echo(&format!("{prefix} {message}\n"));
}

/// Prints `text` to stderr unless its reader stalls, which would delay lease renewal and timeouts.
pub fn echo(text: &str) {
    let timeout_nanos = if STALLED.load(Ordering::Relaxed) { 0 } else { 250_000_000 };
    let mut stderr = std::io::stderr();
    // A writable pipe accepts 4096 bytes without blocking.
    for part in escape_control_characters(text).as_bytes().chunks(4096) {
        let timeout = Timespec { tv_sec: 0, tv_nsec: timeout_nanos };
        let ready = poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&timeout));
        STALLED.store(ready == Ok(0), Ordering::Relaxed);
        if ready == Ok(0) || stderr.write_all(part).is_err() {
            return;
        }
    }
}

/// Logs at WARN level, or at INFO level on a terminal. Cron would mail INFO messages.
pub fn init_logging() {
    let log = Log { is_terminal: std::io::stderr().is_terminal() };
    let _ = tracing::subscriber::set_global_default(log.with_subscriber(Registry::default()));
}

/// Logs at INFO level with timestamps, even if standard error is not a terminal.
pub fn enable_verbose_logging() {
    VERBOSE.store(true, Ordering::Relaxed);
    tracing::callsite::rebuild_interest_cache();
}

struct Log {
    is_terminal: bool,
}

impl Layer<Registry> for Log {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, Registry>) -> bool {
        let is_verbose = self.is_terminal || VERBOSE.load(Ordering::Relaxed);
        let max_level = if is_verbose { Level::INFO } else { Level::WARN };
        let is_own_target = metadata.target().starts_with("batchwarden");
        metadata.is_event() && is_own_target && *metadata.level() <= max_level
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, Registry>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        print_message(line);
    }
}
