//! `mute`, `unmute` and `acknowledge`.

use std::time::Duration;

use batchwarden::{Result, Warden, alert::SubjectType, duration};

use crate::terminal::{self, format_local_time, format_single_line};

#[derive(clap::Args)]
pub struct Mute {
    /// The job
    job: String,
    /// How long to mute it; alerts that are still open afterwards are sent
    #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = duration::parse)]
    duration: Duration,
}

#[derive(clap::Args)]
pub struct Unmute {
    /// The job
    job: String,
}

#[derive(clap::Args)]
pub struct Acknowledge {
    /// The job, queue or receiver
    name: String,
    /// Only the alerts of the job with this name
    #[arg(long, group = "subject_type")]
    job: bool,
    /// Only the alerts of the queue with this name
    #[arg(long, group = "subject_type")]
    queue: bool,
    /// Only the alerts of the receiver with this name
    #[arg(long, group = "subject_type")]
    receiver: bool,
    /// A note for the others on call
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

impl Mute {
    pub async fn run(self, warden: &Warden) -> Result<()> {
        let until = warden.mute(&self.job, self.duration).await?;
        let job = format_single_line(&self.job);
        terminal::print_line!("{job} is muted until {}.", format_local_time(until))
    }
}

impl Unmute {
    pub async fn run(self, warden: &Warden) -> Result<()> {
        let state = if warden.unmute(&self.job).await? { "is no longer" } else { "was not" };
        terminal::print_line!("{} {state} muted.", format_single_line(&self.job))
    }
}

impl Acknowledge {
    pub async fn run(self, warden: &Warden) -> Result<()> {
        let flags = [
            (self.job, SubjectType::Job),
            (self.queue, SubjectType::Queue),
            (self.receiver, SubjectType::Receiver),
        ];
        let (name, note) = (&self.name, self.note.as_deref());
        let alerts = match flags.into_iter().find(|(is_set, _)| *is_set) {
            Some((_, subject_type)) => {
                warden.alerts().acknowledge_subject(subject_type, name, note).await?
            }
            None => warden.acknowledge(name, note).await?,
        };
        for alert in alerts {
            let subject = format_single_line(&alert.subject());
            terminal::print_line!("Acknowledged {subject}: {}.", alert.kind)?;
        }
        Ok(())
    }
}
