//! Converting a key's column to text and back, whatever the session's settings are.
//!
//! The session keeps the role's settings, because the user's SQL depends on them.

use tokio_postgres::types::Type;

use super::catalog::TableSchema;

pub(super) struct KeyColumn {
    /// The column, qualified by its table.
    reference: String,
    type_name: String,
    conversion: Conversion,
}

/// The functions of `routines/postgres/drain.sql` suit every type. The other conversions are faster.
enum Conversion {
    /// No setting changes what the type's text means.
    Cast,
    /// JSON has dates and timestamps in ISO 8601, whatever `datestyle` is.
    Json,
    /// A string in a database whose encoding is not UTF8: a cast if it is ASCII.
    CastIfAscii,
    /// A conversion function, with a null expression of the column's type.
    Function(String),
}

impl KeyColumn {
    /// `base_type_oid` is the column's type, or a domain's base type. `is_string` includes enums.
    pub(super) fn new(
        schema: &TableSchema,
        name: &str,
        type_name: String,
        base_type_oid: u32,
        is_string: bool,
    ) -> Self {
        let conversion = match Type::from_oid(base_type_oid) {
            _ if is_string && schema.is_utf8 => Conversion::Cast,
            _ if is_string => Conversion::CastIfAscii,
            Some(
                Type::BOOL
                | Type::INT2
                | Type::INT4
                | Type::INT8
                | Type::NUMERIC
                | Type::UUID
                | Type::BYTEA
                | Type::INET
                | Type::TIME
                | Type::OID
                | Type::TID,
            ) => Conversion::Cast,
            Some(Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ) => Conversion::Json,
            // A cast of null to the column's own type would violate a domain's NOT NULL.
            _ => Conversion::Function(format!("(null::{}).{name}", schema.row_type)),
        };
        Self { reference: format!("{}.{name}", schema.alias), type_name, conversion }
    }

    pub(super) fn build_text_expression(&self) -> String {
        let column = &self.reference;
        match self.conversion {
            Conversion::Cast => format!("{column}::text"),
            Conversion::Json => format!("(to_jsonb({column}) #>> '{{}}')"),
            Conversion::CastIfAscii => format!(
                r#"case when {column}::text collate "C" ~ '^hex:|[^ -~]'
                   then batchwarden.drain_format_key({column}::text) else {column}::text end"#
            ),
            Conversion::Function(_) => format!("batchwarden.drain_format_key({column})"),
        }
    }

    /// Returns an SQL condition: the column has the value whose text is the expression `text`.
    pub(super) fn build_condition(&self, text: &str) -> String {
        let Self { reference: column, type_name, .. } = self;
        match &self.conversion {
            Conversion::Cast | Conversion::Json => format!("{column} = {text}::{type_name}"),
            Conversion::CastIfAscii => format!(
                "{column} = (case when left({text}, 4) = 'hex:'
                 then batchwarden.drain_parse_key({text}, null::text) else {text} end)::{type_name}"
            ),
            Conversion::Function(typed_null) => {
                format!("{column} = batchwarden.drain_parse_key({text}, {typed_null})")
            }
        }
    }
}
