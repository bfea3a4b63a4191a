//! Sessions on a database other than the store. They use nothing of the `batchwarden` schema.

use batchwarden_conninfo::ConnInfo;

use super::settings::build_lock_session_script;
use super::{Connection, pooler};
use crate::Result;

/// Makes the server cancel a statement whose client has died.
const ENABLE_CLIENT_CHECK: &str = "set client_connection_check_interval = '1s'";

impl Connection {
    /// Opens a session that can hold an advisory lock, outside the store's connection budget.
    pub(crate) async fn open_external(info: &ConnInfo) -> Result<Self> {
        let session = Self::log_in(info).await?;
        pooler::require_session(&session, info).await?;
        session.execute_script(&build_lock_session_script()).await?;
        // Servers on some platforms reject the setting. The session's lock still prevents overlap.
        let _ = session.execute_script(ENABLE_CLIENT_CHECK).await;
        Ok(session)
    }
}
