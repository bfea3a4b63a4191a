//! Expanding a job with a matrix into its instances.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::param::Declarations;
use super::{AfterError, Param, ScheduledJob};
use crate::lock::LockName;
use crate::run::list_placeholders;
use crate::run::params::replace_placeholders;
use crate::{Error, Result};

const MAX_INSTANCES: usize = 10_000;
const MAX_PARAMETERS: usize = 100;

/// The maximum number of dependencies that matrix names in `after` expand to, in one job set.
const MAX_EXPANDED_DEPENDENCIES: usize = 100_000;

/// A job's matrix and parameters.
#[derive(Clone, Debug, Default)]
pub(super) struct Parameters {
    pub(super) declarations: Declarations,
    /// The keys and their values, in order of declaration. Expansion removes them.
    matrix: Vec<(String, Vec<String>)>,
    /// For an instance, the name of the job that it was expanded from.
    pub(super) matrix_name: Option<String>,
    /// The key before expansion replaced its parameters with their defaults.
    pub(super) key_template: Option<String>,
    is_expanded: bool,
}

impl ScheduledJob {
    /// Makes this job one job for each of `values`, named `NAME[VALUE]`. With several keys there is
    /// one for each combination, up to 10,000, named `NAME[VALUE,VALUE]`.
    ///
    /// `key` is a [parameter](Self::param) with a fixed value. In another job's `after`, `NAME` means
    /// every instance. In this job's `after`, `{KEY}` becomes the instance's value.
    pub fn matrix(
        mut self,
        key: impl Into<String>,
        values: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.parameters.matrix.push((key.into(), values.into_iter().map(Into::into).collect()));
        self
    }

    /// Validates the matrix and the parameters, and returns the job's instances, or the job itself.
    #[doc(hidden)]
    pub fn expand_matrix(mut self) -> Result<Vec<Self>> {
        if self.parameters.is_expanded {
            return Ok(vec![self]);
        }
        let matrix = std::mem::take(&mut self.parameters.matrix);
        let instance_count = count_instances(&matrix)?;
        self.validate_parameters(&matrix)?;
        self.parameters.is_expanded = true;
        if matrix.is_empty() {
            return Ok(vec![self.apply_defaults_to_key()?]);
        }
        (0..instance_count).map(|index| self.build_instance(&matrix, index)).collect()
    }

    fn validate_parameters(&self, matrix: &[(String, Vec<String>)]) -> Result<()> {
        let declarations = &self.parameters.declarations.0;
        let names: Vec<_> = matrix.iter().map(|(key, _)| key).chain(declarations.keys()).collect();
        if names.len() > MAX_PARAMETERS {
            return Err(Error::invalid(format!(
                "a job may have {MAX_PARAMETERS} parameters and matrix keys, got {}",
                names.len()
            )));
        }
        // A command's variables are named in upper case.
        let mut variable_names = HashSet::new();
        if let Some(name) = names.iter().find(|name| !variable_names.insert(name.to_uppercase())) {
            let message = format!("two parameters or matrix keys are called {name}; rename one");
            return Err(Error::invalid(message));
        }
        matrix.iter().try_for_each(|(key, _)| Param::new().validate(key))?;
        for (name, param) in declarations {
            param.validate(name)?;
            if param.default_value.is_none() && (self.rule.is_some() || !self.after.is_empty()) {
                return Err(Error::invalid(format!(
                    "the parameter {name} requires a default, since a schedule or a parent starts the job"
                )));
            }
        }
        let is_unknown = |name: &&str| *name != "date" && !names.iter().any(|known| known == name);
        let wait_templates = self.wait_for.as_ref().map_or_default(super::WaitFor::list_templates);
        let templates =
            self.action.sql_args.iter().chain(&self.settings.key).chain(&wait_templates);
        match templates.flat_map(|template| list_placeholders(template)).find(is_unknown) {
            // In a job with no parameters, such text is a literal.
            Some(name) if !names.is_empty() => Err(Error::invalid(format!(
                "unknown placeholder {{{name}}}; declare it as a parameter or a matrix key"
            ))),
            _ => Ok(()),
        }
    }

