//! One PostgreSQL session: its messages and its prepared statements.

use std::borrow::Cow;
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Context;
use std::time::Duration;

use batchwarden_conninfo::{Canceller, ConnInfo, Connected};
use futures_util::future::{join_all, maybe_done};
use futures_util::{FutureExt, TryStreamExt};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row};
use tokio_util::sync::CancellationToken;

use super::encoding::{LossyText, TextCodec, decode_replies};
use super::pool::{Permit, Purpose};
use crate::Result;
use crate::db::{Extension, Reply, Statement, Value, error_code::READ_ONLY_TRANSACTION};
use crate::runtime::sync::lock_mutex;

const MAX_PREPARED_STATEMENTS: usize = 256;

/// A transaction with at least this many statements discards cached plans. A series of them would
/// otherwise reuse a sequential scan planned for a small table, until the next `analyze`.
const REPLAN_STATEMENT_COUNT: usize = 500;

type Listener = Box<dyn FnMut(AsyncMessage) + Send>;

/// A statement is prepared on its second use, so a short-lived process avoids the extra round trip.
type Prepared = HashMap<Cow<'static, str>, Option<tokio_postgres::Statement>>;

pub(crate) struct Connection {
    client: Client,
    canceller: Canceller,
    backend_pid: i32,
    /// Present if the database's encoding lacks some characters.
    codec: Option<TextCodec>,
    /// The mutex also keeps other statements from interleaving with a pipelined transaction.
    prepared: tokio::sync::Mutex<Prepared>,
    /// Remains set if the caller drops its future, since the server is still executing the request.
    has_pending_request: AtomicBool,
    /// Whether the server has become read-only since login, as after a failover. Read-only polls
    /// still succeed there, so pollers would otherwise never reconnect to the new primary.
    demoted: Arc<AtomicBool>,
    /// Whether the session may have state that a reset does not clear.
    single_use: AtomicBool,
    listener: Arc<Mutex<Option<Listener>>>,
    closed: CancellationToken,
    /// Released as soon as the connection closes, even if it is still referenced.
    permit: Arc<Mutex<Option<Permit>>>,
    /// Set once the session has been prepared for a queue's SQL handler.
    pub(crate) task_statements: Extension,
}

impl Connection {
    pub(super) async fn open(info: &ConnInfo) -> Result<Self> {
        Self::log_in(info).await?.with_internal_settings().await
    }

