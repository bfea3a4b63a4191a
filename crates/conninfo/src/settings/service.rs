//! Service files: named groups of settings, in `pg_service.conf`.

use std::path::{Path, PathBuf};

use super::{Environment, Settings, read_text_file};
use crate::Error;

/// The directories that Debian's, PGDG's and other builds of libpq search.
const SYSTEM_DIRECTORIES: [&str; 3] = ["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc"];

/// Adds the missing `settings` from the first file that defines the service `name`.
pub(super) fn read(name: &str, env: Environment, settings: &mut Settings) -> Result<(), Error> {
    let home_file = settings.home.as_ref().map(|home| home.join(".pg_service.conf"));
    let user_file =
        env("PGSERVICEFILE").map(PathBuf::from).or(home_file.filter(|path| path.exists()));
    let system_directories = match env("PGSYSCONFDIR") {
        Some(directory) => vec![PathBuf::from(directory)],
        None => SYSTEM_DIRECTORIES.map(PathBuf::from).into(),
    };
    let system_files = system_directories.iter().map(|directory| directory.join("pg_service.conf"));
    for path in user_file.into_iter().chain(system_files.filter(|path| path.exists())) {
        if read_file(&path, name, settings)? {
            return Ok(());
        }
    }
    Err(Error::bad_settings(format!(
        "the service \"{name}\" is not defined; add it to ~/.pg_service.conf, \
         or name its file in PGSERVICEFILE"
    )))
}

/// Returns false if the file does not define the service.
fn read_file(path: &Path, name: &str, settings: &mut Settings) -> Result<bool, Error> {
    let bytes = read_text_file(path).map_err(|e| Error::bad_file("service file", path, e))?;
    if bytes.contains(&0) {
        return Err(Error::bad_file("service file", path, "save it as UTF-8"));
    }
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    let heading = format!("[{name}]");
    let mut lines = text.lines().map(str::trim).zip(1..);
    if !lines.any(|(line, _)| line.starts_with(&heading)) {
        return Ok(false);
    }
    let group = lines.take_while(|(line, _)| !line.starts_with('['));
    for (line, number) in group.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
        read_line(line, settings)
            .map_err(|error| error.context(format_args!("{}, line {number}", path.display())))?;
    }
    Ok(true)
}

fn read_line(line: &str, settings: &mut Settings) -> Result<(), Error> {
    settings.may_be_secret = false;
    if line.starts_with("ldap") {
        return Err(Error::bad_settings("LDAP look-up is not supported; list the settings"));
    }
    if line.contains(char::REPLACEMENT_CHARACTER) {
        return Err(Error::bad_settings("the text is not UTF-8"));
    }
    match line.split_once('=').map(|(name, value)| (name.trim_end(), value.trim_start())) {
        Some(("service", _)) => Err(Error::bad_settings("a service cannot name another service")),
        Some(("requiressl", _)) => Err(Error::bad_settings("use sslmode instead of requiressl")),
        Some((name, value)) => settings.set_default(name, value),
        None => Err(Error::bad_settings("expected name=value")),
    }
}
