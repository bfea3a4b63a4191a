//! SQL sessions whose snapshot is older than a lease.

use batchwarden::lock::Converted;
use batchwarden_testkit::Link;

use super::*;

/// A holder that reaches the store through a link of its own.
struct RemoteHolder {
    database: Database,
    link: Link,
    warden: Warden,
}

impl RemoteHolder {
    async fn connect() -> Self {
        let database = Database::new();
        open_oracle_store(&database).await;
        let link = Link::to(database.port());
        let warden = open_store(&database.url_via(&[link.port()])).await;
        Self { database, link, warden }
    }

    async fn begin_transaction(&self, characteristics: &str) -> Client {
        let client = connect_client(self.database.url()).await;
        query_last_row(&client, &format!("begin isolation level {characteristics}; select 1"))
            .await;
        client
    }

    /// Leaves the holder with only its lease.
    async fn disconnect(&self) {
        self.link.cut();
        let attached = "select count(*) from batchwarden.lock_holder
            join batchwarden.lock_part as part using (key) where part.pid = backend_pid";
        wait_until_async("the holder has no session", async || self.database.sql(attached) == "0")
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_newer_than_the_snapshot_excludes_conflicting_requests() {
    let holder = RemoteHolder::connect().await;
    let handle = holder.database.sql("call dbms_lock.allocate_unique('backup', null)");
    let repeatable = holder.begin_transaction("repeatable read").await;
    let serializable = holder.begin_transaction("serializable").await;
    let _guard = acquire_lock(&holder.warden, "backup", Mode::S).await;
    holder.disconnect().await;

    for client in [&repeatable, &serializable] {
        for (call, expected) in [
            ("batchwarden.try_lock('backup')", "f"),
            ("batchwarden.try_lock('backup', 0.1)", "f"),
            ("batchwarden.try_lock('backup', 0, true)", "f"),
            ("batchwarden.try_lock('other', 0, true)", "t"),
            ("batchwarden.unlock('other')", "t"),
            ("dbms_lock.request(HANDLE, 3, 0)", "1"),
            ("dbms_lock.request(HANDLE, 4, 0)", "0"),
            ("dbms_lock.convert(HANDLE, 6, 0)", "1"),
            ("dbms_lock.release(HANDLE)", "0"),
        ] {
            let query = format!("select {}", call.replace("HANDLE", &format!("'{handle}'")));
            assert_eq!(query_last_row(client, &query).await, expected, "{call}");
        }
        query_last_row(client, "commit").await;
    }
    assert_eq!(holder.database.sql("select count(*) from batchwarden.lock_holder"), "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conversion_newer_than_the_snapshot_is_detected() {
    let holder = RemoteHolder::connect().await;
    let mut guard = acquire_lock(&holder.warden, "prices", Mode::S).await;
    let client = holder.begin_transaction("repeatable read").await;
    assert_eq!(guard.convert(Mode::X, Wait::No).await.unwrap(), Converted::Done);
    holder.disconnect().await;
    let request = "select batchwarden.lock_request(batchwarden.lock_key('prices'), 4, 0, false)";
    assert_eq!(query_last_row(&client, request).await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_that_began_and_ended_after_the_snapshot_excludes_nobody() {
    let holder = RemoteHolder::connect().await;
    let client = holder.begin_transaction("serializable").await;
    acquire_lock(&holder.warden, "backup", Mode::X).await.release().await.unwrap();
    assert_eq!(query_last_row(&client, "select batchwarden.try_lock('backup'); commit").await, "t");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_only_transaction_gets_a_serialization_failure_for_a_newer_lease() {
    let holder = RemoteHolder::connect().await;
    let client = holder.begin_transaction("repeatable read read only").await;
    let _guard = acquire_lock(&holder.warden, "backup", Mode::X).await;
    holder.disconnect().await;
    assert_eq!(query_last_row(&client, "select batchwarden.try_lock('other', 0, true)").await, "t");
    let error = client.batch_execute("select batchwarden.try_lock('backup')").await.unwrap_err();
    assert_eq!(error.code().unwrap().code(), "40001");
    assert_eq!(query_last_row(&client, &format!("rollback; {ADVISORY_LOCKS}")).await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn start_run_respects_a_lease_that_is_granted_during_its_statement() {
    let holder = RemoteHolder::connect().await;
    let (client, barrier) =
        (connect_client(holder.database.url()).await, connect_client(holder.database.url()).await);
    query_last_row(&client, "set default_transaction_isolation = 'repeatable read'").await;
    query_last_row(&barrier, "select pg_advisory_lock(1)").await;
    let start = tokio::spawn(async move {
        client
            .batch_execute("select batchwarden.start_run('backup') from pg_advisory_xact_lock(1)")
            .await
    });
    let waiting = "select count(*) from batchwarden.lock_part where not granted";
    wait_until_async("the statement has its snapshot", async || {
        query_last_row(&barrier, waiting).await == "1"
    })
    .await;
    let _guard = acquire_lock(&holder.warden, "backup", Mode::X).await;
    holder.disconnect().await;
    drop(barrier);
    assert_eq!(start.await.unwrap().unwrap_err().code().unwrap().code(), "55P03");
}
