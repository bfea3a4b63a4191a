//! What `locks` shows on PostgreSQL while a lock passes from one holder to the next.

use super::*;

/// Blocks each commit that has written a holder or a waiter while advisory lock (7, 7) is held.
const BARRIER_SQL: &str = "
    create function gate() returns trigger language plpgsql as $$
    begin perform pg_advisory_xact_lock_shared(7, 7); return null; end $$;
    create constraint trigger gate after insert or update on batchwarden.lock_holder
        initially deferred for each row execute function gate();
    create constraint trigger gate after insert on batchwarden.lock_waiter
        initially deferred for each row execute function gate()";

async fn block_commits(barrier: &Client) {
    query_last_row(barrier, "select pg_advisory_lock(7, 7)").await;
}

/// Lists the locks once a commit is blocked at the barrier, and then unblocks it.
async fn list_locks_at_barrier(barrier: &Client, warden: &Warden) -> Vec<(LockState, u32)> {
    let blocked_query = "select count(*) from pg_locks where classid = 7 and not granted
        and database = (select oid from pg_database where datname = current_database())";
    wait_until_async("a commit is stalled", async || {
        query_last_row(barrier, blocked_query).await != "0"
    })
    .await;
    let locks = warden.admin().list_locks().await.unwrap();
    query_last_row(barrier, "select pg_advisory_unlock(7, 7)").await;
    locks.iter().map(|lock| (lock.state, lock.pid)).collect()
}

#[tokio::test]
async fn a_client_is_never_listed_as_a_sql_session() {
    let database = Database::new();
    let reader = database.role("reader");
    let setup = Setup::default().reader_roles([reader.name()]);
    let remote = setup.apply(database.url()).await.unwrap();
    let local = open_store(reader.url()).await;
    database.sql(BARRIER_SQL);
    let (barrier, own_pid) = (connect_client(database.url()).await, std::process::id());

    block_commits(&barrier).await;
    let first = spawn_wait(&remote, "a", Mode::X);
    assert_eq!(list_locks_at_barrier(&barrier, &local).await, []);
    first.await.unwrap().release().await.unwrap();

    let competitor = connect_client(database.url()).await;
    query_last_row(&competitor, "select batchwarden.try_lock('a')").await;
    let backend = query_last_row(&competitor, "select pg_backend_pid()").await.parse().unwrap();
    block_commits(&barrier).await;
    let second = spawn_wait(&remote, "a", Mode::X);
    assert_eq!(list_locks_at_barrier(&barrier, &local).await, [(LockState::Held, backend)]);

    wait_until_queued(&local, database.url(), 1).await;
    block_commits(&barrier).await;
    query_last_row(&competitor, "select batchwarden.unlock('a')").await;
    assert!(
        list_locks_at_barrier(&barrier, &local)
            .await
            .iter()
            .all(|claim| *claim == (LockState::Held, own_pid))
    );
    second.await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_client_whose_commit_is_blocked_is_still_listed() {
    let database = Database::new();
    let (local, remote) = (open_store(database.url()).await, open_store(database.url()).await);
    database.sql(BARRIER_SQL);
    let barrier = connect_client(database.url()).await;
    block_commits(&barrier).await;
    let _blocked_task = spawn_wait(&remote, "a", Mode::X);
    wait_until_async("the client is listed", async || {
        local.admin().list_locks().await.unwrap().len() == 1
    })
    .await;
}

#[tokio::test]
async fn a_lock_that_the_sql_of_a_drain_or_a_task_takes_is_listed() {
    let database = Database::new();
    let warden = open_store(database.url()).await;
    database.sql(
        "create table orders as select 1 as id, false as done;
         create table seen (sessions bigint);
         create function look(name text) returns void language plpgsql as $$ begin
             perform batchwarden.try_lock(name, release_on_commit => true);
             insert into seen select count(*) from batchwarden.lock_claim where sql_session;
         end $$",
    );
    warden.drain("orders", "not done", "done = true").sql("select look('row')").await.unwrap();
    let queue = warden.queue("tasks");
    queue.enqueue(&()).await.unwrap();
    let handler = queue.sql_handler("select look('task')").await.unwrap();
    queue.worker(async |task| handler.run(&task).await).until_empty().run().await.unwrap();
    assert_eq!(database.sql("select array_agg(sessions) from seen"), "{1,1}");
}
