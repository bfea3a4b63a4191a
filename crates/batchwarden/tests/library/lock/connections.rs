//! The resource usage of many locks, and locks through poolers and under roles with unusual settings.

use std::assert_matches;

use batchwarden::ErrorKind;
use batchwarden_testkit::{PgBouncer, Scratch, on_both_stores};
use futures_util::future::join_all;

use super::*;

on_both_stores!(async: a_thousand_locks_take_few_connections);

const CONNECTIONS: &str = "select count(distinct pid) from batchwarden.lock_part";

async fn a_thousand_locks_take_few_connections(store: Scratch) {
    let (local, remote) = (open_store(store.db()).await, open_store(store.db()).await);
    let mut guards = Vec::new();
    for i in 0..1000 {
        guards.push(acquire_lock(&local, &format!("customer:{}", i % 900), Mode::Ss).await);
    }
    for i in 0..10 {
        let name = format!("contended:{i}");
        let competitor = acquire_lock(&remote, &name, Mode::X).await;
        let waiter = spawn_wait(&local, &name, Mode::X);
        if let Some(database) = store.database() {
            let waiting = "select count(*) from batchwarden.lock_waiter";
            wait_until_async("it waits", async || database.sql(waiting) == "1").await;
        }
        competitor.release().await.unwrap();
        guards.push(waiter.await.unwrap());
        assert!(!is_free(&remote, &name).await);
    }
    match store.database() {
        Some(database) => {
            wait_until_async("few sessions hold all", async || database.sql(CONNECTIONS) == "4")
                .await
        }
        None => {
            let files = std::fs::read_dir(format!("{}-locks", store.db())).unwrap().flatten();
            assert_eq!(
                files.filter(|file| file.file_name().to_string_lossy().starts_with("fifo")).count(),
                1
            );
        }
    }
    assert_eq!(remote.admin().list_locks().await.unwrap().len(), 1010);
    join_all(guards.into_iter().map(Guard::release)).await.into_iter().for_each(Result::unwrap);
    assert!(remote.admin().list_locks().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_long_write_on_sqlite_delays_no_lock() {
    let store = Scratch::sqlite();
    let warden = open_store(store.db()).await;
    let writer = rusqlite::Connection::open(store.db()).unwrap();
    writer.execute_batch("begin immediate").unwrap();
    let guard = acquire_lock(&warden, "a", Mode::X).await;
    let waiter = spawn_wait(&warden, "a", Mode::X);
    wait_for_waiters(&warden, 1).await;
    drop((guard, waiter));
    wait_until_unlocked(&warden).await;
}

#[tokio::test]
async fn a_link_to_a_sqlite_file_has_the_same_locks() {
    let store = Scratch::sqlite();
    let _guard = acquire_lock(&open_store(store.db()).await, "a", Mode::X).await;
    let link = store.dir().join("link.db");
    std::os::unix::fs::symlink(store.db(), &link).unwrap();
    assert!(!is_free(&open_store(link.to_str().unwrap()).await, "a").await);
}

#[tokio::test]
async fn the_lock_directory_inherits_the_permissions_of_the_sqlite_file() {
    use std::os::unix::fs::PermissionsExt;
    let store = Scratch::sqlite();
    let (warden, directory) = (open_store(store.db()).await, format!("{}-locks", store.db()));
    let get_mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    for (file_mode, directory_mode) in [(0o600, 0o700), (0o664, 0o775), (0o640, 0o750)] {
        std::fs::set_permissions(store.db(), PermissionsExt::from_mode(file_mode)).unwrap();
        let _guard = acquire_lock(&warden, "a", Mode::X).await;
        assert_eq!(get_mode(directory.as_ref()), directory_mode);
        let files: Vec<_> = std::fs::read_dir(&directory)
            .unwrap()
            .map(|file| get_mode(&file.unwrap().path()))
            .collect();
        assert_eq!(files, [file_mode; 3]);
    }
}

#[tokio::test]
async fn a_session_pooler_works_and_a_transaction_pooler_is_refused_by_name() {
    let database = Database::new();
    let direct = open_store(database.url()).await;
    for size in [1, 3] {
        let pooler = PgBouncer::transaction(&database, size);
        let error = Warden::connect(pooler.url()).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported
                && error.to_string().contains("transaction mode"),
            "{error}"
        );

        let pooler = PgBouncer::session(&database, size);
        let pooled = open_store(pooler.url()).await;
        let guard = acquire_lock(&pooled, "a", Mode::X).await;
        assert!(!is_free(&direct, "a").await);
        guard.release().await.unwrap();
        assert!(is_free(&direct, "a").await);
    }
    assert_eq!(database.sql(ADVISORY_LOCKS), "0");
}

#[tokio::test]
async fn a_runtime_role_with_unusual_settings_can_lock_and_a_reader_can_list() {
    let database = Database::new();
    let (runtime, reader) = (database.role("runtime"), database.role("reader"));
    let setup =
        Setup::default().oracle(true).runtime_roles([runtime.name()]).reader_roles([reader.name()]);
    setup.apply(database.url()).await.unwrap();
    let settings = [
        "idle_session_timeout = 1000",
        "search_path = ''",
        "default_transaction_isolation = serializable",
    ];
    for setting in settings.into_iter().chain(["lock_timeout = 1", "statement_timeout = 1000"]) {
        database.admin_sql(&format!("alter role {} set {setting}", runtime.name()));
    }
    let warden = open_store(runtime.url()).await;
    let guard =
        warden.lock("a").lease(Duration::from_secs(4)).try_acquire().await.unwrap().unwrap();
    let outcome = warden.lock("a").acquire(Wait::For(Duration::from_millis(1200))).await;
    assert_matches!(outcome, Ok(Acquired::Busy(_)));
    assert_eq!(runtime.sql("select batchwarden.try_lock('a'), batchwarden.try_lock('b')"), "f|t");
    let liveness_query = format!(
        "begin read only; select batchwarden.is_alive({}), batchwarden.is_alive(0)",
        guard.holder()
    );
    assert_eq!(reader.sql(&liveness_query), "t|f");
    assert_eq!(open_store(reader.url()).await.admin().list_locks().await.unwrap()[0].name, "a");
    guard.release().await.unwrap();
    assert_eq!(reader.sql(&liveness_query), "f|f");
}
