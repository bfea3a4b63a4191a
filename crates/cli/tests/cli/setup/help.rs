//! Help, manual pages and completions.

use batchwarden_testkit::Scratch;

use crate::support::Shell;

/// Returns the topic and the name of each command in the top-level `help`.
fn list_commands(help: &str) -> Vec<(&str, &str)> {
    let sections = help.split("\n\n").skip(2).map(|section| section.split_once(":\n").unwrap());
    sections
        .take_while(|(heading, _)| *heading != "Options")
        .flat_map(|(heading, list)| {
            list.lines().map(move |line| (heading, line[2..].split(' ').next().unwrap()))
        })
        .filter(|(_, name)| !name.is_empty())
        .collect()
}

#[test]
fn help_lists_each_command_once_under_its_topic() {
    let store = Scratch::sqlite();
    let help = store.run_cli(&["--help"]).assert_exit_code(0).assert_stdout_contains("--db").stdout;
    let commands = list_commands(&help);
    for expected in [("Running jobs", "run"), ("Scheduling", "serve"), ("Queues", "requeue")] {
        assert!(commands.contains(&expected), "{expected:?} in {help}");
    }
    assert!(help.lines().all(|line| line.chars().count() <= 100), "{help}");
    assert_eq!(store.run_cli(&["help"]).assert_exit_code(0).stdout, help);
    assert_eq!(store.run_cli(&["-h"]).assert_exit_code(0).stdout, help);

    // The completions are generated from the parser, without the topics.
    let completions = store.run_cli(&["completions", "elvish"]).assert_exit_code(0).stdout;
    let mut expected: Vec<_> = completions
        .lines()
        .filter_map(|line| line.trim().strip_prefix("&'batchwarden;")?.strip_suffix("'= {"))
        .filter(|name| !name.contains(';') && !["help", "ack"].contains(name))
        .collect();
    let mut names: Vec<_> = commands.iter().map(|(_, name)| *name).collect();
    expected.sort_unstable();
    names.sort_unstable();
    assert_eq!(names, expected);
}

#[test]
fn an_unknown_command_suggests_its_synonym_or_the_nearest_spelling() {
    let store = Scratch::sqlite();
    for (name, expected) in [
        ("history", "runs"),
        ("History", "runs"),
        ("tail", "logs"),
        ("inspect", "show"),
        ("validate", "serve --check"),
        ("kill", "stop"),
        ("stauts", "status"),
    ] {
        store
            .run_cli(&[name, "backup"])
            .assert_exit_code(2)
            .assert_stderr_contains(&format!("unrecognized subcommand '{name}'"))
            .assert_stderr_contains(&format!("'{expected}'"));
    }
    for arguments in [&["zzz"][..], &["import", "history"]] {
        let stderr = store.run_cli(arguments).assert_exit_code(2).stderr;
        assert!(!stderr.contains("tip:"), "{stderr}");
    }
}

#[test]
fn every_command_has_an_example_a_manual_page_and_completions() {
    let store = Scratch::sqlite();
    store.run_cli(&["man", "pages"]).assert_exit_code(0);
    let completions = store
        .run_cli(&["completions", "bash"])
        .assert_exit_code(0)
        .assert_stdout_contains("--kill-after")
        .stdout;
    let help = store.run_cli(&["--help"]).assert_exit_code(0).stdout;
    let names: Vec<_> = list_commands(&help).into_iter().map(|(_, name)| name).collect();
    assert!(names.len() > 20, "{help}");
    for name in names {
        let command_help = store
            .run_cli(&[name, "--help"])
            .assert_exit_code(0)
            .assert_stdout_contains("Example")
            .stdout;
        assert!(
            command_help.split_whitespace().take(5).all(|word| help.contains(word)),
            "{command_help}"
        );
        assert!(store.read(&format!("pages/batchwarden-{name}.1")).contains("Example"), "{name}");
        assert!(completions.contains(name), "{name}");
    }
    assert!(store.read("pages/batchwarden-run.1").contains(r"\-\-kill\-after"));
}
