//! Helpers that several test modules share.

use tokio_postgres::{Client, NoTls};

/// Opens a plain SQL session.
pub async fn connect_client(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}
