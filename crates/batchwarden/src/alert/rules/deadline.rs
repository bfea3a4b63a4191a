//! Work that has not succeeded by a time of day.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;

use super::format::quote_shell_word;
use super::starts::format_slot;
use crate::alert::queries::deadlines::DueWork;
use crate::alert::rule_inputs::Subject;
use crate::alert::{Alert, Kind};
use crate::calendar;
use crate::history::JobRecord;

/// A time of day in a job's zone. Work must succeed by its first occurrence after the work is due.
pub(crate) struct Deadline {
    time: Time,
    zone: TimeZone,
}

impl Deadline {
    pub(crate) fn parse(job: &JobRecord, time: &str) -> Option<Self> {
        let zone = calendar::zone(job.tz.as_deref().unwrap_or("UTC")).ok()?;
        Some(Self { time: time.parse().ok()?, zone })
    }

    fn get_expiry_on(&self, date: Date) -> Option<Timestamp> {
        self.zone.to_timestamp(date.to_datetime(self.time)).ok()
    }

    /// Returns the latest occurrence at or before `now`.
    pub(crate) fn find_latest_expiry(&self, now: Timestamp) -> Option<Timestamp> {
        let today = self.zone.to_datetime(now).date();
        let expiry = self.get_expiry_on(today).filter(|expiry| *expiry <= now);
        expiry.or_else(|| self.get_expiry_on(today.yesterday().ok()?))
    }

    fn find_next_expiry(&self, after: Timestamp) -> Option<Timestamp> {
        let date = self.zone.to_datetime(after).date();
        let expiry = self.get_expiry_on(date).filter(|expiry| *expiry > after);
        expiry.or_else(|| self.get_expiry_on(date.tomorrow().ok()?))
    }

    pub(crate) fn build_alert(&self, subject: Subject<'_>, scope: &str, work: DueWork) -> Alert {
        let (job, since) = (subject.job, self.find_next_expiry(work.due_at));
        let message = format!(
            "it was due at {}, and has not succeeded by its deadline, {}",
            format_slot(job, work.due_at),
            format_slot(job, since.unwrap_or(subject.now))
        );
        let command = format!("batchwarden runs {}", quote_shell_word(&job.job_name));
        let host = Some(scope.to_owned()).filter(|scope| !scope.is_empty());
        Alert { since, host, ..subject.build_alert(Kind::PastDeadline, message, command) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_expires_once_a_day_in_the_zone_of_its_job() {
        let zone = calendar::zone("Europe/Berlin").unwrap();
        let deadline = Deadline { time: jiff::civil::time(2, 30, 0, 0), zone };
        let parse_time = |text: &str| format!("2027-03-{text}Z").parse::<Timestamp>().unwrap();
        for (now, latest, next) in [
            ("10T01:29", "09T01:30", "10T01:30"),
            ("10T01:30", "10T01:30", "11T01:30"),
            // 02:30 does not exist on the 28th.
            ("28T12:00", "28T01:30", "29T00:30"),
        ] {
            assert_eq!(deadline.find_latest_expiry(parse_time(now)), Some(parse_time(latest)));
            assert_eq!(deadline.find_next_expiry(parse_time(now)), Some(parse_time(next)));
        }
    }
}
