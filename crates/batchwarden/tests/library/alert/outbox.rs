//! How messages leave the outbox.

use std::assert_matches;
use std::time::Duration;

use batchwarden::Warden;
use batchwarden::alert::{Courier, Delivery, Kind, Next, Post, Route};
use batchwarden_testkit::{Scratch, on_both_stores};

use super::{backdate_column, build_ops_receiver, run_with_results, take_titles};

on_both_stores!(async:
    one_courier_delivers_at_a_time_and_an_expired_claim_is_redelivered,
    frequent_failures_are_sent_as_digests,
    an_undelivered_message_alerts_then_expires,
);

async fn fail_job(warden: &Warden, job: &str) {
    run_with_results(warden, job, "F").await;
    warden.monitor(vec![build_ops_receiver(Route::default())]).look().await.unwrap();
}

/// Makes the next post due, and claims it.
async fn claim_next_post(store: &Scratch, courier: &Courier) -> Post {
    backdate_column(store, "receiver", "not_before");
    match courier.next().await.unwrap() {
        Next::Post(post) => post,
        other => panic!("{other:?}"),
    }
}

async fn one_courier_delivers_at_a_time_and_an_expired_claim_is_redelivered(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let [first, second] = [(); 2].map(|()| warden.courier(build_ops_receiver(Route::default())));
    fail_job(&warden, "a").await;
    let abandoned = claim_next_post(&store, &first).await;
    assert_matches!(second.next().await.unwrap(), Next::Wait(_));

    let repeated = claim_next_post(&store, &second).await;
    assert_eq!(repeated.messages[0].message_id, abandoned.messages[0].message_id);
    second
        .settle(&repeated, &Delivery::Failed("busy".into(), Some(Duration::from_mins(10))))
        .await
        .unwrap();
    assert!(
        matches!(first.next().await.unwrap(), Next::Wait(wait) if wait > Duration::from_secs(500))
    );
    assert_eq!(warden.undelivered().await.unwrap()[0].error.as_deref(), Some("busy"));

    first.settle(&claim_next_post(&store, &first).await, &Delivery::Done).await.unwrap();
    assert_matches!(second.next().await.unwrap(), Next::Idle);
}

async fn frequent_failures_are_sent_as_digests(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let courier = warden.courier(build_ops_receiver(Route::default()));
    let mut posts = 0;
    fail_job(&warden, "0").await;
    // The courier keeps up, so only the count of recent messages shows the high failure rate.
    let pause = loop {
        posts += 1;
        courier.settle(&claim_next_post(&store, &courier).await, &Delivery::Done).await.unwrap();
        fail_job(&warden, &posts.to_string()).await;
        match courier.next().await.unwrap() {
            Next::Wait(wait) if wait > Duration::from_secs(1) => break wait,
            _ => assert!(posts < 30),
        }
    };
    assert!(posts > 10 && pause <= Duration::from_secs(30));
    fail_job(&warden, "another").await;
    assert_eq!(claim_next_post(&store, &courier).await.messages.len(), 2);
}

async fn an_undelivered_message_alerts_then_expires(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let look = async || warden.monitor(Vec::new()).look().await.unwrap().alerts;
    fail_job(&warden, "a").await;
    backdate_column(&store, "outbox", "created_at");
    assert!(
        look().await.iter().any(|alert| alert.kind == Kind::Undelivered && alert.job_name == "ops")
    );

    backdate_column(&store, "outbox", "expires_at");
    look().await;
    assert!(warden.undelivered().await.unwrap()[0].given_up_at.is_some());
    backdate_column(&store, "outbox", "given_up_at");
    assert_eq!(look().await.len(), 1);

    // A receiver that is deleted and added again is notified again.
    backdate_column(&store, "receiver", "seen_at");
    look().await;
    fail_job(&warden, "a").await;
    assert_eq!(take_titles(&warden).await, ["[warn] a: failed"]);
}
