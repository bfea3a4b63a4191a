//! A command's arguments, working directory and environment.

use std::ffi::OsString;
use std::path::PathBuf;

use super::control_socket::{self, AccessToken};
use super::protocol::Start;
use crate::{os, secrets};

/// The names of the locks under which a command runs, as a JSON array.
const HELD_LOCKS_VARIABLE: &str = "BATCHWARDEN_HELD";

/// The holder ids of those locks, separated by spaces.
const HOLDERS_VARIABLE: &str = "BATCHWARDEN_HOLDERS";

#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub argv: Vec<OsString>,
    pub cwd: Option<PathBuf>,
    pub env: Vec<(String, String)>,
    /// Whether the command inherits stdio, terminal and signals. If not, output is only stored.
    pub attached: bool,
}

fn list_ancestor_locks() -> Vec<String> {
    serde_json::from_str(&std::env::var(HELD_LOCKS_VARIABLE).unwrap_or_default())
        .unwrap_or_default()
}

/// Whether an ancestor process holds the lock `name` for this process.
pub fn is_held_by_caller(name: &str) -> bool {
    list_ancestor_locks().iter().any(|held| held == name)
}

/// The ids of ancestor holders, which cannot release their locks while this process waits.
pub fn list_ancestor_holders() -> Vec<i64> {
    std::env::var(HOLDERS_VARIABLE).unwrap_or_default().split(' ').flat_map(str::parse).collect()
}

impl Launch {
    /// Builds the start request under `lock_name`, exporting `variables` as `BATCHWARDEN_*`.
    pub fn build_start(
        &self,
        access_token: &AccessToken,
        lock_name: Option<&str>,
        variables: &[(&str, String)],
    ) -> Start {
        let mut env = Vec::new();
        for (name, value) in variables {
            env.push((format!("BATCHWARDEN_{}", name.to_uppercase()), Some(value.clone())));
        }
        env.push((control_socket::VARIABLE.to_owned(), Some(access_token.address())));
        if let Some(name) = lock_name {
            let names = [list_ancestor_locks(), vec![name.to_owned()]].concat();
            let json = serde_json::Value::from(names).to_string();
            env.push((HELD_LOCKS_VARIABLE.to_owned(), Some(json)));
        }
        // A grant's first fencing token is its holder id.
        if let Some((_, holder)) = variables.iter().find(|(name, _)| *name == "fence") {
            let outer = std::env::var(HOLDERS_VARIABLE).unwrap_or_default();
            env.push((HOLDERS_VARIABLE.to_owned(), Some(format!("{holder} {outer}"))));
        }
        // Without the variable, a nested `batchwarden` gets the store from the control socket.
        let inherited = std::env::var("BATCHWARDEN_DB").unwrap_or_default();
        if secrets::contains_password(&inherited) || inherited != control_socket::get_store() {
            env.push(("BATCHWARDEN_DB".to_owned(), None));
        }
        env.push((secrets::TOKEN_VARIABLE.to_owned(), None));
        env.extend(crate::notify::list_secret_variables().into_iter().map(|name| (name, None)));
        env.extend(self.env.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
        // In this process group, the command can read the terminal and gets Ctrl-C and Ctrl-Z.
        let group =
            (self.attached && os::has_terminal()).then(|| rustix::process::getpgrp().as_raw_pid());
        Start {
            argv: self.argv.clone(),
            cwd: self.cwd.clone().map(Into::into),
            env,
            group,
            kill_orphans: false,
            descriptor_limit: os::descriptors::get_original_soft_limit(),
            credentials: None,
        }
    }
}
