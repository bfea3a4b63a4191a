//! Random requests, conversions, releases, commits, rollbacks, savepoints and disconnects, checked
//! against a plain model of the rules.

use std::collections::HashMap;

use batchwarden::lock::{Converted, Savepoint, Scope};
use batchwarden_testkit::{Scratch, on_both_stores};

use super::*;

on_both_stores!(async: random_calls_match_the_model);

const SEEDS: [u64; 2] = [1, 2];
const STEPS: usize = 1200;
const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug)]
enum Step {
    Request(&'static str, Mode, bool),
    Convert(&'static str, Mode),
    Release(&'static str),
    Commit,
    Rollback,
    Savepoint,
    RollbackToSavepoint,
    Disconnect,
}

#[derive(Clone, Copy)]
struct Held {
    mode: Mode,
    /// For a lock that ends at commit: how many savepoints were open when it was taken.
    depth: Option<usize>,
    /// Whether it has been converted to a mode that is not stronger.
    is_downgraded: bool,
}

#[derive(Default)]
struct Model {
    held: HashMap<&'static str, Held>,
    savepoints: usize,
}

/// Oracle's result for a step.
fn predict_result(models: &mut [Model], session_index: usize, step: Step) -> u8 {
    let is_blocked = |name, mode| {
        let others = models.iter().enumerate().filter(|(i, _)| *i != session_index);
        others
            .flat_map(|(_, other)| other.held.get(name))
            .any(|held| !are_compatible(held.mode, mode))
    };
    let holds = |name| models[session_index].held.contains_key(name);
    match step {
        Step::Request(name, ..) if holds(name) => return 4,
        Step::Convert(name, _) | Step::Release(name) if !holds(name) => return 4,
        Step::Request(name, mode, _) | Step::Convert(name, mode) if is_blocked(name, mode) => {
            return 1;
        }
        _ => {}
    }
    let Model { held, savepoints } = &mut models[session_index];
    match step {
        Step::Request(name, mode, until_commit) => {
            held.insert(
                name,
                Held { mode, depth: until_commit.then_some(*savepoints), is_downgraded: false },
            );
        }
        Step::Convert(name, mode) => {
            let held = held.get_mut(name).unwrap();
            held.is_downgraded |= is_downgrade(held.mode, mode);
            held.mode = mode;
        }
        Step::Release(name) => drop(held.remove(name)),
        Step::Savepoint => *savepoints += 1,
        Step::RollbackToSavepoint => held.retain(|_, held| held.depth < Some(*savepoints)),
        Step::Commit | Step::Rollback | Step::Disconnect => {
            held.retain(|_, held| held.depth.is_none() && !matches!(step, Step::Disconnect));
            *savepoints = 0;
        }
    }
    0
}

fn is_downgrade(from: Mode, to: Mode) -> bool {
    Mode::ALL.into_iter().any(|other| are_compatible(other, to) && !are_compatible(other, from))
}

/// Excludes only the documented difference: downgrading a lock a second time, inside a
/// savepoint that was set after the lock was acquired.
fn choose_step(random: &mut fastrand::Rng, model: &Model, has_transactions: bool) -> Step {
    let (name, mode) = (random.choice(NAMES).unwrap(), random.choice(Mode::ALL).unwrap());
    let is_second_downgrade = |held: &Held| {
        held.is_downgraded
            && is_downgrade(held.mode, mode)
            && held.depth.is_some_and(|depth| depth < model.savepoints)
    };
    match random.u8(..100) {
        0 => Step::Disconnect,
        1..=4 if has_transactions => Step::Commit,
        5..=8 if has_transactions => Step::Rollback,
        9..=15 if has_transactions => Step::Savepoint,
        16..=23 if model.savepoints > 0 => Step::RollbackToSavepoint,
        24..=50 if !model.held.get(name).is_some_and(is_second_downgrade) => {
            Step::Convert(name, mode)
        }
        51..=68 => Step::Release(name),
        _ => Step::Request(name, mode, has_transactions && random.bool()),
    }
}

/// A lock owner that uses the library: guards for the session's locks and, on SQLite, a scope.
struct Library<'a> {
    warden: Warden,
    guards: HashMap<&'static str, Guard>,
    connection: Option<&'a rusqlite::Connection>,
    transaction: Option<Scope<rusqlite::Transaction<'a>>>,
    savepoint: Option<Savepoint>,
}

impl Library<'_> {
    async fn take(&mut self, step: Step) -> u8 {
        if self.transaction.is_none() {
            self.transaction =
                self.connection.map(|it| self.warden.scope(it.unchecked_transaction().unwrap()));
        }
        let scope = self.transaction.as_mut();
        let converted = |outcome: batchwarden::Result<_>| {
            outcome.map_or(4, |it| u8::from(it != Converted::Done))
        };
        match step {
            Step::Request(name, mode, true) => {
                let outcome = scope.unwrap().lock(name, mode, Wait::No).await;
                return outcome.map_or(4, |outcome| u8::from(outcome.granted().is_none()));
            }
            Step::Request(name, mode, false) => {
                match self.warden.lock(name).mode(mode).try_acquire().await.unwrap() {
                    Some(guard) => drop(self.guards.insert(name, guard)),
                    None => return 1,
                }
            }
            Step::Convert(name, mode) => {
                return match (self.guards.get_mut(name), scope) {
                    (Some(guard), _) => converted(guard.convert(mode, Wait::No).await),
                    (None, Some(scope)) => converted(scope.convert(name, mode, Wait::No).await),
                    (None, None) => 4,
                };
            }
            Step::Release(name) => match (self.guards.remove(name), scope) {
                (Some(guard), _) => guard.release().await.unwrap(),
                (None, Some(scope)) => {
                    return if scope.unlock(name).await.unwrap() { 0 } else { 4 };
                }
                (None, None) => return 4,
            },
            Step::Commit => self.transaction.take().unwrap().commit().await.unwrap(),
            Step::Rollback => self.transaction = None,
            Step::Savepoint => self.savepoint = Some(scope.unwrap().savepoint().unwrap()),
            Step::RollbackToSavepoint => {
                scope.unwrap().rollback_to(self.savepoint.as_ref().unwrap()).unwrap()
            }
            Step::Disconnect => (self.transaction, self.guards) = (None, HashMap::new()),
        }
        0
    }
}

async fn take_in_sql(
    client: &mut Client,
    db: &str,
    handles: &HashMap<&str, String>,
    step: Step,
) -> u8 {
    let script = match step {
        Step::Request(name, mode, until_commit) => {
            format!(
                "select dbms_lock.request('{}', {}, 0, {until_commit})",
                handles[name], mode as u8
            )
        }
        Step::Convert(name, mode) => {
            format!("select dbms_lock.convert('{}', {}, 0)", handles[name], mode as u8)
        }
        Step::Release(name) => format!("select dbms_lock.release('{}')", handles[name]),
        Step::Commit => "commit; begin; select 0".into(),
        Step::Rollback => "rollback; begin; select 0".into(),
        Step::Savepoint => "savepoint s; select 0".into(),
        Step::RollbackToSavepoint => "rollback to s; select 0".into(),
        Step::Disconnect => {
            *client = connect_client(db).await;
            "begin; select 0".into()
        }
    };
    query_last_row(client, &script).await.parse().unwrap()
}

async fn listing_matches(warden: &Warden, models: &[Model]) -> bool {
    let mut listed: Vec<_> = warden
        .admin()
        .list_locks()
        .await
        .unwrap()
        .into_iter()
        .map(|it| (it.name, it.mode as u8))
        .collect();
    let held = models.iter().flat_map(|model| &model.held);
    let mut expected: Vec<_> =
        held.map(|(name, held)| (name.to_string(), held.mode as u8)).collect();
    listed.sort();
    expected.sort();
    listed == expected
}

/// On PostgreSQL two owners use guards and three use SQL. On SQLite all five use the library.
async fn random_calls_match_the_model(store: Scratch) {
    let warden = open_store(store.db()).await;
    let (mut handles, mut sessions) = (HashMap::new(), Vec::new());
    if let Some(database) = store.database() {
        open_oracle_store(database).await;
        for name in NAMES {
            handles.insert(
                name,
                database.sql(&format!("call dbms_lock.allocate_unique('{name}', null)")),
            );
            sessions.push(connect_client(store.db()).await);
            query_last_row(&sessions[sessions.len() - 1], "begin").await;
        }
    }
    let connect =
        || (!store.is_postgres()).then(|| rusqlite::Connection::open(store.db()).unwrap());
    let connections: Vec<_> = (sessions.len()..5).map(|_| connect()).collect();
    let mut libraries: Vec<_> = (connections.iter().map(Option::as_ref))
        .map(|connection| Library {
            warden: warden.clone(),
            guards: HashMap::new(),
            connection,
            transaction: None,
            savepoint: None,
        })
        .collect();
    let mut models: [Model; 5] = Default::default();
    let mut result_counts = [0; 5];

    for (seed, mut random) in SEEDS.map(|seed| (seed, fastrand::Rng::with_seed(seed))) {
        for number in 0..STEPS {
            let session_index = random.usize(..5);
            let library = session_index.checked_sub(sessions.len()).map(|i| &mut libraries[i]);
            let step = choose_step(
                &mut random,
                &models[session_index],
                library.as_ref().is_none_or(|it| it.connection.is_some()),
            );
            let expected = predict_result(&mut models, session_index, step);
            let result = match library {
                // A guard is a separate owner, so it cannot request a lock twice.
                Some(_) if expected == 4 && matches!(step, Step::Request(..)) => continue,
                Some(library) => library.take(step).await,
                None => take_in_sql(&mut sessions[session_index], store.db(), &handles, step).await,
            };
            let context = format!("seed {seed}, step {number}: party {session_index} did {step:?}");
            assert_eq!(result, expected, "{context}");
            result_counts[usize::from(result)] += 1;
            if matches!(step, Step::Disconnect) {
                wait_until_async(&context, async || listing_matches(&warden, &models).await).await;
            } else if matches!(step, Step::RollbackToSavepoint) || number % 10 == 0 {
                assert!(
                    listing_matches(&warden, &models).await,
                    "{context}: {:#?}",
                    warden.admin().list_locks().await
                );
            }
        }
    }
    assert!([0, 1, 4].iter().all(|&result| result_counts[result] > 100), "{result_counts:?}");
}
