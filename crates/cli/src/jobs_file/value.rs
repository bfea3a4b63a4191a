//! TOML values with source spans.

use std::ops::{Range, RangeInclusive};
use std::{borrow::Cow, fmt, time::Duration};

use batchwarden::calendar;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::diagnostic::Diagnostic;

/// A setting's value, parsed from its text by the parser of the flag with the same name.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Value(Spanned<toml::Value>);

impl Value {
    pub fn span(&self) -> Range<usize> {
        self.0.span()
    }

    pub fn build_diagnostic(&self, message: impl fmt::Display) -> Diagnostic {
        Diagnostic::new(self.span(), message)
    }

    pub fn as_table(&self) -> Option<&toml::Table> {
        self.0.get_ref().as_table()
    }

    pub fn to_text(&self) -> Result<String, Diagnostic> {
        match self.0.get_ref() {
            toml::Value::String(text) if text.contains('\0') => {
                Err(self.build_diagnostic("the string contains a NUL character; remove it"))
            }
            toml::Value::String(text) => Ok(text.clone()),
            toml::Value::Array(_) | toml::Value::Table(_) => {
                Err(self.build_diagnostic("expected a scalar value, not an array or a table"))
            }
            toml::Value::Datetime(time) => Ok(time.to_string()),
            scalar => Ok(scalar.to_string()),
        }
    }

    /// Returns the text for verbatim use. A float is rejected, since 1.10 would become 1.1.
    pub fn to_verbatim_text(&self) -> Result<String, Diagnostic> {
        if self.0.get_ref().is_float() {
            return Err(self.build_diagnostic("put this number in quotes to preserve its digits"));
        }
        self.to_text()
    }

    pub fn parse<T>(
        &self,
        parse: impl FnOnce(&str) -> batchwarden::Result<T>,
    ) -> Result<T, Diagnostic> {
        parse(&self.to_text()?).map_err(|error| self.build_diagnostic(error))
    }

    pub fn parse_duration(&self) -> Result<Duration, Diagnostic> {
        self.parse(batchwarden::duration::parse)
    }

    pub fn parse_number(&self, range: RangeInclusive<u32>) -> Result<u32, Diagnostic> {
        let number = self.to_text()?.trim().parse().ok().filter(|number| range.contains(number));
        let (min, max) = range.into_inner();
        let format_message = || format!("this takes a whole number from {min} to {max}");
        number.ok_or_else(|| self.build_diagnostic(format_message()))
    }

    /// Builds a diagnostic for the span of `error`, or for the whole expression if it has escapes.
    pub fn locate_error(&self, error: &calendar::Error) -> Diagnostic {
        let (value_span, error_span) = (self.span(), error.span());
        let is_unescaped = self.0.get_ref().as_str() == Some(error.text())
            && value_span.len() == error.text().len() + 2;
        let offset = value_span.start + 1;
        let inner_span = offset + error_span.start..offset + error_span.end;
        Diagnostic::new(if is_unescaped { inner_span } else { value_span }, error)
    }
}

impl JsonSchema for Value {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Value".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number", "boolean"] })
    }
}

/// A string, or an array or table.
pub enum TextOr<T> {
    Text(String),
    Parts(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrVisitor<T>(std::marker::PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for TextOrVisitor<T> {
            type Value = TextOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text in quotes, or a list of such")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                T::deserialize(serde::de::value::SeqAccessDeserializer::new(items))
                    .map(TextOr::Parts)
            }

            fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(entries)).map(TextOr::Parts)
            }
        }

        deserializer.deserialize_any(TextOrVisitor(std::marker::PhantomData))
    }
}

impl<T> TextOr<T> {
    /// Returns a string as `Ok`, and an array or table as `Err`.
    pub fn split(spanned: Spanned<Self>) -> Result<Value, T> {
        let span = spanned.span();
        match spanned.into_inner() {
            Self::Text(text) => Ok(Value(Spanned::new(span, text.into()))),
            Self::Parts(parts) => Err(parts),
        }
    }
}

/// One string, or an array of values.
#[derive(Deserialize)]
#[serde(from = "Spanned<TextOr<Vec<Value>>>")]
pub struct List {
    span: Range<usize>,
    pub is_text: bool,
    items: Vec<Value>,
}

impl From<Spanned<TextOr<Vec<Value>>>> for List {
    fn from(spanned: Spanned<TextOr<Vec<Value>>>) -> Self {
        let (span, split) = (spanned.span(), TextOr::split(spanned));
        let is_text = split.is_ok();
        Self { span, is_text, items: split.map_or_else(|items| items, |text| vec![text]) }
    }
}

impl List {
    pub fn items(&self) -> &[Value] {
        &self.items
    }

    pub fn build_diagnostic(&self, message: &str) -> Diagnostic {
        Diagnostic::new(self.span.clone(), message)
    }

    pub fn to_strings(&self) -> Result<Vec<String>, Diagnostic> {
        self.items.iter().map(Value::to_verbatim_text).collect()
    }
}

impl JsonSchema for List {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "List".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "array"], "items": Value::json_schema(generator) })
    }
}
