//! Worker wake-up through `LISTEN`, while the server has spare connections. A worker also polls.

use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::AsyncMessage;

use crate::db::postgres::pool::{Priority, Purpose, Request};
use crate::db::postgres::{Connection, Postgres};
use crate::runtime::backoff::{Backoff, RetryTimer};

const CAPACITY_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const LISTEN_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), CAPACITY_CHECK_INTERVAL);

impl Postgres {
    pub(crate) async fn watch_queue(&self, queue: &str, wake: impl Fn() + Clone + Send + 'static) {
        self.mark_long_lived();
        let mut timer = RetryTimer::start(LISTEN_BACKOFF);
        loop {
            if let Some(connection) = self.open_listener().await {
                let stored_name = connection.encode_text(queue).await.unwrap_or(queue.into());
                let (queue, on_notification) = (stored_name.into_owned(), wake.clone());
                connection.listen(move |message| match message {
                    AsyncMessage::Notification(event) if event.payload() == queue => {
                        on_notification()
                    }
                    _ => {}
                });
                if connection.execute_script("listen batchwarden_queue").await.is_ok() {
                    timer.failure_count = 0;
                    wake();
                    tokio::select! {
                        () = connection.closed() => {}
                        () = self.wait_for_shortage() => {}
                    }
                }
            }
            sleep(timer.next_delay()).await;
        }
    }

    async fn open_listener(&self) -> Option<Connection> {
        if self.is_pooler_full() || !self.read_capacity().await.ok()?.allows_listener() {
            return None;
        }
        self.try_acquire(Request::new(Purpose::Wait, Priority::Optional)).await.ok()?
    }

    /// Completes when the connections reserved for other clients start to be used.
    async fn wait_for_shortage(&self) {
        loop {
            sleep(CAPACITY_CHECK_INTERVAL).await;
            if self.is_pooler_full()
                || self.read_capacity().await.is_ok_and(|capacity| capacity.get_headroom() < 0)
            {
                return;
            }
        }
    }

    fn is_pooler_full(&self) -> bool {
        self.behind_pooler && self.pool.was_recently_refused()
    }
}
