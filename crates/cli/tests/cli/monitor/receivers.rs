//! Local mocks of the services, which refuse what the real ones refuse, and a real mail server.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use batchwarden_testkit::{wait_for, wait_until};
use serde_json::Value;

use crate::support::Process;

/// The part of each URL that must never be shown or stored.
pub const SECRET: &str = "T0pS3cretT0ken";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Slack,
    Teams,
    Webhook,
    Healthchecks,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    pub body: String,
    pub status: u16,
    pub at: Instant,
}

impl Request {
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

#[derive(Default)]
struct State {
    /// Statuses to answer with first. 0 never answers.
    script: VecDeque<u16>,
    requests: Vec<Request>,
    broken_rules: Vec<&'static str>,
    unanswered: Vec<TcpStream>,
}

pub struct Receiver {
    port: u16,
    state: Arc<Mutex<State>>,
}

impl Receiver {
    pub fn start(kind: Kind) -> Self {
        Self::start_scripted(kind, &[])
    }

    pub fn start_scripted(kind: Kind, script: &[u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state =
            Arc::new(Mutex::new(State { script: script.to_vec().into(), ..State::default() }));
        let receiver = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|stream| _ = handle_request(kind, stream, &state))
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/{SECRET}?sig=a%2Fb", self.port)
    }

    /// Every request, having checked that none broke a rule of the service.
    pub fn list_requests(&self) -> Vec<Request> {
        let state = self.state.lock().unwrap();
        assert!(state.broken_rules.is_empty(), "{:?} in {:#?}", state.broken_rules, state.requests);
        state.requests.clone()
    }

    pub fn list_accepted(&self) -> Vec<Request> {
        self.list_requests()
            .into_iter()
            .filter(|request| (200..300).contains(&request.status))
            .collect()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Request> {
        wait_for(&format!("{count} posts"), || {
            Some(self.list_accepted()).filter(|posts| posts.len() >= count)
        })
    }

    /// A webhook's messages, as `opened job`.
    pub fn list_events(&self) -> Vec<String> {
        let posts = self.list_accepted();
        let messages =
            posts.iter().flat_map(|post| post.parse_json()["messages"].as_array().unwrap().clone());
        messages
            .map(|m| {
                format!("{} {}", m["event"].as_str().unwrap(), m["job_name"].as_str().unwrap())
            })
            .collect()
    }
}

fn handle_request(kind: Kind, mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    let target = head.first()?.strip_prefix("POST ")?.split(' ').next()?.to_owned();
    let mut request =
        Request { target, body: String::from_utf8(body).ok()?, status: 400, at: Instant::now() };

    let mut state = state.lock().unwrap();
    match find_violation(kind, &request, &state.requests) {
        Some(rule) => state.broken_rules.push(rule),
        None => {
            request.status =
                state.script.pop_front().unwrap_or(if kind == Kind::Teams { 202 } else { 200 })
        }
    }
    state.requests.push(request.clone());
    let (status, extra, words) = match request.status {
        0 => {
            state.unanswered.push(stream);
            return None;
        }
        200 => (200, "", "ok".to_owned()),
        202 => (202, "", String::new()),
        429 => (429, "retry-after: 3\r\n", "rate_limited".to_owned()),
        status => (status, "", format!("cannot POST {}", request.target)),
    };
    write!(
        stream,
        "HTTP/1.1 {status} X\r\n{extra}content-length: {}\r\nconnection: close\r\n\r\n{words}",
        words.len()
    )
    .ok()
}

fn find_violation(kind: Kind, request: &Request, earlier: &[Request]) -> Option<&'static str> {
    let within = |seconds| {
        earlier.iter().filter(move |past| past.at + Duration::from_secs(seconds) > request.at)
    };
    let mut rules = vec![
        (
            request.target.starts_with(&format!("/{SECRET}"))
                && request.target.contains("?sig=a%2Fb"),
            "the URL is intact",
        ),
        (within(3).all(|past| past.status != 429), "Retry-After is heeded"),
    ];
    match kind {
        Kind::Webhook => {
            rules.push((request.parse_json()["title"].is_string(), "there is a title"))
        }
        Kind::Slack => {
            let post = request.parse_json();
            let fits = |block: &Value| {
                let limit = if block["type"] == "header" { 150 } else { 3000 };
                (1..=limit).contains(&block["text"]["text"].as_str().unwrap().chars().count())
            };
            let blocks = post["blocks"].as_array().unwrap();
            rules.extend([
                (within(1).count() == 0, "one post a second"),
                (post["text"].is_string() && post["mrkdwn"] == false, "text is there, and plain"),
                (blocks.iter().all(fits), "each block fits"),
                (
                    blocks.iter().all(|block| block["text"]["type"] == "plain_text"),
                    "each block is plain",
                ),
                (!request.body.contains(['<', '>']), "brackets are escaped"),
            ]);
        }
        Kind::Teams => {
            let post = request.parse_json();
            let is_card =
                post["attachments"][0]["contentType"] == "application/vnd.microsoft.card.adaptive";
            rules.extend([
                (post["type"] == "message" && is_card, "it is a card"),
                (request.body.len() < 20_000, "it is under 20 KB"),
                (!request.body.contains("\"TextBlock\""), "nothing renders Markdown"),
            ]);
        }
        Kind::Healthchecks => {
            let is_uuid = |rid: &str| {
                rid.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                    && rid.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
            };
            rules.extend([
                (within(60).count() < 5, "five pings a minute"),
                (
                    request.target.split_once("rid=").is_none_or(|(_, rid)| is_uuid(rid)),
                    "rid is a UUID",
                ),
            ]);
        }
    }
    rules.into_iter().find(|(kept, _)| !kept).map(|(_, rule)| rule)
}

/// The system's Python, which is the one that has the package python3-aiosmtpd.
const PYTHON: &str = "/usr/bin/python3";

pub struct MailServer {
    port: u16,
    directory: tempfile::TempDir,
    _process: Process,
}

impl MailServer {
    pub fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let directory = tempfile::tempdir().unwrap();
        let mut server = Command::new(PYTHON);
        server.args([
            "-m",
            "aiosmtpd",
            "-n",
            "-l",
            &format!("127.0.0.1:{port}"),
            "-c",
            "aiosmtpd.handlers.Mailbox",
        ]);
        let process = Process::start(server.arg(directory.path().join("box")));
        wait_until("the mail server", || {
            assert!(!process.stderr().contains("No module"), "install python3-aiosmtpd");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self { port, directory, _process: process }
    }

    pub fn url(&self) -> String {
        format!("smtp://127.0.0.1:{}", self.port)
    }

    /// Each mail as it was stored: its header, and its body with quoted-printable's soft breaks joined.
    pub fn list_mails(&self) -> Vec<(String, String)> {
        let files = self.directory.path().join("box/new").read_dir().unwrap();
        let read = |file: std::fs::DirEntry| {
            let mail = std::fs::read_to_string(file.path()).unwrap().replace("\r\n", "\n");
            let (header, body) = mail.split_once("\n\n").unwrap();
            (header.to_owned(), body.replace("=\n", ""))
        };
        files.flatten().map(read).collect()
    }
}
