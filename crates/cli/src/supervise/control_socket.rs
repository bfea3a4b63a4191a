//! The control socket, on which a command sends heartbeats and checkpoints, and queries its supervisor's store.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use batchwarden::{Error, ErrorKind, Result, run::Run};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use crate::{os, sync::lock_mutex};

/// Holds the socket name, which all users can see, and the token, which only the command can.
pub const VARIABLE: &str = "BATCHWARDEN_SUPERVISOR";

const MAX_REQUEST_BYTES: u64 = 2 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

static STORE: OnceLock<String> = OnceLock::new();
static SERVER: Mutex<ControlServer> =
    Mutex::new(ControlServer { socket: None, access_tokens: BTreeMap::new() });

struct ControlServer {
    socket: Option<String>,
    access_tokens: BTreeMap<String, Owner>,
}

#[derive(Clone)]
enum Owner {
    Run(Run),
    Lock,
    Item,
}

#[derive(Deserialize, Serialize)]
pub enum Request {
    Beat { phase: Option<String>, message: Option<String>, rows: Option<i64>, total: Option<i64> },
    Checkpoint(String),
    Store,
}

pub fn set_store(db: String) {
    let _ = STORE.set(db);
}

pub fn get_store() -> &'static str {
    STORE.get().map_or("", String::as_str)
}

/// Starts the listener if it is not running, and returns the socket name.
pub fn open() -> Result<String> {
    let mut server = lock_mutex(&SERVER);
    let socket = server.socket.clone().map_or_else(listen, Ok)?;
    Ok(server.socket.insert(socket).clone())
}

/// Authorizes a command's requests until it is dropped.
pub struct AccessToken {
    socket: String,
    secret: String,
}

impl AccessToken {
    pub fn new(run: Option<Run>) -> Result<Self> {
        Self::issue_token(run.map_or(Owner::Lock, Owner::Run))
    }

    /// For the command of a row or a task. Its beats succeed, though it has no run to record them.
    pub fn for_item() -> Result<Self> {
        Self::issue_token(Owner::Item)
    }

    fn issue_token(owner: Owner) -> Result<Self> {
        let (socket, secret) = (open()?, os::generate_secret()?);
        lock_mutex(&SERVER).access_tokens.insert(secret.clone(), owner);
        Ok(Self { socket, secret })
    }

    pub fn address(&self) -> String {
        format!("{}/{}", self.socket, self.secret)
    }
}

impl Drop for AccessToken {
    fn drop(&mut self) {
        lock_mutex(&SERVER).access_tokens.remove(&self.secret);
    }
}

fn listen() -> io::Result<String> {
    let name = format!("batchwarden-{}", os::generate_secret()?);
    let listener = std::os::unix::net::UnixListener::bind_addr(&os::socket_address(&name)?)?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    drop(tokio::spawn(timeout(REQUEST_TIMEOUT, handle_connection(client))))
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(name)
}

async fn handle_connection(mut client: UnixStream) -> io::Result<()> {
    let is_same_user = client.peer_cred()?.uid() == rustix::process::geteuid().as_raw();
    let mut line = String::new();
    BufReader::new((&mut client).take(MAX_REQUEST_BYTES)).read_line(&mut line).await?;
    let (secret, request): (String, Request) = serde_json::from_str(&line)?;
    let access_token = lock_mutex(&SERVER).access_tokens.get(&secret).cloned();
    let response = match (access_token, request) {
        (None, _) => Err("the access token belongs to a command that has ended".to_owned()),
        (Some(_), Request::Store) if is_same_user => Ok(get_store().to_owned()),
        (Some(_), Request::Store) => Err("the supervisor runs as another user".to_owned()),
        // A `lock` nested in a run forwards the request to the outer supervisor.
        (Some(owner @ (Owner::Lock | Owner::Item)), request) => {
            let is_optional = matches!((owner, &request), (Owner::Item, Request::Beat { .. }));
            match tokio::task::spawn_blocking(move || send_request(&request)).await? {
                Some(response) => response.map_err(|error| error.to_string()),
                None if is_optional => Ok(String::new()),
                None => Err("this command is not part of a run".to_owned()),
            }
        }
        (Some(Owner::Run(run)), Request::Checkpoint(value)) => {
            let result = run.save_checkpoint(value).await;
            result.map(|()| String::new()).map_err(|error| error.to_string())
        }
        (Some(Owner::Run(run)), Request::Beat { phase, message, rows, total }) => {
            let beat = run.beat(phase.unwrap_or_default());
            let beat = message.into_iter().fold(beat, |beat, message| beat.message(message));
            let beat = rows.into_iter().fold(beat, |beat, rows| beat.rows(rows));
            let beat = total.into_iter().fold(beat, |beat, total| beat.total(total));
            beat.await.map(|()| String::new()).map_err(|error| error.to_string())
        }
    };
    client.write_all(format!("{}\n", serde_json::to_string(&response)?).as_bytes()).await
}

/// Sends `request` to this process's supervisor. Returns `None` if there is none.
pub fn send_request(request: &Request) -> Option<Result<String>> {
    let address = std::env::var(VARIABLE).ok()?;
    let (socket, secret) = address.split_once('/')?;
    let send_and_receive = || -> io::Result<Result<String, String>> {
        let mut stream =
            std::os::unix::net::UnixStream::connect_addr(&os::socket_address(socket)?)?;
        stream.write_all(format!("{}\n", serde_json::to_string(&(secret, request))?).as_bytes())?;
        let mut line = String::new();
        io::BufReader::new(stream).read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    };
    let build_rejection = |reason| Error::invalid(format!("the supervisor refused: {reason}"));
    let build_connection_error =
        |error| Error::new(ErrorKind::Unreachable, format!("cannot reach the supervisor: {error}"));
    let response = send_and_receive().map_err(build_connection_error);
    Some(response.and_then(|response| response.map_err(build_rejection)))
}
