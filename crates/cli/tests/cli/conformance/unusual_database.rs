//! Every feature on one database with [`Profile::Unusual`].

use batchwarden_testkit::{Cluster, Profile, Scratch, wait_until};
use rustix::process::Signal;
use serde_json::json;

use super::UNSTORABLE;
use crate::monitor::receivers::{Kind, Receiver};
use crate::support::{Process, Shell, build_isolated_command};

#[test]
fn every_feature_works_on_an_unusual_database() {
    let hba = "host all postgres all trust\nhost all all all scram-sha-256";
    let cluster = Cluster::builder().hba(hba).start();
    let store = Scratch::from(cluster.create_database(Profile::Unusual));
    install_schema(&store, &cluster);
    verify_jobs(&store);
    verify_locks(&store);
    verify_sql_logging(&store);
    verify_queues(&store);
    verify_drains(&store);
    verify_serve(&store);
    assert_eq!(store.sql("select count(*) from batchwarden.job_run where status = 'LOST'"), "0");
}

fn install_schema(store: &Scratch, cluster: &Cluster) {
    let database = store.database().unwrap();
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    store.write(
        "loopback.sql",
        store.run_cli(&["loopback", database.name()]).assert_exit_code(0).stdout,
    );
    let mut psql = build_isolated_command(cluster.bin("psql").to_str().unwrap(), store.dir());
    psql.args(["-X", "-f", "loopback.sql", database.admin_url()]);
    Process::start(psql.env("LOOPBACK_PASSWORD", database.owner().password()))
        .wait()
        .assert_exit_code(0);
    store.run_cli(&["doctor"]).assert_exit_code(0);
    store.sql("create table ledger (source text, entry text)");
}

fn read_ledger(store: &Scratch, source: &str) -> String {
    store.sql(&format!("select entry from ledger where source = '{source}' order by entry"))
}

fn verify_jobs(store: &Scratch) {
    let date_flags = ["--date", "2027-04-03", "--key", "{date}"];
    let script = "echo $BATCHWARDEN_DATE >> dates; printf '\\000\\377 output'";
    for _ in 0..2 {
        store
            .run_cli(&[&["run", "export"], &date_flags[..], &["--", "sh", "-c", script]].concat())
            .assert_exit_code(0);
    }
    assert_eq!(store.read("dates"), "2027-04-03\n");
    assert_eq!(store.run_json(&["runs", "export"])[0]["target_date"], "2027-04-03");
    store.run_cli(&["show", "1"]).assert_exit_code(0).assert_stdout_contains(" output");

    let insert =
        "insert into ledger values ('job', current_setting('batchwarden.date')::date::text)";
    store
        .run_cli(&[&["run", "load"], &date_flags[..], &["--sql", insert]].concat())
        .assert_exit_code(0);
    assert_eq!(read_ledger(store, "job"), "03/04/2027");
}

fn verify_locks(store: &Scratch) {
    let script = "touch locked; until [ -e unlock ]; do sleep 0.05; done";
    let holder = store.spawn(&["lock", "café", "--", "sh", "-c", script]);
    store.wait_for_file("locked");
    store.run_cli(&["locks"]).assert_exit_code(0).assert_stdout_contains("café");
    assert_eq!(store.sql("select batchwarden.try_lock('café')"), "f");
    let request = "call dbms_lock.allocate_unique('café', null) \\gset
                   select dbms_lock.request(:'lockhandle', 6, 0.1)";
    assert_eq!(store.sql(request), "1");
    store.write("unlock", "");
    holder.wait().assert_exit_code(0);
    assert_eq!(store.sql(request), "0");
}

fn verify_sql_logging(store: &Scratch) {
    store.sql(
        "select batchwarden.define_job('direct', sla => interval '1234.5 seconds');
         select batchwarden.start_run('direct', p_target_date => '03/04/2027') as id \\gset
         select batchwarden.heartbeat(:id, 'load');
         select batchwarden.finish_success(:id, 7);
         begin;
         select batchwarden.start_run('loopback') as id \\gset
         select batchwarden.finish_failed(:id, 'E1', 'é' || chr(92) || 'n');
         rollback",
    );
    let run = &store.run_json(&["runs", "direct"])[0];
    assert_eq!([&run["status"], &run["target_date"]], [&json!("SUCCESS"), &json!("2027-04-03")]);
    assert_eq!(
        store.sql("select sla_sec = 1234.5 from batchwarden.job where job_name = 'direct'"),
        "t"
    );
    assert_eq!(store.run_json(&["runs", "loopback"])[0]["error_message"], r"é\n");
}

