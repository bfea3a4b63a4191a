//! `bench`: measures queue throughput on the user's store.

use std::cell::RefCell;
use std::time::Instant;

use batchwarden::queue::{MAX_PAYLOAD, Queue, Task};
use batchwarden::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::exit::Exit;
use crate::supervise::cancel_on_signal;
use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The number of tasks to enqueue and then process
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    tasks: u32,
    /// The approximate size of each payload
    #[arg(long, value_name = "N", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_PAYLOAD as i64))]
    payload_bytes: u32,
    #[command(flatten)]
    format: Format,
}

/// A task's number, and padding.
#[derive(Deserialize)]
struct Payload(usize, IgnoredAny);

#[derive(Serialize)]
struct BenchmarkResult {
    tasks: u32,
    payload_bytes: u32,
    enqueue_per_second: f64,
    /// Tasks claimed, given to a handler and recorded as done.
    per_second: f64,
    seconds: f64,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let warden = context.warden().await?;
        let name = format!("bench-{}-{}", std::process::id(), warden.now().await?.as_microsecond());
        let (queue, interrupt) = (warden.queue(name), cancel_on_signal()?);
        let results = self.measure_throughput(&queue, &interrupt).await;
        let purge_result = queue.purge().await;
        let results = results?;
        purge_result
            .map_err(|error| error.context(format_args!("cannot remove {}", queue.name())))?;
        self.format.print(&results, |results| {
            let rate = |rate: f64| terminal::format_count(rate as i64);
            format!(
                "{} of {} bytes on {warden}, each handled once\nenqueued  {:>11} a second\nworked    {:>11} a second",
                super::format_task_count(self.tasks.into()),
                self.payload_bytes,
                rate(results.enqueue_per_second),
                rate(results.per_second),
            )
        })?;
        Ok(Exit::OK)
    }

    async fn measure_throughput(
        &self,
        queue: &Queue,
        interrupt: &CancellationToken,
    ) -> Result<BenchmarkResult> {
        let build_interrupt_error =
            || Error::new(ErrorKind::Failed, "the benchmark was interrupted");
        // The padding is random so that the server cannot compress it.
        let length = (self.payload_bytes as usize).saturating_sub("[12345,\"\"]".len());
        let padding: String = (0..length).map(|_| fastrand::alphanumeric()).collect();
        let payloads = (0..self.tasks).map(|n| {
            if interrupt.is_cancelled() { Err(build_interrupt_error()) } else { Ok((n, &padding)) }
        });
        let start_time = Instant::now();
        queue.try_enqueue_all(payloads).await?;
        let enqueue_seconds = start_time.elapsed().as_secs_f64();

        let call_counts = RefCell::new(vec![0u8; self.tasks as usize]);
        let worker = queue.worker(async |task: Task<Payload>| {
            call_counts.borrow_mut()[task.payload.0] += 1;
            Ok(())
        });
        let start_time = Instant::now();
        worker.until_empty().run_until(interrupt.cancelled()).await?;
        let seconds = start_time.elapsed().as_secs_f64();
        if interrupt.is_cancelled() {
            return Err(build_interrupt_error());
        }
        let mismatch_count = call_counts.take().into_iter().filter(|count| *count != 1).count();
        if mismatch_count > 0 {
            let message = format!(
                "{mismatch_count} tasks were not handled exactly once, so the result is invalid"
            );
            return Err(Error::new(ErrorKind::Store, message));
        }
        let rate = |seconds: f64| (f64::from(self.tasks) / seconds).round();
        Ok(BenchmarkResult {
            tasks: self.tasks,
            payload_bytes: self.payload_bytes,
            enqueue_per_second: rate(enqueue_seconds),
            per_second: rate(seconds),
            seconds,
        })
    }
}
