//! Scratch stores and helpers for batchwarden's tests and benchmarks.
//!
//! Every function panics on failure. Most tests need only [`Scratch`] and
//! [`on_both_stores!`]; a test that stops or restarts the server starts its own [`Cluster`].
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `BATCHWARDEN_TEST_PG_BIN` | the directory of PostgreSQL's programs |
//! | `BATCHWARDEN_TEST_PG` | a superuser's URL: the shared server, in place of a scratch one |
//! | `BATCHWARDEN_TEST_UNUSUAL` | if not empty, each database has [`Profile::Unusual`] |

mod clock;
mod cluster;
mod database;
mod link;
mod pgbouncer;
mod profile;
mod programs;
mod sandbox;
mod scratch;
mod wait;

pub use clock::Clock;
pub use cluster::{Cluster, ClusterBuilder};
pub use database::{Database, Role};
pub use link::{Direction, Link};
pub use pgbouncer::PgBouncer;
pub use profile::Profile;
pub use programs::{pg_bin, psql};
pub use scratch::Scratch;
pub use wait::{wait_for, wait_for_async, wait_until, wait_until_async};
