//! `run --schedule` from hosts whose clocks differ from the store's.

use batchwarden_testkit::{Clock, Scratch};
use jiff::{SignedDuration, Timestamp};

use super::Serving;
use crate::support::{Process, Shell};

const DAY: SignedDuration = SignedDuration::from_hours(24);

#[test]
fn a_host_with_a_skewed_clock_runs_the_intended_slot_once() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    for seconds_ahead in [7, 45, 600, -7, -600] {
        let job = format!("job{seconds_ahead}");
        let slot = Timestamp::from_second(Timestamp::now().as_second() + seconds_ahead).unwrap();
        let daily = slot.strftime("FREQ=DAILY;BYHOUR=%-H;BYMINUTE=%-M;BYSECOND=%-S").to_string();
        let script = "echo $BATCHWARDEN_SLOT >> $BATCHWARDEN_JOB";
        let args = ["run", &job, "--tz", "UTC", "--schedule", &daily, "--", "sh", "-c", script];
        // Each host's clock has reached the slot.
        for offset in [0, 30] {
            let clock = Clock::with_offset_seconds(seconds_ahead + offset);
            let call = Process::start(store.build_command(&args).envs(clock.variables()));
            assert_eq!(call.wait().assert_exit_code(0).stderr, "");
            let is_slot = |line: &&String| **line == slot.to_string();
            assert_eq!(store.read_lines(&job).iter().filter(is_slot).count(), 1, "{job}");
            assert_eq!(store.get_next_run_at(&job), Some(slot + DAY), "{job}");
        }
    }
}
