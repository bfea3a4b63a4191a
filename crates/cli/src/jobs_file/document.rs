//! Merging the files into one TOML table, in which each job has its defaults.

use std::borrow::Cow;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::diagnostic::Diagnostic;
use super::job::parse_zone_name;
use super::job_table::JobTable;
use super::sources::Sources;
use super::tables::{File, check_keys, list_keys};
use super::value::{List, Value};
use super::warnings::{Warnings, find_unexpanded_variables};

/// The keys whose tables are merged entry by entry with those of `[defaults]`.
const MERGED_KEYS: [&str; 2] = ["env", "params"];

pub struct Document<'a> {
    /// The top-level keys of all files, except `include`, `defaults`, `tz` and `external`.
    pub root: DeTable<'a>,
    /// For each file, its `tz`, else that of the nearest file that includes it.
    pub zones: Vec<Option<String>>,
    pub external_jobs: Vec<String>,
    /// The files that have no key.
    pub empty_files: Vec<PathBuf>,
    pub warnings: Warnings,
}

impl<'a> Document<'a> {
    pub fn merge_sources(sources: &'a Sources) -> Result<Self, Diagnostic> {
        let (file_keys, job_keys) = (list_keys::<File>(), list_keys::<JobTable>());
        let (mut roots, mut defaults, mut own_zones) = (Vec::new(), Vec::new(), Vec::new());
        let (mut external_jobs, mut empty_files) = (Vec::new(), Vec::new());
        let mut warnings = Warnings::new();
        for file in &sources.files {
            let mut root = file.parse_table()?;
            check_keys(&root, &file_keys)?;
            find_unexpanded_variables(&root, &mut warnings);
            empty_files.extend(root.is_empty().then(|| file.path.clone()));
            root.remove("include");
            if let Some(names) = root.remove("external") {
                external_jobs.extend(List::deserialize(names.into_deserializer())?.to_strings()?);
            }
            let mut file_defaults = take_defaults(&mut root, &job_keys)?;
            let mut zone = None;
            if let Some((key, value)) = root.remove_entry("tz") {
                zone = Some(Value::deserialize(value.clone().into_deserializer())?);
                file_defaults.entry(key).or_insert(value);
            }
            own_zones.push(parse_zone_name(&zone)?);
            defaults.push(file_defaults);
            roots.push(root);
        }
        let (mut merged_root, mut zones) = (DeTable::new(), Vec::new());
        for (index, mut root) in roots.into_iter().enumerate() {
            let ancestors: Vec<_> = sources.list_ancestors(index).collect();
            zones.push(ancestors.iter().find_map(|ancestor| own_zones[*ancestor].clone()));
            let mut inherited = DeTable::new();
            for ancestor in ancestors {
                fill_table(&mut inherited, &defaults[ancestor], |_, _| true);
            }
            if let Some(DeValue::Table(jobs)) = root.get_mut("job").map(Spanned::get_mut) {
                for (_, job) in jobs.iter_mut() {
                    if let DeValue::Table(job) = job.get_mut() {
                        apply_defaults(job, &inherited);
                    }
                }
            }
            merge_root(&mut merged_root, root, sources)?;
        }
        Ok(Self { root: merged_root, zones, external_jobs, empty_files, warnings })
    }
}

fn take_defaults<'a>(
    root: &mut DeTable<'a>,
    job_keys: &[String],
) -> Result<DeTable<'a>, Diagnostic> {
    let Some(value) = root.remove("defaults") else { return Ok(DeTable::new()) };
    let Some(table) = value.get_ref().as_table().cloned() else {
        return Err(Diagnostic::new(value.span(), "`defaults` takes a table").hide_value());
    };
    check_keys(&table, job_keys)?;
    JobTable::deserialize(value.into_deserializer())?;
    Ok(table)
}

/// Copies each entry of `defaults` that `table` lacks and that `filter` accepts.
fn fill_table<'a>(
    table: &mut DeTable<'a>,
    defaults: &DeTable<'a>,
    filter: impl Fn(&str, &DeTable<'a>) -> bool,
) {
    for (key, default) in defaults {
        let name: &str = key.get_ref();
        if !filter(name, table) {
            continue;
        }
        match (table.get_mut(name).map(Spanned::get_mut), default.get_ref()) {
            (None, _) => drop(table.insert(key.clone(), default.clone())),
            (Some(DeValue::Table(entries)), DeValue::Table(default_entries))
                if MERGED_KEYS.contains(&name) =>
            {
                for (entry_key, value) in default_entries {
                    entries.entry(entry_key.clone()).or_insert_with(|| value.clone());
                }
            }
            _ => {}
        }
    }
}

/// Gives `job` the defaults that are valid for it.
fn apply_defaults<'a>(job: &mut DeTable<'a>, defaults: &DeTable<'a>) {
    // These come first, since they decide which of the others are valid.
    const PRIMARY_KEYS: [&str; 5] = ["command", "sql", "schedule", "after", "catch_up"];
    fill_table(job, defaults, |key, job| PRIMARY_KEYS.contains(&key) && is_applicable(key, job));
    fill_table(job, defaults, is_applicable);
}

fn is_applicable(key: &str, job: &DeTable<'_>) -> bool {
    match key {
        "command" | "cwd" | "env" | "user" => !job.contains_key("sql"),
        "sql" | "database" => !job.contains_key("command"),
        "start" | "end" => job.contains_key("schedule"),
        "date" | "date_offset" => !job.contains_key("after"),
        "run_if" => job.contains_key("after"),
        "max_catch_up" => (job.get("catch_up").and_then(|policy| policy.get_ref().as_str()))
            .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("all")),
        _ => true,
    }
}

/// Moves the entries of `root` to `merged_root`. A section, such as `job`, is merged by name.
fn merge_root<'a>(
    merged_root: &mut DeTable<'a>,
    root: DeTable<'a>,
    sources: &Sources,
) -> Result<(), Diagnostic> {
    let check_unique = |table: &DeTable<'a>, key: &Spanned<Cow<'a, str>>, kind: &str| {
        let name: &str = key.get_ref();
        let Some((first, _)) = table.get_key_value(name) else { return Ok(()) };
        let location = sources.format_location(first.span().start);
        let message = format!("the {kind} {name:?} is defined twice; it is also at {location}");
        Err(Diagnostic::new(key.span(), message))
    };
    for (key, value) in root {
        let section: &str = key.get_ref();
        let span = value.span();
        match (merged_root.get_mut(section).map(Spanned::get_mut), value.into_inner()) {
            (Some(DeValue::Table(merged)), DeValue::Table(entries)) => {
                for (name, entry) in entries {
                    check_unique(merged, &name, section)?;
                    merged.insert(name, entry);
                }
            }
            (_, value) => {
                check_unique(merged_root, &key, "key")?;
                merged_root.insert(key, Spanned::new(span, value));
            }
        }
    }
    Ok(())
}
