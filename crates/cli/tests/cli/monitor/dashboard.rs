//! The dashboard of `serve`, and `demo`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use batchwarden_testkit::{Cluster, Scratch, wait_for, wait_until};
use rustix::process::Signal;

use crate::support::{Process, Shell, build_isolated_command};

const TOKEN: &str = "0123456789abcdef0123";

/// The address in the printed link, and the token if the link has one.
fn wait_for_link(printed: impl Fn() -> String) -> (String, Option<String>) {
    wait_for("the link", || {
        let printed = printed();
        let (address, rest) =
            printed.split_once("http://")?.1.split_once('\n')?.0.split_once('/')?;
        Some((address.to_owned(), rest.strip_prefix("?token=").map(str::to_owned)))
    })
}

/// The whole reply.
fn send_get(address: &str, host: &str, path: &str, token: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n\r\n")
        .unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

fn get_status(address: &str, host: &str, token: &str) -> u16 {
    send_get(address, host, "/metrics", token).split(' ').nth(1).unwrap().parse().unwrap()
}

/// Reads the token from the file that `serve` names in its log, and checks the file's mode.
fn read_token_file(serve: &Process) -> String {
    let path = wait_for("the token file", || {
        Some(serve.stderr().split_once("token is in ")?.1.split_once('\n')?.0.to_owned())
    });
    assert_eq!(Path::new(&path).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    std::fs::read_to_string(path).unwrap().trim().to_owned()
}

#[test]
fn each_serve_gets_a_port_on_loopback_and_a_token_that_it_never_logs() {
    let store = Scratch::sqlite();
    // The second has no writable home.
    let mut without_home = store.build_command(&["serve"]);
    without_home.env("HOME", "/dev/null").env("TMPDIR", store.dir());
    let serves = [store.spawn(&["serve"]), Process::start(&mut without_home)];
    let [address, other_address] =
        serves.each_ref().map(|serve| wait_for_link(|| serve.stderr()).0);
    let [token, other_token] = serves.each_ref().map(read_token_file);
    assert!(address.starts_with("127.0.0.1:") && address != other_address, "{address}");
    assert_eq!(get_status(&address, &address, &token), 200);
    assert_eq!(get_status(&address, &address, &other_token), 401);
    assert_eq!(get_status(&other_address, &other_address, &other_token), 200);
    let [serve, _] = serves;
    serve.signal(Signal::TERM);
    assert!(!serve.wait().assert_exit_code(0).stderr.contains(&token));
}

#[test]
fn at_a_terminal_the_link_has_the_token() {
    let store = Scratch::sqlite();
    let mut script = build_isolated_command("script", store.dir());
    script
        .args(["-qec", "exec batchwarden serve --listen 0", "/dev/null"])
        .env("BATCHWARDEN_DB", store.db());
    let serve = Process::start(script.stdin(std::process::Stdio::piped()));
    let (address, token) = wait_for_link(|| serve.stdout());
    assert_eq!(get_status(&address, &address, token.unwrap().trim()), 200);
    serve.signal(Signal::TERM);
    assert!(!serve.wait().stdout.contains("token is in"));
}

#[test]
fn healthz_answers_503_whenever_the_store_is_down() {
    let (cluster, store) = (Cluster::start(), Scratch::sqlite());
    let database = cluster.database();
    cluster.stop();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let serve = store.spawn(&["--db", database.url(), "serve", "--listen", &address]);
    let is_answering =
        |code: &str| send_get(&address, &address, "/healthz", "").split(' ').nth(1) == Some(code);
    wait_until("serve to wait", || serve.stderr().contains("waiting for the store"));
    assert!(is_answering("503"));
    cluster.start_again();
    wait_until("serve to start", || serve.stderr().contains("token is in"));
    wait_until("200", || is_answering("200"));
    cluster.stop();
    assert!(is_answering("503"));
    cluster.start_again();
    wait_until("200 again", || is_answering("200"));
}

#[test]
fn a_given_token_is_neither_printed_nor_handed_to_jobs() {
    let store = Scratch::sqlite();
    store.write("token", format!("\u{feff}from-the-file-{TOKEN}\r\n"));
    store.write(
        "jobs.toml",
        "[job.spy]\nschedule = 'every 1s'\ncommand = 'env > seen; mv seen env'",
    );
    let from_file = format!("from-the-file-{TOKEN}");
    for (flags, token) in [(&[][..], TOKEN), (&["--token-file", "token"][..], from_file.as_str())] {
        let args =
            [&["serve", "jobs.toml", "--listen", "0", "--allow-host", "jobs.example"], flags]
                .concat();
        let serve = Process::start(store.build_command(&args).env("BATCHWARDEN_TOKEN", TOKEN));
        let (address, _) = wait_for_link(|| serve.stderr());
        assert_eq!(get_status(&address, "jobs.example:443", token), 200);
        assert_eq!(get_status(&address, "other.example", token), 403);
        store.wait_for_file("env");
        serve.signal(Signal::TERM);
        assert!(!serve.wait().assert_exit_code(0).stderr.contains(TOKEN));
        assert!(!store.read("env").contains(TOKEN));
    }
}

#[test]
fn bad_dashboard_flags_are_refused_before_the_store_is_opened() {
    let store = Scratch::sqlite();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    store.write("token", "too-short");
    for (flags, words) in [
        (["--listen", &taken.local_addr().unwrap().to_string()], "already in use"),
        (["--listen", "127.0.0.1:99999"], "such as 127.0.0.1:8642"),
        (["--token-file", "token"], "invalid token in token: a token has 16 to 512"),
        (["--token-file", "missing"], "cannot read the token in missing"),
        (["--allow-host", "https://jobs.example"], "no scheme or port"),
    ] {
        store
            .run_cli(&["serve", flags[0], flags[1]])
            .assert_exit_code(2)
            .assert_stderr_contains(words);
    }
    assert!(!Path::new(store.db()).exists());

    let serve = store.spawn(&["serve", "--listen", "off"]);
    wait_until("serve to start", || serve.stderr().contains("serving on"));
    assert!(!serve.stderr().contains("http://"));
}

#[test]
fn the_demo_succeeds_fails_stalls_and_waits_and_leaves_nothing() {
    let store = Scratch::sqlite();
    let mut command = store.build_command(&["demo", "--listen", "0"]);
    let demo = Process::start(command.env("TMPDIR", store.dir()));
    let (address, token) = wait_for_link(|| demo.stdout());
    let token = token.unwrap();
    for (path, words) in [
        ("/locks", "Blocked by"),
        ("/runs?job=fetch-rates", "Succeeded"),
        ("/runs?job=billing", "7,200 of 12,000 rows"),
        ("/runs?job=send-invoices", "Skipped"),
        ("/queue?name=mail", "not an e-mail address"),
        ("/", "Stalled"),
    ] {
        wait_until(words, || send_get(&address, &address, path, &token).contains(words));
    }
    demo.signal(Signal::INT);
    demo.wait().assert_exit_code(0);
    assert_eq!(store.dir().read_dir().unwrap().count(), 0, "neither its store nor ours is there");
}
