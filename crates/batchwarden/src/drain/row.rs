//! A claimed row, as a closure gets it.

use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

/// The caller's closure. Its error is text, since a boxed error would make a drain not `Send`.
pub(super) trait Work: AsyncFnOnce(Row) -> Result<(), String> + Clone {}

impl<F: AsyncFnOnce(Row) -> Result<(), String> + Clone> Work for F {}

/// A row that is claimed for as long as the closure runs.
#[derive(Debug)]
pub struct Row {
    pub(super) json: String,
    pub(super) application_name: String,
    pub(super) interrupted: CancellationToken,
}

impl Row {
    /// The row as a JSON object, by column name.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// Deserializes the row as `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.json)
    }

    /// A PostgreSQL `application_name` for connections that the work opens. If a session with this
    /// name blocks on the claimed row, the drain detects the deadlock immediately.
    pub fn application_name(&self) -> &str {
        &self.application_name
    }

    /// Completes when the work should stop. It is dropped after [`grace`](super::Drain::grace).
    pub async fn interrupted(&self) {
        self.interrupted.cancelled().await;
    }
}
