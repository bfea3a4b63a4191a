//! Help by topic, and usage errors. They are built only after parsing fails, never for a valid call.

use clap::CommandFactory;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::TOPICS;
use crate::{Cli, exit::Exit, secrets, terminal};

/// The maximum width of help text, in columns.
pub const MAX_WIDTH: usize = 100;

/// Commands, each with the names that other tools use for it.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("run", &["exec", "execute", "wrap"]),
    ("status", &["ps", "top", "state"]),
    ("jobs", &["list", "ls"]),
    ("runs", &["history", "hist"]),
    ("show", &["inspect", "describe"]),
    ("logs", &["tail", "log", "output"]),
    ("stop", &["kill", "cancel", "abort"]),
    ("prune", &["clean", "cleanup", "gc"]),
    ("serve", &["daemon", "server", "scheduler", "dashboard", "web", "ui"]),
    ("serve --check", &["validate", "verify", "lint"]),
    ("trigger", &["start"]),
    ("rerun", &["retry", "restart"]),
    ("retire", &["delete", "remove", "rm"]),
    ("check", &["alerts", "health"]),
    ("mute", &["silence", "snooze"]),
    ("enqueue", &["push", "submit"]),
    ("init", &["setup", "install"]),
    ("migrate", &["upgrade"]),
    ("--version", &["version"]),
];

/// Returns the root command, with a help template that lists the subcommands under [`TOPICS`].
fn build_grouped_command() -> clap::Command {
    let root = Cli::command();
    let style = *root.get_styles().get_header();
    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n\n".to_owned();
    for (heading, add_subcommands) in TOPICS {
        let topic = clap::Command::new("topic").max_term_width(MAX_WIDTH);
        let topic = add_subcommands(topic).disable_help_subcommand(true);
        let list = topic.help_template("{subcommands}").render_help();
        template += &format!("{style}{heading}:{style:#}\n{}\n", list.ansi());
    }
    root.help_template(format!("{template}{style}Options:{style:#}\n{{options}}{{after-help}}"))
}

/// If `error` rejects one of [`SYNONYMS`], replaces its suggestion, which is based on spelling.
fn suggest_synonym(error: &mut clap::Error) {
    let Some(name) = error.get(ContextKind::InvalidSubcommand) else { return };
    let name = name.to_string().to_lowercase();
    if let Some(&(command, _)) = SYNONYMS.iter().find(|(_, names)| names.contains(&name.as_str())) {
        error.insert(ContextKind::SuggestedSubcommand, ContextValue::String(command.to_owned()));
    }
}

/// Prints the help or the usage error that `error` represents, and exits.
pub fn exit_with_clap_error(error: clap::Error) -> ! {
    let mut error = build_grouped_command().try_get_matches().err().unwrap_or(error);
    if !error.use_stderr() {
        error.exit();
    }
    let partial_matches = Cli::command().ignore_errors(true).try_get_matches().ok();
    let subcommand = partial_matches.as_ref().and_then(|matches| matches.subcommand_name());
    if subcommand.is_none() && error.kind() == ErrorKind::InvalidSubcommand {
        suggest_synonym(&mut error);
    }
    match secrets::redact(&error.to_string()) {
        redacted if redacted != error.to_string() => terminal::echo(&redacted),
        _ => drop(error.print()),
    }
    // To a monitoring system, 2 from `check` would mean critical.
    if subcommand == Some("check") { Exit::UNKNOWN } else { Exit::USAGE }.now()
}
