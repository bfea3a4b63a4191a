//! Finding shell variable references in values that nothing expands.

use std::collections::BTreeSet;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Keys of a job whose values no shell reads.
const LITERAL_JOB_KEYS: [&str; 4] = ["env", "cwd", "args", "key"];

/// The offset and the message of each warning. A message never quotes a value, which may be a secret.
pub type Warnings = BTreeSet<(usize, String)>;

/// Adds a warning for each such value of `root`, the table of one file.
pub fn find_unexpanded_variables(root: &DeTable<'_>, warnings: &mut Warnings) {
    let mut references = Vec::new();
    for section in ["job", "defaults", "notify", "database"] {
        let Some(value) = root.get(section) else { continue };
        let tables: Vec<_> = match (section, value.get_ref().as_table()) {
            ("job" | "notify", Some(tables)) => tables.values().collect(),
            _ => vec![value],
        };
        for (key, value) in tables.iter().filter_map(|table| table.get_ref().as_table()).flatten() {
            let key: &str = key.get_ref();
            if matches!(section, "notify" | "database") || LITERAL_JOB_KEYS.contains(&key) {
                collect_references(key, value, &mut references);
            }
        }
    }
    for (offset, key) in references {
        let hint = match LITERAL_JOB_KEYS[1..].contains(&key.as_str()) {
            true => "refer to the variable inside `command`",
            false => r#"to read a variable, write { env = "NAME" }"#,
        };
        let message = format!(
            "`{key}` is used literally, as `${{NAME}}` and `$NAME` are not expanded; {hint}"
        );
        warnings.insert((offset, message));
    }
}

/// Adds the offset and the dotted key of each string in `value` that has a reference.
fn collect_references(
    key: &str,
    value: &Spanned<DeValue<'_>>,
    references: &mut Vec<(usize, String)>,
) {
    match value.get_ref() {
        DeValue::String(text) if has_variable_reference(text) => {
            references.push((value.span().start, key.to_owned()));
        }
        DeValue::Array(items) => {
            items.iter().for_each(|item| collect_references(key, item, references))
        }
        DeValue::Table(table) => {
            for (name, item) in table {
                collect_references(&format!("{key}.{}", name.get_ref()), item, references);
            }
        }
        _ => {}
    }
}

/// Without braces, only a whole value or path component counts, since passwords contain `$` too.
fn has_variable_reference(text: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    text.contains("${")
        || text.split([':', '/']).any(|part| part.strip_prefix('$').is_some_and(is_name))
}
