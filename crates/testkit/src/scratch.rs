//! A store of either kind, for tests that must pass on both.

use std::path::Path;

use tempfile::TempDir;

use crate::Database;

/// An empty store and an empty directory, for one test.
pub struct Scratch {
    db: String,
    dir: TempDir,
    database: Option<Database>,
}

impl Scratch {
    /// A SQLite store in [`dir`](Self::dir). Its file does not exist yet.
    pub fn sqlite() -> Self {
        let dir = create_temp_dir();
        Self { db: dir.path().join("state.db").display().to_string(), dir, database: None }
    }

    /// A database on the shared server.
    pub fn postgres() -> Self {
        Database::new().into()
    }

    /// The URL or the file's path, as `--db` takes it.
    pub fn db(&self) -> &str {
        &self.db
    }

    /// A directory for the test's files.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The database, on PostgreSQL.
    pub fn database(&self) -> Option<&Database> {
        self.database.as_ref()
    }

    /// Whether the store is PostgreSQL.
    pub fn is_postgres(&self) -> bool {
        self.database.is_some()
    }
}

impl From<Database> for Scratch {
    fn from(database: Database) -> Self {
        Self { db: database.url().to_owned(), dir: create_temp_dir(), database: Some(database) }
    }
}

fn create_temp_dir() -> TempDir {
    tempfile::tempdir().expect("cannot create a temporary directory")
}

/// Makes the tests `NAME::sqlite` and `NAME::postgres` of each function that takes a [`Scratch`].
///
/// For `async` functions, which run on tokio, write `on_both_stores!(async: first, second)`.
///
/// ```no_run
/// use batchwarden_testkit::{Scratch, on_both_stores};
///
/// on_both_stores!(the_directory_starts_empty);
///
/// fn the_directory_starts_empty(store: Scratch) {
///     assert_eq!(store.dir().read_dir().unwrap().count(), 0);
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! on_both_stores {
    (async: $($name:ident),+ $(,)?) => {$(
        mod $name {
            #[::tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                super::$name($crate::Scratch::sqlite()).await
            }

            #[::tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn postgres() {
                super::$name($crate::Scratch::postgres()).await
            }
        }
    )+};
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                super::$name($crate::Scratch::sqlite())
            }

            #[test]
            fn postgres() {
                super::$name($crate::Scratch::postgres())
            }
        }
    )+};
}
