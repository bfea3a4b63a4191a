//! The examples in the docs, as they are printed there.

use std::process::Command;

use super::*;

const GUIDE: &str = include_str!("../../../../../docs/oracle.md");
const MANUAL: &str = include_str!("../../../../../docs/locks.md");

/// Where Debian's libpostgresql-jdbc-java puts the driver.
const JDBC_DRIVER: &str = "/usr/share/java/postgresql.jar";

fn extract_examples(page: &str, language: &str) -> String {
    page.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect()
}

async fn install_examples() -> (Database, Warden, Client) {
    let database = Database::new();
    let warden = open_oracle_store(&database).await;
    database.sql(&extract_examples(GUIDE, "sql"));
    let client = connect_client(database.url()).await;
    (database, warden, client)
}

#[tokio::test]
async fn the_guards_exclude_a_second_start() {
    let (database, _, client) = install_examples().await;
    assert_eq!(database.sql(&extract_examples(MANUAL, "sql")), "t\nt\nt");
    assert_eq!(
        query_last_row(&client, "select job_guard.acquire('j'), job_guard.acquire('j')").await,
        "t|t"
    );
    assert_eq!(database.sql("select job_guard.acquire('j')"), "f");
    query_last_row(&client, "call job_guard.release('j')").await;
    assert_eq!(database.sql("select job_guard.acquire('j')"), "t");
}

#[tokio::test]
async fn of_two_readers_that_upgrade_one_refreshes() {
    let (database, warden, client) = install_examples().await;
    let reader = acquire_lock(&warden, "rates", Mode::S).await;
    let first = spawn_sql(client, "select current_rate('EUR')");
    wait_until_queued(&warden, database.url(), 1).await;
    reader.release().await.unwrap();
    let (first, rate) = first.await.unwrap();
    assert_eq!(rate, "1.09");

    database.sql("update rate set loaded_on = '2000-01-01'");
    let second = connect_client(database.url()).await;
    for client in [&first, &second] {
        query_last_row(
            client,
            "begin; select dbms_lock.request(job_guard.handle('rates'), 4, 0, true)",
        )
        .await;
    }
    let read = "select current_rate('EUR'); commit";
    assert_eq!(
        tokio::join!(query_last_row(&first, read), query_last_row(&second, read)),
        ("1.10".into(), "1.10".into())
    );
}

#[tokio::test]
async fn customers_are_billed_concurrently_but_not_during_month_end() {
    let (database, warden, client) = install_examples().await;
    assert_eq!(query_last_row(&client, "begin; select bill(1, '2027-01-01')").await, "t");
    assert_eq!(database.sql("select bill(1, '2027-01-01'), bill(2, '2027-01-01')"), "f|t");
    let month_end = spawn_wait(&warden, "billing", Mode::S);
    wait_for_waiters(&warden, 1).await;
    query_last_row(&client, "commit").await;
    let _month_end = month_end.await.unwrap();
    assert_eq!(database.sql("select bill(3, '2027-01-01')"), "f");
}

#[tokio::test]
async fn a_lock_is_held_across_commits() {
    let (database, warden, client) = install_examples().await;
    database.sql("create unique index on invoice (customer_id)");
    let blocker = connect_client(database.url()).await;
    query_last_row(&blocker, "begin; insert into invoice values (3, '2027-01-01')").await;
    let billing = spawn_sql(client, "call bill_all('2027-01-01')");
    wait_until_async("two are committed", async || {
        database.sql("select count(*) from invoice") == "2"
    })
    .await;
    assert!(
        database.try_sql("call bill_all('2027-01-01')").unwrap_err().contains("already running")
    );
    query_last_row(&blocker, "rollback").await;
    let _still_connected = billing.await.unwrap();
    assert!(is_free(&warden, "bill_all").await);
}

#[tokio::test]
async fn the_rewrite_commits_and_releases_on_an_error() {
    let (database, warden, client) = install_examples().await;
    let error = database.try_sql("call load_as_in_oracle(2)").unwrap_err();
    assert!(error.contains("cannot commit while a subtransaction is active"), "{error}");
    let error = client.batch_execute("call load(5)").await.unwrap_err();
    assert_eq!(error.as_db_error().unwrap().message(), "division by zero");
    assert_eq!(database.sql("select count(*) from job_log"), "2");
    assert!(is_free(&warden, "load").await);
}

#[tokio::test]
async fn the_wrapper_serialises() {
    let (database, warden, client) = install_examples().await;
    query_last_row(&client, "begin; call close_serially()").await;
    let second = spawn_sql(
        connect_client(database.url()).await,
        "call close_serially(); select count(*) from job_log",
    );
    wait_until_queued(&warden, database.url(), 1).await;
    query_last_row(&client, "commit").await;
    assert_eq!(second.await.unwrap().1, "2");
}

#[tokio::test]
async fn java_acquires_calls_and_releases_over_jdbc() {
    let (database, warden, _) = install_examples().await;
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("DbLock.java"), extract_examples(GUIDE, "java")).unwrap();
    let run = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).current_dir(&directory).output();
        let output = output.expect("this test needs a JDK and PostgreSQL's JDBC driver");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_eq!(run("javac", &["-Xlint:all", "-Werror", "DbLock.java"]), "");

    let driver = std::env::var("BATCHWARDEN_TEST_JDBC_JAR").unwrap_or(JDBC_DRIVER.into());
    let server = database.url().rsplit_once('@').unwrap().1;
    let login =
        format!("user={}&password={}", database.owner().name(), database.owner().password());
    let url = format!(
        "jdbc:postgresql://{server}{}{login}",
        if server.contains('?') { '&' } else { '?' }
    );
    let java = || run("java", &["-cp", &format!("{driver}:."), "DbLock", &url]);
    let guard = acquire_lock(&warden, "close", Mode::X).await;
    assert_eq!(java(), "busy\n");
    guard.release().await.unwrap();
    assert_eq!(java(), "done\n");
    assert_eq!(database.sql("select count(*) from job_log"), "1");

    // The release works after a failure too, or its own error would be listed as suppressed.
    database.sql("drop table job_log");
    let failure = java();
    assert!(failure.contains("job_log") && !failure.contains("Suppressed"), "{failure}");
}
