//! The tables of a jobs file and their keys. The comments here are the JSON Schema's descriptions.

use std::borrow::Cow;
use std::collections::BTreeMap;

use batchwarden::calendar;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::diagnostic::{Diagnostic, suggest_name};
use super::job_table::JobTable;
use super::value::{List, TextOr, Value};
use super::variables::VariableValue;
use crate::notify::Target;

/// The jobs that `batchwarden serve` runs, and where its alerts go.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "batchwarden jobs file")]
pub struct File {
    /// Other jobs files, as paths or glob patterns relative to this one.
    #[serde(rename = "include")]
    _include: Option<List>,
    /// The time zone of every job that names none, such as Europe/Berlin.
    #[serde(rename = "tz")]
    _tz: Option<Value>,
    /// Keys for the jobs of this file, and of those that it includes, that do not set them.
    #[serde(rename = "defaults")]
    _defaults: Option<JobTable>,
    /// How many jobs may run at once. Default: 16.
    pub workers: Option<Value>,
    /// Jobs that something else runs, and that `after` may name.
    #[serde(rename = "external")]
    _external: Option<List>,
    /// Named databases for `sql`: a PostgreSQL URL or the path of a SQLite file, or { env = "NAME" } or { file = "PATH" } to read one.
    #[serde(default)]
    pub database: Variables,
    /// For each pool, how many of its jobs may run at once, on all hosts together.
    #[serde(default)]
    pub pool: BTreeMap<String, Value>,
    /// Named calendars, for schedules to use.
    #[serde(default)]
    pub calendar: BTreeMap<String, CalendarEntry>,
    /// The jobs, by name.
    #[serde(default, rename = "job")]
    _job: BTreeMap<String, JobTable>,
    /// The alert receivers.
    #[serde(default, rename = "notify")]
    _notify: BTreeMap<String, Target>,
}

pub type Variables = BTreeMap<String, VariableValue>;

/// A calendar's expression, alone or with a start of its own.
#[derive(Deserialize)]
#[serde(from = "Spanned<TextOr<CalendarTable>>")]
pub struct CalendarEntry {
    pub schedule: Value,
    pub start: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CalendarTable {
    /// Cron, `every 90m` or a calendar expression.
    schedule: Value,
    /// The calendar's own start, in the file's zone. Default: that of the job that uses it.
    start: Option<Value>,
}

impl From<Spanned<TextOr<CalendarTable>>> for CalendarEntry {
    fn from(spanned: Spanned<TextOr<CalendarTable>>) -> Self {
        match TextOr::split(spanned) {
            Ok(schedule) => Self { schedule, start: None },
            Err(CalendarTable { schedule, start }) => Self { schedule, start },
        }
    }
}

impl JsonSchema for CalendarEntry {
    fn schema_name() -> Cow<'static, str> {
        "Calendar".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, CalendarTable::json_schema(generator)] })
    }
}

impl File {
    /// Builds a diagnostic for `error` in the calendar that it names, or else in `schedule`.
    pub fn locate_error(&self, error: &calendar::Error, schedule: Option<&Value>) -> Diagnostic {
        let calendar = error.calendar().and_then(|name| self.calendar.get(name));
        let value = calendar.map(|entry| &entry.schedule).or(schedule);
        value.map_or_else(|| Diagnostic::new(0..0, error), |value| value.locate_error(error))
    }
}

/// Deserializes the top-level keys, after the `job` and `notify` tables have been removed.
pub fn deserialize_root(root: DeTable<'_>) -> Result<File, Diagnostic> {
    Ok(File::deserialize(Spanned::new(0..0, root).into_deserializer())?)
}

/// Removes the tables `[section.NAME]` from `root`, and deserializes them lazily in source order.
pub fn take_section<'a, T: DeserializeOwned + JsonSchema>(
    root: &mut DeTable<'a>,
    section: &'static str,
) -> Result<impl Iterator<Item = Result<(Spanned<String>, T), Diagnostic>> + use<'a, T>, Diagnostic>
{
    let build_unnamed_error = move |span| {
        let message = format!("write each {section} as a table with a name: [{section}.NAME]");
        Diagnostic::new(span, message)
    };
    let mut tables: Vec<_> =
        match root.remove(section).map(|value| (value.span(), value.into_inner())) {
            None => Vec::new(),
            Some((_, DeValue::Table(tables))) => tables.into_iter().collect(),
            Some((span, _)) => return Err(build_unnamed_error(span)),
        };
    tables.sort_unstable_by_key(|(name, _)| name.span().start);
    let keys = list_keys::<T>();
    Ok(tables.into_iter().map(move |(name, table)| {
        let entries = table.get_ref().as_table().ok_or_else(|| build_unnamed_error(name.span()))?;
        check_keys(entries, &keys)?;
        let name = Spanned::new(name.span(), name.into_inner().into_owned());
        Ok((name, T::deserialize(table.into_deserializer())?))
    }))
}

pub fn list_keys<T: JsonSchema>() -> Vec<String> {
    let schema = schemars::schema_for!(T);
    let properties = schema.get("properties").and_then(|properties| properties.as_object());
    properties.into_iter().flat_map(|properties| properties.keys().cloned()).collect()
}

pub fn check_keys(table: &DeTable<'_>, known_names: &[String]) -> Result<(), Diagnostic> {
    let is_known = |key: &str| known_names.iter().any(|name| name == key);
    let Some((key, value)) = table.iter().find(|(key, _)| !is_known(key.get_ref())) else {
        return Ok(());
    };
    let is_job_table = value
        .get_ref()
        .as_table()
        .is_some_and(|table| table.contains_key("command") || table.contains_key("sql"));
    let hint = match suggest_name(key.get_ref(), known_names.iter().map(String::as_str)) {
        Some(suggestion) => suggestion,
        None if is_job_table => {
            "a job's table is written [job.NAME], and a name with a dot needs quotes".to_owned()
        }
        None => format!("the keys here are {}", known_names.join(", ")),
    };
    Err(Diagnostic::new(key.span(), format!("unknown key {:?}; {hint}", key.get_ref())))
}
