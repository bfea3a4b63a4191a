//! Repeated alert evaluation with a cache.

use super::{Alert, Alerts, JobStatus, evaluator::Evaluator};
use crate::{Result, Warden};

/// [`Warden::check`] for a program that polls. It rereads only the histories that changed.
pub struct Checker {
    warden: Warden,
    evaluator: Evaluator,
}

impl Alerts<'_> {
    /// Creates a checker with an empty cache.
    pub fn create_checker(&self) -> Checker {
        Checker { warden: self.warden.clone(), evaluator: Evaluator::default() }
    }
}

impl Checker {
    /// Returns the open alerts, like [`Warden::check`].
    pub async fn check(&mut self) -> Result<Vec<Alert>> {
        Ok(self.evaluator.evaluate(&self.warden).await?.open)
    }

    /// Returns the open alerts and the [job statuses](Alerts::list_job_statuses) of one evaluation.
    pub async fn check_with_status(&mut self) -> Result<(Vec<Alert>, Vec<JobStatus>)> {
        let evaluation = self.evaluator.evaluate(&self.warden).await?;
        let statuses = self.warden.alerts().build_statuses(&evaluation).await?;
        Ok((evaluation.open, statuses))
    }
}
