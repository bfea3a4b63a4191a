//! The setup and assertions for each Rust example.

use std::time::Duration;

use batchwarden::jiff::civil::Date;
use batchwarden::lock::{Mode, Wait};
use batchwarden::queue::Task;
use batchwarden::run::Sql;
use batchwarden::schedule::{Action, ScheduledJob};
use batchwarden::{BoxError, Warden};
use batchwarden_testkit::wait_until_async;
use serde::{Deserialize, Serialize};
use tokio_postgres::{Client, NoTls};

use crate::Stage;

type Outcome = Result<(), BoxError>;

macro_rules! example {
    ($name:ident) => {
        include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"))
    };
}

#[derive(Deserialize, Serialize)]
struct Mail {
    to: String,
}

#[derive(Deserialize, Serialize)]
struct Order {
    id: i64,
}

impl Order {
    fn receipt(&self) -> Mail {
        Mail { to: format!("order-{}@example.com", self.id) }
    }
}

impl Stage {
    async fn connect_warden(&self) -> Warden {
        Warden::connect(self.database().url()).await.unwrap()
    }

    async fn connect_client(&self) -> Client {
        let (client, connection) =
            tokio_postgres::connect(self.database().url(), NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    /// Completes once `query` returns true.
    async fn wait_until(&self, query: &str) {
        let client = self.connect_client().await;
        wait_until_async(query, async || {
            client.query_one(query, &[]).await.unwrap().get::<_, bool>(0)
        })
        .await;
    }
}

const BILLED: &str = "select exists (select from batchwarden.job_run
                      where (job_name, status, rows_processed) = ('billing', 'SUCCESS', 1000))";
const INVOICED: &str = "select exists (select from invoices where order_id > 2)";

pub async fn readme_1(stage: &Stage) -> Outcome {
    let url = stage.database().url();
    example!(readme_1);
    stage.wait_until(BILLED).await;
    Ok(())
}

#[expect(unused_variables, reason = "the page goes on to describe the outcome")]
pub async fn running_1(stage: &Stage) -> Outcome {
    let url = stage.database().url();
    example!(running_1);
    stage.wait_until(BILLED).await;
    Ok(())
}

pub async fn library_1(stage: &Stage) -> Outcome {
    let (url, shutdown) = (stage.database().url(), stage.wait_until(INVOICED));
    example!(library_1);
    Ok(())
}

pub async fn locks_1(stage: &Stage) -> Outcome {
    let (warden, minute, mut written) =
        (stage.connect_warden().await, Duration::from_secs(60), None);
    let mut write_report = async |fence| written = Some(fence);
    example!(locks_1);
    assert!(written.is_some());
    Ok(())
}

#[expect(unused_variables, reason = "the example ends with the lock taken")]
pub async fn locks_2(stage: &Stage) -> Outcome {
    let warden = stage.connect_warden().await;
    let first = warden.lock("a").try_acquire().await?.unwrap();
    example!(locks_2);
    Ok(first.release().await?)
}

pub async fn locks_3(stage: &Stage) -> Outcome {
    let (warden, mut client) = (stage.connect_warden().await, stage.connect_client().await);
    example!(locks_3);
    stage.wait_until(INVOICED).await;
    Ok(())
}

#[expect(unused_variables, reason = "the example shows that a value comes back")]
pub async fn retry_1(stage: &Stage) -> Outcome {
    let (mut client, from, to) = (stage.connect_client().await, 1, 2);
    example!(retry_1);
    assert_eq!(stage.database().sql("select n from stock order by id"), "9\n11");
    Ok(())
}

pub async fn drain_1(stage: &Stage) -> Outcome {
    let (warden, ship) = (stage.connect_warden().await, async |_: Order| Outcome::Ok(()));
    stage.database().sql("update orders set status = 'pending'");
    example!(drain_1);
    assert_eq!(stage.database().sql("select distinct status from orders"), "shipped");
    Ok(())
}

pub async fn queues_1(stage: &Stage) -> Outcome {
    #[derive(Debug)]
    #[expect(dead_code, reason = "no mail is throttled here")]
    enum SendError {
        NoSuchUser,
        Throttled(Duration),
    }
    impl From<SendError> for BoxError {
        fn from(error: SendError) -> Self {
            format!("{error:?}").into()
        }
    }
    let send =
        async |mail: &Mail| if mail.to == "nobody" { Err(SendError::NoSuchUser) } else { Ok(()) };
    let (warden, newsletter) = (stage.connect_warden().await, [Mail { to: "nobody".into() }]);
    let shutdown = stage.wait_until("select exists (select from batchwarden.task_dead)");
    example!(queues_1);
    Ok(())
}

pub async fn queues_2(stage: &Stage) -> Outcome {
    async fn ship(tx: &mut sqlx::PgConnection, order: &Order) -> sqlx::Result<()> {
        sqlx::query("call bill($1)").bind(order.id).execute(tx).await.map(drop)
    }
    let (warden, pool) =
        (stage.connect_warden().await, sqlx::PgPool::connect(stage.database().url()).await?);
    let (orders, mail, shutdown) =
        (warden.queue("orders"), warden.queue("mail"), stage.wait_until(INVOICED));
    orders.enqueue(&Order { id: 7 }).await?;
    example!(queues_2);
    assert!(mail.tasks(10).await?.iter().any(|task| task.payload.get().contains("order-7")));
    Ok(())
}

pub async fn scheduler_1(stage: &Stage) -> Outcome {
    async fn load(_: Date) -> Outcome {
        Ok(())
    }
    let warden = stage.connect_warden().await;
    let chain = async {
        stage
            .wait_until("select count(*) = 2 from batchwarden.listing where origin = 'billing'")
            .await;
        stage.run(0, "sh", "batchwarden trigger load");
        stage.wait_until("select exists (select from batchwarden.run where cause like 'after%' and status = 'SUCCESS')").await;
    };
    let example = async {
        example!(scheduler_1);
        Err("the scheduler stopped by itself".into())
    };
    tokio::select! { outcome = example => outcome, () = chain => Ok(()) }
}

pub async fn pipelines_1(_stage: &Stage) -> Outcome {
    use batchwarden::schedule::{RunIf, WaitFor};
    // On the page's store, its jobs file has these names and takes precedence.
    let store = batchwarden_testkit::Scratch::sqlite();
    let warden = batchwarden::Warden::connect(store.db()).await?;
    example!(pipelines_1);
    assert_eq!(warden.schedules().list_children("transform[acme]").await?, ["cleanup"]);
    Ok(())
}
