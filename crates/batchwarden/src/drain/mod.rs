//! Processing the rows of your own table, with any number of workers on any number of hosts.
//!
//! A drain claims rows that match a condition, does some work for each, and marks it so that it no
//! longer matches. Workers skip each other's rows instead of waiting, and a crash releases its rows
//! immediately.
//!
//! ```no_run
//! # async fn example(warden: batchwarden::Warden) -> batchwarden::Result<()> {
//! #[derive(serde::Deserialize)]
//! struct Order {
//!     id: i64,
//! }
//!
//! let totals = warden
//!     .drain("orders", "status = 'pending'", "status = 'shipped'")
//!     .on_fail("status = 'failed', error = $1")
//!     .workers(8)
//!     .run(async |row| {
//!         let order: Order = row.parse()?;
//!         println!("shipping {}", order.id);
//!         Ok(())
//!     })
//!     .await?;
//! println!("{totals}");
//! # Ok(())
//! # }
//! ```
//!
//! Each pass lists the keys of the matching rows once, and workers claim by key. So a claim costs
//! the same at the end of a large table as at its start, and a failed row never blocks others.

pub(crate) mod backend;
mod builder;
mod dispatcher;
mod execute;
mod finished;
mod key_tracker;
#[cfg(feature = "postgres")]
mod postgres;
mod report;
mod row;
#[cfg(feature = "sqlite")]
mod sqlite;
mod worker;

pub use builder::Drain;
pub use report::{Event, Failure, Preview, Totals};
pub use row::Row;
