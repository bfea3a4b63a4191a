//! Human-readable output, and `--json` output.

mod log;
mod table;
mod text;

use std::fmt::Display;
use std::io::Write;

use batchwarden::Result;
use serde::Serialize;

pub use batchwarden::internal::{format_count, format_seconds};
pub use log::{echo, enable_verbose_logging, init_logging, print_message};
pub use table::{Cell, Table, Tone};
pub use text::{
    escape_control_characters, format_local_time, format_relative_time, format_single_line,
};

macro_rules! print_formatted_message {
    ($($argument:tt)*) => { $crate::terminal::print_message(format_args!($($argument)*)) };
}

macro_rules! print_line {
    ($($argument:tt)*) => { $crate::terminal::print(format_args!($($argument)*)) };
}

pub(crate) use {print_formatted_message as print_message, print_line};

/// Prints a line to standard output, uncoloured if so configured. Ignores `BrokenPipe`.
pub fn print(text: impl Display) -> Result<()> {
    match anstream::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

// The `--json` flag. A doc comment here would replace the summary of each command that has it.
#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `data` if `--json` is set, and otherwise nothing.
    pub fn print_if_json(self, data: &impl Serialize) -> Result<()> {
        if self.json { self.print(data, |_| "") } else { Ok(()) }
    }

    /// Prints `data` as JSON, or as `render_text` renders it.
    pub fn print<T: Serialize + ?Sized, D: Display>(
        self,
        data: &T,
        render_text: impl FnOnce(&T) -> D,
    ) -> Result<()> {
        if self.json {
            print(serde_json::to_string_pretty(data).map_err(std::io::Error::other)?)
        } else {
            print(render_text(data))
        }
    }
}
