//! A closure that panics.

use batchwarden_testkit::{Scratch, on_both_stores};

use super::{DONE, Order, PENDING, count_orders, create_orders};

on_both_stores!(async: a_panic_fails_only_its_row);

async fn a_panic_fails_only_its_row(store: Scratch) {
    let warden = create_orders(&store, 5).await;
    let drain = warden.drain("orders", PENDING, DONE).on_fail("status = $1").batch(5);
    let work = drain.run(async |row| match row.parse::<Order>()?.id {
        3 => panic!("no address"),
        _ => Ok(()),
    });
    let totals = work.await.unwrap();
    assert_eq!((totals.done, totals.failed), (4, 1));
    assert_eq!(
        count_orders(&warden, "id = 3 and status = 'the closure panicked: no address'").await,
        1
    );
    assert_eq!(count_orders(&warden, DONE).await, 4);
}
