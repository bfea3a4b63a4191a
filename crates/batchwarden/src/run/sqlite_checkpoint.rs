//! The SQL function `batchwarden_save_checkpoint`, in a job's session on SQLite.
//!
//! A function cannot use its connection, so the value is written after the calling statement, on
//! the same connection. It is therefore part of any transaction that the job has begun.

use std::sync::{Arc, Mutex};

use rusqlite::{Connection, Error::UserFunctionError, functions::FunctionFlags, types::Null};

use super::checkpoint::validate_checkpoint;
use super::queries::checkpoints::build_checkpoint_upsert;
use crate::{Result, db::sqlite, runtime::sync::lock_mutex};

const AUTOCOMMIT_ERROR: &str = "batchwarden_save_checkpoint cannot commit with a statement that \
    commits by itself; put both between `begin` and `commit`";

#[derive(Default)]
pub(super) struct CheckpointFunction(Arc<Mutex<Call>>);

#[derive(Default)]
struct Call {
    /// Whether the current statement commits its changes before the value could be written.
    is_autocommit_write: bool,
    value: Option<String>,
}

impl CheckpointFunction {
    /// Defines the function, or replaces it. No statement may be running.
    pub(super) fn register(&self, connection: &Connection) -> Result<()> {
        let (state, flags) = (self.0.clone(), FunctionFlags::SQLITE_UTF8);
        connection.create_scalar_function(
            "batchwarden_save_checkpoint",
            1,
            flags,
            move |context| {
                let value = match context.get_raw(0) {
                    rusqlite::types::ValueRef::Integer(number) => number.to_string(),
                    _ => context.get::<Option<String>>(0)?.unwrap_or_default(),
                };
                validate_checkpoint(&value).map_err(|error| UserFunctionError(error.into()))?;
                let mut call = lock_mutex(&state);
                if call.is_autocommit_write {
                    return Err(UserFunctionError(AUTOCOMMIT_ERROR.into()));
                }
                call.value = Some(value);
                Ok(Null)
            },
        )?;
        Ok(())
    }

    /// Call it before each statement. It discards the value of a statement that failed.
    pub(super) fn reset(&self, is_autocommit_write: bool) {
        *lock_mutex(&self.0) = Call { is_autocommit_write, value: None };
    }

    /// Writes the value that the last statement passed, if any. Returns the count of changed rows.
    pub(super) fn write_value(&self, connection: &Connection, run_id: i64) -> Result<u64> {
        let Some(value) = lock_mutex(&self.0).value.take() else { return Ok(0) };
        Ok(sqlite::run(connection, &build_checkpoint_upsert(run_id, &value))?.changed)
    }
}
