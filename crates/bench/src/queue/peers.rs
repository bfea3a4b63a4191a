//! The peers' side of each measurement.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use batchwarden_testkit::Database;
use futures_util::future::join_all;
use serde_json::value::RawValue;
use tokio_postgres::Client;

use super::measure_rate;
use crate::connect;

const PGMQ_CONSUMERS: usize = 4;
const PGMQ_BATCH: usize = 5000;

/// pgmq has only a SQL API, so this client calls it through tokio-postgres, with no handler.
pub struct Pgmq(Vec<Client>);

impl Pgmq {
    pub async fn install(database: &Database) -> Self {
        let locate_script = "import sysconfig; print(sysconfig.get_path('purelib'))";
        let mut python = Command::new(get_peer_path(".venv/bin/python"));
        let packages = read_output(python.args(["-c", locate_script]));
        let script = std::fs::read_to_string(Path::new(packages.trim()).join("pgmq/sql/pgmq.sql"));
        let clients = join_all((0..PGMQ_CONSUMERS).map(|_| connect(database.url()))).await;
        clients[0].batch_execute(&script.unwrap()).await.unwrap();
        clients[0].batch_execute("select pgmq.create('bench')").await.unwrap();
        Self(clients)
    }

    pub async fn fill(&self, payload: &RawValue, tasks: usize) -> f64 {
        let send = "select count(*) from pgmq.send_batch('bench', $1::text[]::jsonb[])";
        let (client, payloads) = (&self.0[0], vec![payload.get(); tasks]);
        let send = client.prepare(send).await.unwrap();
        let send_batches = async {
            for batch in payloads.chunks(10_000) {
                client.execute(&send, &[&batch]).await.unwrap();
            }
        };
        measure_rate(tasks, send_batches).await
    }

    pub async fn send_singly(&self, payload: &RawValue, tasks: usize) {
        let send = self.0[0].prepare("select pgmq.send('bench', $1::text::jsonb)").await.unwrap();
        for _ in 0..tasks {
            self.0[0].execute(&send, &[&payload.get()]).await.unwrap();
        }
    }

    pub async fn process_all_tasks(&self, tasks: usize) -> f64 {
        let batch = PGMQ_BATCH.min(tasks / PGMQ_CONSUMERS);
        let read = format!("select msg_id, message::text from pgmq.read('bench', 300, {batch})");
        let consume = async |client: &Client| {
            let mut deleted = 0;
            loop {
                let rows = client.query(&read, &[]).await.unwrap();
                if rows.is_empty() {
                    return deleted;
                }
                let ids: Vec<i64> = rows.iter().map(|row| row.get(0)).collect();
                let delete = "select count(*) from pgmq.delete('bench', $1::bigint[])";
                deleted += client.query_one(delete, &[&ids]).await.unwrap().get::<_, i64>(0);
            }
        };
        let consumers = join_all(self.0.iter().map(consume));
        measure_rate(tasks, async { assert_eq!(consumers.await.iter().sum::<i64>(), tasks as i64) })
            .await
    }
}

pub fn measure_graphile(database: &Database, payload: &RawValue, tasks: usize) -> f64 {
    let args = ["work", &tasks.to_string(), payload.get()];
    read_measurements(build_graphile_command(database).args(args))[0]
}

pub fn measure_graphile_latencies(database: &Database, tasks: usize) -> Vec<f64> {
    read_measurements(build_graphile_command(database).args(["latency", &tasks.to_string()]))
}

pub fn measure_huey(directory: &Path, payload: &RawValue, tasks: usize) -> f64 {
    let mut huey = Command::new(get_peer_path(".venv/bin/python"));
    huey.arg(get_peer_path("huey_sqlite.py")).arg(directory.join("huey.db"));
    read_measurements(huey.args([&tasks.to_string(), payload.get()]))[0]
}

fn build_graphile_command(database: &Database) -> Command {
    let mut node = Command::new("node");
    node.arg(get_peer_path("graphile.mjs")).arg(database.admin_url());
    node
}

fn get_peer_path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(file)
}

fn read_measurements(command: &mut Command) -> Vec<f64> {
    read_output(command).lines().map(|line| line.parse().unwrap()).collect()
}

fn read_output(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().ok();
    let output = output.filter(|output| output.status.success()).unwrap_or_else(|| {
        panic!("{:?} failed; has crates/bench/peers/install been run?", command.get_program())
    });
    String::from_utf8(output.stdout).unwrap()
}
