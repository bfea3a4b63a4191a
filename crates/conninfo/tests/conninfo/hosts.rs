//! Several hosts, and hosts that are down, silent or something else.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpListener;

use batchwarden_testkit::{Cluster, Database, Direction, Link};

use crate::user::User;

const ROLE: &str = "select case when pg_is_in_recovery() then 'standby' else 'primary' end";

fn format_hosts(clusters: &[&Cluster]) -> String {
    let hosts: Vec<_> =
        clusters.iter().map(|target| format!("127.0.0.1:{}", target.port())).collect();
    format!("postgres://postgres@{}/postgres", hosts.join(","))
}

#[test]
fn target_session_attrs_picks_among_hosts() {
    let (primary, user) = (Cluster::start(), User::new());
    let standby = primary.standby();
    let (both, reversed) =
        (format_hosts(&[&primary, &standby]), format_hosts(&[&standby, &primary]));
    let expect = |url: &str, requested: &str, expected| {
        user.expect(&format!("{url}?target_session_attrs={requested}"), ROLE, expected);
    };
    expect(&reversed, "any", Ok("standby"));
    expect(&reversed, "read-write", Ok("primary"));
    expect(&reversed, "primary", Ok("primary"));
    for requested in ["read-only", "standby", "prefer-standby"] {
        expect(&both, requested, Ok("standby"));
    }
    let read_only = "read-write&options=-cdefault_transaction_read_only%3Don";
    expect(&both, read_only, Err("the server is read-only"));

    user.expect_from_library(&reversed, ROLE, Ok("primary"));
    user.expect(&format_hosts(&[&standby]), ROLE, Ok("standby"));

    let balanced = format!("{both}?target_session_attrs=any&load_balance_hosts=random");
    let mut observed_roles = BTreeSet::new();
    let saw_both = (0..64).any(|_| {
        observed_roles.insert(user.query_with_library(&balanced, ROLE).unwrap())
            && observed_roles.len() == 2
    });
    assert!(saw_both);

    primary.stop();
    expect(&both, "any", Ok("standby"));
    expect(&both, "read-write", Err("the server is a standby"));
    expect(&both, "read-write", Err("connection refused"));
    standby.promote();
    expect(&both, "read-write", Ok("primary"));
    expect(&both, "prefer-standby", Ok("primary"));
}

#[test]
fn a_refused_login_ends_the_search() {
    let strict = Cluster::builder().hba("host all batch all reject").start();
    let open = Cluster::start();
    open.admin_sql("create user batch");
    let user = User::new();
    user.expect(&format!("{}?user=batch", format_hosts(&[&open, &strict])), ROLE, Ok("primary"));
    user.expect(&format!("{}?user=batch", format_hosts(&[&strict, &open])), ROLE, Err("rejects"));
}

#[test]
fn an_unresponsive_host_is_skipped_after_connect_timeout() {
    let database = Database::new();
    let link = Link::to(database.port());
    link.silence(Direction::Both);
    let user = User::new().env("PGCONNECT_TIMEOUT", "1").env("PGSSLMODE", "disable");
    let error = user.query_with_library(&database.url_via(&[link.port()]), ROLE).unwrap_err();
    assert!(error.to_string().contains("no answer within 1s") && !error.is_bad_settings());
    let user = user.env("PGCONNECT_TIMEOUT", "4");
    user.expect_from_library(
        &database.url_via(&[link.port(), database.port()]),
        ROLE,
        Ok("primary"),
    );
}

#[test]
fn an_incompatible_server_is_named() {
    for (mode, answer, fragment) in [
        ("prefer", &b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], "not PostgreSQL's"),
        ("disable", b"HTTP/1.1 400 Bad Request\r\n\r\n", "not PostgreSQL's"),
        ("disable", b"R\0\0\0\x08\0\0\0\x07", "GSSAPI, which is not supported"),
    ] {
        let url = format!("{}?sslmode={mode}", start_mock_server(vec![answer.to_vec()]));
        User::new().expect_from_library(&url, ROLE, Err(fragment));
    }
}

#[test]
fn a_server_that_does_not_report_its_role_is_queried() {
    let login = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I".to_vec();
    let one_column = [&b"T\0\0\0\x1a\0\x01x\0"[..], &[0; 18]].concat();
    let row = b"D\0\0\0\x0c\0\x01\0\0\0\x02onZ\0\0\0\x05I".to_vec();
    let url = start_mock_server(vec![login, [one_column, row].concat()]);
    let url = format!("{url}?sslmode=disable&target_session_attrs=primary");
    User::new().expect_from_library(&url, ROLE, Err("the server is a standby"));
}

/// The URL of a server that gives one client these answers, each to one message.
fn start_mock_server(answers: Vec<Vec<u8>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        for answer in answers {
            assert_ne!(client.read(&mut [0; 1024]).unwrap(), 0);
            client.write_all(&answer).unwrap();
        }
        client.read_to_end(&mut Vec::new()).ok();
    });
    url
}
