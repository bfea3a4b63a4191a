//! Mail through a server that rejects some recipients, or answers slowly.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};

use crate::monitor::delivery::start_serve;
use crate::monitor::{deliver_notifications, run_with_results, write_ops_receiver};
use crate::support::Shell;

on_both_stores!(a_rejected_recipient_is_named_and_resent_to_alone);

#[derive(Default)]
struct ServerState {
    /// The reply to `RCPT` for each address that is not accepted.
    rejections: HashMap<&'static str, &'static str>,
    data_delay: Duration,
    client_names: Vec<String>,
    /// The recipient and the subject of each copy.
    copies: Vec<(String, String)>,
}

struct ScriptedServer(Arc<Mutex<ServerState>>);

impl ScriptedServer {
    /// Starts a server, and writes a jobs file that mails `ada` and `bob` through it.
    fn start(store: &Scratch, state: ServerState) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        write_ops_receiver(
            store,
            &format!("email = ['ada@example.com', 'bob@example.com']\nsmtp = 'smtp://{address}'"),
        );
        let state = Arc::new(Mutex::new(state));
        let server = Self(state.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || handle_session(&stream, &state));
            }
        });
        server
    }

    fn list_subjects(&self, recipient: &str) -> Vec<String> {
        let copies = self.0.lock().unwrap().copies.clone();
        copies
            .into_iter()
            .filter(|(to, _)| to.starts_with(recipient))
            .map(|(_, subject)| subject)
            .collect()
    }
}

fn handle_session(mut stream: &TcpStream, state: &Mutex<ServerState>) -> io::Result<()> {
    let (mut lines, mut recipients) =
        (BufReader::new(stream).lines().map_while(Result::ok), Vec::new());
    stream.write_all(b"220 test\r\n")?;
    while let Some(line) = lines.next() {
        let mut reply = "250 ok";
        if let Some(name) = line.strip_prefix("EHLO ") {
            state.lock().unwrap().client_names.push(name.to_owned());
        } else if let Some(address) =
            line.strip_prefix("RCPT TO:<").and_then(|rest| rest.strip_suffix('>'))
        {
            match state.lock().unwrap().rejections.get(address) {
                Some(rejection) => reply = rejection,
                None => recipients.push(address.to_owned()),
            }
        } else if line == "DATA" {
            stream.write_all(b"354 go on\r\n")?;
            let content: Vec<_> = lines.by_ref().take_while(|line| line != ".").collect();
            let subject = content.iter().find_map(|line| line.strip_prefix("Subject: ")).unwrap();
            let delay = {
                let mut state = state.lock().unwrap();
                state.copies.extend(recipients.drain(..).map(|to| (to, subject.to_owned())));
                state.data_delay
            };
            std::thread::sleep(delay);
        }
        stream.write_all(format!("{reply}\r\n").as_bytes())?;
    }
    Ok(())
}

fn reject_ada(reply: &'static str) -> ServerState {
    ServerState { rejections: [("ada@example.com", reply)].into(), ..ServerState::default() }
}

fn a_rejected_recipient_is_named_and_resent_to_alone(store: Scratch) {
    let server = ScriptedServer::start(&store, reject_ada("550 no such user"));
    run_with_results(&store, &["export"], "F");
    deliver_notifications(&store).assert_exit_code(1).assert_stderr_contains("ada@example.com");
    assert_eq!(server.list_subjects("bob"), ["[warn] export: failed"]);
    let outbox = store.run_json(&["outbox"]);
    let [message] = &outbox.as_array().unwrap()[..] else { panic!("{outbox}") };
    let error = message["error"].as_str().unwrap();
    assert!(error.contains("ada@example.com") && error.contains("550"), "{error}");
    assert!(message["given_up_at"].is_string());

    server.0.lock().unwrap().rejections.clear();
    store.run_cli(&["outbox", "--resend"]).assert_exit_code(0);
    deliver_notifications(&store).assert_exit_code(1);
    assert_eq!([server.list_subjects("ada").len(), server.list_subjects("bob").len()], [1, 1]);
    store.run_cli(&["outbox"]).assert_stdout_contains("Every message has been delivered");
}

#[test]
fn a_deferred_recipient_delays_no_other_and_is_retried() {
    let store = Scratch::sqlite();
    let server = ScriptedServer::start(&store, reject_ada("450 greylisted"));
    run_with_results(&store, &["export"], "F");
    run_with_results(&store, &["import"], "F");
    let _serve = start_serve(&store);
    wait_until("both mails to bob", || server.list_subjects("bob").len() == 2);
    server.0.lock().unwrap().rejections.clear();
    wait_until("an empty outbox", || store.sql("select count(*) from batchwarden.outbox") == "0");
    assert_eq!(server.list_subjects("bob").len(), 2);
    assert_eq!(server.list_subjects("ada"), server.list_subjects("bob"));
}

#[test]
fn a_test_message_names_the_rejected_recipient_and_greets_with_the_host_name() {
    let store = Scratch::sqlite();
    let server = ScriptedServer::start(&store, reject_ada("550 no such user"));
    store
        .run_cli(&["test-message", "jobs.toml"])
        .assert_exit_code(1)
        .assert_stderr_contains("not delivered: ada@example.com");
    assert_eq!(server.list_subjects("bob").len(), 1);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let client_name = server.0.lock().unwrap().client_names[0].clone();
    assert!(client_name == host || client_name.starts_with(&format!("{host}.")), "{client_name}");
}

#[test]
fn a_server_that_is_slow_after_data_gets_one_copy_from_two_senders() {
    let store = Scratch::sqlite();
    // Longer than an unrenewed claim on the outbox.
    let state = ServerState { data_delay: Duration::from_secs(23), ..ServerState::default() };
    let server = ScriptedServer::start(&store, state);
    run_with_results(&store, &["export"], "F");
    let _serves = [start_serve(&store), start_serve(&store)];
    wait_until("the mail", || !server.list_subjects("ada").is_empty());
    wait_until("an empty outbox", || store.sql("select count(*) from batchwarden.outbox") == "0");
    assert_eq!(server.list_subjects("ada").len(), 1);
}
