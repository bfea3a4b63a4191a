//! The parameters that a job declares, and the validation of requested values.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::ScheduledJob;
use crate::run::params::{is_identifier, replace_placeholders};
use crate::run::{AttemptOutcome, Params, Run, Settings, Work};
use crate::runtime::setters::define_setters;
use crate::{Error, Result};

const MAX_NAME_BYTES: usize = 50;
const MAX_VALUE_BYTES: usize = 4096;

/// The number of characters of a name or value that an error message quotes.
const MAX_QUOTED_CHARACTERS: usize = 60;
const MAX_LISTED_CHOICES: usize = 20;

/// The declaration of a job's parameter. With no `choices` and no `pattern` it accepts any text.
///
/// ```
/// # use batchwarden::schedule::Param;
/// let mode = Param::new().default_value("incremental").choices(["incremental", "full"]);
/// assert!(mode.validate("mode").is_ok());
/// ```
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Param {
    /// The value of a run that is given none. Without it, every trigger must give one.
    pub default_value: Option<String>,
    /// The allowed values, unless it is empty.
    pub choices: Vec<String>,
    /// A regular expression that the whole value must match.
    pub pattern: Option<String>,
}

impl Param {
    /// Creates a required parameter that accepts any text.
    pub fn new() -> Self {
        Self::default()
    }

    define_setters! { default_value: String, choices: [String], pattern: String }

    /// Validates `name` and this declaration.
    pub fn validate(&self, name: &str) -> Result<()> {
        if !is_identifier(name) || name.len() > MAX_NAME_BYTES || name == "date" {
            return Err(Error::invalid(format!(
                "{} is not a valid parameter name; use up to {MAX_NAME_BYTES} letters, digits and `_`, \
                 with no leading digit, other than `date`",
                quote_text(name)
            )));
        }
        self.compile_pattern(name)?;
        self.default_value.as_ref().map_or(Ok(()), |value| self.check_value(name, value))
    }

    fn compile_pattern(&self, name: &str) -> Result<Option<Regex>> {
        // Compiled alone first, since an unbalanced `)` would escape the anchors.
        let compile =
            |pattern| Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        self.pattern.as_deref().map(compile).transpose().map_err(|error| {
            Error::invalid(format!("the `pattern` of the parameter {name} is invalid: {error}"))
        })
    }

    fn check_value(&self, name: &str, value: &str) -> Result<()> {
        let requirement = if value.len() > MAX_VALUE_BYTES || value.contains('\0') {
            format!("have at most {MAX_VALUE_BYTES} bytes and no NUL")
        } else if !self.choices.is_empty() && !self.choices.iter().any(|choice| choice == value) {
            let choices = self.choices.iter().take(MAX_LISTED_CHOICES);
            let choices: Vec<_> = choices.map(|choice| quote_text(choice)).collect();
            let ellipsis = if choices.len() < self.choices.len() { ", ..." } else { "" };
            format!("be one of {}{ellipsis}", choices.join(", "))
        } else if self.compile_pattern(name)?.is_some_and(|pattern| !pattern.is_match(value)) {
            format!("match the pattern {}", self.pattern.as_deref().unwrap_or_default())
        } else {
            return Ok(());
        };
        let value = quote_text(value);
        Err(Error::invalid(format!("the parameter {name} must {requirement}, got {value}")))
    }
}

fn quote_text(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// A job's parameters by name. A matrix value is a parameter with one choice.
#[derive(Clone, Debug, Default)]
pub(super) struct Declarations(pub(super) BTreeMap<String, Arc<Param>>);

impl Declarations {
    pub(super) fn get_defaults(&self) -> Params {
        let entries = self.0.iter();
        entries
            .filter_map(|(name, param)| Some((name.clone(), param.default_value.clone()?)))
            .collect()
    }

    /// Validates `requested`, and returns it with the defaults of the other parameters.
    pub(super) fn resolve_values(&self, requested: &Params) -> Result<Params> {
        for (name, value) in requested {
            let Some(param) = self.0.get(name) else {
                let message = format!("the parameter {} is not declared", quote_text(name));
                return Err(Error::invalid(message).with_hint(self.describe_names()));
            };
            param.check_value(name, value)?;
        }
        let mut values = self.get_defaults();
        values.extend(requested.clone());
        match self.0.keys().find(|name| !values.contains_key(*name)) {
            Some(name) => Err(Error::invalid(format!(
                "the parameter {name} has no default, so it requires a value"
            ))),
            None => Ok(values),
        }
    }

    pub(super) fn describe_names(&self) -> String {
        match Vec::from_iter(self.0.keys().map(String::as_str)).join(", ").as_str() {
            "" => "the job has no parameters".to_owned(),
            names => format!("the job's parameters are {names}"),
        }
    }

    /// Encodes the declarations for the column `timing.params`, which is null if there are none.
    pub(super) fn encode_json(&self) -> Option<String> {
        let params: BTreeMap<_, &Param> =
            self.0.iter().map(|(name, param)| (name, &**param)).collect();
        (!params.is_empty()).then(|| serde_json::json!(params).to_string())
    }

    pub(super) fn decode_json(json: Option<&str>) -> Self {
        let params: BTreeMap<String, Param> =
            json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        Self(params.into_iter().map(|(name, param)| (name, Arc::new(param))).collect())
    }
}

impl ScheduledJob {
    /// Declares the parameter `name`. A run reads it with [`Run::get_param`], and `{NAME}` in the key
    /// or in an argument of the SQL becomes its value.
    pub fn param(mut self, name: impl Into<String>, param: Param) -> Self {
        self.parameters.declarations.0.insert(name.into(), Arc::new(param));
        self
    }

    /// Validates a request's values against this host's declarations, since a request in the store
    /// is untrusted. Returns all of the run's values, and the job's key for them if it depends on them.
    pub(super) fn resolve_params(&self, requested: &Params) -> Result<(Params, Option<String>)> {
        let values = self.parameters.declarations.resolve_values(requested)?;
        let template = self.parameters.key_template.as_deref();
        let key = template.map(|key| replace_placeholders(key, |name| values.get(name).cloned()));
        Settings { key: key.clone(), ..Settings::default() }.check()?;
        Ok((values, key))
    }
}

/// The work of a request whose values were rejected. It fails without starting the job's action.
pub(super) struct RejectedRequest(pub(super) Error);

impl Work for RejectedRequest {
    async fn attempt(&mut self, _: &Run) -> AttemptOutcome {
        AttemptOutcome::failed(&self.0)
    }

    fn can_retry(&self) -> bool {
        false
    }
}
