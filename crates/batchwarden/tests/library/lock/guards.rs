//! Guards without lock waits.

use std::time::Duration;

use batchwarden::ErrorKind;
use batchwarden::lock::{Converted, LockName};
use batchwarden_testkit::{Scratch, on_both_stores};

use super::*;

on_both_stores!(async:
    mode_compatibility_matches_oracle,
    a_refusal_names_the_holder,
    a_drop_a_panic_and_a_cancelled_task_release,
    fences_grow_with_each_grant_and_conversion,
    similar_names_are_different_locks,
    bad_names_and_leases_are_refused,
    a_guardian_can_free_a_guarded_lock,
    several_locks_are_taken_all_or_none,
);
on_both_stores!(the_blocking_api_locks_converts_and_releases);

async fn mode_compatibility_matches_oracle(store: Scratch) {
    let (local, remote) = (open_store(store.db()).await, open_store(store.db()).await);
    for held in Mode::ALL {
        let guard = acquire_lock(&local, "a", held).await;
        for (expected, warden) in
            Mode::ALL.into_iter().flat_map(|mode| [(mode, &local), (mode, &remote)])
        {
            let second = warden.lock("a").mode(expected).try_acquire().await.unwrap();
            assert_eq!(
                second.is_some(),
                are_compatible(held, expected),
                "{expected} beside {held}"
            );
            if let Some(second) = second {
                second.release().await.unwrap();
            }
        }
        guard.release().await.unwrap();
    }
    assert!(local.admin().list_locks().await.unwrap().is_empty());
}

async fn a_refusal_names_the_holder(store: Scratch) {
    let warden = open_store(store.db()).await;
    let before = warden.now().await.unwrap();
    let guard = acquire_lock(&warden.clone().with_host("alpha"), "請求", Mode::S).await;
    for wait in [Wait::No, SHORT_WAIT] {
        let Acquired::Busy(holders) = warden.lock("請求").acquire(wait).await.unwrap() else {
            panic!("not busy")
        };
        let [holder] = &holders[..] else { panic!("{holders:?}") };
        assert_eq!((&*holder.name, &*holder.host, holder.mode), ("請求", "alpha", Mode::S));
        assert_eq!((holder.pid, holder.holder), (std::process::id(), Some(guard.holder())));
        assert!(holder.since >= Some(before));
    }
}

async fn a_drop_a_panic_and_a_cancelled_task_release(store: Scratch) {
    let warden = open_store(store.db()).await;
    let _other = acquire_lock(&warden, "other", Mode::X).await;
    let [dropped, panicking, cancelled] = [
        acquire_lock(&warden, "a", Mode::X).await,
        acquire_lock(&warden, "b", Mode::X).await,
        acquire_lock(&warden, "c", Mode::X).await,
    ];
    drop(dropped);
    tokio::spawn(async move { panic!("while holding {panicking:?}") }).await.unwrap_err();
    tokio::spawn(async move { cancelled.lost().await }).abort();
    for name in ["a", "b", "c"] {
        drop(spawn_wait(&warden, name, Mode::X).await.unwrap());
    }
    assert!(!is_free(&warden, "other").await);
}

