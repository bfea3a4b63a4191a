//! PostgreSQL connections made the way `psql` makes them, for tokio-postgres.
//!
//! [`ConnInfo`] parses a URL or a `key=value` string, and takes omitted settings from service
//! files, `PG*` variables and the password file. It supports Unix sockets, multiple hosts and every
//! `sslmode`. Errors name any unsupported setting, and never contain a password.
//!
//! ```no_run
//! use batchwarden_conninfo::{ConnInfo, Connected};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let info = ConnInfo::parse("postgres://batch@db1,db2/ops?sslmode=verify-full")?;
//! let Connected { client, connection, .. } = info.connect().await?;
//! tokio::spawn(connection);
//! client.batch_execute("vacuum").await?;
//! # Ok(())
//! # }
//! ```

mod cancel;
mod connect;
mod error;
mod host;
mod info;
mod login;
mod passfile;
mod session_kind;
mod settings;
mod socket;
mod stream;
mod tls;

pub use cancel::Canceller;
pub use connect::{Connected, Connection};
pub use error::Error;
pub use info::ConnInfo;
pub use stream::Stream;
