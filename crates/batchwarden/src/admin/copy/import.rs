//! Import of exported tables into an unused PostgreSQL store, in one transaction.

use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio::sync::mpsc;

use super::export::Table;
use crate::db::postgres::{Connection, Postgres};
use crate::{Error, Result, db::sql};

/// An open transaction, which is rolled back if this is dropped.
pub(super) struct Import(Connection);

fn get_qualified_name(table: &Table) -> String {
    format!("batchwarden.\"{}\"", table.name)
}

impl Import {
    pub(super) async fn begin(store: &Postgres, tables: &[Table]) -> Result<Self> {
        let connection = store.acquire_dedicated().await?;
        let names: Vec<_> = tables.iter().map(get_qualified_name).collect();
        let begin = format!("begin; lock table {} in exclusive mode", names.join(", "));
        connection.execute_script(&begin).await?;
        for name in names {
            let reply = connection.run(sql!(format!("select 1 from {name} limit 1"))).await?;
            if !reply.cells.is_empty() {
                return Err(Error::invalid(format!(
                    "{store} is in use: {name} has rows; copy into a database with no batchwarden history"
                )));
            }
        }
        Ok(Self(connection))
    }

    pub(super) async fn copy_table(
        &self,
        table: &Table,
        mut chunks: mpsc::Receiver<Result<Bytes>>,
    ) -> Result<u64> {
        let name = get_qualified_name(table);
        let copy = format!("copy {name} (\"{}\") from stdin", table.columns.join("\", \""));
        let mut rows = 0;
        // A COPY for each chunk of whole rows, since escaping may query this connection.
        while let Some(chunk) = chunks.recv().await {
            let chunk = chunk?;
            let text = String::from_utf8_lossy(&chunk);
            let data = Bytes::from(self.0.encode_text(&text).await?.into_owned());
            let mut sink = pin!(self.0.client().copy_in(&copy).await?);
            sink.send(data).await?;
            rows += sink.finish().await?;
        }
        if let Some(last_id) = table.last_id {
            // A non-identity column uses the sequence that has the column's name.
            let set_sequence = "select setval(coalesce(pg_get_serial_sequence($1, $2), 'batchwarden.' || $2), greatest($3, 1))";
            self.0.run(sql!(set_sequence, name, table.columns[0], last_id)).await?;
        }
        if rows > 0 {
            self.0.execute_script(&format!("analyze {name}")).await?;
        }
        Ok(rows)
    }

    pub(super) async fn commit(self, max_fence: i64) -> Result<()> {
        let set_sequence = "select setval('batchwarden.lock_fence',
            greatest($1, nextval('batchwarden.lock_fence'), (select max(fence) from batchwarden.run)))";
        self.0.run(sql!(set_sequence, max_fence)).await?;
        self.0.execute_script("commit").await?;
        self.0.close().await;
        Ok(())
    }
}