    /// Builds the instance at `index`. The last key varies fastest.
    fn build_instance(&self, matrix: &[(String, Vec<String>)], mut index: usize) -> Result<Self> {
        let (mut instance, mut combination) = (self.clone(), Vec::new());
        for (key, values) in matrix.iter().rev() {
            let value = values[index % values.len()].as_str();
            index /= values.len();
            let param = Param::new().default_value(value).choices([value]);
            instance.parameters.declarations.0.insert(key.clone(), Arc::new(param));
            combination.insert(0, (key.as_str(), value));
        }
        let values: Vec<_> = combination.iter().map(|(_, value)| *value).collect();
        instance.name = format!("{}[{}]", self.name, values.join(","));
        LockName::new(&instance.name)
            .map_err(|error| error.context(format_args!("the instance {:.200}", instance.name)))?;
        for parent in &mut instance.after {
            *parent = replace_placeholders(parent, |name| {
                let entry = combination.iter().find(|(key, _)| *key == name);
                entry.map(|(_, value)| (*value).to_owned())
            });
        }
        instance.parameters.matrix_name = Some(self.name.clone());
        instance.apply_defaults_to_key()
    }

    /// Makes `settings.key` the key of a run that no request gives values to, such as a missed slot.
    fn apply_defaults_to_key(mut self) -> Result<Self> {
        let declarations = &self.parameters.declarations;
        if let Some(template) = self.settings.key.take_if(|_| !declarations.0.is_empty()) {
            let defaults = declarations.get_defaults();
            let key = replace_placeholders(&template, |name| defaults.get(name).cloned());
            (self.settings.key, self.parameters.key_template) = (Some(key), Some(template));
            self.settings.check()?;
        }
        Ok(self)
    }
}

fn count_instances(matrix: &[(String, Vec<String>)]) -> Result<usize> {
    let count =
        matrix.iter().fold(1, |count: usize, (_, values)| count.saturating_mul(values.len()));
    if count > MAX_INSTANCES {
        let factors =
            matrix.iter().take(MAX_PARAMETERS).map(|(_, values)| values.len().to_string());
        return Err(Error::invalid(format!(
            "a matrix may have {MAX_INSTANCES} instances, got {}",
            Vec::from_iter(factors).join(" × ")
        )));
    }
    for (key, values) in matrix {
        let mut unique_values = HashSet::new();
        let message = match values.iter().find(|value| !unique_values.insert(*value)) {
            Some(value) => format!("the matrix key {key} has the value {value:?} twice"),
            None if values.is_empty() => format!("the matrix key {key} has no values"),
            None => continue,
        };
        return Err(Error::invalid(message));
    }
    Ok(count)
}

/// Replaces the name of a matrix in each `after` with the names of its instances.
#[doc(hidden)]
pub fn expand_parents(jobs: &mut [ScheduledJob]) -> Result<(), AfterError> {
    let mut instances: HashMap<String, Vec<String>> = HashMap::new();
    for job in jobs.iter() {
        if let Some(matrix_name) = &job.parameters.matrix_name {
            instances.entry(matrix_name.clone()).or_default().push(job.name.clone());
        }
    }
    let mut dependency_count = 0;
    for job in jobs {
        let mut parents = Vec::new();
        for (position, parent) in job.after.iter().enumerate() {
            let Some(names) = instances.get(parent) else {
                parents.push(parent.clone());
                continue;
            };
            dependency_count += names.len();
            if dependency_count > MAX_EXPANDED_DEPENDENCIES {
                return Err(AfterError {
                    job: job.name.clone(),
                    position,
                    message: format!(
                        "with the instances of {parent}, `after` expands to more than {MAX_EXPANDED_DEPENDENCIES} dependencies"
                    ),
                    hint: "name one instance, as in NAME[{KEY}], or put one job between the two matrices",
                });
            }
            parents.extend_from_slice(names);
        }
        job.after = parents;
    }
    Ok(())
}

/// Returns `jobs` with every matrix expanded.
pub(super) fn expand_jobs(jobs: Vec<ScheduledJob>) -> Result<Vec<ScheduledJob>> {
    let (mut expanded, mut names) = (Vec::with_capacity(jobs.len()), HashSet::new());
    for job in jobs {
        let name = job.name.clone();
        if !names.insert(name.clone()) {
            return Err(Error::invalid(format!("two jobs are named {name}; rename one")));
        }
        let instances = job.expand_matrix();
        expanded.extend(instances.map_err(|error| error.context(format_args!("the job {name}")))?);
    }
    expand_parents(&mut expanded).map_err(|error| Error::invalid(error.to_string()))?;
    Ok(expanded)
}
