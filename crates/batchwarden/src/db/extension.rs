//! State that a feature attaches to a store or a connection, without `db` knowing its type.

use std::any::Any;
use std::sync::OnceLock;

/// Holds at most one value. Every access must name the same type.
#[derive(Default)]
pub(crate) struct Extension(OnceLock<Box<dyn Any + Send + Sync>>);

impl Extension {
    #[cfg(feature = "postgres")]
    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        self.0.get()?.downcast_ref()
    }

    pub(crate) fn get_or_init<T: Any + Send + Sync>(&self, init: impl FnOnce() -> T) -> &T {
        let value = self.0.get_or_init(|| Box::new(init()));
        value.downcast_ref().expect("an extension has one type")
    }
}
