//! The `doctor` checks for the schema.

use crate::Result;
use crate::admin::doctor::{Finding, Health};
use crate::db::{postgres::Postgres, sql};
use crate::internal::api_name::{MIGRATE, MIGRATION_SCRIPT};

impl Postgres {
    /// Checks that this role could create the schema, in a database that does not have it yet.
    pub(super) async fn check_create_privilege(&self, role: &str) -> Result<Finding> {
        let query = sql!(
            "select not current_setting('transaction_read_only')::boolean
                and coalesce(has_schema_privilege(to_regnamespace('batchwarden'), 'create'),
                             has_database_privilege(current_database(), 'create'))"
        );
        if self.query(query).await?.decode_one()? {
            return Ok(Finding::new("rights", Health::Ok, format!("{role} can create the schema")));
        }
        let message = format!(
            "{role} cannot create the schema; have an administrator run the output of {MIGRATION_SCRIPT}"
        );
        Ok(Finding::new("rights", Health::Bad, message))
    }

    /// Finds the roles that may execute `dblink_connect_u`, and so connect as any trusted role.
    pub(super) async fn check_grants(&self) -> Result<Vec<Finding>> {
        let query = sql!("select distinct grantee::text from batchwarden.unsafe_grant");
        let report = |role: String| {
            let message = format!(
                "{role} may execute dblink_connect_u, and so log in as other roles; run {MIGRATE} as a superuser to revoke that"
            );
            Finding::new("grants", Health::Bad, message)
        };
        Ok(self.query(query).await?.rows()?.into_iter().map(report).collect())
    }
}
