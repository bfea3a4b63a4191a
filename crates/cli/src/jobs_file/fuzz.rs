//! Seeded mutations of a valid jobs file, crontab and Oracle script, none of which may cause a panic.

use std::panic::{RefUnwindSafe, catch_unwind};

use fastrand::Rng;

use super::{JobsFile, Sources};
use crate::crontab::{self, Account, Accounts, Cron, ImportOptions, UserColumn};
use crate::oracle_import;

const CASE_COUNT: u64 = 2_000;
/// The fragments that mutations insert, separated by `|`.
const FRAGMENTS: &str = "\n|\r|\t| |\"|'|\"\"\"|\\|%|#|=|[|]|{|}|,|.|*|/|-|@|;|$|&&|0|-1|4294967296|\
                      99999999999999999999|1e400|9999-12-31|é|日|🦀|\u{301}|\u{feff}|\0";

fn mutate_text(sample: &str, rng: &mut Rng) -> String {
    let fragments: Vec<_> = FRAGMENTS.split('|').collect();
    let mut text = sample.to_owned();
    for _ in 0..rng.usize(1..=4) {
        let [from, source] = [(); 2].map(|()| {
            let start = text.floor_char_boundary(rng.usize(..=text.len()));
            let max_length = if rng.bool() { 2 } else { 24 };
            start..text.floor_char_boundary(start + rng.usize(..max_length))
        });
        let replacement = match rng.u8(..4) {
            0 => String::new(),
            1 => text[source].to_owned(),
            2 => fragments[rng.usize(..fragments.len())].repeat(rng.usize(1..300)),
            _ => fragments[rng.usize(..fragments.len())].to_owned(),
        };
        text.replace_range(from, &replacement);
    }
    text
}

/// Some mutations must be accepted and some rejected, or parser coverage is too low.
fn fuzz_parser(sample: &str, accepts: impl Fn(&str, &mut Rng) -> bool + RefUnwindSafe) {
    let accepted = (0..CASE_COUNT).filter(|&seed| {
        let text = mutate_text(sample, &mut Rng::with_seed(seed));
        catch_unwind(|| accepts(&text, &mut Rng::with_seed(!seed)))
            .unwrap_or_else(|_| panic!("seed {seed}: {text:?}"))
    });
    let accepted = accepted.count() as u64;
    assert!((1..CASE_COUNT).contains(&accepted), "{accepted} were accepted");
}

fn is_valid(text: &str) -> bool {
    let mut sources = Sources::default();
    sources.add_text("/jobs.toml".into(), text.to_owned(), None).unwrap();
    JobsFile::parse(&sources).map_err(|diagnostic| diagnostic.into_error(&sources)).is_ok()
}

#[test]
fn no_jobs_file_causes_a_panic() {
    fuzz_parser(include_str!("../../tests/cli/schedule/every_setting.toml"), |text, _| {
        is_valid(text)
    });
}

#[test]
fn no_crontab_causes_a_panic() {
    fuzz_parser(include_str!("../../tests/cli/crontab/sample.crontab"), |text, rng| {
        let columns = [UserColumn::Present, UserColumn::Absent, UserColumn::Unknown];
        let options = ImportOptions {
            owner: Account { name: "cd".to_owned(), home: "/".to_owned() },
            is_owner_explicit: rng.bool(),
            user_column: columns[rng.usize(..3)],
            cron: [None, Some(Cron::Debian), Some(Cron::Cronie), Some(Cron::Busybox)]
                [rng.usize(..4)],
            accounts: Accounts::read_from_host(),
            is_shared: rng.bool(),
        };
        let imported = crontab::import(text, &options);
        is_valid(&imported.render_jobs_file(&options.owner))
            && imported.diagnostics.iter().all(|diagnostic| !diagnostic.is_error)
    });
}

#[test]
fn no_oracle_script_causes_a_panic_or_ends_a_quoted_block() {
    fuzz_parser(include_str!("../../tests/cli/oracle_import/export.sql"), |text, _| {
        oracle_import::import(text.as_bytes(), jiff::Timestamp::UNIX_EPOCH).is_ok_and(|imported| {
            let sql = imported.sql.unwrap_or_default();
            // Only the header, the line numbers and the final commit are outside dollar quotes.
            for text in sql.split("$import$").step_by(2).skip(1) {
                let text = text.replace(|c: char| c.is_ascii_digit(), "");
                assert!([";\n\n-- line \ndo ", ";\n\ncommit;"].contains(&text.as_str()), "{text}");
            }
            imported.diagnostics.iter().all(|diagnostic| !diagnostic.is_error)
        })
    });
}
