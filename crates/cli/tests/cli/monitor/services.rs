//! Each service's rules, escaping of job output, and addresses as secrets.

mod mail;
mod per_host;

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::delivery::start_serve;
use super::receivers::{Kind, MailServer, Receiver, SECRET};
use super::{deliver_notifications, run_with_results, write_ops_receiver};
use crate::support::{Process, Shell};

on_both_stores!(hostile_output_arrives_as_text_through_errors_and_a_restart);

const UNTRUSTED_OUTPUT: &str = "<!channel> <b>bold</b> & \x1b[31mred\x1b[0m \x1b]0;title\x07[x](y)";

fn hostile_output_arrives_as_text_through_errors_and_a_restart(store: Scratch) {
    let slack = Receiver::start_scripted(Kind::Slack, &[429, 500]);
    let (teams, hook, mail) =
        (Receiver::start(Kind::Teams), Receiver::start(Kind::Webhook), MailServer::start());
    let urls =
        format!("slack = {:?}\nteams = {:?}\nwebhook = {:?}", slack.url(), teams.url(), hook.url());
    write_ops_receiver(
        &store,
        &format!(
            "{urls}\nemail = 'ops@example.com'\nfrom = 'batch@example.com'\nsmtp = {:?}",
            mail.url()
        ),
    );
    store.write("output", format!("{UNTRUSTED_OUTPUT}\n").repeat(20_000) + "the last line\n");
    let job = "<!here>\r\nBcc: thief@example.com";
    let script = r#"batchwarden beat --phase "$0"; cat output; exit 1"#;
    store.run_cli(&["run", job, "--", "sh", "-c", script, UNTRUSTED_OUTPUT]).assert_exit_code(1);

    let first = start_serve(&store);
    wait_until("all but one to be delivered, and that one refused", || {
        let waiting = store.run_json(&["outbox"]);
        waiting.as_array().unwrap().len() == 1 && waiting[0]["attempts"].as_i64() > Some(0)
    });
    first.signal(Signal::TERM);
    let log = first.wait().assert_exit_code(0).assert_stderr_contains("HTTP 429").stderr;
    let second = start_serve(&store);
    let posts = [slack.wait_for(1), teams.list_accepted(), hook.list_accepted()].concat();

    assert_eq!(
        slack.list_requests().iter().map(|post| post.status).collect::<Vec<_>>(),
        [429, 500, 200]
    );
    assert_eq!(posts.len(), 3);
    assert!(posts[0].body.contains("&lt;!channel&gt; &lt;b&gt;bold&lt;/b&gt; &amp; red"));
    assert!(
        posts.iter().all(|post| post.body.contains("the last line") && post.body.len() < 12_000)
    );
    assert!(posts[..2].iter().all(|post| !post.body.contains(r"\u001b")));
    let [(header, body)] = &mail.list_mails()[..] else { panic!("{:?}", mail.list_mails()) };
    assert!(
        header.contains("Content-Type: text/plain") && header.contains("X-RcptTo: ops@example.com")
    );
    assert!(!header.contains("\nBcc"), "{header}");
    assert!(
        body.contains("<b>bold</b> & red")
            && body.contains("the last line")
            && !body.contains("=1B"),
        "{body}"
    );
    assert!(!(log + &second.stderr()).contains(SECRET));
}

#[test]
fn a_refused_message_is_shown_without_its_url_and_can_be_sent_again() {
    let store = Scratch::sqlite();
    let hook = Receiver::start_scripted(Kind::Webhook, &[404]);
    write_ops_receiver(&store, "webhook = { env = 'HOOK' }");
    let check = || {
        Process::start(
            store.build_command(&["check", "--notify", "jobs.toml"]).env("HOOK", hook.url()),
        )
        .wait()
    };
    run_with_results(&store, &["export"], "F");
    deliver_notifications(&store)
        .assert_exit_code(3)
        .assert_stderr_contains("the variable HOOK is not set");
    let log = check()
        .assert_exit_code(1)
        .assert_stderr_contains("ops/webhook refused a message: HTTP 404")
        .stderr;
    check().assert_exit_code(1);
    assert_eq!(hook.list_requests().len(), 1);

    let displayed = store
        .run_cli(&["outbox"])
        .assert_stdout_contains("given up")
        .assert_stdout_contains("export: failed")
        .stdout;
    let stored = store.sql("select * from batchwarden.outbox; select * from batchwarden.receiver; select * from batchwarden.told");
    assert!(!(log + &displayed + &stored).contains(SECRET));
    store.run_cli(&["outbox", "--resend"]).assert_exit_code(0);
    check().assert_exit_code(1);
    assert_eq!(hook.list_events(), ["opened export"]);
    store.run_cli(&["outbox"]).assert_stdout_contains("Every message has been delivered");
}

#[test]
fn healthchecks_is_pinged_for_runs_and_for_serve_liveness() {
    let store = Scratch::sqlite();
    let (runs, life) = (Receiver::start(Kind::Healthchecks), Receiver::start(Kind::Healthchecks));
    let alive = format!("[notify.alive]\nhealthchecks = {:?}", life.url());
    write_ops_receiver(
        &store,
        &format!("healthchecks = {:?}\njobs = 'export'\n{alive}", runs.url()),
    );
    let _server = start_serve(&store);
    assert_eq!(life.wait_for(1)[0].target, format!("/{SECRET}?sig=a%2Fb"));
    run_with_results(&store, &["other"], "F");
    let script = "while [ ! -e go ]; do sleep 0.05; done; seq 100000; exit 7";
    let run = store.spawn(&["run", "export", "--", "sh", "-c", script]);
    runs.wait_for(1);
    store.write("go", "");
    run.wait().assert_exit_code(7);
    let [start, end] = &runs.wait_for(2)[..] else { panic!("{:?}", runs.list_requests()) };
    assert!(start.target.contains("/start?sig=a%2Fb&rid="));
    assert_eq!(end.target, start.target.replace("/start", "/7"));
    assert!(end.body.ends_with("100000"));
}

