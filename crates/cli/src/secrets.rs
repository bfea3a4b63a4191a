//! Keeping secrets in arguments out of messages and process listings.

use std::cell::Cell;

use batchwarden::secrets;

use crate::os;

/// Holds the dashboard's token, which no command inherits.
pub const TOKEN_VARIABLE: &str = "BATCHWARDEN_TOKEN";

/// Whether `text` looks like a connection string with a password in it, even a malformed one.
pub fn contains_password(text: &str) -> bool {
    let user_info = text.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    user_info.is_some_and(|(user, _)| user.contains(':'))
        || text
            .match_indices("password")
            .any(|(offset, key)| text[offset + key.len()..].trim_start().starts_with('='))
}

/// Registers the secrets in `text` if it [has a password](contains_password), and returns whether it does.
/// Other text is skipped, since in SQL an assignment such as `token=new_token` is not a secret.
pub fn register_passwords(text: &str) -> bool {
    let has_password = contains_password(text);
    if has_password {
        secrets::register_embedded(text);
    }
    has_password
}

/// Registers the secrets in this process's arguments for masking, and overwrites those arguments
/// in `/proc/PID/cmdline`. Every `--env` value is overwritten, as an environment is private to its
/// user. Call this before a guardian is forked or a thread is started.
pub fn hide_arguments() {
    let (follows_env_flag, is_in_command) = (Cell::new(false), Cell::new(false));
    os::hide_arguments(|argument| {
        if is_in_command.get() {
            return secrets::register_embedded(argument) || contains_password(argument);
        }
        is_in_command.set(argument == "--");
        let variable = match follows_env_flag.replace(argument == "--env") {
            true => Some(argument),
            false => argument.strip_prefix("--env="),
        };
        if let Some((name, value)) = variable.and_then(|variable| variable.split_once('=')) {
            secrets::register_variable(name, value);
        }
        variable.is_some() || register_passwords(argument)
    });
}

/// Returns the usage error `message` without the arguments that contain a secret.
pub fn redact(message: &str) -> String {
    let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    let has_secret =
        |argument: &String| contains_password(argument) || secrets::register_embedded(argument);
    arguments.filter(has_secret).fold(message.to_owned(), |message, argument| {
        let flag = argument.strip_prefix("--").and_then(|flag| flag.split_once('='));
        let value = flag.map(|(_, value)| value);
        message.replace(value.unwrap_or(&argument), "(hidden, as it holds a password)")
    })
}
