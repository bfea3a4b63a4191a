//! Holders and waiters that are killed.

use std::process::{Child, Command, Stdio};

use batchwarden_testkit::{Scratch, on_both_stores, pg_bin};

use super::*;

on_both_stores!(async: a_killed_holder_or_waiter_on_this_host_is_removed_immediately);

/// A process that is killed when this is dropped.
struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn spawn_holder(db: &str, host: &str, lease: u64) -> KillOnDrop {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--ignored", "--exact", "lock::killed_processes::child_process"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null());
    command.env("LOCK_DB", db).env("BATCHWARDEN_HOST", host).env("LOCK_LEASE", lease.to_string());
    KillOnDrop(command.spawn().unwrap())
}

#[test]
#[ignore = "the other tests here run it as their second process"]
fn child_process() {
    let [db, lease] = ["LOCK_DB", "LOCK_LEASE"].map(|name| std::env::var(name).unwrap());
    let warden = batchwarden::blocking::Warden::connect(db).unwrap();
    let _guard = expect_granted(
        warden.lock("a").lease(Duration::from_secs(lease.parse().unwrap())).acquire(Wait::Forever),
    );
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

async fn wait_until_held(warden: &Warden) {
    wait_until_async("it is held", async || !warden.admin().list_locks().await.unwrap().is_empty())
        .await;
}

async fn a_killed_holder_or_waiter_on_this_host_is_removed_immediately(store: Scratch) {
    let warden = open_store(store.db()).await;
    let first = spawn_holder(store.db(), warden.host(), 3600);
    wait_until_held(&warden).await;
    let second = spawn_holder(store.db(), "elsewhere", 3600);
    wait_until_queued(&warden, store.db(), 1).await;
    let waiter = spawn_wait(&warden, "a", Mode::X);
    wait_until_queued(&warden, store.db(), 2).await;
    drop(second);
    assert!(!is_free(&warden, "a").await);
    drop(first);
    wait_until_async("the waiter has it", async || waiter.is_finished()).await;
    waiter.await.unwrap().release().await.unwrap();

    let third = spawn_holder(store.db(), warden.host(), 3600);
    wait_until_held(&warden).await;
    drop(third);
    wait_until_async("it is free", async || is_free(&warden, "a").await).await;
    if !store.is_postgres() {
        let file_count = std::fs::read_dir(format!("{}-locks", store.db())).unwrap().count();
        assert_eq!(file_count, 2, "only the README and one table file must remain");
    }
}

#[tokio::test]
async fn a_killed_holder_on_another_host_keeps_the_lock_until_its_lease_ends() {
    let database = Database::new();
    let warden = open_store(database.url()).await;
    let remote = spawn_holder(database.url(), "elsewhere", 3);
    wait_until_held(&warden).await;
    drop(remote);
    wait_until_async("its session is gone", async || database.sql(ADVISORY_LOCKS) == "0").await;
    let expiry = database.sql("select expires_at from batchwarden.lock_holder");
    let expiry_query =
        format!("select batchwarden.try_lock('a', 60), clock_timestamp() >= '{expiry}'");
    assert_eq!(query_last_row(&connect_client(database.url()).await, &expiry_query).await, "t|t");
    drop(spawn_wait(&warden, "a", Mode::X).await.unwrap());
}

#[tokio::test]
async fn a_killed_client_keeps_the_lock_until_its_procedure_has_ended() {
    let database = Database::new();
    let warden = open_oracle_store(&database).await;
    database.sql(
        "create table ledger (at bigint generated always as identity, event text);
         create procedure nightly() language plpgsql as $$
         begin
             assert batchwarden.try_lock('nightly');
             insert into ledger (event) values ('began');
             commit;
             perform dbms_lock.request(1, dbms_lock.s_mode());
             insert into ledger (event) values ('ended');
         end $$",
    );
    let blocker = connect_client(database.url()).await;
    assert_eq!(query_last_row(&blocker, "select dbms_lock.request(1)").await, "0");
    let client = KillOnDrop(
        Command::new(pg_bin("psql"))
            .args(["-Xqc", "call nightly()", database.url()])
            .spawn()
            .unwrap(),
    );
    wait_until_queued(&warden, database.url(), 1).await;
    drop(client);

    assert!(!is_free(&warden, "nightly").await);
    assert_eq!(database.sql("select batchwarden.try_lock('nightly', 0.3)"), "f");
    let next = "select batchwarden.try_lock('nightly', 60); select string_agg(event, ' ' order by at) from ledger";
    let next = spawn_sql(connect_client(database.url()).await, next);
    wait_until_queued(&warden, database.url(), 2).await;
    drop(blocker);
    assert_eq!(next.await.unwrap().1, "began ended");
}
