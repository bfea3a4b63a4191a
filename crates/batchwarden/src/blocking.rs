//! The blocking API, for programs that are not async.

use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};

use crate::Result;

/// A blocking handle on one store. A background thread renews its locks.
#[derive(Clone, Debug)]
pub struct Warden {
    pub(crate) inner: crate::Warden,
    pub(crate) runtime: Arc<Runtime>,
}

impl Warden {
    /// Opens a store, like [`crate::Warden::connect`].
    pub fn connect(db: impl AsRef<str>) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let inner = runtime.block_on(crate::Warden::connect(db))?;
        Ok(Self { inner, runtime: Arc::new(runtime) })
    }

    /// Runs `call` with the async handle and blocks until it completes.
    pub fn call<T>(&self, call: impl AsyncFnOnce(&crate::Warden) -> T) -> T {
        self.runtime.block_on(call(&self.inner))
    }
}
