//! `retry_transaction`.

use super::{create_oracle_store, wait_for_blocked_sessions};
use crate::monitor::logging::Session;
use crate::support::Shell;

/// `fail_until(n)` writes a row, and then raises a deadlock error in each attempt before the nth.
const SCHEMA: &str = "
    create table counter as select id, 0 as value from generate_series(1, 2) as id;
    create table ledger (isolation text);
    create sequence attempt;
    create procedure fail_until(p_attempt int) language plpgsql as $$
    begin
        insert into ledger values (current_setting('transaction_isolation'));
        if nextval('attempt') < p_attempt then raise deadlock_detected; end if;
    end $$";

#[test]
fn only_contention_is_retried_and_only_the_last_attempt_commits() {
    let store = create_oracle_store();
    store.sql(SCHEMA);
    let mut session = Session::open(&store);
    for (arguments, expected_output, expected_attempt_count) in [
        (
            "'call fail_until(3)', backoff => '1ms', isolation => 'repeatable read'",
            "attempt 2 failed",
            3,
        ),
        ("'call fail_until(99)', max_backoff => '1ms'", "gave up after 6 attempts", 6),
        ("'call fail_until(99)', retries => 0", "gave up after 1 attempt in", 1),
        ("'call fail_until(99)', within => '0'", "gave up after 1 attempt in", 1),
        ("'call fail_until(0); select 1 / 0'", "division by zero", 1),
        ("'select dbms_lock.request(1); call fail_until(99)'", "the session kept a lock", 1),
        ("'call fail_until(0)', retries => -1", "retries must be 0 or more, got -1", 0),
        ("'call fail_until(0)', isolation => 'snapshot'", "got 'snapshot'", 0),
        ("'call fail_until(0)', backoff => '-1s'", "backoff must be between", 0),
        ("null", "sql must be a statement", 0),
    ] {
        let output = session.run_query(&format!("call batchwarden.retry_transaction({arguments})"));
        assert!(output.contains(expected_output), "{arguments}: {output}");
        let attempt_count =
            store.sql("select nextval('attempt') - 1; alter sequence attempt restart");
        assert_eq!(attempt_count, expected_attempt_count.to_string(), "{arguments}");
    }
    assert_eq!(store.sql("select * from ledger"), "repeatable read");

    // Write skew: the other transaction commits after this one's last write.
    let mut other = Session::open(&store);
    let build_update = |id| {
        format!("update counter set value = (select sum(value) + 1 from counter) where id = {id}")
    };
    other.run_query(&format!(
        "begin isolation level serializable; select pg_advisory_xact_lock(1); {}",
        build_update(1)
    ));
    session.send(&format!(
        "call batchwarden.retry_transaction('{}; select pg_advisory_xact_lock(1)',
             isolation => 'serializable', lock_timeout => '1h')",
        build_update(2)
    ));
    wait_for_blocked_sessions(&store, 1);
    assert_eq!(other.run_query("commit"), "");
    assert!(session.read_result().contains("attempt 1 failed with 40001"));
    assert_eq!(store.sql("select value from counter order by id"), "1\n2");
}
