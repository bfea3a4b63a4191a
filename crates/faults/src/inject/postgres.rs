//! Faults of PostgreSQL.

use batchwarden_testkit::Cluster;

use super::{Fault, Injector};

pub const SESSIONS: &[Fault] = &[
    |injector| terminate_backends(injector, "an ended backend", "true", "1"),
    |injector| terminate_backends(injector, "an ended backend", HOLDS_A_LOCK, "1"),
    |injector| terminate_backends(injector, "a waiter's backend ended", IS_WAITING, "1"),
];
pub const OUTAGES: &[Fault] = &[
    |injector| restart(injector, "a clean restart", Cluster::stop),
    |injector| restart(injector, "a crash restart", Cluster::crash),
    |injector| terminate_backends(injector, "all backends ended", "true", "all"),
    |injector| fail_over(injector, |_| Some("")),
    |injector| fail_over(injector, |injector| injector.wait_for_handoff()),
    |injector| fail_over(injector, |injector| injector.wait_for_handoff()),
    crash_at_handoff,
    crash_at_handoff,
    exhaust_connections,
    fill_disk,
];

const IS_WAITING: &str = "wait_event = 'advisory'";
const HOLDS_A_LOCK: &str =
    "pid in (select pid from pg_locks where locktype = 'advisory' and objsubid = 1 and granted)";

fn terminate_backends(injector: &mut Injector<'_>, kind: &str, condition: &str, limit: &str) {
    let (role, salt) = (injector.testbed.get_servers().database.name(), injector.rng.u32(..));
    let terminated_pids = injector.testbed.get_servers().try_admin_sql(&format!(
        "select string_agg(pid::text, ' ') filter (where pg_terminate_backend(pid))
         from (select pid from pg_stat_activity where usename = '{role}' and {condition}
               order by md5(pid || '{salt}') limit {limit}) as chosen"
    ));
    if let Some(pids) = terminated_pids.ok().filter(|pids| !pids.is_empty()) {
        injector.record(kind, pids);
    }
}

fn restart(injector: &mut Injector<'_>, kind: &str, stop: fn(&Cluster)) {
    stop(injector.testbed.get_servers().primary());
    injector.record_and_wait(kind, "down");
    injector.testbed.get_servers().primary().start_again();
}

/// Restarts the server immediately, while the new holder's work is still running.
fn crash_at_handoff(injector: &mut Injector<'_>) {
    let Some(phase) = injector.wait_for_handoff() else { return };
    injector.testbed.get_servers().primary().crash();
    injector.record(&format!("a crash restart{phase}"), "restarted immediately");
    injector.testbed.get_servers().primary().start_again();
}

fn fail_over(injector: &mut Injector<'_>, wait: fn(&mut Injector<'_>) -> Option<&'static str>) {
    let servers = injector.testbed.get_servers();
    servers.wait_for_standby();
    let Some(phase) = wait(injector) else { return };
    servers.fail_over();
    let detail = format!("to port {}", servers.primary().port());
    injector.record(&format!("a failover{phase}"), detail);
    servers.replace_standby();
}

fn exhaust_connections(injector: &mut Injector<'_>) {
    let servers = injector.testbed.get_servers();
    let role = servers.database.name();
    let limit =
        |count| servers.primary().admin_sql(&format!("alter role {role} connection limit {count}"));
    limit(0);
    injector.record_and_wait("no connections left", "the role");
    limit(-1);
}

fn fill_disk(injector: &mut Injector<'_>) {
    if !injector.testbed.disk.can_be_filled() {
        return;
    }
    let (servers, filler_file) = (injector.testbed.get_servers(), injector.testbed.disk.fill());
    // Without space for WAL the server panics, and cannot recover until space is freed.
    if injector.rng.bool() {
        let switch_wal = "select pg_logical_emit_message(false, '', ''), pg_switch_wal();";
        servers.try_admin_sql(&switch_wal.repeat(6)).ok();
    }
    injector.record_and_wait("a full disk", "both servers'");
    servers.standby().crash();
    servers.primary().crash();
    // Closing the file would not free the space while a child forked by another thread shares it.
    filler_file.set_len(0).expect("cannot free the disk");
    servers.primary().start_again();
    servers.replace_standby();
}
