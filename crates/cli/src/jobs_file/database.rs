//! The `[database]` table, and SQL that runs on one of its databases.

use std::collections::BTreeMap;
use std::path::PathBuf;

use batchwarden::run::Sql;
use batchwarden::schedule::Action;
use batchwarden::{Result, setup};

use super::diagnostic::{Diagnostic, suggest_name};
use super::sources::Sources;
use super::tables::Variables;
use super::value::Value;
use super::variables::{FailingWork, Source, VariableValue};
use crate::notify;

#[derive(Clone)]
struct Database {
    source: Source,
    /// The base of a relative path to a SQLite file.
    directory: PathBuf,
}

impl Database {
    fn read_url(&self) -> Result<String> {
        let text = self.source.read_value()?;
        let url = match text.trim() {
            url if url.is_empty() || setup::is_postgres(url) => url.to_owned(),
            path => self.directory.join(path).to_string_lossy().into_owned(),
        };
        Sql::validate_database(&url)?;
        Ok(url)
    }
}

pub struct Databases(BTreeMap<String, Database>);

impl Databases {
    pub fn parse(table: &Variables, sources: &Sources) -> Result<Self, Diagnostic> {
        let mut databases = BTreeMap::new();
        for (name, VariableValue(value)) in table {
            let directory = sources.find_file(value.span().start).directory.clone();
            let database = Database { source: Source::parse(name, value, &directory)?, directory };
            database.read_url().map_err(|error| {
                value.build_diagnostic(format_args!("the database {name:?}: {error}")).hide_value()
            })?;
            if let Some(variable) = value.as_table().and_then(|table| table.get("env")?.as_str()) {
                notify::add_secret_variable(variable);
            }
            databases.insert(name.clone(), database);
        }
        Ok(Self(databases))
    }

    fn find_database(&self, name_value: &Value) -> Result<(String, Database), Diagnostic> {
        let name = name_value.to_text()?;
        let Some(database) = self.0.get(&name).cloned() else {
            // The value may be a URL, which is a secret.
            let message = match setup::is_postgres(&name) {
                true => "`database` takes a name from the [database] table, not a URL".to_owned(),
                false => {
                    let hint = suggest_name(&name, self.0.keys().map(String::as_str))
                        .unwrap_or_else(|| "add it to the [database] table".to_owned());
                    format!("unknown database {name:?}; {hint}")
                }
            };
            return Err(name_value.build_diagnostic(message).hide_value());
        };
        Ok((name, database))
    }

    /// Returns the current URL or path of the database that `name_value` names.
    pub fn read_url(&self, name_value: &Value) -> Result<String, Diagnostic> {
        let (_, database) = self.find_database(name_value)?;
        database.read_url().map_err(|error| name_value.build_diagnostic(error))
    }

    /// Builds the action that runs `sql` on the database that `name_value` names.
    pub fn build_action(&self, name_value: &Value, sql: Sql) -> Result<Action, Diagnostic> {
        let (name, database) = self.find_database(name_value)?;
        Ok(Action::with(move |job| {
            let sql = database.read_url().map(|url| sql.clone().database(url));
            let sql = sql.map_err(|error| error.context(format_args!("the database {name:?}")));
            async move {
                match sql {
                    Ok(sql) => job.execute_sql(sql).await,
                    Err(error) => job.execute(&mut FailingWork(error)).await,
                }
            }
        }))
    }
}
