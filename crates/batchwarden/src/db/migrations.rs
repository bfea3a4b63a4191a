//! The numbered migrations, and the rule for which of them to apply.

use serde::Deserialize;

use crate::internal::api_name::MIGRATE;
use crate::{Error, ErrorKind, Result};

/// One step of the schema: tables, indexes and data. A released step is never edited.
pub(crate) struct Migration {
    pub(crate) version: i64,
    /// The oldest schema version whose programs remain compatible with the store after this step.
    pub(crate) suits_from: i64,
    /// Runs on both stores, before the store's own script.
    pub(crate) shared: &'static str,
    #[cfg(feature = "postgres")]
    pub(crate) postgres: &'static str,
    /// Runs where the `dbms_*` schemas are installed.
    #[cfg(feature = "postgres")]
    pub(crate) oracle: &'static str,
    #[cfg(feature = "sqlite")]
    pub(crate) sqlite: &'static str,
}

macro_rules! migration {
    ($directory:literal, version: $version:literal, suits_from: $suits_from:literal) => {
        Migration {
            version: $version,
            suits_from: $suits_from,
            shared: include_str!(concat!("../../migrations/", $directory, "/shared.sql")),
            #[cfg(feature = "postgres")]
            postgres: include_str!(concat!("../../migrations/", $directory, "/postgres.sql")),
            #[cfg(feature = "postgres")]
            oracle: include_str!(concat!("../../migrations/", $directory, "/oracle.sql")),
            #[cfg(feature = "sqlite")]
            sqlite: include_str!(concat!("../../migrations/", $directory, "/sqlite.sql")),
        }
    };
}

pub(crate) const MIGRATIONS: &[Migration] =
    &[migration!("0001", version: 1, suits_from: 1), migration!("0002", version: 2, suits_from: 1)];

pub(crate) const LATEST_VERSION: i64 = MIGRATIONS[MIGRATIONS.len() - 1].version;

/// Selects every column, because version 1 has no `routines_checksum`.
pub(crate) const READ_VERSION: &str = "select * from batchwarden.schema_version";

/// The row of `schema_version`. An empty store has the default.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct InstalledSchema {
    pub(crate) version: i64,
    pub(crate) suits_from: i64,
    #[serde(default)]
    pub(crate) routines_checksum: Option<String>,
}

/// Which migrations may be applied when a store is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Upgrade {
    #[cfg(feature = "postgres")]
    Never,
    /// As `Compatible`, but a store that does not exist is an error.
    Existing,
    /// Only migrations that are backward compatible with older programs.
    Compatible,
    /// All migrations, as for the `migrate` command.
    Full,
}

impl Migration {
    pub(crate) fn build_version_update(&self) -> String {
        format!(
            "update batchwarden.schema_version set version = {}, suits_from = {};\n",
            self.version, self.suits_from
        )
    }
}

pub(crate) fn build_checksum_update(checksum: &str) -> String {
    format!("update batchwarden.schema_version set routines_checksum = '{checksum}';\n")
}

/// Returns the steps to apply before the routines, or `None` if the store needs no change.
///
/// The routines of a newer schema version are never replaced. Every release that changes a routine
/// therefore adds a migration, even an empty one.
pub(crate) fn plan_upgrade(
    installed: &InstalledSchema,
    routines_checksum: &str,
    upgrade: Upgrade,
) -> Result<Option<&'static [Migration]>> {
    if installed.version == 0 && upgrade == Upgrade::Existing {
        return Err(Error::new(ErrorKind::NoStore, "the database has no batchwarden tables"));
    }
    let steps = list_pending_steps(MIGRATIONS, installed, upgrade)?;
    let has_stale_routines = installed.version == LATEST_VERSION
        && installed.routines_checksum.as_deref() != Some(routines_checksum);
    Ok((has_stale_routines || !steps.is_empty()).then_some(steps))
}

fn list_pending_steps<'a>(
    all: &'a [Migration],
    installed: &InstalledSchema,
    upgrade: Upgrade,
) -> Result<&'a [Migration]> {
    let latest_version = all.last().map_or(0, |step| step.version);
    if installed.suits_from > latest_version {
        let message = format!(
            "the store has schema version {}, and this program supports {latest_version}; upgrade batchwarden on this host",
            installed.version
        );
        return Err(Error::new(ErrorKind::Schema, message));
    }
    let steps = &all[all.partition_point(|step| step.version <= installed.version)..];
    let is_breaking = steps.iter().any(|step| step.suits_from > installed.suits_from);
    if is_breaking && installed.version > 0 && upgrade != Upgrade::Full {
        let message = format!(
            "migrating from schema version {} to {latest_version} is incompatible with older programs; upgrade every host, then run {MIGRATE}",
            installed.version
        );
        return Err(Error::new(ErrorKind::Schema, message));
    }
    Ok(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_pending_versions(
        known: &[(i64, i64)],
        store: (i64, i64),
        upgrade: Upgrade,
    ) -> Option<Vec<i64>> {
        let step = |&(version, suits_from)| Migration { version, suits_from, ..MIGRATIONS[0] };
        let all: Vec<_> = known.iter().map(step).collect();
        let installed =
            InstalledSchema { version: store.0, suits_from: store.1, routines_checksum: None };
        let steps = list_pending_steps(&all, &installed, upgrade).ok()?;
        Some(steps.iter().map(|step| step.version).collect())
    }

    #[test]
    #[cfg(all(feature = "postgres", feature = "sqlite"))]
    fn released_migrations_are_unchanged() {
        let released_checksums = ["477d2e8c8b164296599344e6d3485eee"];
        for (step, expected) in MIGRATIONS.iter().zip(released_checksums) {
            let scripts = [step.shared, step.postgres, step.oracle, step.sqlite];
            let checksum = crate::db::routines::compute_checksum(&scripts);
            assert_eq!(checksum, expected, "add a migration instead");
        }
    }

    #[test]
    fn only_a_full_upgrade_applies_breaking_migrations() {
        let known = [(1, 1), (2, 1), (3, 3)];
        assert_eq!(list_pending_versions(&known, (0, 0), Upgrade::Compatible), Some(vec![1, 2, 3]));
        assert_eq!(list_pending_versions(&known[..2], (1, 1), Upgrade::Compatible), Some(vec![2]));
        assert_eq!(list_pending_versions(&known, (1, 1), Upgrade::Compatible), None);
        assert_eq!(list_pending_versions(&known, (1, 1), Upgrade::Full), Some(vec![2, 3]));
    }

    #[test]
    fn an_older_program_accepts_only_a_compatible_newer_schema() {
        assert_eq!(list_pending_versions(&[(1, 1)], (2, 1), Upgrade::Compatible), Some(vec![]));
        assert_eq!(list_pending_versions(&[(1, 1)], (3, 3), Upgrade::Full), None);
    }
}
