//! `target_session_attrs`: selects among multiple servers.

use tokio_postgres::SimpleQueryMessage;

use crate::{Connected, Error, settings::Settings};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SessionKind {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl SessionKind {
    /// Returns the kinds to try, in order. Unlike libpq, multiple hosts default to `read-write`.
    pub(crate) fn parse_target_attrs(
        settings: &Settings,
        host_count: usize,
    ) -> Result<&'static [Self], Error> {
        let choices: [(_, &[Self]); _] = [
            ("any", &[Self::Any]),
            ("read-write", &[Self::ReadWrite]),
            ("read-only", &[Self::ReadOnly]),
            ("primary", &[Self::Primary]),
            ("standby", &[Self::Standby]),
            ("prefer-standby", &[Self::Standby, Self::Any]),
        ];
        let default: &[Self] = if host_count > 1 { &[Self::ReadWrite] } else { &[Self::Any] };
        Ok(settings.get_choice("target_session_attrs", &choices)?.unwrap_or(default))
    }

    pub(crate) async fn check(self, session: &mut Connected) -> Result<(), Error> {
        if self == Self::Any {
            return Ok(());
        }
        let (standby, read_only) = query_server_state(session).await?;
        Err(Error::unavailable(match self {
            Self::ReadWrite | Self::Primary if standby => "the server is a standby",
            Self::ReadWrite if read_only => "the server is read-only",
            Self::ReadOnly if !read_only => "the server is not read-only",
            Self::Standby if !standby => "the server is not a standby",
            _ => return Ok(()),
        }))
    }
}

/// Returns whether the server is a standby, and whether it is read-only. Both are also reported at
/// login, but a pooler may return values cached before a failover.
async fn query_server_state(session: &mut Connected) -> Result<(bool, bool), Error> {
    let query = "show in_hot_standby; show transaction_read_only";
    // A pooler lets clients log in while its server is down.
    let to_unavailable = |error| Error::unavailable(Error::from_driver(error));
    let response = tokio::select! {
        biased;
        response = session.client.simple_query(query) => response.map_err(to_unavailable)?,
        _ = &mut session.connection => return Err(Error::unavailable("connection closed")),
    };
    let mut is_on = response.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row.get(0) == Some("on")),
        _ => None,
    });
    Ok((is_on.next().unwrap_or_default(), is_on.next().unwrap_or_default()))
}
