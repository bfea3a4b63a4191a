//! A statement with its parameters, independent of the back end.

use std::borrow::Cow;
use std::time::Duration;

use jiff::{Timestamp, civil::Date};

/// Builds a [`Statement`]: `sql!("select $1, $2", name, limit)`.
macro_rules! sql {
    ($text:expr $(, $param:expr)* $(,)?) => {
        $crate::db::Statement {
            text: $text.into(),
            params: vec![$($crate::db::Param::value(Some(&$param))),*],
        }
    };
}
pub(crate) use sql;

#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub(crate) text: Cow<'static, str>,
    pub(crate) params: Vec<Value>,
}

/// A parameter or column value. Nulls are typed, because PostgreSQL requires parameter types.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Bool(Option<bool>),
    Int(Option<i64>),
    Float(Option<f64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    Time(Option<Timestamp>),
    Date(Option<Date>),
}

/// A Rust type that can be bound to a statement.
pub(crate) trait Param {
    fn value(this: Option<&Self>) -> Value;
}

impl<T: Param + ?Sized> Param for &T {
    fn value(this: Option<&Self>) -> Value {
        T::value(this.copied())
    }
}

impl<T: Param> Param for Option<T> {
    fn value(this: Option<&Self>) -> Value {
        T::value(this.and_then(Option::as_ref))
    }
}

macro_rules! params {
    ($($type:ty => $variant:ident($convert:expr),)*) => {$(
        impl Param for $type {
            fn value(this: Option<&Self>) -> Value {
                Value::$variant(this.map($convert))
            }
        }
    )*};
}

params! {
    bool => Bool(|b| *b),
    i32 => Int(|n| i64::from(*n)),
    u32 => Int(|n| i64::from(*n)),
    i64 => Int(|n| *n),
    u64 => Int(|n| i64::try_from(*n).unwrap_or(i64::MAX)),
    usize => Int(|n| i64::try_from(*n).unwrap_or(i64::MAX)),
    f64 => Float(|x| *x),
    Duration => Float(Duration::as_secs_f64),
    str => Text(replace_nul),
    String => Text(|text| replace_nul(text)),
    Vec<u8> => Bytes(Vec::clone),
    Timestamp => Time(|instant| *instant),
    Date => Date(|date| *date),
}

/// Replaces NUL with U+FFFD. PostgreSQL rejects NUL, which would leave a run unrecorded.
fn replace_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
