//! Builder methods for structs with public fields.

/// Defines a builder method for each `field: Type`, whose field may be an `Option` of that type.
/// `[String]` stands for a `Vec<String>`.
macro_rules! define_setters {
    ($($field:ident: $type:tt),* $(,)?) => { $(define_setters!(@field $field $type);)* };
    (@field $field:ident String) => {
        define_setters!(@method $field, impl Into<String>, Into::<String>::into($field).into());
    };
    (@field $field:ident [String]) => {
        define_setters!(@method $field, impl IntoIterator<Item = impl Into<String>>,
            $field.into_iter().map(Into::into).collect());
    };
    (@field $field:ident $type:ty) => { define_setters!(@method $field, $type, $field.into()); };
    (@method $field:ident, $parameter:ty, $value:expr) => {
        #[doc = concat!("Sets the field `", stringify!($field), "`.")]
        #[must_use]
        pub fn $field(mut self, $field: $parameter) -> Self {
            self.$field = $value;
            self
        }
    };
}
pub(crate) use define_setters;
