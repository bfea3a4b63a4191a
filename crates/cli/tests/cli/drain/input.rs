//! What is refused before any row is touched, and data that must stay data.

use batchwarden_testkit::{Scratch, on_both_stores};

use super::{RECORD, build_drain_args, count_ledger, create_orders, list_ids};
use crate::support::Shell;

on_both_stores!(bad_input_is_refused_before_any_row_is_touched, a_rows_text_stays_text);

fn bad_input_is_refused_before_any_row_is_touched(store: Scratch) {
    create_orders(&store, 3);
    store.sql("create view recent as select * from orders");
    for (option, bad, words) in [
        ("drain", "ordres", "did you mean orders?"),
        ("drain", "orders; drop table ledger", "there is no table"),
        ("drain", "recent", "not an ordinary table"),
        ("--where", "stauts = 'pending'", "cannot use --where"),
        ("--where", r#""stauts" <> 'done'"#, "stauts"),
        ("--where", "", "cannot use --where"),
        ("--where", "true); delete from orders; select (1", "cannot use --where"),
        ("--where", "status = $1", "--where has a parameter"),
        ("--set", "stauts = 'done'", "cannot use --set"),
        ("--set", "status = 'done' where true --", "cannot use --set"),
        ("--on-fail", "nope = 1", "cannot use --on-fail"),
        ("--order-by", "nope", "cannot use --order-by"),
        ("--sql", "insert into nowhere values (1)", "nowhere"),
        ("--sql", "select 1; select 2", "cannot use --sql"),
        ("--sql", "select cast($1 as text), cast($2 as text)", "--sql has a parameter"),
        ("--sql", "/* now */ COMMIT", "inside the claiming transaction"),
        ("--sql", " ", "no statement"),
        ("--workers", "0", "from 1 to 256"),
        ("--batch", "100001", "from 1 to 100000"),
    ] {
        let mut args = build_drain_args(&["--sql", RECORD]);
        match args.iter().position(|arg| *arg == option) {
            Some(place) => args[place + 1] = bad,
            None => args.extend([option, bad]),
        }
        store.run_cli(&args).assert_exit_code(2).assert_stderr_contains(words);
    }
    store.run_cli(&build_drain_args(&[])).assert_exit_code(2);
    store.run_cli(&build_drain_args(&["--sql", RECORD, "--", "true"])).assert_exit_code(2);
    assert_eq!((count_ledger(&store), list_ids(&store, "pending")), ("0|0".into(), "1 2 3".into()));
}

fn a_rows_text_stays_text(store: Scratch) {
    let text = r#"'); drop table ledger; -- $(touch ran) $1 \ "é" batchwarden"#;
    let literal = text.replace('\'', "''");
    store.sql(&format!(
        "create table orders (id text primary key, status text); create table ledger (id text);
         insert into orders values ('{literal}', 'pending')"
    ));
    store
        .run_cli(&build_drain_args(&[
            "--sql",
            r"insert into ledger values (($1->>'id') || ' $$ \')",
        ]))
        .assert_exit_code(0);
    let recorded = store.sql("select id from ledger");
    assert_eq!(recorded, format!(r"{text} $$ \"));
    store.sql("update orders set status = 'pending'");
    assert_eq!(
        store.run_cli(&build_drain_args(&["--", "cat"])).assert_exit_code(0).parse_json()["id"],
        text
    );
    assert!(!store.path("ran").exists());
}

#[test]
fn reading_and_updating_the_table_are_the_only_rights_it_needs() {
    let store = Scratch::postgres();
    create_orders(&store, 20);
    let database = store.database().unwrap();
    let (name, admin) = (database.name(), database.role("admin"));
    database.admin_sql(&format!(
        "alter table orders owner to {0}; alter table ledger owner to {0};
         revoke temporary on database {name} from public, {name}; grant select on orders to {name}",
        admin.name()
    ));
    let args =
        build_drain_args(&["--batch", "8", "--on-fail", "status = 'failed'", "--sql", RECORD]);
    store
        .run_cli(&args)
        .assert_exit_code(125)
        .assert_stderr_contains("permission denied for table orders");
    admin.sql(&format!("grant update (status) on orders to {name}"));
    store
        .run_cli(&args)
        .assert_exit_code(125)
        .assert_stderr_contains("permission denied for table ledger");
    admin.sql(&format!("grant select, insert on ledger to {name}"));
    store.run_cli(&args).assert_exit_code(0).assert_stderr_contains("20 done");
    assert_eq!(count_ledger(&store), "20|20");
}
