//! The life cycle of `dbms_lock` locks, by id and by allocated name, as other sessions observe it.

use super::*;

/// The results of requests in S and in X for `lock`, from a session that keeps neither.
fn probe_lock(database: &Database, lock: &str) -> String {
    [4, 6]
        .map(|mode| database.sql(&format!("select dbms_lock.request({lock}, {mode}, 0, true)")))
        .join(" ")
}

#[tokio::test]
async fn a_lock_ends_at_its_release_or_commit_and_its_name_stays_allocated() {
    let database = Database::new();
    open_oracle_store(&database).await;
    let client = connect_client(database.url()).await;
    for (mode, expected_while_held) in [(6, "1 1"), (4, "0 1")] {
        for (release_on_commit, ending) in
            [(false, "select dbms_lock.release(9)"), (true, "commit")]
        {
            let begin = if release_on_commit { "begin;" } else { "" };
            let request =
                format!("{begin} select dbms_lock.request(9, {mode}, 300, {release_on_commit})");
            assert_eq!(query_last_row(&client, &request).await, "0");
            assert_eq!(probe_lock(&database, "9"), expected_while_held);
            assert_eq!(database.sql("select dbms_lock.request(9, 6, 0.05, true)"), "1");
            query_last_row(&client, ending).await;
            assert_eq!(query_last_row(&client, ADVISORY_LOCKS).await, "0");
        }
    }

    let allocate = |name| database.sql(&format!("call dbms_lock.allocate_unique('{name}', null)"));
    let handles = ["export", "import"].map(allocate);
    assert_eq!(allocate("export"), handles[0]);
    assert_eq!(query_last_row(&client, ADVISORY_LOCKS).await, "0");
    for (function, expected) in [("request", "1 1"), ("release", "0 0")] {
        for handle in &handles {
            let call = format!("select dbms_lock.{function}('{handle}')");
            assert_eq!(query_last_row(&client, &call).await, "0");
            assert_eq!(probe_lock(&database, &format!("'{handle}'")), expected);
        }
    }
    let allocated = "select string_agg(name, ' ' order by name), count(distinct lockid), bool_and(expiration > now())
        from dbms_lock.dbms_lock_allocated";
    assert_eq!(database.sql(allocated), "export import|2|t");
}

#[tokio::test]
async fn shared_waiters_are_granted_together_when_the_exclusive_holder_releases() {
    let database = Database::new();
    let warden = open_oracle_store(&database).await;
    let handle = database.sql("call dbms_lock.allocate_unique('export', null)");
    let holder = connect_client(database.url()).await;
    let request = |mode| format!("select dbms_lock.request('{handle}', {mode})");
    assert_eq!(query_last_row(&holder, &request(6)).await, "0");
    let first = spawn_sql(connect_client(database.url()).await, &request(4));
    let second = spawn_sql(connect_client(database.url()).await, &request(4));
    wait_until_queued(&warden, database.url(), 2).await;
    query_last_row(&holder, &format!("select dbms_lock.release('{handle}')")).await;
    let readers = [first.await.unwrap(), second.await.unwrap()];
    assert!(readers.iter().all(|(_, result)| result == "0"));
    assert_eq!(probe_lock(&database, &format!("'{handle}'")), "0 1");
    drop(readers);
    wait_until_unlocked(&warden).await;
}
