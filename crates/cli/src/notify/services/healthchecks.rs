//! Pings for healthchecks.

use batchwarden::alert::{Delivery, Event, Message};
use batchwarden::history::RunRecord;
use batchwarden::run::Status;

use super::Endpoint;
use crate::notify::render::{RenderedMessage, truncate_end};
use crate::terminal::format_single_line;

/// The service stores the first 100 kB of a body.
const MAX_FAILURE_LIST_BYTES: usize = 80_000;

/// Pings with the latest finished run in `messages`, if any. The body lists every failed run.
pub async fn ping(check: &Endpoint, messages: &[Message]) -> Delivery {
    let is_finished = |message: &&Message| matches!(&message.event, Event::Run(run) if run.status != Status::Running);
    let (mut url, mut body) = (check.0.clone(), String::new());
    if let Some(message) = messages.iter().rfind(is_finished).or(messages.last()) {
        let mut path_suffix = "log".to_owned();
        if let Event::Run(run) = &message.event {
            path_suffix = get_ping_suffix(run);
            url.query_pairs_mut().append_pair("rid", &derive_run_uuid(run));
        }
        url.set_path(&format!("{}/{path_suffix}", url.path().trim_end_matches('/')));
        let RenderedMessage { title, body: details, output } =
            RenderedMessage::new(std::slice::from_ref(message));
        let failures = list_failures(messages);
        body = format!("{failures}{title}\n{details}\n{}", output.unwrap_or_default());
    }
    // The service answers 200 even to a ping that it drops.
    match Endpoint(url).post("text/plain; charset=utf-8", body).await {
        Ok(text) if text.contains("not found") => {
            Delivery::Refused("the ping URL has no such check".into())
        }
        Ok(text) if text.contains("rate limited") => {
            Delivery::Failed("too many pings".into(), None)
        }
        Ok(_) => Delivery::Done,
        Err(failure) => failure,
    }
}

fn list_failures(messages: &[Message]) -> String {
    let format_line = |run: &RunRecord| {
        let host = run.host.as_deref().unwrap_or("an unknown host");
        format!("run {} on {}: {}\n", run.run_id, format_single_line(host), run.status)
    };
    let failures = messages.iter().filter_map(|message| message.event.failed_run());
    truncate_end(&failures.map(format_line).collect::<String>(), MAX_FAILURE_LIST_BYTES)
}

fn get_ping_suffix(run: &RunRecord) -> String {
    match (run.status, run.exit_code) {
        (Status::Running, _) => "start".to_owned(),
        (Status::Success, _) => "0".to_owned(),
        (_, Some(code @ 1..=255)) => code.to_string(),
        _ => "fail".to_owned(),
    }
}

/// Derives a UUID that is the same for a run's start and end, on every host.
fn derive_run_uuid(run: &RunRecord) -> String {
    let seconds = run.started_at.as_second() as u32;
    format!("{seconds:08x}-0000-4000-8000-{:012x}", run.run_id & 0xffff_ffff_ffff)
}