    pub(super) async fn log_in(info: &ConnInfo) -> Result<Self> {
        let Connected { client, mut connection, canceller, backend_pid } = info.connect().await?;
        let listener = Arc::new(Mutex::new(None::<Listener>));
        let codec = connection.parameter("server_encoding").and_then(TextCodec::for_encoding);
        let closed = CancellationToken::new();
        let (task_listener, task_closed) = (listener.clone(), closed.clone());
        let demoted = Arc::new(AtomicBool::new(false));
        let (task_demoted, was_read_only) = (demoted.clone(), is_read_only(&connection));
        let permit = Arc::new(Mutex::new(None::<Permit>));
        let task_permit = permit.clone();
        tokio::spawn(async move {
            let mut poll_next = |cx: &mut Context<'_>| {
                let message = connection.poll_message(cx);
                task_demoted.store(!was_read_only && is_read_only(&connection), Ordering::Relaxed);
                message
            };
            let relay = async {
                while let Some(Ok(message)) = poll_fn(&mut poll_next).await {
                    if let Some(listener) = &mut *lock_mutex(&task_listener) {
                        listener(message);
                    }
                }
            };
            task_closed.run_until_cancelled(relay).await;
            task_closed.cancel();
            lock_mutex(&task_permit).take();
        });
        Ok(Self {
            client,
            canceller,
            backend_pid,
            codec,
            prepared: tokio::sync::Mutex::default(),
            has_pending_request: AtomicBool::new(false),
            demoted,
            single_use: AtomicBool::new(false),
            listener,
            closed,
            permit,
            task_statements: Extension::default(),
        })
    }

    /// Counts this connection in its handle's budget.
    pub(super) fn with_permit(self, permit: Permit) -> Self {
        *lock_mutex(&self.permit) = Some(permit);
        if self.is_closed() {
            self.abort();
        }
        self
    }

    pub(crate) fn set_purpose(&self, purpose: Purpose) {
        if let Some(permit) = &mut *lock_mutex(&self.permit) {
            permit.set_purpose(purpose);
        }
    }

    /// Returns the backend pid reported at login. A pooler reports a synthetic one.
    pub(super) fn get_reported_pid(&self) -> i32 {
        self.backend_pid
    }

    pub(crate) fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Returns the driver's client. The caller must have exclusive use of this connection.
    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    /// Sets `listener` as the callback for notices and notifications, replacing any previous one.
    pub(crate) fn listen(&self, listener: impl FnMut(AsyncMessage) + Send + 'static) {
        *lock_mutex(&self.listener) = Some(Box::new(listener));
    }

    /// Asks the server to cancel the statement that is running. Dropping a future does not.
    pub(crate) async fn cancel(&self) -> Result<()> {
        Ok(self.canceller.cancel().await?)
    }

    /// Closes the connection immediately.
    pub(crate) fn abort(&self) {
        self.closed.cancel();
        lock_mutex(&self.permit).take();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.is_cancelled() || self.client.is_closed()
    }

    pub(crate) fn is_usable(&self) -> bool {
        !self.is_closed()
            && !self.has_pending_request.load(Ordering::Relaxed)
            && !self.demoted.load(Ordering::Relaxed)
    }

    /// Prevents reuse of this connection for another job.
    pub(crate) fn mark_single_use(&self) {
        self.single_use.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_single_use(&self) -> bool {
        self.single_use.load(Ordering::Relaxed)
    }

    /// Completes when the connection has closed.
    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Closes the connection gracefully, waiting up to 1 s for the Terminate message to be sent.
    pub(crate) async fn close(self) {
        let closed = self.closed.clone();
        drop(self);
        let _ = tokio::time::timeout(Duration::from_secs(1), closed.cancelled()).await;
    }

    /// Resets all session state, including advisory locks.
    pub(crate) async fn discard_state(&self) -> Result<()> {
        self.prepared.lock().await.clear();
        self.execute_script("discard all").await
    }

    /// Runs statements that take no parameter, through the simple protocol.
    pub(crate) async fn execute_script(&self, script: &str) -> Result<()> {
        let _guard = self.prepared.lock().await;
        self.has_pending_request.store(true, Ordering::Relaxed);
        let outcome = self.client.batch_execute(script).await;
        self.has_pending_request.store(false, Ordering::Relaxed);
        Ok(outcome?)
    }

    pub(crate) async fn run(&self, statement: Statement) -> Result<Reply> {
        Ok(self.execute_transaction(&[statement]).await?.remove(0))
    }

    /// Runs `statements` as one transaction. All are sent before any reply is read.
    pub(crate) async fn execute_transaction(&self, statements: &[Statement]) -> Result<Vec<Reply>> {
        let mut prepared = self.prepared.lock().await;
        self.has_pending_request.store(true, Ordering::Relaxed);
        let replies = match &self.codec {
            None => self.run_pipeline(&mut prepared, statements).await,
            Some(codec) => Box::pin(self.run_encoded(codec, &mut prepared, statements)).await,
        };
        self.has_pending_request.store(false, Ordering::Relaxed);
        // After a failover the old primary may remain up, read-only: force a reconnect.
        if self.demoted.load(Ordering::Relaxed)
            || replies.as_ref().is_err_and(|error| error.code() == Some(READ_ONLY_TRANSACTION))
        {
            self.abort();
        }
        replies
    }

    /// Escapes `text` as `atomic` does its parameters, for a caller that uses `client` directly.
    pub(crate) async fn encode_text<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        match &self.codec {
            None => Ok(text.into()),
            Some(codec) => Ok(codec.encode_text(&self.client, text).await?.into()),
        }
    }

    async fn run_encoded(
        &self,
        codec: &TextCodec,
        prepared: &mut Prepared,
        statements: &[Statement],
    ) -> Result<Vec<Reply>> {
        let statements = codec.encode_statements(&self.client, statements).await?;
        let mut replies = self.run_pipeline(prepared, &statements).await?;
        decode_replies(&mut replies);
        Ok(replies)
    }

    async fn run_pipeline<'a>(
        &self,
        prepared: &mut Prepared,
        statements: &'a [Statement],
    ) -> Result<Vec<Reply>> {
        for Statement { text, params } in statements {
            if let Some(slot @ None) = prepared.get_mut(text) {
                let types: Vec<Type> = params.iter().map(|value| bind(value).1).collect();
                *slot = Some(self.client.prepare_typed(text, &types).await?);
            } else if prepared.len() < MAX_PREPARED_STATEMENTS && !prepared.contains_key(text) {
                prepared.insert(text.clone(), None);
            }
        }
        let send = |statement: &'a Statement| {
            self.send(statement, prepared.get(&statement.text).and_then(Option::as_ref))
        };
        if let [statement] = statements {
            return Ok(vec![send(statement).await?]);
        }
        // The driver queues a request when its future is first polled, so polling each once, with
        // no await between, sends the whole transaction in order. After an error, commit rolls back.
        let send_command = |command| {
            self.client.batch_execute(command).map(|result| Ok(result.map(|()| Reply::default())?))
        };
        let should_replan = statements.len() >= REPLAN_STATEMENT_COUNT;
        let begin = if should_replan { "begin; discard plans" } else { "begin" };
        let mut requests = vec![send_command(begin).boxed()];
        requests.extend(statements.iter().map(|statement| send(statement).boxed()));
        requests.push(send_command("commit").boxed());
        let mut requests: Vec<_> = requests.into_iter().map(maybe_done).collect();
        for request in &mut requests {
            let _ = request.now_or_never();
        }
        join_all(requests.iter_mut()).await;
        let mut replies = requests
            .iter_mut()
            .filter_map(|request| Pin::new(request).take_output())
            .collect::<Result<Vec<_>>>()?;
        replies.pop();
        replies.remove(0);
        Ok(replies)
    }

    async fn send(
        &self,
        statement: &Statement,
        prepared: Option<&tokio_postgres::Statement>,
    ) -> Result<Reply> {
        let params = statement.params.iter().map(bind);
        let mut rows = pin!(match prepared {
            Some(prepared) =>
                self.client.query_raw(prepared, params.map(|(value, _)| value)).await?,
            None => self.client.query_typed_raw(&statement.text, params).await?,
        });
        let mut reply = Reply::default();
        while let Some(row) = rows.try_next().await? {
            if reply.columns.is_empty() {
                reply.columns = row.columns().iter().map(|column| column.name().into()).collect();
            }
            let cells = (0..row.len()).map(|index| decode_column(&row, index));
            reply.cells.push(cells.collect::<Result<_, _>>()?);
        }
        reply.changed = rows.rows_affected().unwrap_or(0);
        Ok(reply)
    }
}