fn verify_queues(store: &Scratch) {
    store.sql(r#"select batchwarden.enqueue('mail', '{"to": "a"}', unique_key => 'a')"#);
    store.run_cli(&["enqueue", "mail", r#"{"to": "é"}"#]).assert_exit_code(0);
    let insert = "insert into ledger values ('task', $1->>'to')";
    store.run_cli(&["work", "mail", "--until-empty", "--sql", insert]).assert_exit_code(0);
    assert_eq!(read_ledger(store, "task"), "a\né");

    store.run_cli(&["enqueue", "mail", "1", "--max-attempts", "2"]).assert_exit_code(0);
    let fail = format!("echo '{UNSTORABLE}' >&2; exit 1");
    let work = ["work", "mail", "--until-empty", "--backoff", "0", "--", "sh", "-c"];
    store.run_cli(&[&work[..], &[&fail]].concat()).assert_exit_code(1);
    store
        .run_cli(&["tasks", "mail", "--dead"])
        .assert_exit_code(0)
        .assert_stdout_contains(UNSTORABLE);
    store.run_cli(&["requeue", "mail"]).assert_exit_code(0);
    store.run_cli(&[&work[..], &["true"]].concat()).assert_exit_code(0);
    assert_eq!(store.run_json(&["tasks", "mail", "--dead"]), json!([]));
}

fn verify_drains(store: &Scratch) {
    store.sql(
        "create table readings (at timestamptz, ratio float8, step int default 0, primary key (at, ratio));
         insert into readings select now() + make_interval(days => n), n / 7::float8 from generate_series(1, 10) n",
    );
    for (step, work) in [["--sql", "select $1"], ["--", "true"]].iter().enumerate() {
        let condition = format!("step = {step}");
        let drain = ["drain", "readings", "--where", &condition, "--set", "step = step + 1"];
        store
            .run_cli(&[&drain[..], work].concat())
            .assert_exit_code(0)
            .assert_stderr_contains("10 done, 0 failed, 0 held");
    }
    assert_eq!(store.sql("select min(step), max(step) from readings"), "2|2");
}

fn verify_serve(store: &Scratch) {
    let webhook = Receiver::start(Kind::Webhook);
    let jobs = format!(
        r#"[notify.ops]
           webhook = "{}"
           [job."{UNSTORABLE}"]
           schedule = "every 1s"
           command = "echo '{UNSTORABLE}' >&2; exit 3"
           [job.parent]
           command = "true"
           [job.child]
           after = ["parent"]
           sql = "insert into ledger values ('child', 'ran')""#,
        webhook.url()
    );
    store.write("jobs.toml", jobs);
    store.sql(
        "call dbms_scheduler.create_program('note', 'PLSQL_BLOCK',
             $$insert into ledger values ('oracle', 'ran');$$, enabled => true);
         call dbms_scheduler.create_job('nightly', program_name => 'note', start_date => now(),
             repeat_interval => 'FREQ=YEARLY');
         call dbms_scheduler.set_attribute('nightly', 'start_date', now() + interval '1 second');
         call dbms_scheduler.set_attribute('nightly', 'repeat_interval', 'FREQ=SECONDLY');
         call dbms_scheduler.set_attribute('nightly', 'max_runs', 1);
         call dbms_scheduler.enable('nightly')",
    );
    let serve = store.spawn(&["serve", "jobs.toml", "--listen", "off"]);
    wait_until("serve to start", || serve.stderr().contains("serving on"));
    store.run_cli(&["trigger", "parent"]).assert_exit_code(0);
    wait_until("the child job", || read_ledger(store, "child") == "ran");
    wait_until("the Oracle job", || {
        store.sql("select status from dbms_scheduler.user_scheduler_job_run_details") == "SUCCEEDED"
    });
    assert_eq!(read_ledger(store, "oracle"), "ran");
    let opened = format!("opened {UNSTORABLE}");
    wait_until("the alert", || webhook.list_events().contains(&opened));
    serve.signal(Signal::TERM);
    serve.wait().assert_exit_code(0);
    store
        .run_cli(&["check", "--notify", "jobs.toml"])
        .assert_exit_code(1)
        .assert_stdout_contains(UNSTORABLE);
    assert_eq!(webhook.list_events().iter().filter(|event| **event == opened).count(), 1);
}
