//! Kills `serve` after it acquires a job's lock and before it spawns the command.

use std::time::Duration;

use batchwarden::{Warden, lock::LockState};

use super::{Fault, Injector, processes::FaultTarget};
use crate::roles::{PERIOD, SERVED};

pub const FAULTS: &[Fault] = &[kill_before_command];

const POLL_INTERVAL: Duration = Duration::from_millis(4);

fn kill_before_command(injector: &mut Injector<'_>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("cannot start a runtime");
    let killed = runtime
        .block_on(async { tokio::time::timeout(PERIOD * 2, kill_next_holder(injector)).await });
    if let Ok(Ok(target)) = killed {
        injector.record("kill -9 of serve between its lock and its command", target);
    }
    // A read of a SQLite lock table may be blocked by a stopped process.
    runtime.shutdown_background();
}

/// Returns the name of the process that was killed.
async fn kill_next_holder(injector: &Injector<'_>) -> batchwarden::Result<String> {
    let warden = Warden::connect_existing(&injector.testbed.db).await?;
    let mut was_free = false;
    loop {
        let mut locks = warden.admin().list_locks().await?.into_iter();
        let holder = locks.find(|lock| lock.name == SERVED[0] && lock.state == LockState::Held);
        if was_free
            && let Some(holder) = &holder
            && let Some(target) = FaultTarget::reserve_by_pid(injector.fleet, holder.pid)
            && !target.is_running_command()
            && target.kill()
        {
            return Ok(target.name);
        }
        was_free = holder.is_none();
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
