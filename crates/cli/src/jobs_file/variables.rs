//! A job's `env` table: literal values, and secrets from a variable or a file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::env::VarError;
use std::io::Read;
use std::path::{Path, PathBuf};

use batchwarden::run::{AttemptOutcome, Run, Work};
use batchwarden::{Error, Result, secrets};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::diagnostic::Diagnostic;
use super::sources::Sources;
use super::value::Value;

/// Linux limits an environment variable to 128 KiB.
const MAX_FILE_SIZE: u64 = 100 << 10;

/// One value of an `env` table, before references are resolved.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct VariableValue(pub Value);

impl JsonSchema for VariableValue {
    fn schema_name() -> Cow<'static, str> {
        "Variable".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let build_reference = |key: &str| {
            json_schema!({
                "type": "object",
                "properties": { key: { "type": "string" } },
                "required": [key],
                "additionalProperties": false,
            })
        };
        let literal = Value::json_schema(generator);
        json_schema!({ "anyOf": [literal, build_reference("env"), build_reference("file")] })
    }
}

#[derive(Clone)]
pub enum Source {
    Text(String),
    /// Read before each run, so that a rotated secret needs no reload.
    File(PathBuf),
}

impl Source {
    /// Parses the value of `name`. A relative `file` is resolved against `base_directory`.
    pub fn parse(name: &str, value: &Value, base_directory: &Path) -> Result<Self, Diagnostic> {
        let Some(reference) = value.as_table() else {
            let text = value.to_verbatim_text()?;
            secrets::register_variable(name, &text);
            return Ok(Self::Text(text));
        };
        resolve_reference(reference, base_directory)
            .map_err(|error| value.build_diagnostic(error.context(name)).hide_value())
    }

    pub fn read_value(&self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => read_secret_file(path),
        }
    }
}

/// A job's variables. Their secrets are registered for masking.
#[derive(Clone)]
pub struct Environment(Vec<(String, Source)>);

impl Environment {
    pub fn parse(
        table: Option<&BTreeMap<String, VariableValue>>,
        sources: &Sources,
    ) -> Result<Self, Diagnostic> {
        let variables = table.into_iter().flatten().map(|(name, VariableValue(value))| {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(value
                    .build_diagnostic(format_args!("{name:?} cannot be the name of a variable")));
            }
            let directory = &sources.find_file(value.span().start).directory;
            Ok((name.clone(), Source::parse(name, value, directory)?))
        });
        variables.collect::<Result<_, _>>().map(Self)
    }

    pub fn read_values(&self) -> Result<Vec<(String, String)>> {
        let read_value = |(name, source): &(String, Source)| {
            Ok((name.clone(), source.read_value().map_err(|error| error.context(name))?))
        };
        self.0.iter().map(read_value).collect()
    }
}

fn resolve_reference(reference: &toml::Table, base_directory: &Path) -> Result<Source> {
    let get_string = |key| reference.get(key).and_then(toml::Value::as_str);
    match (reference.len(), get_string("env"), get_string("file")) {
        (1, Some(variable), _) => read_secret_variable(variable).map(Source::Text),
        (1, _, Some(file)) => {
            let path = base_directory.join(file);
            read_secret_file(&path).map(|_| Source::File(path))
        }
        _ => Err(Error::invalid(r#"expected a string, { env = "NAME" } or { file = "PATH" }"#)),
    }
}

fn read_secret_variable(name: &str) -> Result<String> {
    // The error must not quote a secret that was written in place of its name.
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Error::invalid(
            "`env` takes the name of a variable: letters, digits and `_`, with no `$`",
        ));
    }
    let value = std::env::var(name).map_err(|error| match error {
        VarError::NotPresent => {
            Error::invalid(format!("the variable {name} is not set; set it for this process"))
        }
        VarError::NotUnicode(_) => Error::invalid(format!("the variable {name} is not UTF-8")),
    })?;
    secrets::register(&value);
    Ok(value)
}

/// Returns the file's text without a byte order mark or final line endings.
fn read_secret_file(path: &Path) -> Result<String> {
    let build_error = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot read {}: {cause}", path.display()))
    };
    // Opening a FIFO would block the scheduler.
    if !path.metadata().map_err(|error| build_error(&error))?.is_file() {
        return Err(build_error(&"it is not a regular file"));
    }
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_string(&mut text))
        .map_err(|error| build_error(&error))?;
    if text.len() as u64 > MAX_FILE_SIZE || text.contains('\0') {
        return Err(build_error(&"a variable has at most 100 KiB, and no NUL"));
    }
    let value = text.trim_prefix('\u{feff}').trim_end_matches(['\r', '\n']);
    secrets::register_file(path, value);
    Ok(value.to_owned())
}

/// Work that fails with this error, so that a command which cannot start has a failed run.
pub struct FailingWork(pub Error);

impl Work for FailingWork {
    async fn attempt(&mut self, _: &Run) -> AttemptOutcome {
        AttemptOutcome::failed(&self.0)
    }

    fn can_retry(&self) -> bool {
        false
    }
}
