//! Locks of SQL sessions across transactions, and by the thousand in one.

use batchwarden_testkit::{PgBouncer, psql};

use super::*;

#[tokio::test]
async fn try_lock_refuses_a_lock_from_an_earlier_transaction() {
    let database = Database::new();
    open_oracle_store(&database).await;
    let client = connect_client(database.url()).await;
    for (script, expected) in [
        ("select try_lock('a'), try_lock('a')", "t|t"),
        ("select try_lock('a'), try_lock('a', 60), try_lock('a', 0, true)", "f|f|f"),
        ("select try_lock('a'), unlock('a'), try_lock('a'), try_lock('a')", "f|t|t|t"),
        ("begin; select try_lock('b'); rollback; select try_lock('b')", "f"),
        ("reset all; select batchwarden.try_lock('a')", "f"),
        ("select pg_advisory_unlock_all(), try_lock('a'), try_lock('a')", "|t|t"),
        (
            "begin; select lock_request(lock_key('c'), 4, 0, false); select try_lock('c'); commit",
            "t",
        ),
        ("select lock_request(lock_key('c'), 6, 0, false)", "4"),
    ] {
        query_last_row(&client, "set search_path = batchwarden").await;
        assert_eq!(query_last_row(&client, script).await, expected, "{script}");
    }
}

#[tokio::test]
async fn of_two_clients_of_a_transaction_pooler_one_gets_the_lock() {
    let database = Database::new();
    open_oracle_store(&database).await;
    let pooler = PgBouncer::transaction(&database, 1);
    let call = |function: &str| psql(pooler.url(), &format!("select batchwarden.{function}"));
    assert_eq!(call("try_lock('nightly')").unwrap(), "t");
    assert_eq!(call("try_lock('nightly')").unwrap(), "f");

    assert_eq!(call("start_run('export')").unwrap(), "1");
    assert_eq!(call("try_lock('export')").unwrap(), "f");
    assert!(call("start_run('export')").unwrap_err().contains("running already"));
    call("finish_success(1)").unwrap();
    assert_eq!(database.sql("select name from batchwarden.lock_claim"), "nightly");
}

/// The calls that open a subtransaction or read `pg_locks`. Each takes time in proportion to the
/// locks that are held.
const LINEAR_CALL_COUNT: &str = "select sum(calls) from pg_stat_xact_user_functions
    where funcname in ('lock_take', 'lock_held', 'lock_cursor_step', 'lock_ledger_rebuild')";

#[tokio::test]
async fn thousands_of_locks_that_end_at_commit_take_linear_work() {
    let cluster = batchwarden_testkit::Cluster::builder()
        .setting("track_functions", "pl")
        .setting("max_locks_per_transaction", "256")
        .start();
    let database = cluster.database();
    open_oracle_store(&database).await;
    database.sql("select batchwarden.try_lock('a'); analyze batchwarden.lock_name");
    let (client, competitor) =
        (connect_client(database.url()).await, connect_client(database.url()).await);
    query_last_row(
        &competitor,
        "select dbms_lock.request(4001, 3), dbms_lock.request(4002), dbms_lock.request(4003, 4)",
    )
    .await;

    let named_query = "begin; select count(*) from generate_series(1, 5000) as n
        where batchwarden.try_lock('item ' || n, 0, true)";
    assert_eq!(query_last_row(&client, named_query).await, "5000");
    let rejected_query = "select array_agg(n) from generate_series(3001, 5000) as n
        where dbms_lock.request(n, 4, 0, true) <> 0";
    assert_eq!(query_last_row(&client, rejected_query).await, "{4001,4002}");
    assert!(query_last_row(&client, LINEAR_CALL_COUNT).await.parse::<u32>().unwrap() < 500);
    let names_read = "select seq_tup_read + idx_tup_fetch from pg_stat_xact_user_tables where relname = 'lock_name'";
    assert!(query_last_row(&client, names_read).await.parse::<u32>().unwrap() < 5000);

    let probes =
        "select batchwarden.try_lock('item 4999', 0, true), dbms_lock.request(4999, 3, 0, true)";
    assert_eq!(query_last_row(&competitor, probes).await, "f|1");
    let releases = "select dbms_lock.request(4999), batchwarden.unlock('item 4999'), dbms_lock.convert(4999, 2)";
    assert_eq!(query_last_row(&client, releases).await, "4|t|0");
    assert_eq!(query_last_row(&competitor, probes).await, "t|0");
    query_last_row(
        &client,
        "savepoint s; select batchwarden.try_lock('item 4999', 0, true); rollback to s",
    )
    .await;
    assert_eq!(query_last_row(&competitor, probes).await, "t|0");
    let remaining =
        "commit; select count(*) from batchwarden.lock_part where pid = pg_backend_pid()";
    assert_eq!(query_last_row(&client, remaining).await, "0");
}