#[test]
fn a_test_message_goes_to_each_service_and_says_which_failed() {
    let store = Scratch::sqlite();
    let kinds = [Kind::Slack, Kind::Teams, Kind::Healthchecks];
    let [slack, teams, pings] = kinds.map(Receiver::start);
    let moved = Receiver::start_scripted(Kind::Webhook, &[302]);
    let urls = format!(
        "slack = {:?}\nteams = {:?}\nhealthchecks = {:?}",
        slack.url(),
        teams.url(),
        pings.url()
    );
    write_ops_receiver(&store, &format!("{urls}\n[notify.old]\nwebhook = {:?}", moved.url()));
    store
        .run_cli(&["test-message", "jobs.toml", "ops"])
        .assert_exit_code(0)
        .assert_stdout_contains("ops/teams: delivered");
    assert!(
        [&slack, &teams, &pings]
            .iter()
            .all(|to| to.list_accepted()[0].body.contains("This is a test"))
    );
    assert!(pings.list_accepted()[0].target.contains("/log?"));
    store
        .run_cli(&["test-message", "jobs.toml", "old"])
        .assert_exit_code(1)
        .assert_stderr_contains("old/webhook: not delivered: HTTP 302");
    store
        .run_cli(&["test-message", "jobs.toml", "opps"])
        .assert_exit_code(2)
        .assert_stderr_contains("ops/slack");
}

#[test]
fn a_bad_table_is_refused_with_its_cause_and_without_its_url() {
    let store = Scratch::sqlite();
    let url = format!("http://127.0.0.1:1/{SECRET}");
    for (lines, cause) in [
        (format!("slack = '127.0.0.1/{SECRET}'"), "not a URL"),
        (format!("slak = '{url}'"), "slak"),
        (format!("slack = '{url}"), "jobs.toml"),
        (format!("slack = {url}"), "jobs.toml"),
        (format!("slack = {{ env = '{url}' }}"), "name of a variable"),
        (format!("slack = '{url}'\nmin_level = 'loud'"), "not a level"),
        (format!("slack = '{url}'\nremind = 'often'"), "not a duration"),
        (format!("healthchecks = '{url}'\njobs = ['a', 'b']"), "one job"),
        (format!("email = 'a@example.com'\nsmtp = 'smtp://me:{SECRET}@'"), "smtp is not"),
        ("email = 'nobody'".to_owned(), "not an address"),
        (String::new(), "has no destination"),
    ] {
        write_ops_receiver(&store, &lines);
        for command in [&["test-message", "jobs.toml"][..], &["serve", "--check", "jobs.toml"]] {
            let refusal =
                store.run_cli(command).assert_exit_code(2).assert_stderr_contains(cause).stderr;
            assert!(!refusal.contains(SECRET), "{refusal}");
        }
    }
}

#[test]
fn serve_follows_an_edited_table() {
    let store = Scratch::sqlite();
    let (old, new) = (Receiver::start(Kind::Webhook), Receiver::start(Kind::Webhook));
    write_ops_receiver(&store, &format!("webhook = {:?}", old.url()));
    let _server = start_serve(&store);
    run_with_results(&store, &["export"], "F");
    old.wait_for(1);

    store.write("jobs.toml", format!("\u{feff}[notify.other]\r\nwebhook = {:?}\r\n", new.url()));
    new.wait_for(1);
    store.run_cli(&["resolve", "1", "--note", "by hand"]).assert_exit_code(0);
    new.wait_for(2);
    deliver_notifications(&store).assert_exit_code(0);
    assert_eq!(new.list_events(), ["opened export", "cleared export"]);
    assert_eq!(old.list_events(), ["opened export"]);
}

#[test]
fn a_post_contains_neither_a_password_nor_a_receiver_url() {
    let store = Scratch::sqlite();
    let slack = Receiver::start(Kind::Slack);
    let job = "[job.dump]\ncommand = ['sh', '-xc', 'grep http jobs.toml; false $PGPASSWORD']";
    write_ops_receiver(&store, &format!("slack = {:?}\n{job}", slack.url()));
    let server =
        Process::start(store.build_command(&["serve", "jobs.toml"]).env("PGPASSWORD", "hunter2"));
    wait_until("the job to be served", || server.stderr().contains("serving on"));
    store.run_cli(&["trigger", "dump"]).assert_exit_code(0);
    let post = slack.wait_for(1).remove(0).body;
    assert!(post.contains("+ false ***") && post.contains(r#"slack = \"***\""#), "{post}");
    let all = post + &server.stderr() + &store.run_cli(&["show", "1"]).assert_exit_code(0).stdout;
    assert!(!all.contains("hunter2") && !all.contains(SECRET), "{all}");
}

#[test]
fn a_job_does_not_inherit_a_receivers_address() {
    let store = Scratch::sqlite();
    let hook = Receiver::start(Kind::Webhook);
    write_ops_receiver(
        &store,
        "webhook = { env = 'HOOK' }\n[job.dump]\ncommand = 'echo \"[$HOOK]\"; exit 1'",
    );
    let server =
        Process::start(store.build_command(&["serve", "jobs.toml"]).env("HOOK", hook.url()));
    wait_until("the job to be served", || server.stderr().contains("serving on"));
    store.run_cli(&["trigger", "dump"]).assert_exit_code(0);
    assert_eq!(hook.wait_for(1)[0].parse_json()["messages"][0]["output"], "[]");
}
