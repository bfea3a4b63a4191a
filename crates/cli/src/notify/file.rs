//! Parsing only the `[notify]` tables of a jobs file, so that an invalid job suppresses no alert.

use std::collections::BTreeMap;
use std::path::Path;

use batchwarden::{Error, Result};
use serde::Deserialize;

use super::{Channel, Target};
use crate::toml_file;

#[derive(Deserialize)]
struct Tables {
    #[serde(default)]
    notify: BTreeMap<String, Target>,
}

/// Reads the channels of `file`. Fails if there is none.
pub fn read_channels(file: &Path) -> Result<Vec<Channel>> {
    parse_channels(file).map_err(|error| error.context(file.display()))
}

fn parse_channels(file: &Path) -> Result<Vec<Channel>> {
    let text = toml_file::read(file).map_err(|error| Error::invalid(error.to_string()))?;
    let Tables { notify } = toml_file::parse(&text)?;
    if notify.is_empty() {
        return Err(Error::invalid(
            "the file defines no receiver; add a table like [notify.ops] with slack = \"URL\"",
        ));
    }
    let channels = notify.iter().map(|(name, target)| target.channels(name));
    Ok(channels.collect::<Result<Vec<_>>>()?.concat())
}
