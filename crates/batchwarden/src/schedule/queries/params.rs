//! The stored copy of jobs' parameter declarations, by which `trigger` rejects a value early.

use std::collections::HashMap;

use crate::Result;
use crate::db::{Store, sql};

impl Store {
    pub(crate) async fn get_param_declarations(&self, job: &str) -> Result<Option<String>> {
        let query =
            "select params from batchwarden.timing where job_name = $1 and params is not null";
        self.fetch_optional(sql!(query, job)).await
    }

    /// Stores each job's encoded declarations, where they differ from the stored ones.
    pub(crate) async fn update_param_declarations(
        &self,
        declarations: Vec<(&str, Option<String>)>,
        batch_size: usize,
    ) -> Result<()> {
        let query = "select job_name, params from batchwarden.timing where params is not null";
        let stored: Vec<(String, String)> = self.fetch(sql!(query)).await?;
        let stored: HashMap<_, _> = stored.into_iter().collect();
        let updates: Vec<_> = declarations
            .into_iter()
            .filter(|(job, json)| stored.get(*job) != json.as_ref())
            .map(|(job, json)| {
                sql!("update batchwarden.timing set params = $2 where job_name = $1", job, json)
            })
            .collect();
        for batch in updates.chunks(batch_size) {
            self.write_all(batch.to_vec()).await?;
        }
        Ok(())
    }
}
