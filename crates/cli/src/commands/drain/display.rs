//! Progress output of a drain.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use batchwarden::drain::{Event, Preview};
use batchwarden::internal::format_duration;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};

use crate::terminal;

const MAX_LISTED_FAILURES: u64 = 100;

/// A progress bar with messages above it. The bar is hidden unless standard error is a terminal.
pub struct Display {
    bar: ProgressBar,
    failure_count: AtomicU64,
}

impl Display {
    pub fn new() -> Self {
        let format_rate = |state: &ProgressState, out: &mut dyn Write| {
            let (rate, eta) = (state.per_sec(), format_duration(state.eta()));
            let _ = write!(out, "{rate:.*} rows/s, {eta} left", usize::from(rate < 100.0));
        };
        let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} {rate}{msg}")
            .expect("the template is valid")
            .with_key("rate", format_rate);
        let bar =
            ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style);
        Self { bar, failure_count: AtomicU64::new(0) }
    }

    pub fn show_event(&self, event: Event<'_>) {
        match event {
            Event::Progress(totals) => {
                self.bar.set_length(totals.total);
                self.bar.set_position(totals.done + totals.failed);
                if totals.failed > 0 {
                    self.bar.set_message(format!(", {} failed", totals.failed));
                }
            }
            Event::Failed(failure) => match self.failure_count.fetch_add(1, Ordering::Relaxed) {
                ..MAX_LISTED_FAILURES => {
                    self.print_message(terminal::format_single_line(&failure.to_string()))
                }
                MAX_LISTED_FAILURES => self.print_message(
                    "further failures are only counted; --on-fail can store each row's error",
                ),
                _ => {}
            },
            Event::Notice(notice) => self.print_message(notice),
            _ => {}
        }
    }

    pub fn print_message(&self, message: impl std::fmt::Display) {
        self.bar.suspend(|| terminal::print_message(message));
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}

pub fn render_preview(preview: &Preview) -> String {
    let Preview { table, matching, .. } = preview;
    let mut lines = vec![match matching {
        1 => format!("1 row of {table} matches; nothing was changed"),
        _ => format!("{matching} rows of {table} match; nothing was changed"),
    }];
    lines.extend(preview.first_rows.iter().map(|row| format!("  {row}")));
    lines.extend(preview.missing_index.clone());
    terminal::escape_control_characters(&lines.join("\n"))
}
