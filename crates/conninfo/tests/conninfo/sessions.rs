//! What a caller can do with a session.

use batchwarden_conninfo::Connected;
use batchwarden_testkit::{Database, PgBouncer, wait_until};
use tokio_postgres::error::SqlState;

use crate::pki::{Identity, build_server_params, build_tls_server};
use crate::user::User;

async fn connect(url: &str) -> Connected {
    let info = User::new().parse(url).unwrap().application_name_or("fallback");
    tokio::spawn(async move { info.connect().await }).await.unwrap().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_query_can_be_cancelled_by_every_route() {
    let identity = Identity::self_signed(build_server_params());
    let cluster = build_tls_server(&identity.certificate, &identity.key).start();
    let database = cluster.database();
    let (url, pooler) = (database.url(), PgBouncer::transaction(&database, 1));
    for url in [
        format!("{url}?sslmode=disable"),
        format!("{url}?sslmode=require"),
        format!("{url}?host={}", cluster.dir().display()),
        pooler.url().to_owned(),
    ] {
        let Connected { client, connection, canceller, .. } = connect(&url).await;
        tokio::spawn(connection);
        let query = tokio::spawn(async move { client.batch_execute("select pg_sleep(60)").await });
        wait_until("the query to start", || {
            database.sql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'")
                == "1"
        });
        canceller.cancel().await.unwrap();
        assert_eq!(query.await.unwrap().unwrap_err().code(), Some(&SqlState::QUERY_CANCELED));
    }
}

#[tokio::test]
async fn the_announced_pid_identifies_a_pooler() {
    let database = Database::new();
    let pooler = PgBouncer::session(&database, 1);
    for (url, is_direct) in [(database.url(), true), (pooler.url(), false)] {
        let Connected { client, connection, backend_pid, .. } = connect(url).await;
        tokio::spawn(connection);
        let row = client.query_one("select pg_backend_pid()", &[]).await.unwrap();
        assert_eq!(row.get::<_, i32>(0) == backend_pid, is_direct);
    }
}

#[tokio::test]
async fn the_users_application_name_overrides_the_default() {
    let database = Database::new();
    for (query, name) in [("", "fallback"), ("?application_name=own", "own")] {
        let session = connect(&format!("{}{query}", database.url())).await;
        assert_eq!(session.connection.parameter("application_name"), Some(name));
    }
}
