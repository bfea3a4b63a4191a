//! `dbms_lock` and `try_lock` without lock waits.

use batchwarden_testkit::Cluster;

use super::*;

async fn create_store() -> (Database, Warden, Client) {
    let database = Database::new();
    let (warden, client) =
        (open_oracle_store(&database).await, connect_client(database.url()).await);
    (database, warden, client)
}

#[tokio::test]
async fn results_are_oracles_and_bad_input_leaves_the_transaction_usable() {
    let (_database, _, client) = create_store().await;
    query_last_row(&client, "begin; set search_path = ''").await;
    for (call, result) in [
        ("request(7)", 0),
        ("request(7::bigint, 4::bigint, 0::bigint)", 4),
        ("convert(7.0, dbms_lock.s_mode(), 0.5::float8)", 0),
        ("release(id => 7)", 0),
        ("release(7)", 4),
        ("convert(7, 6)", 4),
        ("request(id => 0, release_on_commit => true, timeout => dbms_lock.maxwait())", 0),
        ("request(1073741823, 6, 'Infinity')", 0),
        ("request(2000000000)", 0),
        ("request(-1)", 3),
        ("request(1073741824)", 3),
        ("request(1e30)", 3),
        ("request(1.5)", 3),
        ("request('NaN'::numeric)", 3),
        ("request(null::integer)", 3),
        ("request(1, 0)", 3),
        ("request(1, 7)", 3),
        ("request(1, 5.5)", 3),
        ("request(1, 1e30)", 3),
        ("request(1, null)", 3),
        ("request(1, 6, -1)", 3),
        ("request(1, 6, 'NaN')", 3),
        ("request(1, 6, null)", 3),
        ("request(1, 6, 0, null)", 3),
        ("convert(0, 9)", 3),
        ("release(-1)", 3),
        ("request(null)", 5),
        ("request('')", 5),
        ("request('1')", 5),
        ("request('L0123456789abcdef')", 5),
        ("request('L0123456789abcde0', 9)", 3),
        ("convert('nightly', 6)", 5),
        ("release(lockhandle => 'nightly')", 5),
    ] {
        assert_eq!(
            query_last_row(&client, &format!("select dbms_lock.{call}")).await,
            result.to_string(),
            "{call}"
        );
    }
}

#[tokio::test]
async fn one_name_is_one_lock_through_every_interface() {
    let (database, warden, client) = create_store().await;
    let handle =
        query_last_row(&client, "call dbms_lock.allocate_unique('月次 close', null)").await;
    let attempts =
        format!("select dbms_lock.request('{handle}', 6, 0), batchwarden.try_lock('月次 close')");
    let guard = acquire_lock(&warden, "月次 close", Mode::S).await;
    assert_eq!(query_last_row(&client, &attempts).await, "1|f");
    guard.release().await.unwrap();

    assert_eq!(
        query_last_row(
            &client,
            &format!("select dbms_lock.request('{handle}', 4), dbms_lock.request(42, 3)")
        )
        .await,
        "0|0"
    );
    assert!(!is_free(&warden, "月次 close").await);
    assert_eq!(database.sql(&attempts), "1|f");
    let listed = warden.admin().list_locks().await.unwrap();
    let listed: Vec<_> =
        listed.iter().map(|lock| (&*lock.name, lock.mode, lock.pid, lock.sql_session)).collect();
    let pid = query_last_row(&client, "select pg_backend_pid()").await.parse().unwrap();
    assert_eq!(listed, [("#42", Mode::Sx, pid, true), ("月次 close", Mode::S, pid, true)]);
    assert_eq!(
        query_last_row(
            &client,
            "select batchwarden.unlock('月次 close'), batchwarden.unlock('月次 close')"
        )
        .await,
        "t|f"
    );
    assert!(is_free(&warden, "月次 close").await);
}

#[tokio::test]
async fn bad_names_are_refused_and_never_truncated() {
    let (database, ..) = create_store().await;
    for (name, cause) in [
        ("''", "1 to 128"),
        ("null", "1 to 128"),
        ("repeat('é', 65)", "1 to 128"),
        ("'ORA$A'", "reserved"),
    ] {
        for call in [
            format!("select batchwarden.try_lock({name})"),
            format!("call dbms_lock.allocate_unique({name}, null)"),
        ] {
            assert!(database.try_sql(&call).unwrap_err().contains(cause), "{call}");
        }
    }
    assert!(
        database.try_sql("select batchwarden.try_lock('a', -1)").unwrap_err().contains("timeout")
    );
    assert_eq!(database.sql("select batchwarden.try_lock(repeat('é', 64))"), "t");
}

