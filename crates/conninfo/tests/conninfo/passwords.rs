//! Passwords from each source, and the ways a server asks for them.

use batchwarden_testkit::Cluster;
use tokio_postgres::error::SqlState;

use crate::user::{User, chmod};

const PASSWORD: &str = r"a:b\c@/?#%";
const IN_URL: &str = "a%3Ab%5Cc%40%2F%3F%23%25";
const IN_PASSFILE: &str = r"a\:b\\c@/?#%";
const CURRENT_USER_SQL: &str = "select current_user";

fn start_cluster() -> Cluster {
    let hba = "local all scram scram-sha-256
               host all scram all scram-sha-256
               host all hashed all md5
               host all clear all password";
    let cluster = Cluster::builder().hba(hba).start();
    cluster.admin_sql(&format!(
        "create user scram password '{PASSWORD}'; create user clear password '{PASSWORD}';
         set password_encryption = md5; create user hashed password '{PASSWORD}'"
    ));
    cluster
}

fn build_url(login: &str, cluster: &Cluster) -> String {
    format!("postgres://{login}@127.0.0.1:{}/postgres", cluster.port())
}

#[test]
fn a_password_with_special_characters_works_from_every_source_and_is_never_shown() {
    let cluster = start_cluster();
    let (bare, port) = (build_url("scram", &cluster), cluster.port());
    let pairs = format!("host=127.0.0.1 port={port} user=scram dbname=postgres");
    let service = format!("[ops]\npassword={PASSWORD}\n");
    for (user, text) in [
        (User::new(), build_url(&format!("scram:{IN_URL}"), &cluster)),
        (User::new(), format!("{bare}?password={IN_URL}")),
        (User::new(), format!(r"{pairs} password='a:b\\c@/?#%'")),
        (User::new().env("PGPASSWORD", PASSWORD), bare.clone()),
        (User::new().with_dotfile(".pgpass", format!("*:*:*:*:{IN_PASSFILE}")), bare.clone()),
        (User::new().with_dotfile(".pg_service.conf", service), format!("{bare}?service=ops")),
    ] {
        user.expect(&text, CURRENT_USER_SQL, Ok("scram"));
        let info = user.parse(&text).unwrap();
        assert_eq!(format!("{info} {info:?}"), format!("{bare} ConnInfo({bare})"));
    }
}

#[test]
fn a_wrong_password_is_the_servers_error() {
    let cluster = start_cluster();
    let error = User::new()
        .query_with_library(&build_url("scram:hunter2", &cluster), CURRENT_USER_SQL)
        .unwrap_err();
    assert_eq!(error.db_error().unwrap().code(), &SqlState::INVALID_PASSWORD);
    assert!(!error.is_bad_settings());
    assert!(!format!("{error} {error:?}").contains("hunter2"));
}

#[test]
fn the_first_matching_password_file_line_is_used() {
    let (cluster, user) = (start_cluster(), User::new());
    let (port, path) = (cluster.port(), user.write_file("pass", ""));
    let (user, text) = (user.env("PGPASSFILE", &path), build_url("scram", &cluster));
    let (yes, wrong, none) = (Ok("scram"), Err("authentication failed"), Err("has no line for"));
    for (lines, expected) in [
        (format!("127.0.0.1:{port}:postgres:scram:{IN_PASSFILE}:a comment"), yes),
        (format!("#*:*:*:*:no\r\n\r\nshort:line\r\n*:*:*:scram:{IN_PASSFILE}\r\n"), yes),
        (format!("db:*:*:*:no\n*:1:*:*:no\n*:*:x:*:no\n*:*:*:x:no\n*:*:*:*:{IN_PASSFILE}"), yes),
        (format!("*:*:*:*:no\n*:*:*:scram:{IN_PASSFILE}"), wrong),
        (format!("*:*:*:*:{IN_PASSFILE} "), wrong),
        (format!("localhost:*:*:*:{IN_PASSFILE}\n127.*:*:*:*:{IN_PASSFILE}"), none),
    ] {
        user.write_file("pass", lines);
        user.expect(&text, CURRENT_USER_SQL, expected);
    }

    let socket = format!("host={} port={port} user=scram dbname=postgres", cluster.dir().display());
    user.write_file(
        "pass",
        format!("127.0.0.1:*:*:*:no\n{}:*:*:*:{IN_PASSFILE}", cluster.dir().display()),
    );
    user.expect(&socket, CURRENT_USER_SQL, yes);

    user.write_file("pass", format!("\u{feff}*:*:*:*:{IN_PASSFILE}"));
    user.expect_from_library(&text, CURRENT_USER_SQL, yes);
    chmod(&path, 0o640);
    user.expect(&text, CURRENT_USER_SQL, Err("chmod 600"));
}

#[test]
fn require_auth_limits_the_servers_choice_of_method() {
    let cluster = start_cluster();
    let user = User::new().env("PGPASSWORD", PASSWORD).since_psql(16);
    let methods = [
        ("scram", "scram-sha-256"),
        ("hashed", "md5"),
        ("clear", "password"),
        ("postgres", "none"),
    ];
    for (role, method) in methods {
        let text = build_url(role, &cluster);
        user.expect(&format!("{text}?require_auth=gss,{method}"), CURRENT_USER_SQL, Ok(role));
        user.expect(
            &format!("{text}?require_auth=!{method}"),
            CURRENT_USER_SQL,
            Err("does not allow"),
        );
    }
}
