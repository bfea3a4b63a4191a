use std::error::Error as _;
use std::time::{Duration, Instant};

use batchwarden::retry::{Backoff, Retry};
use batchwarden::{BoxError, Error, ErrorKind};

use super::{CallCounter, build_fast_retry};

/// Returns the call count and the final error of work that always fails with `error`.
fn exhaust_retries(retry: &Retry, error: impl Fn() -> BoxError) -> (u32, Error) {
    let mut calls = 0;
    let outcome = retry.call_blocking::<()>(|| {
        calls += 1;
        Err(error())
    });
    (calls, outcome.unwrap_err())
}

fn build_contention_error() -> BoxError {
    Error::new(ErrorKind::Contention, "deadlock detected").into()
}

#[test]
fn delays_double_and_never_exceed_the_cap() {
    fastrand::seed(4);
    let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    let ceilings: Vec<_> = (1..=7).map(|failures| backoff.ceiling(failures).as_millis()).collect();
    assert_eq!(ceilings, [100, 200, 400, 800, 1600, 2000, 2000]);
    for failures in [100, u32::MAX] {
        let delays: Vec<_> = (0..1000).map(|_| backoff.delay(failures).as_millis()).collect();
        assert!((1000..1050).contains(delays.iter().min().unwrap()));
        assert!((1950..=2000).contains(delays.iter().max().unwrap()));
    }
    assert_eq!(backoff.jitter_percent(0).delay(2), Duration::from_millis(200));
    assert!(Backoff::new(Duration::MAX, Duration::MAX).delay(100) >= Duration::MAX / 2);
}

#[test]
fn exhaustion_reports_attempt_count_and_elapsed_time() {
    let (calls, error) = exhaust_retries(&build_fast_retry(), build_contention_error);
    assert_eq!((calls, error.kind()), (6, ErrorKind::Contention));
    let message = error.to_string();
    assert!(message.starts_with("gave up after 6 attempts in "), "{message}");
    assert!(message.ends_with("s: deadlock detected"), "{message}");
    assert_eq!(exhaust_retries(&build_fast_retry().retries(0), build_contention_error).0, 1);
}

#[test]
fn a_time_limit_replaces_the_attempt_limit_and_truncates_a_delay() {
    let (limit, hour) = (Duration::from_millis(200), Duration::from_hours(1));
    for backoff in [Backoff::new(Duration::ZERO, Duration::ZERO), Backoff::new(hour, hour)] {
        let started_at = Instant::now();
        exhaust_retries(&Retry::default().backoff(backoff).within(limit), build_contention_error);
        assert!((limit..hour / 2).contains(&started_at.elapsed()));
    }
    assert_eq!(
        exhaust_retries(&build_fast_retry().within(hour).retries(2), build_contention_error).0,
        3
    );
}

#[test]
fn a_user_error_is_returned_immediately_as_the_source() {
    let (calls, error) = exhaust_retries(&build_fast_retry(), || std::fmt::Error.into());
    assert_eq!((calls, error.kind()), (1, ErrorKind::Failed));
    assert!(error.source().unwrap().is::<std::fmt::Error>());
}

#[test]
fn a_classifier_applies_to_every_error_except_an_unknown_outcome() {
    let retry_all = build_fast_retry().when(|_| true);
    assert_eq!(exhaust_retries(&retry_all, || "throttled".into()).0, 6);
    assert_eq!(
        exhaust_retries(&retry_all, || Error::new(ErrorKind::OutcomeUnknown, "?").into()).0,
        1
    );
    assert_eq!(exhaust_retries(&build_fast_retry().when(|_| false), build_contention_error).0, 1);
}

#[tokio::test]
async fn any_async_call_can_be_retried_in_a_task() {
    let task = tokio::spawn(async {
        let calls = CallCounter::default();
        let attempt = async || {
            if calls.increment() < 3 {
                Err(build_contention_error())
            } else {
                Ok(calls.get_count())
            }
        };
        build_fast_retry().call(attempt).await
    });
    assert_eq!(task.await.unwrap().unwrap(), 3);
}
