//! `outbox` and `test-message`.

use std::path::PathBuf;

use batchwarden::alert::{Delivery, Undelivered};
use batchwarden::{Error, Result, Warden};
use futures_util::future::join_all;

use crate::exit::Exit;
use crate::notify::{Channel, read_channels};
use crate::terminal::{self, Cell, Format, Table, Tone, format_local_time, format_single_line};

#[derive(clap::Args)]
pub struct Outbox {
    /// Queue all of them for redelivery by `serve` or `check --notify`
    #[arg(long, conflicts_with_all = ["discard", "json"])]
    resend: bool,
    /// Delete all of them
    #[arg(long, conflicts_with = "json")]
    discard: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct TestMessage {
    /// The jobs file
    file: PathBuf,
    /// Only [notify.NAME]
    name: Option<String>,
}

impl Outbox {
    pub async fn run(self, warden: &Warden) -> Result<()> {
        if self.resend {
            let resent_count = warden.alerts().resend_undelivered().await?;
            terminal::print_line!("Messages queued for retry: {resent_count}.")
        } else if self.discard {
            let deleted_count = warden.alerts().discard_undelivered().await?;
            terminal::print_line!("Messages deleted: {deleted_count}.")
        } else {
            self.format.print(&warden.undelivered().await?[..], render_outbox)
        }
    }
}

fn render_outbox(messages: &[Undelivered]) -> String {
    Table::new(messages)
        .column("MADE", |message| format_local_time(message.created_at))
        .column("RECEIVER", |message| message.receiver.as_str())
        .column("MESSAGE", |message| message.title.as_str())
        .column("STATE", |message| match message.given_up_at {
            Some(_) => Cell::toned("given up", Tone::Bad),
            None => Cell::toned("waiting", Tone::Warn),
        })
        .number("TRIES", |message| message.attempts.to_string())
        .column("ERROR", |message| message.error.as_deref())
        .render_or("Every message has been delivered.")
}

impl TestMessage {
    pub async fn run(self) -> Result<Exit> {
        let mut channels = read_channels(&self.file)?;
        if let Some(name) = &self.name {
            let channel_names: Vec<_> =
                channels.iter().map(|channel| channel.name.clone()).collect();
            channels.retain(|channel| {
                channel.name == *name || channel.name.starts_with(&format!("{name}/"))
            });
            if channels.is_empty() {
                let error = Error::invalid(format!("there is no [notify.{name}]"));
                return Err(error.with_hint(format!("use one of {}", channel_names.join(", "))));
            }
        }
        let mut exit = Exit::OK;
        let results = join_all(channels.iter().map(Channel::test)).await;
        for (channel, result) in channels.iter().zip(results) {
            let name = format_single_line(&channel.name);
            if result.delivery == Delivery::Done {
                let scope = if result.rejections.is_empty() { "" } else { " to some recipients" };
                terminal::print_line!("{name}: delivered{scope}")?;
            }
            for error in result.list_deliveries().filter_map(Delivery::error) {
                terminal::print_message!("{name}: not delivered: {error}");
                exit = Exit::FAILED;
            }
        }
        Ok(exit)
    }
}
