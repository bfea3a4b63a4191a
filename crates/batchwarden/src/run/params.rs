//! A run's parameter values, and the placeholders that refer to them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use super::Run;

/// Parameter and matrix values, by name.
pub type Params = BTreeMap<String, String>;

impl Run {
    /// The value of the parameter or matrix key `name`.
    pub fn get_param(&self, name: &str) -> Option<&str> {
        self.params().get(name).map(String::as_str)
    }

    /// Replaces each `{date}` in `template` with the business date, and each `{NAME}` with the value
    /// of the parameter `NAME`. Other text is unchanged, and a value is not expanded again.
    pub fn expand_placeholders(&self, template: &str) -> String {
        replace_placeholders(template, |name| match name {
            "date" => Some(self.date().to_string()),
            name => self.params().get(name).cloned(),
        })
    }

    /// Lists [`get_variables`](Self::get_variables), and then each parameter as `param_NAME`.
    pub fn list_variables(&self) -> Vec<(String, String)> {
        let variables =
            self.get_variables().into_iter().map(|(name, value)| (name.to_owned(), value));
        let params = self.params().iter();
        variables
            .chain(params.map(|(name, value)| (format!("param_{name}"), value.clone())))
            .collect()
    }
}

/// Whether `name` has only ASCII letters, digits and `_`, and does not begin with a digit.
pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_identifier_character)
}

fn is_identifier_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Yields the offset and the name of each `{NAME}` in `template`.
fn find_placeholders(template: &str) -> impl Iterator<Item = (usize, &str)> {
    template.match_indices('{').filter_map(move |(offset, _)| {
        let rest = &template[offset + 1..];
        let (name, rest) = rest.split_at(rest.find(|c| !is_identifier_character(c))?);
        (is_identifier(name) && rest.starts_with('}')).then_some((offset, name))
    })
}

/// Lists the name of each `{NAME}` in `template`, except in the shell's `${NAME}`.
#[doc(hidden)]
pub fn list_placeholders(template: &str) -> impl Iterator<Item = &str> {
    find_placeholders(template)
        .filter(move |(offset, _)| !template[..*offset].ends_with('$'))
        .map(|(_, name)| name)
}

/// Replaces each `{NAME}` for which `get_value` returns a value, in one pass.
pub(crate) fn replace_placeholders(
    template: &str,
    get_value: impl Fn(&str) -> Option<String>,
) -> String {
    let (mut text, mut position) = (String::with_capacity(template.len()), 0);
    for (offset, name) in find_placeholders(template) {
        if let Some(value) = get_value(name) {
            text.extend([&template[position..offset], value.as_str()]);
            position = offset + name.len() + 2;
        }
    }
    text + &template[position..]
}

/// Encodes `params` for a `params` column, which is null if there are none.
pub(crate) fn encode_params(params: &Params) -> Option<String> {
    (!params.is_empty()).then(|| serde_json::json!(params).to_string())
}

/// Decodes a `params` column, or the object that a record is serialized with.
pub(crate) fn decode_params<'de, D: Deserializer<'de>>(input: D) -> Result<Params, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Encoded {
        Json(String),
        Object(Params),
    }
    Ok(match Option::<Encoded>::deserialize(input)? {
        None => Params::new(),
        Some(Encoded::Object(params)) => params,
        // An error would fail the poll for every job. No job declares the empty name, so only this
        // request is refused.
        Some(Encoded::Json(json)) => {
            serde_json::from_str(&json).unwrap_or_else(|_| [(String::new(), json.clone())].into())
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_replaced_once_and_other_braces_are_unchanged() {
        let get_value = |name: &str| (name == "a").then(|| "{a}é".to_owned());
        assert_eq!(replace_placeholders("{a}{{a}}{b}{ a}{a", get_value), "{a}é{{a}é}{b}{ a}{a");
        assert!(list_placeholders(r#"{a} ${b} {1} {} {"c"} {d_1}"#).eq(["a", "d_1"]));
    }
}
