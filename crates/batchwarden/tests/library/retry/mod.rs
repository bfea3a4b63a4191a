//! Backoff, and retried transactions on each driver.

mod policy;
mod postgres;
mod sqlite;
#[cfg(feature = "sqlx")]
mod sqlx;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use batchwarden::retry::{Backoff, Retry};
use batchwarden_testkit::Database;

use crate::support::connect_client;

/// Counts the calls of a closure that is cloned for each.
#[derive(Default)]
struct CallCounter(AtomicUsize);

impl CallCounter {
    /// Counts a call, and returns its number from 1.
    fn increment(&self) -> usize {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn get_count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

/// The default policy, with short waits.
fn build_fast_retry() -> Retry {
    Retry::default().backoff(Backoff::new(Duration::from_millis(1), Duration::from_millis(50)))
}

/// A database with eight rows of 100 in stock.
fn create_stock_database() -> Database {
    let database = Database::new();
    database.sql(
        "create table stock (id int primary key, n int not null);
         insert into stock select id, 100 from generate_series(0, 7) id;
         create table moves (source int, target int)",
    );
    database
}
