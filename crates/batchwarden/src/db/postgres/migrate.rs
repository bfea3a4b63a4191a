//! Creating and upgrading the schema. The program and an administrator run the same script.

use super::Connection;
use crate::db::error_code::{LOCK_NOT_AVAILABLE, UNDEFINED_TABLE};
use crate::db::migrations::{self, InstalledSchema, LATEST_VERSION, MIGRATIONS, READ_VERSION};
use crate::db::{Upgrade, routines, sql};
use crate::internal::api_name::{MIGRATE, MIGRATION_SCRIPT};
use crate::runtime::constants::SUBSTITUTIONS;
use crate::{ErrorKind, Result};

macro_rules! setup_script {
    ($name:literal) => {
        include_str!(concat!("../../../routines/setup/", $name, ".sql"))
    };
}

const PREVIOUS_VERSION: &str = "current_setting('batchwarden.previous_version')::bigint";
const HAS_ORACLE: &str = "current_setting('batchwarden.has_oracle')::boolean";

/// Applies pending migrations. If the schema is current, this costs one query.
pub(super) async fn ensure_schema(connection: &Connection, upgrade: Upgrade) -> Result<()> {
    if upgrade == Upgrade::Never {
        return Ok(());
    }
    let installed: InstalledSchema = match connection.run(sql!(READ_VERSION)).await {
        Err(error) if error.code() == Some(UNDEFINED_TABLE) => InstalledSchema::default(),
        other => other.map_err(super::error::add_grant_hint)?.first()?.unwrap_or_default(),
    };
    if migrations::plan_upgrade(&installed, &compute_checksum(), upgrade)?.is_none() {
        return Ok(());
    }
    let outcome = connection.execute_script(&build_script(false, "")).await;
    if outcome.is_err() {
        connection.abort();
    }
    outcome.map_err(|error| match error.kind() {
        ErrorKind::Denied if installed.version == 0 => error
            .context("cannot create batchwarden's objects")
            .with_hint(format!("have an administrator run the output of {MIGRATION_SCRIPT}")),
        ErrorKind::Denied => error.context("cannot upgrade batchwarden's objects").with_hint(
            format!("have their owner run {MIGRATE}, or the output of {MIGRATION_SCRIPT}"),
        ),
        _ if error.code() == Some(LOCK_NOT_AVAILABLE) => {
            error.context("cannot migrate the store").with_hint(format!(
                "an open transaction, such as a SQL job's, uses batchwarden's tables; run \
                 {MIGRATE} when it has ended"
            ))
        }
        _ => error.context("cannot migrate the store"),
    })
}

fn compute_checksum() -> String {
    let constants = SUBSTITUTIONS.iter().map(|(_, value)| value);
    routines::compute_checksum(routines::POSTGRES.iter().chain(routines::ORACLE).chain(constants))
}

/// Returns one transaction that creates the schema, or upgrades it from any version, and then runs
/// `grants`. The `dbms_*` schemas are upgraded if they exist, and created if `install_oracle` is set.
pub(crate) fn build_script(install_oracle: bool, grants: &str) -> String {
    let checksum = compute_checksum();
    let is_stale = format!(
        "({PREVIOUS_VERSION} < {LATEST_VERSION} or {PREVIOUS_VERSION} = {LATEST_VERSION}
    and current_setting('batchwarden.previous_checksum') <> '{checksum}')"
    );
    let mut parts = vec![setup_script!("begin_migration").to_owned()];
    parts.extend(MIGRATIONS.iter().map(|step| {
        let scripts = [step.shared, step.postgres, &step.build_version_update()];
        wrap_in_condition(&format!("{PREVIOUS_VERSION} < {}", step.version), &scripts)
    }));
    let checksum_update = migrations::build_checksum_update(&checksum);
    let after_routines = [setup_script!("extend_grants"), &checksum_update];
    parts.push(wrap_in_condition(&is_stale, &[routines::POSTGRES, &after_routines].concat()));
    parts.push(setup_script!("restore_role").to_owned());
    parts.extend(build_oracle_parts(install_oracle, &is_stale));
    parts.extend([setup_script!("revoke_unsafe_grants"), grants, "commit;\n"].map(str::to_owned));
    parts.join("\n")
}

fn build_oracle_parts(install: bool, is_stale: &str) -> Vec<String> {
    let mut parts = vec![setup_script!("assume_oracle_owner").to_owned()];
    if install {
        let raise = "do $$ begin raise 'the store has a newer schema than this program; \
                     upgrade batchwarden on this host'; end $$;\n";
        parts.push(wrap_in_condition(&format!("{PREVIOUS_VERSION} > {LATEST_VERSION}"), &[raise]));
    }
    parts.extend(MIGRATIONS.iter().map(|step| {
        let version = step.version;
        let is_pending = format!(
            "(case when {HAS_ORACLE} then {PREVIOUS_VERSION} < {version} else {install} end)"
        );
        wrap_in_condition(&is_pending, &[step.oracle])
    }));
    let needs_routines = format!("{install} or {HAS_ORACLE} and {is_stale}");
    parts.push(wrap_in_condition(&needs_routines, routines::ORACLE));
    parts.push(setup_script!("restore_role").to_owned());
    parts
}

/// Returns a statement that executes `scripts` only if the SQL expression `condition` is true.
/// It replaces the placeholders of shared constants in them.
fn wrap_in_condition(condition: &str, scripts: &[&str]) -> String {
    let substitute =
        |text: String, &(placeholder, value): &(&str, &str)| text.replace(placeholder, value);
    let body = SUBSTITUTIONS.iter().fold(scripts.join("\n"), substitute);
    format!(
        "do $if$ begin if {condition} then execute $script$\n{body}$script$; end if; end $if$;\n"
    )
}
