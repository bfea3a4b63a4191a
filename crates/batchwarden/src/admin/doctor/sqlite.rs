//! The `doctor` checks for a SQLite file.

use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode};

use super::{Finding, Health};
use crate::Result;
use crate::db::sqlite::Sqlite;

const MIN_FREE_BYTES: u64 = 100 << 20;

/// The integrity check reads the whole file, which may hold gigabytes of the user's own tables.
const INTEGRITY_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

impl Sqlite {
    pub(crate) async fn run_checks(&self) -> Result<Vec<Finding>> {
        let file = self.read(|connection| check_file(connection, INTEGRITY_CHECK_TIMEOUT)).await?;
        let disk = rustix::fs::statvfs(self.path())?;
        let free_bytes = disk.f_bavail * disk.f_frsize;
        let health = if free_bytes < MIN_FREE_BYTES { Health::Warn } else { Health::Ok };
        Ok(vec![file, Finding::new("disk", health, format_args!("{} MiB free", free_bytes >> 20))])
    }
}

fn check_file(connection: &mut Connection, timeout: Duration) -> Result<Finding> {
    let started_at = Instant::now();
    connection.progress_handler(1000, Some(move || started_at.elapsed() >= timeout))?;
    let check_result =
        connection.query_row("pragma quick_check(1)", [], |row| row.get::<_, String>(0));
    connection.progress_handler(0, None::<fn() -> bool>)?;
    let interrupt_code = Some(ErrorCode::OperationInterrupted);
    let (health, message) = match check_result {
        Ok(report) if report != "ok" => {
            (Health::Bad, format!("corrupt; restore a backup: {report}"))
        }
        Err(error) if error.sqlite_error_code() != interrupt_code => return Err(error.into()),
        _ if connection.is_readonly(rusqlite::MAIN_DB)? => {
            (Health::Bad, "this user cannot write to it".to_owned())
        }
        Ok(_) => (Health::Ok, format!("passed quick_check, SQLite {}", rusqlite::version())),
        Err(_) => (Health::Ok, "too large to check; run `pragma quick_check` manually".into()),
    };
    Ok(Finding::new("file", health, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_integrity_check_does_not_report_success() {
        let mut connection = Connection::open_in_memory().unwrap();
        let fill = "create table t (n not null);
            with recursive s (n) as (select 1 union all select n + 1 from s where n < 9999)
            insert into t select n from s";
        connection.execute_batch(fill).unwrap();
        let mut message = |timeout| check_file(&mut connection, timeout).unwrap().message;
        assert!(message(Duration::ZERO).starts_with("too large"));
        assert!(message(Duration::MAX).starts_with("passed"));
    }
}
