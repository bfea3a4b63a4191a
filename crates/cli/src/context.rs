//! The store options and connection that all commands share.

use std::os::unix::fs::OpenOptionsExt;

use batchwarden::{Error, ErrorKind, Result, Warden, setup};
use tokio::sync::OnceCell;

use crate::supervise::control_socket::{self, Request};
use crate::{config, terminal};

#[derive(clap::Args, Default)]
pub struct Context {
    /// The store: a PostgreSQL URL or key=value string, or the path of a SQLite file
    #[arg(long, global = true, env = "BATCHWARDEN_DB", hide_env_values = true)]
    #[arg(value_name = "STORE", help_heading = "Store")]
    db: Option<String>,
    /// The maximum number of PostgreSQL connections, at least 2 [default: as needed, leaving the
    /// server's last tenth free]
    #[arg(long, global = true, env = "BATCHWARDEN_MAX_CONNECTIONS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(2..), help_heading = "Store")]
    max_connections: Option<u32>,
    /// Whether a store that does not exist is an error, instead of being created.
    #[arg(skip)]
    requires_existing_store: bool,
    #[arg(skip)]
    warden: OnceCell<Warden>,
}

impl Context {
    /// Creates a context for `db`, ignoring the user's configuration.
    pub fn for_store(db: String) -> Self {
        Self { db: Some(db), ..Self::default() }
    }

    pub fn allow_store_creation(self, is_allowed: bool) -> Self {
        Self { requires_existing_store: !is_allowed, ..self }
    }

    /// Returns the configured store and the setting's source, or `None` if the default applies.
    pub fn get_selected_store(&self) -> Result<Option<(String, String)>> {
        if let Some(db) = &self.db {
            return Ok(Some((db.clone(), "--db or BATCHWARDEN_DB".to_owned())));
        }
        if let Some(response) = control_socket::send_request(&Request::Store) {
            let db = response.map_err(|error| {
                error
                    .context("cannot get the store from the supervisor")
                    .with_hint("specify it with --db")
            })?;
            return Ok(Some((db, "the supervisor of this command".to_owned())));
        }
        Ok(config::find_configured_store()?.map(|(db, file)| (db, file.display().to_string())))
    }

    /// The store's URL or path. It may hold a password: show the [`Warden`] instead.
    pub fn resolve_store(&self) -> Result<String> {
        if let Some((db, _)) = self.get_selected_store()? {
            return Ok(db);
        }
        let path = config::get_default_store()?;
        if !self.requires_existing_store && !path.exists() {
            let build_error = |error| {
                Error::from(error).context(format_args!("cannot create {}", path.display()))
            };
            config::create_parent_directory(&path).map_err(build_error)?;
            // Of concurrent first uses, only the one that creates the file prints the message.
            if std::fs::File::options().write(true).create_new(true).mode(0o600).open(&path).is_ok()
            {
                terminal::print_message!(
                    "created the store {}; `batchwarden init --db URL` chooses another",
                    path.display()
                );
            }
        }
        Ok(path.to_string_lossy().into_owned())
    }

    /// The store, opened on first use.
    pub async fn warden(&self) -> Result<&Warden> {
        let connect = async || {
            let db = self.resolve_store()?;
            let max_connections = match self.max_connections {
                None if setup::is_postgres(&db) => config::find_max_connections()?,
                configured => configured,
            };
            let warden = match self.requires_existing_store {
                true => Warden::connect_existing(&db).await.map_err(add_creation_hint)?,
                false => Warden::connect(&db).await?,
            };
            let warden = match max_connections {
                Some(maximum) => warden.with_max_connections(maximum as usize)?,
                None => warden,
            };
            let warden = warden.within(crate::supervise::list_ancestor_holders());
            // The canonical path stays valid for a command that changes its working directory.
            let store = if setup::is_postgres(&db) { db } else { warden.to_string() };
            control_socket::set_store(store);
            Ok(warden)
        };
        self.warden.get_or_try_init(connect).await
    }

    /// Like [`warden`](Self::warden), but retries while the server is at its connection limit.
    pub async fn wait_for_warden(&self) -> Result<&Warden> {
        loop {
            match self.warden().await {
                Err(error) if error.is_server_full() => {}
                outcome => return outcome,
            }
        }
    }

    pub async fn close(&self) {
        if let Some(warden) = self.warden.get() {
            warden.clone().close().await;
        }
    }
}

fn add_creation_hint(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NoStore => error.with_hint(
            "specify the jobs' store with --db, or create the store with `batchwarden init`",
        ),
        _ => error,
    }
}
