//! `logs`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use batchwarden::history::{LogPart, RunFilter};
use batchwarden::{Result, Warden, run::Status};

use super::show::resolve_run_id;
use crate::terminal::escape_control_characters;

const RECONNECT_DELAY: Duration = Duration::from_secs(1);

/// How many of a job's latest runs are searched for one that started.
const SEARCHED_RUN_COUNT: u32 = 1000;

/// Prints the output of `name`, a run id or a job name.
pub async fn print_log(warden: &Warden, name: &str, should_follow: bool) -> Result<()> {
    let run_id = resolve_started_run_id(warden, name).await?;
    let mut reader = warden.history().read_log(run_id).follow(should_follow);
    let mut printer = Printer { is_terminal: io::stdout().is_terminal(), pending: Vec::new() };
    let mut is_in_outage = false;
    loop {
        let part = match reader.next_part().await {
            Err(error) if should_follow && error.is_outage() => {
                if !std::mem::replace(&mut is_in_outage, true) {
                    tracing::warn!("{error}; retrying");
                }
                tokio::time::sleep(RECONNECT_DELAY).await;
                continue;
            }
            result => result?,
        };
        is_in_outage = false;
        let is_end = part.is_none();
        let bytes = match part {
            Some(LogPart::Bytes(bytes)) => bytes,
            Some(LogPart::Gap(count)) => format!("\n[{count} bytes left out]\n").into_bytes(),
            None => Vec::new(),
        };
        match printer.print_bytes(&bytes, is_end) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            Ok(()) if is_end => return Ok(()),
            result => result?,
        }
    }
}

/// A job name means its run in progress, or else its latest that started. A skipped or missed slot
/// has no output.
async fn resolve_started_run_id(warden: &Warden, name: &str) -> Result<i64> {
    if name.parse::<i64>().is_err() {
        let filter = RunFilter::default().job(name).limit(SEARCHED_RUN_COUNT);
        for filter in [filter.clone().status(Status::Running), filter] {
            let runs = warden.history().list_runs(&filter).await?;
            let started_run =
                runs.iter().find(|run| !matches!(run.status, Status::Skipped | Status::Missed));
            if let Some(run) = started_run {
                return Ok(run.run_id);
            }
        }
    }
    resolve_run_id(warden, name).await
}

/// Writes to standard output: unchanged, or with control characters escaped on a terminal.
struct Printer {
    is_terminal: bool,
    /// A suffix whose escaped form depends on the next bytes.
    pending: Vec<u8>,
}

impl Printer {
    fn print_bytes(&mut self, bytes: &[u8], is_end: bool) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        if self.is_terminal {
            stdout.write_all(self.escape_bytes(bytes, is_end).as_bytes())?;
        } else {
            stdout.write_all(bytes)?;
        }
        stdout.flush()
    }

    fn escape_bytes(&mut self, bytes: &[u8], is_end: bool) -> String {
        self.pending.extend_from_slice(bytes);
        let suffix_length = match self.pending.utf8_chunks().last() {
            _ if is_end => 0,
            _ if self.pending.ends_with(b"\r") => 1,
            last_chunk => last_chunk.map_or(0, |chunk| chunk.invalid().len()),
        };
        let complete: Vec<_> = self.pending.drain(..self.pending.len() - suffix_length).collect();
        escape_control_characters(&String::from_utf8_lossy(&complete))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_does_not_depend_on_the_part_size() {
        for part_size in [1, 2, 100] {
            let mut printer = Printer { is_terminal: true, pending: Vec::new() };
            let parts = "月\r\n\x1b[2J\r".as_bytes().chunks(part_size);
            let text: String = parts.map(|part| printer.escape_bytes(part, false)).collect();
            assert_eq!(text + &printer.escape_bytes(&[], true), "月\n\\u{1b}[2J\\r");
        }
    }
}
