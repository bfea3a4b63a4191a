//! Rows that the application changes while a command has claimed them.

use batchwarden_testkit::{Link, Scratch, wait_until};

use super::commands::{PAUSE, wait_for_commands};
use super::{build_drain_args, create_orders, list_ids};
use crate::support::{ProcessOutput, Shell};

/// Drains 4 orders in one batch, and runs `update` while the command of the first is paused.
fn drain_during_update(store: &Scratch, exit_code: u8, update: &str) -> ProcessOutput {
    create_orders(store, 4);
    let script = format!("{PAUSE}; exit {exit_code}");
    let options = ["--batch", "4", "--order-by", "id", "--on-fail", "status = 'failed'"];
    let running =
        store.spawn(&build_drain_args(&[&options[..], &["--", "sh", "-c", &script]].concat()));
    wait_for_commands(store, 1);
    store.sql(update);
    store.write("go", "");
    running.wait()
}

#[test]
fn a_sqlite_row_that_changes_during_its_command_is_reported_and_not_marked() {
    for (exit_code, status) in [(0, "done"), (1, "failed")] {
        let store = Scratch::sqlite();
        let update = "update orders set status = 'canceled' where id = 1";
        let ended = drain_during_update(&store, exit_code, update).assert_exit_code(1);
        ended
            .assert_stderr_contains("row id=1 failed")
            .assert_stderr_contains("changed after it was read, so it is not marked");
        assert_eq!(
            (list_ids(&store, "canceled"), list_ids(&store, status)),
            ("1".into(), "2 3 4".into())
        );
    }
}

#[test]
fn a_sqlite_row_is_read_again_just_before_its_command() {
    let store = Scratch::sqlite();
    let update = "update orders set status = 'canceled' where id = 2;
                  update orders set note = 'new address' where id = 3; delete from orders where id = 1";
    let ended = drain_during_update(&store, 0, update).assert_exit_code(0);
    ended
        .assert_stderr_contains("row id=2 changed before its work")
        .assert_stderr_contains("row id=1 was deleted during its work");
    assert_eq!(
        (list_ids(&store, "canceled"), list_ids(&store, "done")),
        ("2".into(), "3 4".into())
    );
    let inputs = store.read("started");
    assert!(inputs.contains("new address") && !inputs.contains(r#""id":2"#), "{inputs}");
}

#[test]
fn a_row_that_replaces_the_claimed_one_during_an_outage_gets_its_own_work() {
    for constraint in ["", "primary key"] {
        let store = Scratch::postgres();
        store.sql(&format!(
            "create table orders (id integer {constraint}, status text, note text);
             insert into orders values (1, 'pending', 'first')"
        ));
        let database = store.database().unwrap();
        let link = Link::to(database.port());
        let url = database.url_via(&[link.port()]);
        let running = store.spawn(&build_drain_args(&["--db", &url, "--", "sh", "-c", PAUSE]));
        wait_for_commands(&store, 1);
        link.cut();
        store.sql("truncate orders; insert into orders values (1, 'pending', 'second')");
        assert_eq!(store.sql("select ctid from orders"), "(0,1)");
        store.write("go", "");
        wait_until("the outage notice", || running.stderr().contains("connecting again"));
        link.restore();
        running
            .wait()
            .assert_exit_code(0)
            .assert_stderr_contains("was changed or locked")
            .assert_stderr_contains("1 done");
        assert!(store.read("started").contains("second"));
    }
}

#[test]
fn a_statement_sees_what_earlier_rows_of_its_batch_changed() {
    // A table with a rule is drained without the server-side routines.
    for create_rule in ["", "create rule announce as on update to orders do also notify orders"] {
        let store = Scratch::postgres();
        create_orders(&store, 6);
        store.sql(&format!(
            "create function bill(p_order jsonb) returns void language sql as $$
                 insert into ledger values (coalesce(p_order->>'note', p_order->>'id')::integer);
                 update orders set note = '20' where id = 2 and p_order->>'id' = '1';
                 update orders set status = 'canceled' where id = 6 and p_order->>'id' = '4'
             $$; {create_rule}"
        ));
        let options = ["--batch", "3", "--order-by", "id", "--sql", "select bill($1)"];
        store
            .run_cli(&build_drain_args(&options))
            .assert_exit_code(0)
            .assert_stderr_contains("5 done, 0 failed");
        assert_eq!(list_ids(&store, "canceled"), "6");
        assert_eq!(store.sql("select id from ledger order by id"), "1\n3\n4\n5\n20");
    }
}
