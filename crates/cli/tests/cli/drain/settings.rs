//! Keys and rows under session settings and encodings that change their text.

use batchwarden_testkit::{Database, Profile, Scratch};

use super::{RECORD, build_drain_args, count_ledger};
use crate::support::Shell;

/// Creates a store with the formats of [`Profile::Unusual`], and no statement timeout for the setup.
fn create_unusual_store() -> Scratch {
    let database = Database::with_profile(Profile::Unusual);
    database.admin_sql(&format!("alter role {} reset statement_timeout", database.name()));
    database.into()
}

#[test]
fn keys_of_any_type_survive_any_session_setting() {
    let store = create_unusual_store();
    store.sql(
        "create type shift as (starts timestamptz, hours float8);
         create domain weight as float4 not null;
         create table orders (
             id integer, status text default 'pending',
             a timestamptz, b date, c timestamp, d float8, e weight, f interval, g bytea, h money,
             i tstzrange, j text[], k shift, l text, m bit(3),
             primary key (a, b, c, d, e, f, g, h, i, j, k, l, m));
         create table ledger (id integer);
         insert into orders
         select id, 'pending', at, at, at, id / 7::float8, id / 3::float4, make_interval(days => -id, hours => 2),
                int4send(id * 92), id * 1234.56, tstzrange(at, null), array['NULL', null], row(at, 1.25)::shift,
                (array['hex:00', 'é', 'plain'])[id % 3 + 1], b'101'
         from generate_series(1, 10) id, lateral (select timestamptz '2027-03-01 12:00:00.123456Z' + make_interval(days => id)) t (at)",
    );
    let sql_work = |batch| vec!["--batch", batch, "--sql", RECORD];
    for work in [sql_work("1"), sql_work("4"), vec!["--", "true"]] {
        store.sql("update orders set status = 'pending'");
        store
            .run_cli(&build_drain_args(&work))
            .assert_exit_code(0)
            .assert_stderr_contains("10 done, 0 failed, 0 held");
    }
    assert_eq!(count_ledger(&store), "20|10");
}

#[test]
fn row_json_is_exact_and_the_users_sql_keeps_the_roles_settings() {
    let store = create_unusual_store();
    store.sql(
        "create table orders (id integer primary key, due date, ratio float8, data bytea, span daterange, note text);
         insert into orders values (1, '2027-04-03', 1.2345678912345, decode('00ff', 'hex'), '[2027-04-03,)')",
    );
    let condition = "due = '03/04/2027' and note is null";
    let args = ["drain", "orders", "--where", condition, "--set", "note = due::text", "--", "cat"];
    let row = store.run_cli(&args).assert_exit_code(0).parse_json();
    assert_eq!(row["ratio"], 1.2345678912345);
    assert_eq!(row["data"], r"\x00ff");
    assert_eq!(row["span"], "[2027-04-03,)");
    assert_eq!(store.sql("select note from orders"), "03/04/2027");
}

#[test]
fn a_row_with_no_utf8_form_is_drained_by_sql_and_fails_alone_for_a_command() {
    for (encoding, bytes) in [("SQL_ASCII", "e9"), ("WIN1252", "81"), ("EUC_JP", "f5a1")] {
        let store = Scratch::from(Database::with_profile(Profile::Encoding(encoding)));
        store.sql(&format!(
            "create table orders (name text primary key, id integer, status text default 'pending');
             create table ledger (id integer);
             insert into orders values ('a', 1), (convert_from(decode('{bytes}', 'hex'), '{encoding}'), 2), ('é', 3)"
        ));
        let ended =
            store.run_cli(&build_drain_args(&["--batch", "3", "--", "true"])).assert_exit_code(1);
        ended
            .assert_stderr_contains(&format!("row name=hex:{bytes} failed"))
            .assert_stderr_contains("UTF-8")
            .assert_stderr_contains("2 done, 1 failed");
        store
            .run_cli(&build_drain_args(&["--sql", RECORD]))
            .assert_exit_code(0)
            .assert_stderr_contains("1 done, 0 failed, 0 held");
        assert_eq!(store.sql("select id from ledger"), "2");
    }
}
