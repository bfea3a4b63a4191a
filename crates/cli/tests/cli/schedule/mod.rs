//! `serve`, its jobs file, and `run --schedule`.

mod chains;
mod clock_correction;
mod clock_skew;
mod control_flow;
mod cron_extensions;
mod crontab;
mod databases;
mod includes;
mod jobs_file;
mod lifecycle;
mod lock_waits;
mod oracle;
mod params;
mod pipeline;
mod releases;
mod requests;
mod sealed;
mod serving;
mod sessions;
mod stored_settings;
mod users;
mod waiting;

use std::process::Command;

use batchwarden_testkit::{Scratch, wait_until};
use jiff::Timestamp;
use rustix::process::Signal;

use crate::support::{Process, ProcessOutput, Shell};

/// A command that appends its slot to the file named after its job.
const RECORD_SLOT: &str = r#"command = 'echo $BATCHWARDEN_SLOT >> $BATCHWARDEN_JOB'"#;

trait Serving: Shell {
    /// Starts `serve jobs.toml` on `host`, and waits until it has loaded the file.
    fn serve_on(&self, host: &str, args: &[&str]) -> Process {
        let mut command = self.build_command(&[&["serve", "jobs.toml"], args].concat());
        let serve = Process::start(command.env("BATCHWARDEN_HOST", host));
        serve.wait_for_log("serving on");
        serve
    }

    fn serve(&self, jobs: &str) -> Process {
        self.write("jobs.toml", jobs);
        self.serve_on("alpha", &[])
    }

    fn read_lines(&self, file: &str) -> Vec<String> {
        self.read(file).lines().map(str::to_owned).collect()
    }

    fn wait_for_lines(&self, file: &str, count: usize) -> Vec<String> {
        wait_until(&format!("{count} lines in {file}"), || self.read_lines(file).len() >= count);
        self.read_lines(file)
    }

    /// Waits until the query's result is `expected`.
    fn wait_for_sql(&self, query: &str, expected: &str) {
        wait_until(&format!("{expected:?} from {query}"), || self.sql(query) == expected);
    }

    /// The rows of history that consume a job's slots, in order, each with its slot count.
    fn list_slots(&self, job: &str, scope: &str) -> Vec<(Timestamp, i64, String)> {
        let rows = self.sql(&format!(
            "select scheduled_at, slots, status from batchwarden.run
             where job_name = '{job}' and scope = '{scope}' and scheduled_at is not null and not forced order by 1"
        ));
        let row = |line: &str| match line.split('|').collect::<Vec<_>>()[..] {
            [slot, count, status] => {
                (slot.parse().unwrap(), count.parse().unwrap(), status.to_owned())
            }
            _ => panic!("{line}"),
        };
        rows.lines().map(row).collect()
    }

    /// Asserts that the history has no gap and no slot twice, for slots `period` seconds apart,
    /// and returns the slot that follows it.
    #[track_caller]
    fn assert_accounted(&self, job: &str, scope: &str, period: i64) -> Timestamp {
        let rows = self.list_slots(job, scope);
        let next = rows.iter().fold(rows[0].0.as_second(), |expected, (slot, count, _)| {
            assert_eq!(slot.as_second(), expected, "{job}: {rows:?}");
            expected + count * period
        });
        Timestamp::from_second(next).unwrap()
    }

    fn get_next_run_at(&self, job: &str) -> Option<Timestamp> {
        self.sql(&format!(
            "select next_run_at from batchwarden.job_master where job_name = '{job}'"
        ))
        .parse()
        .ok()
    }

    /// Moves a job's cursor back by `seconds` to simulate downtime, and returns it.
    fn rewind_cursor(&self, job: &str, seconds: i64) -> Timestamp {
        let cursor =
            Timestamp::from_second(self.get_next_run_at(job).unwrap().as_second() - seconds)
                .unwrap();
        let stored = cursor.strftime("%Y-%m-%d %H:%M:%S.000000Z");
        self.sql(&format!(
            "update batchwarden.job set next_run_at = '{stored}' where job_name = '{job}'"
        ));
        cursor
    }
}

impl Serving for Scratch {}

trait Daemon {
    fn wait_for_log(&self, expected_text: &str);
    fn stop(self) -> ProcessOutput;
}

impl Daemon for Process {
    #[track_caller]
    fn wait_for_log(&self, expected_text: &str) {
        wait_until(&format!("{expected_text:?} in the log"), || {
            self.stderr().contains(expected_text)
        });
    }

    #[track_caller]
    fn stop(self) -> ProcessOutput {
        self.signal(Signal::TERM);
        self.wait().assert_exit_code(0)
    }
}

/// The binary with its clock shifted by libfaketime. The program `faketime` would run between it
/// and a signal, so it is used only to locate the library.
fn build_skewed_command(store: &Scratch, skew: &str, args: &[&str]) -> Command {
    let preload =
        Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    let preload = String::from_utf8(preload.expect("faketime is installed").stdout).unwrap();
    let mut command = store.build_command(args);
    command.env("LD_PRELOAD", preload.trim()).env("FAKETIME", skew).env("DONT_FAKE_MONOTONIC", "1");
    command
}
