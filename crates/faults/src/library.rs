//! Rust programs that use the library as documented.

use std::fs::File;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use batchwarden::lock::{Converted, Guard, Mode, Wait};
use batchwarden::{Result, Warden, run::Settings};
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use crate::ledger::{self, Entry, Step};
use crate::roles::{CONTENDED, choose_work_duration};
use crate::work::STEP_INTERVAL;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Work under guards, in two tasks that share a handle
    #[command(hide = true)]
    Guards { lease: u64, seed: u64 },
    /// Send heartbeats and log lines indefinitely, in one run
    #[command(hide = true)]
    Report { lease: u64 },
}

impl Command {
    pub fn run(self) -> ExitCode {
        let runtime = tokio::runtime::Runtime::new().expect("cannot start a runtime");
        let outcome = runtime.block_on(async {
            let db = std::env::var("BATCHWARDEN_DB").expect("BATCHWARDEN_DB is not set");
            let warden = Warden::connect(db).await?;
            match self {
                Self::Guards { lease, seed } => {
                    let (warden, lease, mut rng) =
                        (&warden, Duration::from_secs(lease), Rng::with_seed(seed));
                    let mut task = || Task { warden, lease, rng: rng.fork(), fifo: ledger::open() };
                    tokio::join!(task().run(), task().run());
                    Ok(())
                }
                Self::Report { lease } => run_reporter(&warden, Duration::from_secs(lease)).await,
            }
        });
        ExitCode::from(u8::from(outcome.inspect_err(|error| eprintln!("{error}")).is_err()))
    }
}

async fn run_reporter(warden: &Warden, lease: Duration) -> Result<()> {
    let job = warden.job("reporter").settings(Settings::default().lease(lease));
    let execution = job.wait(Wait::Forever).run(async |run| {
        for rows in 0..=i64::MAX {
            run.beat("report").rows(rows).send();
            run.log(format!("{rows:100}\n"));
            sleep(STEP_INTERVAL * 4).await;
        }
        Ok(())
    });
    execution.await.map(drop)
}

struct Task<'a> {
    warden: &'a Warden,
    lease: Duration,
    rng: Rng,
    fifo: File,
}

impl Task<'_> {
    async fn run(mut self) {
        loop {
            if let Err(error) = self.hold_lock().await {
                eprintln!("{error}");
            }
            sleep(Duration::from_millis(self.rng.u64(100..3000))).await;
        }
    }

    async fn hold_lock(&mut self) -> Result<()> {
        let name = CONTENDED[self.rng.usize(..CONTENDED.len())];
        let [mode, converted_mode] =
            if self.rng.u32(..4) == 0 { [Mode::S, Mode::X] } else { [Mode::X, Mode::S] };
        let acquisition =
            self.warden.lock(name).mode(mode).lease(self.lease).acquire(Wait::Forever);
        // Dropping the future cancels the wait, at an arbitrary point.
        let Ok(acquired) = timeout(self.lease.mul_f64(2.0 * self.rng.f64()), acquisition).await
        else {
            return Ok(());
        };
        let Some(mut guard) = acquired?.granted() else { return Ok(()) };
        self.write_steps(&guard).await;
        if self.rng.u32(..3) == 0
            && guard.convert(converted_mode, Wait::For(self.lease)).await? == Converted::Done
        {
            self.write_steps(&guard).await;
        }
        // Otherwise the drop releases it.
        if self.rng.bool() { guard.release().await } else { Ok(()) }
    }

    async fn write_steps(&mut self, guard: &Guard) {
        let deadline = Instant::now() + choose_work_duration(self.lease, &mut self.rng);
        let mut step = Step {
            lock: guard.name().to_string(),
            worker: format!("guard {} ({:08x})", std::process::id(), self.rng.u32(..)),
            shared: guard.mode() == Mode::S,
            fence: Some(guard.fence()),
            unguarded: true,
            ..Step::default()
        };
        while !guard.is_lost() {
            // The last step is written twice, as only another confirms it.
            let is_finished = std::mem::replace(&mut step.last, Instant::now() > deadline);
            ledger::append(&self.fifo, &Entry::Step(step.clone()));
            if is_finished || (!step.last && timeout(STEP_INTERVAL, guard.lost()).await.is_ok()) {
                return;
            }
        }
    }
}