fn is_read_only(connection: &batchwarden_conninfo::Connection) -> bool {
    connection.parameter("default_transaction_read_only") == Some("on")
}

impl Drop for Connection {
    fn drop(&mut self) {
        // The driver would wait for the pending response, indefinitely if the connection is lost.
        if *self.has_pending_request.get_mut() {
            self.abort();
        }
        lock_mutex(&self.permit).take();
    }
}

pub(crate) fn bind(value: &Value) -> (&(dyn ToSql + Sync), Type) {
    match value {
        Value::Bool(v) => (v, Type::BOOL),
        Value::Int(v) => (v, Type::INT8),
        Value::Float(v) => (v, Type::FLOAT8),
        Value::Text(v) => (v, Type::TEXT),
        Value::Bytes(v) => (v, Type::BYTEA),
        Value::Time(v) => (v, Type::TIMESTAMPTZ),
        Value::Date(v) => (v, Type::DATE),
    }
}

fn decode_column(row: &Row, i: usize) -> Result<Value, tokio_postgres::Error> {
    Ok(match *row.columns()[i].type_() {
        Type::VOID => Value::Text(None),
        Type::BOOL => Value::Bool(row.try_get(i)?),
        Type::INT2 => Value::Int(row.try_get::<_, Option<i16>>(i)?.map(i64::from)),
        Type::INT4 => Value::Int(row.try_get::<_, Option<i32>>(i)?.map(i64::from)),
        Type::INT8 => Value::Int(row.try_get(i)?),
        Type::FLOAT8 => Value::Float(row.try_get(i)?),
        Type::BYTEA => Value::Bytes(row.try_get(i)?),
        Type::TIMESTAMPTZ => Value::Time(row.try_get(i)?),
        Type::DATE => Value::Date(row.try_get(i)?),
        _ => Value::Text(row.try_get::<_, Option<LossyText>>(i)?.map(|text| text.0.into_owned())),
    })
}
