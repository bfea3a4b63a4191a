//! A short seeded round on each store. It tests the `batchwarden` that `cargo test --workspace` builds.

use std::process::{Command, Stdio};

fn run_short_round(store: &str) {
    let round = Command::new(env!("CARGO_BIN_EXE_batchwarden-faults"))
        .args(["round", "--store", store, "--faults", "60", "--seed", "1"])
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&round.stdout);
    assert!(round.status.success(), "{report}");
    // Guardians are found by name, and a round that found none would pass vacuously.
    assert!(report.lines().any(|line| line.contains("of a guardian")), "{report}");
    assert!(report.contains("jobs checked"), "{report}");
}

#[test]
fn guarantees_hold_under_faults_on_postgres() {
    run_short_round("postgres");
}

#[test]
fn guarantees_hold_under_faults_on_sqlite() {
    run_short_round("sqlite");
}
