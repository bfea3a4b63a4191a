//! The config files, and the default store.
//!
//! Cron and a login shell must find the same store, so `XDG_*` and `DATABASE_URL` are ignored.

use std::fs::DirBuilder;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use batchwarden::{Error, Result, setup};
use rustix::fs::Access;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::toml_file;

const SYSTEM_FILE: &str = "/etc/batchwarden/config.toml";

/// The Debian package links this to the service's store.
const HOST_STORE: &str = "/var/lib/batchwarden/host.db";

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Config {
    db: Option<String>,
    max_connections: Option<u32>,
}

fn get_home_directory() -> Result<PathBuf> {
    std::env::home_dir()
        .ok_or_else(|| Error::invalid("this user has no home directory; specify a store with --db"))
}

pub fn get_user_file_path() -> Result<PathBuf> {
    Ok(get_home_directory()?.join(".config/batchwarden/config.toml"))
}

/// The host-wide store if there is one that this user may write to, or else the user's own.
pub fn get_default_store() -> Result<PathBuf> {
    match rustix::fs::access(HOST_STORE, Access::WRITE_OK) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {
            Ok(get_home_directory()?.join(".local/state/batchwarden/state.db"))
        }
        _ => Ok(HOST_STORE.into()),
    }
}

/// The config files, in order of precedence.
fn list_files() -> impl Iterator<Item = PathBuf> {
    get_user_file_path().into_iter().chain([SYSTEM_FILE.into()])
}

/// The `max_connections` of the first config file that sets it.
pub fn find_max_connections() -> Result<Option<u32>> {
    list_files().find_map(|file| read_max_connections(&file).transpose()).transpose()
}

/// Skips a file that is unreadable or lacks the key: with `--db`, its other errors do not matter.
fn read_max_connections(file: &Path) -> Result<Option<u32>> {
    let Some(text) = toml_file::read(file).ok().filter(|text| text.contains("max_connections"))
    else {
        return Ok(None);
    };
    let config: Config = toml_file::parse(&text).map_err(|error| error.context(file.display()))?;
    Ok(config.max_connections)
}

/// Returns the first `db` setting in the config files, and the path of its file.
pub fn find_configured_store() -> Result<Option<(String, PathBuf)>> {
    for file in list_files() {
        let setting = read_store_setting(&file).map_err(|error| error.context(file.display()))?;
        if let Some(db) = setting {
            return Ok(Some((db, file)));
        }
    }
    Ok(None)
}

fn read_store_setting(file: &Path) -> Result<Option<String>> {
    let text = match toml_file::read(file) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        other => other.map_err(|error| Error::invalid(error.to_string()))?,
    };
    let config: Config =
        toml_file::parse(&text).map_err(|error| error.with_hint("write db = \"URL or path\""))?;
    let Some(db) = config.db else { return Ok(None) };
    if setup::is_postgres(&db) || db.is_empty() {
        return Ok(Some(db));
    }
    // Resolve a relative path against the config file, not the working directory.
    let path = match db.strip_prefix("~/") {
        Some(rest) => get_home_directory()?.join(rest),
        None => file.with_file_name("").join(db),
    };
    Ok(Some(path.to_string_lossy().into_owned()))
}

/// Makes `db` this user's store, in a file that only the user can read.
pub fn save_store(db: &str) -> Result<PathBuf> {
    let file = get_user_file_path()?;
    let config = Config { db: Some(db.to_owned()), max_connections: read_max_connections(&file)? };
    let text = toml::to_string(&config).map_err(std::io::Error::other)?;
    let write = || {
        let mut temporary_file = tempfile::NamedTempFile::new_in(create_parent_directory(&file)?)?;
        temporary_file.write_all(text.as_bytes())?;
        temporary_file.as_file().sync_all()?;
        temporary_file.persist(&file).map_err(|error| error.error)
    };
    write().map_err(|error| {
        Error::from(error).context(format_args!("cannot write {}", file.display()))
    })?;
    Ok(file)
}

/// Creates the parent directory of `file` with mode 0700, and returns it.
pub fn create_parent_directory(file: &Path) -> std::io::Result<PathBuf> {
    let directory = file.with_file_name("");
    DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    Ok(directory)
}
