//! `copy`.

use batchwarden::copy::{CopiedTable, SourceMode};
use batchwarden::{Error, Result, Warden, setup};

use crate::context::Context;
use crate::terminal::{self, Format, Table};

#[derive(clap::Args)]
pub struct Args {
    /// The PostgreSQL database, which must have no batchwarden history
    #[arg(long, value_name = "URL")]
    to: String,
    /// Leave the SQLite store writable, instead of making it reject new work
    #[arg(long)]
    rehearse: bool,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<()> {
        let from = context.resolve_store()?;
        if !setup::is_postgres(&self.to) || setup::is_postgres(&from) || !std::fs::exists(&from)? {
            return Err(Error::invalid(
                "`copy` requires an existing SQLite store in --db or the config file, and a PostgreSQL URL in --to",
            ));
        }
        let (source, target) = (context.warden().await?, Warden::connect(&self.to).await?);
        let source_mode = if self.rehearse { SourceMode::InUse } else { SourceMode::Sealed };
        let copied = source.admin().copy_to(&target, source_mode).await?;
        self.format.print(&copied, |copied| render_counts(copied))?;
        if !self.rehearse {
            terminal::print_message!(
                "{source} now refuses new work; switch to {target} with `batchwarden init --db URL`"
            );
        }
        target.close().await;
        Ok(())
    }
}

fn render_counts(tables: &[CopiedTable]) -> String {
    Table::new(tables.iter().filter(|copied| copied.rows > 0))
        .column("TABLE", |copied| copied.table.as_str())
        .number("ROWS COPIED", |copied| terminal::format_count(copied.rows as i64))
        .render_or("The store was empty.")
}
