//! A job's `matrix` and `params`, and the placeholders that refer to them.

use std::collections::BTreeMap;

use batchwarden::run::list_placeholders;
use batchwarden::schedule::{Param, ScheduledJob};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::diagnostic::{Diagnostic, suggest_name};
use super::job::parse_text;
use super::job_table::JobTable;
use super::value::{List, Value};
use super::warnings::Warnings;

pub type Matrix = BTreeMap<Spanned<String>, List>;
pub type ParamTables = BTreeMap<Spanned<String>, ParamTable>;

/// A parameter. With neither `choices` nor `pattern`, it accepts any text.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as { default = \"x\" }")]
pub struct ParamTable {
    /// The value of a run that is given none. Without it, every trigger must give one.
    default: Option<Value>,
    /// The allowed values.
    choices: Option<List>,
    /// A regular expression that the whole value must match.
    pattern: Option<Value>,
}

impl ParamTable {
    fn parse_param(&self, name: &Spanned<String>) -> Result<Param, Diagnostic> {
        let mut param = Param::new();
        param.default_value = parse_text(&self.default)?;
        param.pattern = parse_text(&self.pattern)?;
        if let Some(choices) = &self.choices {
            param.choices = choices.to_strings()?;
            if param.choices.is_empty() {
                return Err(choices.build_diagnostic("`choices` is empty; add the allowed values"));
            }
        }
        param.validate(name.get_ref()).map_err(|error| Diagnostic::new(name.span(), error))?;
        Ok(param)
    }
}

/// Adds the matrix and the parameters of `table` to `job`, and returns its instances.
pub fn expand_job(
    mut job: ScheduledJob,
    name: &Spanned<String>,
    table: &JobTable,
    warnings: &mut Warnings,
) -> Result<Vec<ScheduledJob>, Diagnostic> {
    let mut matrix: Vec<_> = table.matrix.iter().flatten().collect();
    matrix.sort_by_key(|(key, _)| key.span().start);
    for (key, values) in &matrix {
        job = job.matrix(key.get_ref(), values.to_strings()?);
    }
    for (param_name, param) in table.params.iter().flatten() {
        job = job.param(param_name.get_ref(), param.parse_param(param_name)?);
    }
    let param_names = table.params.iter().flatten().map(|(key, _)| key);
    let keys: Vec<_> = matrix.iter().map(|(key, _)| *key).chain(param_names).collect();
    let names: Vec<_> = keys.iter().map(|key| key.get_ref().as_str()).collect();
    check_placeholders(table, &names, warnings)?;
    job.expand_matrix().map_err(|error| {
        let span = keys.first().map_or(name.span(), |key| key.span());
        Diagnostic::new(span, format!("the job {:?}: {error}", name.get_ref()))
    })
}

/// `names` are those of the job's matrix keys and parameters.
fn check_placeholders(
    table: &JobTable,
    names: &[&str],
    warnings: &mut Warnings,
) -> Result<(), Diagnostic> {
    let wait_templates = table.wait_for.iter().flat_map(|wait| wait.get_ref().list_templates());
    for value in table.args.iter().flat_map(List::items).chain(&table.key).chain(wait_templates) {
        let text = value.to_text()?;
        let Some(unknown) =
            list_placeholders(&text).find(|name| *name != "date" && !names.contains(name))
        else {
            continue;
        };
        // With no parameters, it may be meant as a literal, such as a PostgreSQL array.
        if names.is_empty() {
            let message = "this value has an unknown placeholder, which is used literally; \
                           to replace it, declare it in `params` or `matrix`";
            warnings.insert((value.span().start, message.to_owned()));
            continue;
        }
        let hint = suggest_name(unknown, names.iter().copied().chain(["date"]))
            .unwrap_or_else(|| "declare it in `params` or `matrix`".to_owned());
        let message = format!("unknown placeholder {{{unknown}}}; {hint}");
        return Err(value.build_diagnostic(message).hide_value());
    }
    for value in table.command.iter().chain(&table.sql).flat_map(List::items) {
        let text = value.to_text()?;
        if let Some(name) = list_placeholders(&text).find(|name| names.contains(name)) {
            let message = format!(
                "{{{name}}} is not replaced in `command` or `sql`; put it in `args`, and refer to it as $1"
            );
            warnings.insert((value.span().start, message));
        }
    }
    Ok(())
}
