//! Health checks of a store.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use jiff::Timestamp;
use serde::Serialize;

use crate::lock::{Mode, Wait};
use crate::{Result, db::dispatch_backend, internal::format_seconds};

/// The skew between the host's clock and the store's at which `doctor` warns.
const MAX_CLOCK_SKEW_SECONDS: f64 = 5.0;

/// The severity of a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// No action is needed.
    Ok,
    /// Jobs can run, but there is a potential problem.
    Warn,
    /// Jobs cannot run, or a guarantee does not hold.
    Bad,
}

/// The result of one check.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The name of the check.
    pub check: &'static str,
    /// The severity of the result.
    pub health: Health,
    /// A description of the result, and any remedy.
    pub message: String,
}

impl Finding {
    /// Creates a finding for `check`.
    pub fn new(check: &'static str, health: Health, message: impl ToString) -> Self {
        Self { check, health, message: message.to_string() }
    }
}

/// Checks a PostgreSQL database in which no store has been created: the server, and whether this role
/// could create the store. It changes nothing.
#[cfg(feature = "postgres")]
pub async fn check_database(db: &str) -> Result<Vec<Finding>> {
    use crate::db::{Upgrade, postgres::Postgres};
    let postgres = Postgres::open(db, Upgrade::Never).await?;
    let findings = postgres.run_checks_without_schema().await;
    postgres.close().await;
    findings
}

impl super::Admin<'_> {
    /// Checks the store, this role's privileges, clock skew and locking. It changes nothing.
    pub async fn run_checks(&self) -> Result<Vec<Finding>> {
        let mut findings =
            dispatch_backend!(&self.warden.store, store => store.run_checks().await)?;
        findings.extend([self.check_clock().await?, self.check_locks().await]);
        let absences = self.warden.list_missing_sql_schedulers().await?;
        findings.extend(absences.iter().map(|reason| {
            Finding::new("scheduler", Health::Bad, format_args!("{reason}; start one"))
        }));
        Ok(findings)
    }

    async fn check_clock(&self) -> Result<Finding> {
        let skew_seconds = self.warden.now().await?.duration_until(Timestamp::now()).as_secs_f64();
        if skew_seconds.abs() < MAX_CLOCK_SKEW_SECONDS {
            return Ok(Finding::new("clock", Health::Ok, "synchronized with the store's clock"));
        }
        let skew = format_seconds(skew_seconds.abs());
        let direction = if skew_seconds > 0.0 { "ahead of" } else { "behind" };
        let message = format!(
            "this host is {skew} {direction} the store, whose clock is authoritative; cron on this host fires at the wrong time"
        );
        Ok(Finding::new("clock", Health::Warn, message))
    }

    async fn check_locks(&self) -> Finding {
        let probe = async {
            let lock = self.warden.lock("batchwarden:doctor").mode(Mode::S);
            match lock.acquire(Wait::No).await?.granted() {
                Some(guard) => guard.release().await,
                None => Ok(()),
            }
        };
        match probe.await {
            Ok(()) => Finding::new("locks", Health::Ok, "can be taken and released"),
            Err(error) => Finding::new("locks", Health::Bad, error),
        }
    }
}
