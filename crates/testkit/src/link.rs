//! A TCP proxy that injects network faults.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::sockopt::set_socket_linger;

/// The direction of traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the server.
    ToServer,
    /// From the server to the client.
    ToClient,
    /// Both directions.
    Both,
}

/// A TCP relay in front of a port on loopback. Connect to [`port`](Self::port) to go through it.
pub struct Link {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    faults: Faults,
    /// The number of calls to `cut`. A connection closes when this changes.
    reset_count: u64,
    sockets: Vec<Weak<TcpStream>>,
    dropped: bool,
}

#[derive(Default)]
struct Faults {
    is_refusing: bool,
    blocked: Option<Direction>,
    delay: Duration,
}

impl Link {
    /// Starts a relay to `server_port`.
    pub fn to(server_port: u16) -> Self {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("cannot bind to loopback");
        let port = listener.local_addr().expect("cannot get the local address").port();
        let link = Self { port, shared: Arc::default() };
        let shared = Arc::clone(&link.shared);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.lock_state().dropped)
            {
                shared.relay(client, server_port);
            }
        });
        link
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Resets every connection, and each new one until [`restore`](Self::restore).
    pub fn cut(&self) {
        self.shared.update_state(|state| {
            state.faults.is_refusing = true;
            state.reset_count += 1;
            for socket in state.sockets.drain(..).filter_map(|socket| socket.upgrade()) {
                // With `SO_LINGER` at 0, closing sends RST. The shutdown only wakes the reader.
                set_socket_linger(&*socket, Some(Duration::ZERO)).ok();
                socket.shutdown(Shutdown::Read).ok();
            }
        });
    }

    /// Blocks all traffic in `direction`, including FIN. Like TCP retransmission, the link delivers
    /// that traffic once restored. The relay's kernel still answers keepalive probes.
    pub fn silence(&self, direction: Direction) {
        self.shared.update_state(|state| state.faults.blocked = Some(direction));
    }

    /// Delays traffic by `delay` in each direction.
    pub fn delay(&self, delay: Duration) {
        self.shared.update_state(|state| state.faults.delay = delay);
    }

    /// Clears all faults.
    pub fn restore(&self) {
        self.shared.update_state(|state| state.faults = Faults::default());
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.cut();
        self.shared.update_state(|state| state.dropped = true);
        // Wakes the accepting thread.
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok();
    }
}

impl Shared {
    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the mutex is poisoned")
    }

    fn update_state(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock_state());
        self.changed.notify_all();
    }

    fn relay(self: &Arc<Self>, client: TcpStream, server_port: u16) {
        let mut state = self.lock_state();
        let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).ok();
        let Some(server) = (!state.faults.is_refusing).then(connect).flatten() else {
            set_socket_linger(&client, Some(Duration::ZERO)).ok();
            return;
        };
        let (client, server) = (Arc::new(client), Arc::new(server));
        state.sockets.extend([&client, &server].map(Arc::downgrade));
        let count = state.reset_count;
        self.spawn_forwarder(Arc::clone(&client), Arc::clone(&server), Direction::ToServer, count);
        self.spawn_forwarder(server, client, Direction::ToClient, count);
    }

    /// Reads and writes on separate threads, so that a delay adds latency and costs no bandwidth.
    fn spawn_forwarder(
        self: &Arc<Self>,
        source: Arc<TcpStream>,
        to: Arc<TcpStream>,
        direction: Direction,
        reset_count: u64,
    ) {
        to.set_nodelay(true).ok();
        let (sender, chunks) = mpsc::sync_channel(256);
        thread::spawn(move || {
            let mut buffer = [0; 16 * 1024];
            loop {
                let length = (&*source).read(&mut buffer).unwrap_or(0);
                if sender.send((Instant::now(), buffer[..length].to_vec())).is_err() || length == 0
                {
                    break;
                }
            }
        });
        let shared = Arc::clone(self);
        thread::spawn(move || {
            for (read_at, chunk) in chunks {
                if !shared.wait_until_deliverable(direction, reset_count, read_at) {
                    break;
                }
                if chunk.is_empty() || (&*to).write_all(&chunk).is_err() {
                    to.shutdown(Shutdown::Write).ok();
                    break;
                }
            }
        });
    }

    /// Blocks while traffic is suspended or delayed. Returns false if the link was cut meanwhile.
    fn wait_until_deliverable(
        &self,
        direction: Direction,
        reset_count: u64,
        read_at: Instant,
    ) -> bool {
        let mut state = self.lock_state();
        while state.reset_count == reset_count {
            let timeout = match state.faults.blocked {
                Some(blocked) if [direction, Direction::Both].contains(&blocked) => Duration::MAX,
                _ => state.faults.delay.saturating_sub(read_at.elapsed()),
            };
            if timeout.is_zero() {
                return true;
            }
            state = self.changed.wait_timeout(state, timeout).expect("the mutex is poisoned").0;
        }
        false
    }
}
