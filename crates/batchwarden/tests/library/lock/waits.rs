//! Guards that wait: order, conversion, deadlock, and cancellation.

use std::assert_matches;
use std::sync::atomic::{AtomicUsize, Ordering};

use batchwarden::lock::Converted;
use batchwarden_testkit::{Scratch, on_both_stores};
use futures_util::future::join_all;

use super::*;

on_both_stores!(async:
    waiters_are_served_in_order_of_arrival,
    a_converter_goes_before_earlier_waiters,
    the_second_of_two_converters_gets_a_deadlock,
    a_cycle_of_two_or_three_has_one_victim,
    tasks_that_only_share_a_handle_are_in_no_deadlock,
    compatible_callers_never_refuse_each_other,
    cancelled_waits_leave_no_state,
    a_cancelled_conversion_keeps_the_old_mode,
    conflicting_holders_never_overlap,
);

async fn waiters_are_served_in_order_of_arrival(store: Scratch) {
    let warden = open_store(store.db()).await;
    let mut guard = acquire_lock(&warden, "a", Mode::S).await;
    let mut waiters = Vec::new();
    for (i, mode) in [Mode::X, Mode::S, Mode::X, Mode::X, Mode::S].into_iter().enumerate() {
        waiters.push(spawn_wait(&warden.clone().with_host(&format!("h{i}")), "a", mode));
        wait_until_queued(&warden, store.db(), i + 1).await;
    }
    assert!(
        warden.lock("a").mode(Mode::S).try_acquire().await.unwrap().is_none(),
        "a reader passed a writer"
    );
    let listed = warden.admin().list_locks().await.unwrap();
    let blockers: Vec<_> =
        listed.iter().map(|lock| lock.blocked_by.first().map_or("", |by| &by.host)).collect();
    assert_eq!(blockers, ["", warden.host(), "h0", warden.host(), warden.host(), "h3"]);
    for waiter in waiters {
        guard.release().await.unwrap();
        guard = waiter.await.unwrap();
    }
}

async fn a_converter_goes_before_earlier_waiters(store: Scratch) {
    let (local, remote) = (open_store(store.db()).await, open_store(store.db()).await);
    let unrelated_guard = acquire_lock(&local, "b", Mode::X).await;
    let (mut converter, reader) =
        (acquire_lock(&local, "a", Mode::S).await, acquire_lock(&local, "a", Mode::S).await);
    let writer = spawn_wait(&remote, "a", Mode::X);
    wait_until_queued(&remote, store.db(), 1).await;
    let late_reader = spawn_wait(&remote, "a", Mode::S);
    wait_until_queued(&remote, store.db(), 2).await;
    assert_eq!(converter.convert(Mode::X, SHORT_WAIT).await.unwrap(), Converted::Busy);

    let (converted, ()) = tokio::join!(converter.convert(Mode::X, Wait::Forever), async {
        wait_for_waiters(&remote, 3).await;
        assert!(!is_free(&remote, "b").await);
        unrelated_guard.release().await.unwrap();
        assert!(is_free(&remote, "b").await);
        reader.release().await.unwrap();
    });
    assert_eq!((converted.unwrap(), converter.mode()), (Converted::Done, Mode::X));
    assert_eq!(converter.convert(Mode::S, Wait::No).await.unwrap(), Converted::Done);
    assert!(!writer.is_finished());
    drop(converter);
    drop((writer.await.unwrap(), late_reader));
}

async fn the_second_of_two_converters_gets_a_deadlock(store: Scratch) {
    let local = open_store(store.db()).await;
    for remote in [open_store(store.db()).await, local.clone()] {
        let (mut first, mut second) =
            (acquire_lock(&local, "a", Mode::S).await, acquire_lock(&remote, "a", Mode::S).await);
        let (converted, ()) = tokio::join!(first.convert(Mode::X, Wait::Forever), async {
            wait_until_queued(&local, store.db(), 1).await;
            assert_eq!(second.convert(Mode::X, Wait::No).await.unwrap(), Converted::Busy);
            assert_eq!(second.convert(Mode::X, Wait::Forever).await.unwrap(), Converted::Deadlock);
            assert_eq!(second.mode(), Mode::S);
            second.release().await.unwrap();
        });
        assert_eq!(converted.unwrap(), Converted::Done);
        first.release().await.unwrap();
    }
}

async fn a_cycle_of_two_or_three_has_one_victim(store: Scratch) {
    let warden = open_store(store.db()).await;
    for parties in [2, 3] {
        let mut held = Vec::new();
        for i in 0..parties {
            held.push(
                acquire_lock(&open_store(store.db()).await, &format!("{parties}:{i}"), Mode::X)
                    .await,
            );
        }
        let outcomes = join_all(held.into_iter().enumerate().map(async |(i, guard)| {
            let next =
                warden.lock(format!("{parties}:{}", (i + 1) % parties)).within(guard.holder());
            let outcome = next.acquire(Wait::Forever).await.unwrap();
            assert!(
                !is_free(&warden, guard.name().as_str()).await,
                "a victim keeps its other locks"
            );
            outcome.map(drop)
        }))
        .await;
        let victims =
            outcomes.iter().filter(|outcome| matches!(outcome, Acquired::Deadlock)).count();
        assert_eq!(
            (victims, outcomes.into_iter().flat_map(Acquired::granted).count()),
            (1, parties - 1)
        );
    }
    let guard = acquire_lock(&warden, "own", Mode::X).await;
    let reentrant_result = warden.lock("own").within(guard.holder()).acquire(Wait::Forever).await;
    assert_matches!(reentrant_result, Ok(Acquired::Deadlock));
}