#[tokio::test]
async fn allocate_unique_neither_commits_nor_waits_nor_needs_a_write() {
    let (database, _, client) = create_store().await;
    let allocate = "do $$ declare a varchar(128); b text; begin
        call dbms_lock.allocate_unique('new', a);
        call dbms_lock.allocate_unique_autonomous(lockname => 'new', lockhandle => b, expiration_secs => 600);
        assert a = b and dbms_lock.request(a, dbms_lock.s_mode(), 0, true) = 0;
        call dbms_lock.sleep(0.001);
    end $$";
    query_last_row(&client, &format!("begin; create table undone (); {allocate}")).await;
    for kind in ["", "read only", "isolation level repeatable read", "isolation level serializable"]
    {
        database.sql(&format!("begin {kind}; {allocate}; commit"));
    }
    assert_eq!(query_last_row(&client, "rollback; select to_regclass('undone')").await, "");
}

#[tokio::test]
async fn names_are_deleted_when_they_expire_unless_held() {
    let (database, warden, client) = create_store().await;
    query_last_row(
        &client,
        "select batchwarden.try_lock('held'); call dbms_lock.allocate_unique('old', null)",
    )
    .await;
    database.sql("update batchwarden.lock_name set expires_at = now() - interval '1 day'");
    database.sql(
        "call dbms_lock.allocate_unique('new', null); call dbms_lock.allocate_unique('new', null)",
    );
    assert_eq!(
        database.sql("select string_agg(name, ' ' order by name) from batchwarden.lock_name"),
        "held new"
    );
    assert_eq!(warden.admin().list_locks().await.unwrap()[0].name, "held");
}

#[tokio::test]
async fn a_pools_reset_keeps_the_sessions_lock_state_consistent() {
    let (database, _, client) = create_store().await;
    for (reset, still_held) in [
        ("reset all", true),
        ("close all", true),
        ("discard all", false),
        ("select pg_advisory_unlock_all()", false),
    ] {
        assert_eq!(query_last_row(&client, "select dbms_lock.request(1)").await, "0");
        query_last_row(&client, reset).await;
        assert_eq!(
            query_last_row(&client, "select dbms_lock.request(1)").await,
            if still_held { "4" } else { "0" },
            "{reset}"
        );
        assert_eq!(database.sql("select dbms_lock.request(1, 6, 0)"), "1");
        assert_eq!(
            query_last_row(&client, "select dbms_lock.release(1), dbms_lock.release(1)").await,
            "0|4"
        );
    }
    let bulk_request = "select sum(dbms_lock.request(n)) from generate_series(1, 1500) n;
                select sum(dbms_lock.release(n)) from generate_series(1, 1501) n";
    assert_eq!(query_last_row(&client, bulk_request).await, "4");
    assert_eq!(query_last_row(&client, ADVISORY_LOCKS).await, "0");
}

#[tokio::test]
async fn a_transaction_that_locks_can_be_prepared() {
    let cluster = Cluster::builder().setting("max_prepared_transactions", "2").start();
    let database = cluster.database();
    open_oracle_store(&database).await;
    database.sql("begin; select dbms_lock.request(1, 6, 0, true); prepare transaction 'xa'");
    assert_eq!(database.sql("select dbms_lock.request(1, 6, 0); commit prepared 'xa'; select dbms_lock.request(1, 6, 0)"), "1\n0");
}

#[tokio::test]
async fn in_a_runs_session_the_job_can_take_and_release_the_runs_own_lock() {
    let (database, warden, client) = create_store().await;
    let insert_holder = "insert into batchwarden.lock_holder
            (holder, key, name, mode, host, pid, since, backend_pid, attached_at, backend_role)
        select batchwarden.runner_begin(key), key, 'j', 6, 'h', 1, now(), pg_backend_pid(), now(), to_regrole(user)
        from batchwarden.lock_key('j') as key where pg_try_advisory_lock(key) returning holder";
    let holder = query_last_row(&client, insert_holder).await;
    let liveness_query = format!("select batchwarden.is_alive({holder})");
    let handle = query_last_row(&client, "call dbms_lock.allocate_unique('j', null)").await;
    let guarded = "select dbms_lock.release(h), dbms_lock.request(h, 6, 0), dbms_lock.request(h), dbms_lock.convert(h, 4),
        dbms_lock.release(h), batchwarden.unlock('j'), batchwarden.try_lock('j', 0, true)";
    assert_eq!(
        query_last_row(&client, &format!("begin; {guarded} from (select '{handle}') as t (h)"))
            .await,
        "4|0|4|0|0|f|t"
    );
    assert_eq!(warden.admin().list_locks().await.unwrap().len(), 1);
    query_last_row(&client, "commit").await;
    assert!(!is_free(&warden, "j").await);
    assert_eq!(
        (query_last_row(&client, &liveness_query).await, database.sql(&liveness_query)),
        ("t".into(), "t".into())
    );
    drop(client);
    wait_until_async("it ends with the session", async || {
        database.sql(&liveness_query) == "f" && is_free(&warden, "j").await
    })
    .await;
}