async fn fences_grow_with_each_grant_and_conversion(store: Scratch) {
    let mut fences = Vec::new();
    for _ in 0..3 {
        let mut guard = acquire_lock(&open_store(store.db()).await, "a", Mode::S).await;
        fences.push(guard.fence());
        assert_eq!(guard.convert(Mode::X, Wait::No).await.unwrap(), Converted::Done);
        fences.push(guard.fence());
        guard.release().await.unwrap();
    }
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

async fn similar_names_are_different_locks(store: Scratch) {
    let warden = open_store(store.db()).await;
    let long_prefix = "x".repeat(127);
    // The first two have the same CRC32.
    let names = [
        "plumless",
        "buckeroo",
        "job",
        "Job",
        "job ",
        "../job",
        &format!("{long_prefix}a"),
        &format!("{long_prefix}b"),
    ];
    let _guards =
        expect_granted(warden.lock_all(names.map(|name| warden.lock(name)), Wait::No).await);
    assert_eq!(warden.admin().list_locks().await.unwrap().len(), names.len());
}

async fn bad_names_and_leases_are_refused(store: Scratch) {
    let warden = open_store(store.db()).await;
    for (name, cause) in
        [("", "empty"), (&"é".repeat(65), "has 130"), ("a\0b", "NUL"), ("ORA$X", "reserved")]
    {
        let error = warden.lock(name).try_acquire().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
        assert!(LockName::new(name).is_err());
    }
    for lease in [Duration::from_millis(999), Duration::MAX] {
        assert_eq!(
            warden.lock("a").lease(lease).try_acquire().await.unwrap_err().kind(),
            ErrorKind::Invalid
        );
    }
    drop(expect_granted(warden.lock("a").acquire(Wait::For(Duration::MAX)).await));
    assert_eq!(" Shared".parse::<Mode>().unwrap(), Mode::S);
    assert!("write".parse::<Mode>().unwrap_err().to_string().contains("exclusive, shared"));
}

async fn a_guardian_can_free_a_guarded_lock(store: Scratch) {
    let (warden, guardian) = (open_store(store.db()).await, open_store(store.db()).await);
    assert!(acquire_lock(&warden, "plain", Mode::X).await.lock_handoff().is_err());

    // The holder's runtime ends with no release, as if its process had been killed.
    let db = store.db().to_owned();
    let lock_handoff = tokio::task::spawn_blocking(move || {
        let warden = batchwarden::blocking::Warden::connect(db).unwrap();
        warden.call(async |warden| {
            let guard = warden.lock("a").guarded().try_acquire().await.unwrap().unwrap();
            std::mem::ManuallyDrop::new(guard).lock_handoff().unwrap()
        })
    });
    let lock_handoff = lock_handoff.await.unwrap();
    assert_eq!(lock_handoff.fd.is_some(), !store.is_postgres());
    let waiter = spawn_wait(&warden, "a", Mode::X);
    wait_for_waiters(&warden, 1).await;
    guardian.release_lock_handoff(lock_handoff).await.unwrap();
    drop(
        tokio::time::timeout(Duration::from_secs(25), waiter)
            .await
            .expect("the waiter was not woken"),
    );
}

async fn several_locks_are_taken_all_or_none(store: Scratch) {
    let warden = open_store(store.db()).await;
    let acquire_all = async |names: &[&str], wait| {
        warden.lock_all(names.iter().map(|name| warden.lock(name)), wait).await
    };
    let b = acquire_lock(&warden, "b", Mode::S).await;
    assert!(
        matches!(acquire_all(&["c", "b", "a"], SHORT_WAIT).await, Ok(Acquired::Busy(holders)) if holders[0].name == "b")
    );
    assert!(is_free(&warden, "a").await);
    assert_eq!(acquire_all(&["a", "a"], Wait::No).await.unwrap_err().kind(), ErrorKind::Invalid);
    drop(b);

    let lock_repeatedly = async |names| {
        for _ in 0..10 {
            let guards = expect_granted(acquire_all(names, Wait::Forever).await);
            assert_eq!(
                guards.iter().map(|guard| guard.name().as_str()).collect::<Vec<_>>(),
                ["a", "b", "c"]
            );
        }
    };
    tokio::join!(lock_repeatedly(&["a", "b", "c"]), lock_repeatedly(&["c", "b", "a"]));
}

fn the_blocking_api_locks_converts_and_releases(store: Scratch) {
    let warden = batchwarden::blocking::Warden::connect(store.db()).unwrap();
    let mut guard = warden.lock("a").mode(Mode::S).try_acquire().unwrap().unwrap();
    assert_eq!(guard.convert(Mode::X, Wait::No).unwrap(), Converted::Done);
    assert!(!guard.is_lost());
    std::thread::scope(|threads| {
        threads
            .spawn(|| expect_granted(warden.lock("a").acquire(Wait::Forever)).release().unwrap());
        batchwarden_testkit::wait_until("the thread waits", || warden.locks().unwrap().len() == 2);
        drop(guard);
    });
    assert!(warden.locks().unwrap().is_empty());
}
