//! Statement results and their deserialization through serde.

use serde::de::value::{Error as DecodeError, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::Value;
use crate::{Error, ErrorKind, Result};

#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub(crate) columns: Vec<String>,
    pub(crate) cells: Vec<Vec<Value>>,
    /// The number of rows affected by an insert, update or delete.
    pub(crate) changed: u64,
}

impl Reply {
    pub(crate) fn rows<T: DeserializeOwned>(self) -> Result<Vec<T>> {
        let columns = &self.columns;
        self.cells
            .into_iter()
            .map(|cells| T::deserialize(Row { columns, cells }))
            .collect::<Result<_, _>>()
            .map_err(|e| Error::new(ErrorKind::Store, format!("cannot read a stored row: {e}")))
    }

    pub(crate) fn first<T: DeserializeOwned>(self) -> Result<Option<T>> {
        Ok(self.rows()?.into_iter().next())
    }

    /// Decodes the first row. Fails if there is none.
    pub(crate) fn decode_one<T: DeserializeOwned>(self) -> Result<T> {
        self.first()?.ok_or_else(|| Error::new(ErrorKind::Store, "the store returned no row"))
    }
}

struct Row<'a> {
    columns: &'a [String],
    cells: Vec<Value>,
}

type Decoded<'de, V> = Result<<V as Visitor<'de>>::Value, DecodeError>;
type Names = &'static [&'static str];

impl<'de> Deserializer<'de> for Row<'_> {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Decoded<'de, V> {
        self.cells.swap_remove(0).deserialize_any(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(mut self, visitor: V) -> Decoded<'de, V> {
        self.cells.swap_remove(0).deserialize_bool(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Decoded<'de, V> {
        self.cells.swap_remove(0).deserialize_option(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Decoded<'de, V> {
        self.cells.swap_remove(0).deserialize_enum(name, variants, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Decoded<'de, V> {
        visitor.visit_seq(SeqDeserializer::new(self.cells.into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: Names, visitor: V) -> Decoded<'de, V> {
        self.deserialize_map(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Decoded<'de, V> {
        let names = self.columns.iter().map(String::as_str);
        visitor.visit_map(MapDeserializer::new(names.zip(self.cells)))
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple_struct identifier ignored_any
    }
}

impl Value {
    fn is_null(&self) -> bool {
        matches!(
            self,
            Self::Bool(None)
                | Self::Int(None)
                | Self::Float(None)
                | Self::Text(None)
                | Self::Bytes(None)
                | Self::Time(None)
                | Self::Date(None)
        )
    }
}

impl IntoDeserializer<'_> for Value {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Value {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Decoded<'de, V> {
        match self {
            Self::Bool(Some(b)) => visitor.visit_bool(b),
            Self::Int(Some(n)) => visitor.visit_i64(n),
            Self::Float(Some(x)) => visitor.visit_f64(x),
            Self::Text(Some(text)) => visitor.visit_string(text),
            Self::Bytes(Some(bytes)) => visitor.visit_seq(bytes.into_deserializer()),
            Self::Time(Some(instant)) => visitor.visit_string(instant.to_string()),
            Self::Date(Some(date)) => visitor.visit_string(date.to_string()),
            _ => visitor.visit_unit(),
        }
    }

    /// SQLite has no booleans.
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Decoded<'de, V> {
        match self {
            Self::Int(Some(n)) => visitor.visit_bool(n != 0),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Decoded<'de, V> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Decoded<'de, V> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: Names, visitor: V) -> Decoded<'de, V> {
        match self {
            Self::Text(Some(variant)) => visitor.visit_enum(variant.into_deserializer()),
            other => other.deserialize_any(visitor),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct identifier ignored_any
    }
}
