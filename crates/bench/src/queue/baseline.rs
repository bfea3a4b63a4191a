//! A minimal durable queue on PostgreSQL, as the performance bound for batchwarden's.

use std::future::poll_fn;
use std::time::Instant;

use batchwarden_testkit::Database;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio_postgres::{AsyncMessage, Client, NoTls};

use super::IDLE_DURATION;
use crate::connect;

/// A table with no index.
pub struct BaselineQueue {
    producer: Client,
    worker: Client,
    notifications: tokio::sync::Mutex<mpsc::UnboundedReceiver<()>>,
}

impl BaselineQueue {
    pub async fn install(database: &Database) -> Self {
        database.sql("create table sent (payload text); create table handed (payload text)");
        let (worker, mut connection) =
            tokio_postgres::connect(database.url(), NoTls).await.unwrap();
        let (notify, notifications) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if matches!(message, AsyncMessage::Notification(_)) {
                    notify.send(()).unwrap();
                }
            }
        });
        let producer = connect(database.url()).await;
        Self { producer, worker, notifications: notifications.into() }
    }

    pub async fn insert_singly(&self, payload: &RawValue, tasks: usize) {
        let insert = self.producer.prepare("insert into sent values ($1)").await.unwrap();
        for _ in 0..tasks {
            assert_eq!(self.producer.execute(&insert, &[&payload.get()]).await.unwrap(), 1);
        }
    }

    /// Milliseconds for an insert that notifies, and then the listener's delete: two commits.
    ///
    /// It listens only during the measurement, because any notification wakes every listener.
    pub async fn measure_latencies(&self, tasks: usize) -> Vec<f64> {
        self.worker.batch_execute("listen bare").await.unwrap();
        let send = "insert into handed select '{}' from pg_notify('bare', '')";
        let send = self.producer.prepare(send).await.unwrap();
        let claim = self.worker.prepare("delete from handed returning payload").await.unwrap();
        let (mut notifications, mut latencies_ms) = (self.notifications.lock().await, Vec::new());
        for _ in 0..tasks {
            tokio::time::sleep(IDLE_DURATION).await;
            let started_at = Instant::now();
            let start = async {
                notifications.recv().await;
                self.worker.query_one(&claim, &[]).await.unwrap();
                latencies_ms.push(started_at.elapsed().as_secs_f64() * 1000.0);
            };
            tokio::join!(self.producer.execute(&send, &[]), start).0.unwrap();
        }
        self.worker.batch_execute("unlisten bare").await.unwrap();
        latencies_ms
    }
}