async fn tasks_that_only_share_a_handle_are_in_no_deadlock(store: Scratch) {
    let (local, remote) = (open_store(store.db()).await, open_store(store.db()).await);
    let (a, b) =
        (acquire_lock(&local, "a", Mode::X).await, acquire_lock(&remote, "b", Mode::X).await);
    // Longer than the server's `deadlock_timeout`.
    let wait = Wait::For(Duration::from_millis(1300));
    let outcomes = tokio::join!(
        local.lock("b").acquire(wait),
        remote.lock("a").within(b.holder()).acquire(wait)
    );
    assert!(
        matches!(outcomes, (Ok(Acquired::Busy(_)), Ok(Acquired::Busy(_)))),
        "{outcomes:?} beside {a:?}"
    );
}

async fn compatible_callers_never_refuse_each_other(store: Scratch) {
    for modes in [[Mode::S, Mode::S, Mode::S, Mode::Ss], [Mode::Sx, Mode::Sx, Mode::Sx, Mode::Nl]] {
        let callers = modes.map(|mode| {
            let db = store.db().to_owned();
            tokio::spawn(async move {
                let warden = open_store(&db).await;
                for _ in 0..40 {
                    acquire_lock(&warden, "a", mode).await.release().await.unwrap();
                }
            })
        });
        join_all(callers).await.into_iter().for_each(Result::unwrap);
    }
}

async fn cancelled_waits_leave_no_state(store: Scratch) {
    let warden = open_store(store.db()).await;
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..24 {
        let guard = spawn_wait(&warden, "a", Mode::X).await.unwrap();
        let [limit, release] = [(); 2].map(|()| Duration::from_micros(random.u64(..15_000)));
        let lock = warden.lock("a").mode(Mode::ALL[1 + round % 5]);
        let wait = async {
            match round % 2 {
                0 => drop(lock.acquire(Wait::For(limit)).await.unwrap()),
                _ => drop(tokio::time::timeout(limit, lock.acquire(Wait::Forever)).await),
            }
        };
        tokio::join!(wait, async {
            tokio::time::sleep(release).await;
            drop(guard);
        });
    }
    let wait_timeout = Duration::from_secs(30);
    tokio::time::timeout(wait_timeout, wait_until_unlocked(&warden))
        .await
        .expect("a lease was not released before its expiry");
    if let Some(database) = store.database() {
        wait_until_async("the server holds nothing", async || database.sql(ADVISORY_LOCKS) == "0")
            .await;
    }
}

async fn a_cancelled_conversion_keeps_the_old_mode(store: Scratch) {
    let warden = open_store(store.db()).await;
    let (mut local, remote) =
        (acquire_lock(&warden, "a", Mode::S).await, acquire_lock(&warden, "a", Mode::S).await);
    tokio::select! {
        outcome = local.convert(Mode::X, Wait::Forever) => panic!("{outcome:?}"),
        () = wait_for_waiters(&warden, 1) => {}
    }
    wait_for_waiters(&warden, 0).await;
    remote.release().await.unwrap();
    assert_eq!(local.mode(), Mode::S);
    assert!(!is_free(&warden, "a").await);
    drop(spawn_wait(&warden, "a", Mode::S).await.unwrap());
    drop(local);
    wait_until_unlocked(&warden).await;
}

/// Counts the holders of each mode, and checks each new holder against them.
#[derive(Default)]
struct HolderCounts([AtomicUsize; 6]);

impl HolderCounts {
    fn add_holder(&self, mode: Mode) {
        for other in Mode::ALL.into_iter().filter(|&other| !are_compatible(other, mode)) {
            assert_eq!(
                self.0[other as usize - 1].load(Ordering::SeqCst),
                0,
                "{mode} beside {other}"
            );
        }
        self.0[mode as usize - 1].fetch_add(1, Ordering::SeqCst);
    }

    fn remove_holder(&self, mode: Mode) {
        self.0[mode as usize - 1].fetch_sub(1, Ordering::SeqCst);
    }
}

/// On PostgreSQL their sessions are ended at random meanwhile, so any call may fail.
async fn conflicting_holders_never_overlap(store: Scratch) {
    let (wardens, ledger) =
        ([open_store(store.db()).await, open_store(store.db()).await], HolderCounts::default());
    let competitor = async |seed| {
        let (mut random, mut grants) = (fastrand::Rng::with_seed(seed), 0);
        while grants < 20 {
            let mut mode = random.choice(Mode::ALL).unwrap();
            let lock =
                wardens[seed as usize % 2].lock("a").mode(mode).lease(Duration::from_secs(5));
            let Ok(Acquired::Granted(mut guard)) = lock.acquire(Wait::Forever).await else {
                continue;
            };
            grants += 1;
            ledger.add_holder(mode);
            if random.u8(..4) == 0
                && matches!(guard.convert(Mode::X, Wait::Forever).await, Ok(Converted::Done))
            {
                ledger.remove_holder(std::mem::replace(&mut mode, Mode::X));
                ledger.add_holder(mode);
            }
            if !guard.is_lost() {
                tokio::time::sleep(Duration::from_millis(random.u64(..4))).await;
            }
            ledger.remove_holder(mode);
            guard.release().await.unwrap();
        }
    };
    let inject_faults = async {
        let Some(database) = store.database() else { return std::future::pending().await };
        let client = connect_client(database.url()).await;
        let terminate_query = "select pg_terminate_backend(pid) from (select pid from batchwarden.lock_part order by random() limit 1) p";
        loop {
            tokio::time::sleep(Duration::from_millis(60)).await;
            query_last_row(&client, terminate_query).await;
        }
    };
    tokio::select! {
        _ = join_all((0..8).map(competitor)) => wait_until_unlocked(&wardens[0]).await,
        () = inject_faults => {}
    }
}
