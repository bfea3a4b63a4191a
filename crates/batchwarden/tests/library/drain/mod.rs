//! Drains whose work is a closure. The command line's tests cover the rest.

mod panics;

use std::sync::Mutex;
use std::time::Duration;

use batchwarden::Warden;
use batchwarden::retry::{Backoff, Retry};
use batchwarden_testkit::{Scratch, on_both_stores};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::support::connect_client;

#[derive(Deserialize)]
struct Order {
    id: i32,
}

const PENDING: &str = "status = 'pending'";
const DONE: &str = "status = 'done'";

/// A store with `rows` pending orders.
async fn create_orders(store: &Scratch, rows: u32) -> Warden {
    let warden = Warden::connect(store.db()).await.unwrap();
    execute_script(
        store,
        &format!(
            "create table orders (id integer primary key, status text default 'pending');
         with recursive n (i) as (select 1 union all select i + 1 from n where i < {rows})
         insert into orders (id) select i from n"
        ),
    );
    warden
}

fn execute_script(store: &Scratch, script: &str) {
    match store.database() {
        Some(database) => drop(database.sql(script)),
        None => rusqlite::Connection::open(store.db()).unwrap().execute_batch(script).unwrap(),
    }
}

async fn count_orders(warden: &Warden, condition: &str) -> u64 {
    warden.drain("orders", condition, DONE).dry_run(None).await.unwrap().matching
}

on_both_stores!(async:
    a_borrowing_closure_in_a_task_sees_each_row_once,
    cancelling_drops_the_closure_and_keeps_what_was_done,
    an_urgent_row_overtakes_a_long_pass,
);

async fn a_borrowing_closure_in_a_task_sees_each_row_once(store: Scratch) {
    let warden = create_orders(&store, 200).await;
    let task = tokio::spawn(async move {
        let processed_ids = Mutex::new(Vec::new());
        let drain =
            warden.drain("orders", PENDING, DONE).on_fail("status = $1").workers(5).batch(3);
        let totals = drain
            .run(async |row| {
                let Order { id } = row.parse()?;
                tokio::task::yield_now().await;
                processed_ids.lock().unwrap().push(id);
                if id == 77 { Err("unlucky".into()) } else { Ok(()) }
            })
            .await
            .unwrap();
        assert_eq!((totals.done, totals.failed, totals.held, totals.total), (199, 1, 0, 200));
        assert_eq!(totals.first_failure.unwrap().to_string(), "row id=77 failed: unlucky");
        assert_eq!(
            (count_orders(&warden, DONE).await, count_orders(&warden, "status = 'unlucky'").await),
            (199, 1)
        );
        processed_ids.into_inner().unwrap()
    });
    let mut processed_ids = task.await.unwrap();
    processed_ids.sort();
    assert_eq!(processed_ids, Vec::from_iter(1..=200));
}

async fn cancelling_drops_the_closure_and_keeps_what_was_done(store: Scratch) {
    let (warden, token) = (create_orders(&store, 5).await, CancellationToken::new());
    let drain =
        warden.drain("orders", PENDING, DONE).order_by("id").batch(5).cancel_on(token.clone());
    let work = async |row: batchwarden::drain::Row| {
        if row.parse::<Order>()?.id == 3 {
            token.cancel();
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    let totals = drain.run(work).await.unwrap();
    assert_eq!((totals.done, totals.failed, totals.stopped), (2, 0, true));
    assert_eq!(count_orders(&warden, PENDING).await, 3);
}

async fn an_urgent_row_overtakes_a_long_pass(store: Scratch) {
    let (warden, token) = (create_orders(&store, 3000).await, CancellationToken::new());
    let drain = warden.drain("orders", PENDING, DONE).order_by("id").finish_on(token.clone());
    let work = async |row: batchwarden::drain::Row| {
        match row.parse::<Order>()?.id {
            0 => token.cancel(),
            1 => execute_script(&store, "insert into orders (id) values (0)"),
            _ => tokio::time::sleep(Duration::from_millis(20)).await,
        }
        Ok(())
    };
    assert!(drain.run(work).await.unwrap().done < 3000);
}

#[tokio::test]
async fn a_closure_that_waits_for_its_own_row_is_aborted() {
    let store = Scratch::postgres();
    let warden = create_orders(&store, 1).await;
    let client = connect_client(store.db()).await;
    let drain = warden.drain("orders", PENDING, DONE).blocking_timeout(Duration::from_millis(100));
    let totals =
        drain.run(async |_| Ok(client.batch_execute("select from orders for update").await?)).await;
    let reason = totals.unwrap().first_failure.unwrap().reason;
    assert!(reason.contains("waited 100ms for the claimed row"), "{reason}");
}

#[tokio::test]
async fn contention_in_the_mark_does_not_repeat_the_closure() {
    let store = Scratch::postgres();
    let warden = create_orders(&store, 1).await;
    execute_script(
        &store,
        "create sequence tries;
         create function conflict() returns trigger language plpgsql as $$ begin
             if nextval('tries') < 3 then raise deadlock_detected; end if; return new;
         end $$;
         create trigger conflict before update on orders for each row execute function conflict()",
    );
    let calls = Mutex::new(0);
    let retry = Retry::default().backoff(Backoff::new(Duration::ZERO, Duration::ZERO));
    let work = async |_| {
        *calls.lock().unwrap() += 1;
        Ok(())
    };
    let totals = warden.drain("orders", PENDING, DONE).retry(retry).run(work).await.unwrap();
    assert_eq!(
        (totals.done, calls.into_inner().unwrap(), count_orders(&warden, DONE).await),
        (1, 1, 1)
    );
}

/// A debug build keeps some thirty copies of such a future on a stack of 2 MB.
#[tokio::test]
async fn the_futures_of_a_drain_and_a_worker_are_small() {
    let store = Scratch::sqlite();
    let warden = create_orders(&store, 1).await;
    let (drain, queue) = (warden.drain("orders", PENDING, DONE), warden.queue("q"));
    let drain_future = drain.run(async |_: batchwarden::drain::Row| Ok(()));
    let worker_future = queue.worker(async |_: batchwarden::queue::Task<i64>| Ok(())).run();
    let sizes = [size_of_val(&drain_future), size_of_val(&worker_future)];
    assert!(sizes.iter().all(|size| *size < 48 << 10), "{sizes:?}");
}
