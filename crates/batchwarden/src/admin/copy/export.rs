//! Export of all batchwarden tables from SQLite, in the text format of PostgreSQL's `COPY`.

use std::io::Write;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rusqlite::{Connection, types::ValueRef};
use tokio::sync::mpsc;

use crate::db::sqlite::{Sqlite, blocking};
use crate::internal::api_name::CONNECT;
use crate::runtime::sync::lock_mutex;
use crate::{Error, ErrorKind, Result};

const CHUNK_BYTES: usize = 256 * 1024;

/// The tables on which sealing rejects inserts, to prevent new work.
const SEALED_TABLES: [&str; 3] = ["run", "task", "task_lease"];

pub(super) struct Table {
    /// The name without the `batchwarden_` prefix.
    pub(super) name: String,
    pub(super) columns: Vec<String>,
    /// The highest id ever allocated, if the first column is autoincrement.
    pub(super) last_id: Option<i64>,
}

/// An open write transaction, which blocks other writers until this is dropped.
pub(super) struct Export {
    store: Sqlite,
    connection: Arc<Mutex<Connection>>,
    /// In creation order, so each table follows those that it references.
    pub(super) tables: Vec<Table>,
}

impl Export {
    pub(super) async fn begin(store: Sqlite) -> Result<Self> {
        blocking(move || {
            let connection = store.connect()?;
            connection.execute_batch("begin immediate")?;
            // The representation of a lease's tasks differs between the back ends.
            let leased = "select min(queue) from batchwarden_task_lease";
            if let Some(queue) = connection.query_row(leased, [], |row| row.get::<_, Option<String>>(0))? {
                let message = format!(
                    "a worker has leased tasks of the queue {queue}; stop it with TERM, or run a new worker if it has crashed, and retry the copy"
                );
                return Err(Error::new(ErrorKind::Contention, message));
            }
            let tables = list_tables(&connection)?;
            Ok(Self { store, connection: Arc::new(Mutex::new(connection)), tables })
        })
        .await
    }

    /// Streams the rows of `table` in chunks.
    pub(super) fn stream_rows(&self, table: &Table) -> mpsc::Receiver<Result<Bytes>> {
        let (chunks, receiver) = mpsc::channel(2);
        let (connection, column_count) = (self.connection.clone(), table.columns.len());
        let query = format!("select * from \"batchwarden_{}\"", table.name);
        tokio::task::spawn_blocking(move || {
            let read = || {
                let connection = lock_mutex(&connection);
                let mut statement = connection.prepare(&query)?;
                let (mut rows, mut chunk) = (statement.query([])?, Vec::new());
                while let Some(row) = rows.next()? {
                    for i in 0..column_count {
                        write_cell(&mut chunk, row.get_ref(i)?)?;
                        chunk.push(if i + 1 < column_count { b'\t' } else { b'\n' });
                    }
                    if chunk.len() >= CHUNK_BYTES
                        && chunks.blocking_send(Ok(std::mem::take(&mut chunk).into())).is_err()
                    {
                        break;
                    }
                }
                Ok(chunk.into())
            };
            let _ = chunks.blocking_send(read());
        });
        receiver
    }

    /// Makes the store reject new work, even from processes that already have it open.
    pub(super) async fn seal(self, target: &str) -> Result<()> {
        let error_message = format!("this store was moved to {target}; use that, with {CONNECT}")
            .replace('\'', "''");
        let triggers = SEALED_TABLES.map(|table| {
            format!(
                "create trigger if not exists batchwarden_sealed_{table} before insert on batchwarden_{table}
                 begin select raise(abort, '{error_message}'); end;"
            )
        });
        blocking(move || {
            self.store.enable_seal_check()?;
            let connection = lock_mutex(&self.connection);
            Ok(connection.execute_batch(&format!("{}commit", triggers.concat()))?)
        })
        .await
    }
}

fn list_tables(connection: &Connection) -> Result<Vec<Table>> {
    let mut listing = connection.prepare(
        "select substr(t.name, length('batchwarden_') + 1),
                (select group_concat(name, ' ') from pragma_table_info(t.name)),
                (select seq from sqlite_sequence where name = t.name)
         from sqlite_schema t
         where type = 'table' and name glob 'batchwarden_*' and name <> 'batchwarden_schema_version'
         order by rowid",
    )?;
    let tables = listing.query_map([], |row| {
        let columns = row.get::<_, String>(1)?.split(' ').map(str::to_owned).collect();
        Ok(Table { name: row.get(0)?, columns, last_id: row.get(2)? })
    })?;
    Ok(tables.collect::<Result<_, _>>()?)
}

fn write_cell(out: &mut Vec<u8>, cell: ValueRef<'_>) -> std::io::Result<()> {
    match cell {
        ValueRef::Null => out.write_all(br"\N"),
        ValueRef::Integer(n) => write!(out, "{n}"),
        ValueRef::Real(x) => write!(out, "{x}"),
        ValueRef::Text(text) => text.iter().try_for_each(|byte| match byte {
            b'\\' | b'\t' | b'\n' | b'\r' => write!(out, "\\{byte:03o}"),
            _ => out.write_all(&[*byte]),
        }),
        ValueRef::Blob(bytes) => {
            out.write_all(br"\\x")?;
            bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
        }
    }
}
