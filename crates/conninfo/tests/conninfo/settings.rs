//! Where settings come from, and which source wins.

use batchwarden_conninfo::ConnInfo;
use batchwarden_testkit::{Cluster, Database, PgBouncer};

use crate::user::User;

const NAME: &str = "select current_setting('application_name')";

#[test]
fn urls_and_pairs_are_distinguished_from_paths() {
    for text in ["postgres://", "postgresql:///db", "host=db", " hots = db", "jdbc:postgresql://db"]
    {
        assert!(ConnInfo::is_postgres(text), "{text}");
    }
    for text in ["", "state.db", "postgres", "/var/postgres://x", "./host=db", "C:/state.db"] {
        assert!(!ConnInfo::is_postgres(text), "{text}");
    }
}

#[test]
fn display_output_round_trips() {
    let user = User::new().env("PGUSER", "me").env("PGHOST", "db");
    for (text, printed) in [
        ("postgres://", "postgres://me@db:5432/me"),
        ("postgresql://[::1]:1,b/x%20y", "postgres://me@[::1]:1,b:5432/x%20y"),
        ("postgres://a/b?host=c&user=d@e&", "postgres://d%40e@c:5432/b"),
        ("host = a,b port=7 dbname='it\\'s'", "postgres://me@a:7,b:7/it's"),
        ("host=/run/pg user=a:b", "postgres://a%3Ab@%2Frun%2Fpg:5432/a:b"),
    ] {
        assert_eq!(user.parse(text).unwrap().to_string(), printed);
        assert_eq!(user.parse(printed).unwrap().to_string(), printed);
    }
}

#[test]
fn defaults_are_the_system_user_and_the_default_socket() {
    let id = std::process::Command::new("id").arg("-un").output().unwrap();
    let name = String::from_utf8(id.stdout).unwrap().trim().to_owned();
    let default_socket = ["%2Fvar%2Frun%2Fpostgresql", "%2Ftmp"];
    let default_socket =
        default_socket.map(|directory| format!("postgres://{name}@{directory}:5432/{name}"));
    assert!(default_socket.contains(&User::new().parse("postgres://").unwrap().to_string()));
}

#[test]
fn sockets_and_names_are_reached_in_every_spelling() {
    let cluster = Cluster::start();
    let (directory, port) = (cluster.dir().display().to_string(), cluster.port());
    let user = User::new().env("PGUSER", "postgres").env("PGPORT", &port.to_string());
    let query = "select coalesce(host(inet_server_addr()), 'socket')";
    user.expect(&format!("host={directory}"), query, Ok("socket"));
    user.expect(&format!("postgres://{}", directory.replace('/', "%2F")), query, Ok("socket"));
    user.expect(&format!("postgres:///postgres?host={directory}"), query, Ok("socket"));
    // Only the system's resolver knows this short form, and it needs no network for it.
    user.expect("host=127.1", query, Ok("127.0.0.1"));
    user.env("PGHOST", &directory).expect("postgres://", query, Ok("socket"));
}

#[test]
fn the_string_overrides_the_service_which_overrides_the_environment() {
    let database = Database::new();
    let url = database.url();
    let user = User::new().env("PGAPPNAME", "variable");
    user.write_file(
        "etc/pg_service.conf",
        "[a]\napplication_name=no\n[b]\napplication_name=system\n",
    );
    let user_service =
        "# ops\r\n[a]\r\n\r\n  application_name=own \r\napplication_name=no\r\n[c]\r\n[d]\r\nx";
    let path = user.write_file("services", user_service);
    let user = user.env("PGSERVICEFILE", &path);
    user.expect(url, NAME, Ok("variable"));
    user.expect(&format!("{url}?service=a"), NAME, Ok("own"));
    user.expect(&format!("{url}?service=b"), NAME, Ok("system"));
    user.expect(&format!("{url}?service=c"), NAME, Ok("variable"));
    user.expect(&format!("{url}?service=d"), NAME, Err("services, line 8: expected name=value"));
    user.expect(&format!("{url}?service=e"), NAME, Err("\"e\" is not defined"));
    let user = user.env("PGSERVICE", "a");
    user.expect(url, NAME, Ok("own"));
    user.expect(&format!("{url}?application_name=string"), NAME, Ok("string"));
    user.write_file("services", "\u{feff}[a]\rapplication_name = marked");
    user.expect_from_library(url, NAME, Ok("marked"));
}

#[test]
fn options_and_variables_set_up_the_session() {
    let database = Database::new();
    let user = User::new()
        .env("PGOPTIONS", r"-c search_path=a,\ b")
        .env("PGTZ", "Asia/Tokyo")
        .env("PGDATESTYLE", "German");
    let query = "select concat_ws('|', current_setting('search_path'), to_timestamp(0))";
    user.expect(database.url(), query, Ok("a, b|01.01.1970 09:00:00 JST"));
}

#[test]
fn the_time_zone_passes_through_a_pooler() {
    let database = Database::new();
    let pooler = PgBouncer::session(&database, 2);
    let user = User::new().env("PGTZ", "Asia/Tokyo");
    user.expect(pooler.url(), "select current_setting('timezone')", Ok("Asia/Tokyo"));
}
