//! `doctor`.

use std::path::Path;

use batchwarden::doctor::{self, Finding, Health};
use batchwarden::{ErrorKind, Result, Warden, setup};

use crate::terminal::{Cell, Format, Table, Tone};
use crate::{config, context::Context, exit::Exit};

pub async fn run_checks(context: &Context, format: Format) -> Result<Exit> {
    let findings = match context.warden().await {
        Ok(warden) => {
            [vec![check_store_selection(context, warden)?], warden.admin().run_checks().await?]
                .concat()
        }
        Err(error) if error.kind() == ErrorKind::NoStore => check_uncreated_store(context).await?,
        Err(error) => return Err(error),
    };
    format.print(&findings, |findings| render_findings(findings))?;
    let has_failure = findings.iter().any(|finding| finding.health == Health::Bad);
    Ok(if has_failure { Exit::FAILED } else { Exit::OK })
}

/// Checks whether jobs could run on a store that does not exist, without creating it.
async fn check_uncreated_store(context: &Context) -> Result<Vec<Finding>> {
    let db = context.resolve_store()?;
    let (name, checks) = if setup::is_postgres(&db) {
        ("the store in this database", doctor::check_database(&db).await?)
    } else {
        // The directories of the default store are created on first use, and no others.
        let is_default = context.get_selected_store()?.is_none();
        let path = std::path::absolute(&db)?;
        let directory = path.ancestors().skip(1).find(|parent| !is_default || parent.exists());
        let checks = check_directory(directory.unwrap_or(&path)).await.unwrap_or_else(|error| {
            vec![Finding::new("file", Health::Bad, error.context("the store cannot be created"))]
        });
        (db.as_str(), checks)
    };
    let message = format!("{name} does not exist yet; `batchwarden init` creates and saves it");
    Ok([vec![Finding::new("store", Health::Warn, message)], checks].concat())
}

/// Runs the checks on a temporary store in `directory`.
async fn check_directory(directory: &Path) -> Result<Vec<Finding>> {
    let temporary = tempfile::tempdir_in(directory)?;
    let warden = Warden::connect(temporary.path().join("trial.db").to_string_lossy()).await?;
    let findings = warden.admin().run_checks().await;
    warden.close().await;
    findings
}

/// Reports the selected store, and whether cron would select it without this shell's settings.
fn check_store_selection(context: &Context, warden: &Warden) -> Result<Finding> {
    let Some((db, origin)) = context.get_selected_store()? else {
        return Ok(Finding::new("store", Health::Ok, format_args!("{warden}, the default")));
    };
    let cron_store = match config::find_configured_store()? {
        Some((cron_store, _)) => cron_store,
        None => config::get_default_store()?.to_string_lossy().into_owned(),
    };
    Ok(if cron_store == db || (!setup::is_postgres(&db) && cron_store == warden.to_string()) {
        Finding::new("store", Health::Ok, format_args!("{warden}, from {origin}"))
    } else {
        let message = format!(
            "{warden}, from {origin}; a call without that setting, as from cron, uses another store; save the setting with `batchwarden init`"
        );
        Finding::new("store", Health::Warn, message)
    })
}

fn render_findings(findings: &[Finding]) -> String {
    Table::new(findings)
        .column("", |finding| match finding.health {
            Health::Ok => Cell::toned("ok", Tone::Good),
            Health::Warn => Cell::toned("warn", Tone::Warn),
            Health::Bad => Cell::toned("bad", Tone::Bad),
        })
        .column("", |finding| finding.check)
        .column("", |finding| finding.message.as_str())
        .render()
}
