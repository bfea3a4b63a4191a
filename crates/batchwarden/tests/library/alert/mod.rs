//! Alerts: what monitors put in the outbox, and how couriers take it out.

mod notifications;
mod outbox;

use batchwarden::Warden;
use batchwarden::alert::{Interest, Receiver, Route};
use batchwarden_testkit::Scratch;

fn build_ops_receiver(route: Route) -> Receiver {
    Receiver { name: "ops".into(), interest: Interest::Alerts(route) }
}

/// Runs `job` once for each letter: S succeeds and F fails.
async fn run_with_results(warden: &Warden, job: &str, letters: &str) {
    for letter in letters.chars() {
        let work = async |_| if letter == 'S' { Ok(()) } else { Err("broken".into()) };
        assert_eq!(warden.job(job).run(work).await.is_ok(), letter == 'S');
    }
}

/// Empties the outbox, and returns its titles, oldest first.
async fn take_titles(warden: &Warden) -> Vec<String> {
    let messages = warden.undelivered().await.unwrap();
    warden.alerts().discard_undelivered().await.unwrap();
    messages.into_iter().rev().map(|message| message.title).collect()
}

/// Sets a column of every row to an instant long ago.
fn backdate_column(store: &Scratch, table: &str, column: &str) {
    let update = format!("update batchwarden.{table} set {column} = '2020-01-01 00:00:00.000000Z'");
    match store.database() {
        Some(database) => drop(database.sql(&update)),
        None => rusqlite::Connection::open(store.db())
            .unwrap()
            .execute_batch(&update.replacen('.', "_", 1))
            .unwrap(),
    }
}
