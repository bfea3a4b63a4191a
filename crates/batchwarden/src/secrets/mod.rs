//! Masking secrets in the text that is stored or sent.
//!
//! Each process has one set of secrets. It contains the store's password, the values of the
//! process's secret-looking environment variables, and whatever is passed to [`register`]. Each
//! occurrence in a run's output, beats and errors, or in the error of a task or a row, is replaced
//! by [`MASK`]. Trivial values, such as `true` or `3600`, are never masked.
//!
//! ```
//! use batchwarden::secrets;
//!
//! secrets::register("correct-horse");
//! assert_eq!(secrets::mask("login with correct-horse failed"), "login with *** failed");
//! ```

mod detect;
mod matcher;
mod trace;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use self::matcher::Matcher;
pub use self::trace::TraceMasker;
use crate::runtime::sync::lock_mutex;

/// The text that replaces a secret.
pub const MASK: &str = "***";

/// Bounds the memory that a rotating secret takes in a long-lived process.
const MAX_VERSIONS_PER_FILE: usize = 32;

#[derive(Default)]
struct Registry {
    values: BTreeSet<String>,
    /// The contents that each secret file has had, oldest first.
    file_versions: BTreeMap<PathBuf, VecDeque<String>>,
    /// Built at first use after a change, so a run with no output never builds it.
    matcher: Option<Arc<Matcher>>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

/// Adds `value` to this process's secrets.
pub fn register(value: &str) {
    let mut registry = lock_mutex(&REGISTRY);
    if registry.values.insert(value.to_owned()) {
        registry.matcher = None;
    }
}

/// Registers `value` if `name` is secret-looking, such as `PGPASSWORD` or `API_TOKEN`, and any
/// secret that is [embedded](register_embedded) in `value`.
pub fn register_variable(name: &str, value: &str) {
    detect::find_in_variable(name, value).iter().for_each(|secret| register(secret));
}

/// Registers the passwords of the URLs in `text`, and the values of its secret-looking `NAME=VALUE`
/// pairs. Returns whether there were any.
pub fn register_embedded(text: &str) -> bool {
    let secrets = detect::find_embedded(text);
    secrets.iter().for_each(|secret| register(secret));
    !secrets.is_empty()
}

/// Registers `contents` as the secret in `path`. The latest 32 versions of each file are masked.
pub fn register_file(path: &Path, contents: &str) {
    let mut registry = lock_mutex(&REGISTRY);
    let versions = registry.file_versions.entry(path.to_owned()).or_default();
    if versions.back().is_none_or(|latest| latest != contents) {
        if versions.len() == MAX_VERSIONS_PER_FILE {
            versions.pop_front();
        }
        versions.push_back(contents.to_owned());
        registry.matcher = None;
    }
}

/// Registers the passwords that `db` resolves to, including those of service and password files.
#[cfg(feature = "postgres")]
pub(crate) fn register_store(db: &str) {
    let info = batchwarden_conninfo::ConnInfo::parse(db);
    info.iter().flat_map(|info| info.reveal_passwords()).for_each(|password| register(&password));
}

fn get_matcher() -> Arc<Matcher> {
    let Registry { values, file_versions, matcher } = &mut *lock_mutex(&REGISTRY);
    let build = || {
        let inherited = std::env::vars_os().flat_map(|(name, value)| {
            detect::find_in_variable(&name.to_string_lossy(), &value.to_string_lossy())
        });
        let registered = values.iter().chain(file_versions.values().flatten()).cloned();
        let patterns = inherited.chain(registered).flat_map(|value| detect::list_patterns(&value));
        Arc::new(Matcher::new(patterns))
    };
    matcher.get_or_insert_with(build).clone()
}

/// Returns `text` with [`MASK`] in place of each secret. Call it before truncating `text`, since a
/// part of a secret is not recognised.
pub fn mask(text: &str) -> Cow<'_, str> {
    get_matcher().mask(text)
}

/// Masks one byte stream. The result does not depend on how the stream is split into chunks.
#[derive(Default)]
pub struct StreamMasker {
    /// The end of the input, if it is a prefix of a secret.
    pending: Vec<u8>,
}

impl StreamMasker {
    /// Passes the masked form of `chunk` to `write`, except a suffix that may begin a secret.
    pub fn push(&mut self, chunk: &[u8], write: impl FnMut(&[u8])) {
        get_matcher().mask_chunk(&mut self.pending, chunk, write);
    }

    /// Passes the bytes that [`push`](Self::push) withheld to `write`. Call it at the end of input.
    pub fn flush(&mut self, write: impl FnMut(&[u8])) {
        if !self.pending.is_empty() {
            get_matcher().mask_end(&std::mem::take(&mut self.pending), write);
        }
    }
}
