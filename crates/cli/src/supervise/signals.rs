//! The signals that ask this process to stop or reload.

use std::future::pending;
use std::sync::Arc;

use batchwarden::Result;
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::os::signals::{self, Caught};

/// TERM, INT, HUP and QUIT. A process listens once.
pub struct Signals {
    stream: UnixStream,
    hangup: Option<Arc<Notify>>,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        tokio::spawn(super::children::reap_periodically());
        let stream = signals::catch(&[Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT])?;
        Ok(Self { stream: UnixStream::from_std(stream)?, hangup: None })
    }

    /// Makes HUP notify the returned value, for a reload, instead of stopping the process.
    pub fn forward_hangups(&mut self) -> Arc<Notify> {
        self.hangup.get_or_insert_default().clone()
    }

    pub async fn next(&mut self) -> Signal {
        while let Some(caught) = self.stream.read_u8().await.ok().and_then(Caught::decode) {
            if caught.signal != Signal::HUP {
                batchwarden::begin_shutdown();
            } else if let Some(hangup) = &self.hangup {
                hangup.notify_one();
                continue;
            }
            return caught.signal;
        }
        pending().await
    }

    /// Runs `work` to its end. The first stop signal calls `finish`, and each later one `cancel`.
    pub async fn run_with_shutdown<T>(
        mut self,
        work: impl Future<Output = T>,
        finish: impl FnOnce(Signal),
        cancel: impl Fn(),
    ) -> T {
        let handle_signals = async {
            finish(self.next().await);
            loop {
                self.next().await;
                cancel();
            }
        };
        tokio::select! {
            output = work => output,
            never = handle_signals => never,
        }
    }
}

/// Returns a token that is cancelled by the first stop signal.
pub fn cancel_on_signal() -> Result<CancellationToken> {
    let (mut signals, token) = (Signals::listen()?, CancellationToken::new());
    let cancel = token.clone();
    tokio::spawn(async move {
        signals.next().await;
        batchwarden::begin_shutdown();
        cancel.cancel();
    });
    Ok(token)
}
