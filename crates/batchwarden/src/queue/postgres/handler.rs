//! Running the user's statement for a task, and completing the task in the same transaction.

use std::mem::DropGuard;

use bytes::{BufMut, BytesMut};
use tokio_postgres::Statement;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::caller::COMPLETE_TASK;
use crate::db::error_code::{FEATURE_NOT_SUPPORTED, READ_ONLY_TRANSACTION};
use crate::db::postgres::pool::{Priority, Profile, Request, SURPLUS_IDLE_TIMEOUT};
use crate::db::postgres::{Connection, Postgres};
use crate::queue::queries::ClaimToken;
use crate::retry::{Retry, add_no_retry_hint};
use crate::{BoxError, Error, ErrorKind, Result};

/// The user's statement. Each task that runs it takes a session from the pool.
pub(crate) struct Handler {
    store: Postgres,
    text: String,
    request: Request,
}

pub(crate) struct Session {
    connection: Connection,
}

struct TaskStatements {
    work: Statement,
    complete: Statement,
}

impl Postgres {
    /// Validates `text` in a first session, waiting if the server is at its connection limit.
    pub(crate) async fn sql_handler(&self, text: &str) -> Result<Handler> {
        let request = Request::for_work(Profile::Handler(fastrand::u64(..)), Priority::Normal);
        let handler = Handler { store: self.clone(), text: text.to_owned(), request };
        let connection = self.wait_for_connection(request, "a SQL worker").await?;
        let first_session = handler.prepare_session(connection).await?;
        self.pool.release_for(first_session.connection, request.profile, SURPLUS_IDLE_TIMEOUT);
        Ok(handler)
    }
}

impl Handler {
    pub(crate) async fn acquire_session(&self) -> Result<Session> {
        self.prepare_session(self.store.acquire_in_order(self.request).await?).await
    }

    async fn prepare_session(&self, connection: Connection) -> Result<Session> {
        if connection.task_statements.get::<TaskStatements>().is_none() {
            connection.use_role_settings().await?;
            let client = connection.client();
            let work = client.prepare_typed(&self.text, &[Type::JSONB]).await?;
            if work.params().len() > 1 {
                return Err(Error::invalid(
                    "the statement may have only the parameter $1, the payload",
                ));
            }
            let complete = client.prepare(COMPLETE_TASK).await?;
            connection.task_statements.get_or_init(|| TaskStatements { work, complete });
        }
        Ok(Session { connection })
    }

    pub(crate) async fn run(
        &self,
        session: Session,
        retry: &Retry,
        claim_token: ClaimToken,
        payload: &str,
    ) -> Result<()> {
        let session_guard = DropGuard::new(session, Session::abandon);
        let outcome = match session_guard.run_transaction(retry, claim_token, payload).await {
            Err(error) if error.kind() == ErrorKind::Contention => {
                Err(match session_guard.connection.can_have_external_effects(&self.text).await {
                    Ok(false) => error,
                    _ => add_no_retry_hint(error).with_kind(ErrorKind::Store),
                })
            }
            outcome => outcome,
        };
        let session = DropGuard::dismiss(session_guard);
        // These errors invalidate the prepared statement, as after a schema change.
        let is_invalidated = outcome.as_ref().is_err_and(|e| {
            matches!(e.code(), Some(FEATURE_NOT_SUPPORTED | READ_ONLY_TRANSACTION))
        });
        if !is_invalidated {
            self.store.pool.release(session.connection, self.request.profile);
        }
        outcome
    }
}

impl Session {
    /// Cancels the running statement on the server after its future was dropped.
    fn abandon(self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                let _ = self.connection.cancel().await;
                self.connection.abort();
            });
        }
    }

    /// All four statements are pipelined, so a suspended worker holds no lock. After an error the
    /// later statements fail too, and the commit rolls back.
    async fn run_transaction(
        &self,
        retry: &Retry,
        claim_token: ClaimToken,
        payload: &str,
    ) -> Result<()> {
        let client = self.connection.client();
        let statements =
            self.connection.task_statements.get::<TaskStatements>().expect("a session is prepared");
        let begin = format!("begin; {}", retry.build_transaction_settings());
        let payload = Jsonb(payload);
        let payload: [&(dyn ToSql + Sync); 1] = [&payload];
        let token_params: [&(dyn ToSql + Sync); 3] =
            [&claim_token.lease_id, &claim_token.holder, &claim_token.task_id];
        let (begin_result, work_result, complete_result, commit_result) = tokio::join!(
            biased;
            client.batch_execute(&begin),
            client.execute(&statements.work, &payload),
            client.execute(&statements.complete, &token_params),
            client.batch_execute("commit"),
        );
        Ok(begin_result.and(work_result).and(complete_result).and(commit_result)?)
    }
}

#[derive(Debug)]
struct Jsonb<'a>(&'a str);

impl ToSql for Jsonb<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        const FORMAT_VERSION: u8 = 1;
        out.put_u8(FORMAT_VERSION);
        out.put_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::JSONB
    }

    to_sql_checked!();
}
