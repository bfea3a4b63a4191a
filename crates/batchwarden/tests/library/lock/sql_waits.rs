//! SQL sessions that wait: for each other, for row locks, and for guards.

use std::assert_matches;

use futures_util::future::join_all;

use super::*;

async fn connect_holder(database: &Database, call: &str) -> Client {
    let client = connect_client(database.url()).await;
    assert_eq!(query_last_row(&client, &format!("select dbms_lock.{call}")).await, "0");
    client
}

#[tokio::test]
async fn converters_go_first_and_then_the_rest_in_order_of_arrival() {
    for until_commit in [false, true] {
        let database = Database::new();
        let warden = open_oracle_store(&database).await;
        let (mut holder, converter) = (
            connect_holder(&database, "request(1, 4)").await,
            connect_client(database.url()).await,
        );
        query_last_row(
            &converter,
            &format!("begin; select dbms_lock.request(1, 4, 0, {until_commit})"),
        )
        .await;
        let mut waiters = Vec::new();
        for (i, mode) in [6, 4, 6].into_iter().enumerate() {
            let request = format!(
                "begin; select dbms_lock.request(1, {mode}, release_on_commit => {until_commit})"
            );
            waiters.push(spawn_sql(connect_client(database.url()).await, &request));
            wait_until_queued(&warden, database.url(), i + 1).await;
        }
        waiters.insert(0, spawn_sql(converter, "select dbms_lock.convert(1, 6)"));
        wait_until_queued(&warden, database.url(), 4).await;
        let modes: Vec<_> = warden
            .admin()
            .list_locks()
            .await
            .unwrap()
            .iter()
            .map(|lock| lock.mode.to_string())
            .collect();
        assert_eq!(modes, ["s", "s", "x", "x", "s", "x"]);
        for waiter in waiters {
            let release_query = "select dbms_lock.convert(1, 4, 0), dbms_lock.release(1)";
            assert_eq!(query_last_row(&holder, release_query).await, "0|0");
            let result;
            (holder, result) = waiter.await.unwrap();
            assert_eq!(result, "0");
        }
    }
}

#[tokio::test]
async fn a_cycle_of_two_or_three_sessions_gives_one_of_them_result_2() {
    let database = Database::new();
    open_oracle_store(&database).await;
    let run_cycle = async |first: usize, parties: usize, held: u8, expected: u8| {
        let calls: Vec<_> =
            (0..parties).map(|i| format!("request({}, {held})", first + i)).collect();
        let clients = join_all(calls.iter().map(|call| connect_holder(&database, call))).await;
        let mut results = join_all(clients.into_iter().enumerate().map(async |(i, client)| {
            let result = query_last_row(
                &client,
                &format!(
                    "begin; select dbms_lock.request({}, {expected})",
                    first + (i + 1) % parties
                ),
            )
            .await;
            assert_eq!(
                query_last_row(&client, &format!("select dbms_lock.release({})", first + i)).await,
                "0"
            );
            result
        }))
        .await;
        results.sort();
        results.concat()
    };
    let results =
        tokio::join!(run_cycle(10, 2, 6, 6), run_cycle(20, 3, 6, 4), run_cycle(30, 2, 4, 3));
    assert_eq!(results, ("02".into(), "002".into(), "02".into()));
}

#[tokio::test]
async fn a_deadlock_with_a_row_lock_or_a_guard_is_found_too() {
    let database = Database::new();
    let warden = open_oracle_store(&database).await;
    database.sql("create table t as select 1 as n");
    let (local, remote) =
        (connect_client(database.url()).await, connect_holder(&database, "request(1)").await);
    query_last_row(&local, "begin; update t set n = 2").await;
    let admin = connect_client(database.admin_url()).await;
    let remote = spawn_sql(remote, "update t set n = 3");
    // The server checks each wait for a deadlock once, so wait until that check has run.
    let wait_query = "select count(*) from pg_locks l join pg_stat_activity a using (pid)
        where datname = current_database() and waitstart < clock_timestamp() - interval '1.5 s'";
    wait_until_async("the update has waited", async || {
        query_last_row(&admin, wait_query).await == "1"
    })
    .await;
    assert_eq!(query_last_row(&local, "select dbms_lock.request(1)").await, "2");
    query_last_row(&local, "commit; select batchwarden.try_lock('b')").await;
    drop(remote.await.unwrap());

    let a = acquire_lock(&warden, "a", Mode::X).await;
    let guard = tokio::spawn(warden.lock("b").within(a.holder()).acquire(Wait::Forever));
    wait_for_waiters(&warden, 1).await;
    let local = spawn_sql(local, "select batchwarden.try_lock('a', 60)");
    assert_matches!(guard.await.unwrap(), Ok(Acquired::Deadlock));
    drop(a);
    assert_eq!(local.await.unwrap().1, "t");
}

#[tokio::test]
async fn compatible_sessions_never_refuse_each_other() {
    let database = Database::new();
    open_oracle_store(&database).await;
    join_all([(1, 4), (1, 4), (1, 4), (1, 2), (2, 3), (2, 3), (2, 3)].map(async |(id, mode)| {
        let rounds = format!(
            "select sum(dbms_lock.request({id}, {mode}, 0, n % 2 = 0) + dbms_lock.release({id})) from generate_series(1, 400) n"
        );
        assert_eq!(query_last_row(&connect_client(database.url()).await, &rounds).await, "0");
    }))
    .await;
}

#[tokio::test]
async fn a_timeout_that_races_with_the_grant_leaks_nothing() {
    let database = Database::new();
    open_oracle_store(&database).await;
    let timeouts = join_all((0..4).map(async |seed| {
        let client = connect_client(database.url()).await;
        let rounds = format!(
            "create temp table timeouts (); select setseed({seed} / 10.0);
             do $$ declare result integer; begin for n in 1..150 loop
                 result := dbms_lock.request(1, 3 + (random() * 3)::integer, 0.001 + random() / 1000, n % 2 = 0);
                 if result = 0 then
                     perform pg_sleep(0.001);
                     assert dbms_lock.release(1) = 0;
                 else
                     assert result = 1;
                     insert into timeouts default values;
                 end if;
                 assert not exists (select from pg_locks where locktype = 'advisory' and pid = pg_backend_pid());
             end loop; end $$;
             select count(*) from timeouts"
        );
        query_last_row(&client, &rounds).await.parse::<u32>().unwrap()
    }))
    .await;
    assert!(timeouts.iter().sum::<u32>() > 0);
}

#[tokio::test]
async fn the_callers_own_timeouts_cancel_a_wait_or_are_left_as_they_were() {
    let database = Database::new();
    open_oracle_store(&database).await;
    let (_holder, client) =
        (connect_holder(&database, "request(1, 3)").await, connect_client(database.url()).await);
    let timeout_query = "set lock_timeout = 1; select dbms_lock.request(1, 4, 0.1),
        clock_timestamp() - statement_timestamp() >= '0.1 s', current_setting('lock_timeout')";
    assert_eq!(query_last_row(&client, timeout_query).await, "1|t|1ms");
    query_last_row(&client, "set statement_timeout = 300").await;
    let error = client.batch_execute("select dbms_lock.request(1, 5)").await.unwrap_err();
    assert_eq!(error.code().unwrap().code(), "57014");
    assert_eq!(database.sql("select count(distinct pid) from batchwarden.lock_part"), "1");
}
