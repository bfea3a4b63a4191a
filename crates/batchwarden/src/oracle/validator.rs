//! Validates the actions of one role's enabled jobs, so that one that cannot run raises an alert
//! before it is due.

use std::collections::HashMap;

use crate::{ErrorKind, Result, Warden};

pub(super) struct Validator<'a> {
    warden: &'a Warden,
    /// By job name, the version at which its action was last validated.
    versions: HashMap<String, i64>,
}

impl<'a> Validator<'a> {
    pub(super) fn new(warden: &'a Warden) -> Self {
        Self { warden, versions: HashMap::new() }
    }

    /// Validates each action whose version has changed. An error for one does not skip the others.
    pub(super) async fn poll_once(&mut self) -> Result<()> {
        let (store, host) = (&self.warden.store, self.warden.host());
        let versions: HashMap<_, _> = store.list_action_versions().await?.into_iter().collect();
        self.versions.retain(|name, version| versions.get(name) == Some(&*version));
        let mut result = Ok(());
        for (name, version) in versions {
            if self.versions.contains_key(&name) {
                continue;
            }
            match store.validate_action(&name, host).await {
                Ok(true) => _ = self.versions.insert(name, version),
                Ok(false) => {}
                Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
                Err(error) => result = Err(error.context(format_args!("job {name}"))),
            }
        }
        result
    }
}
