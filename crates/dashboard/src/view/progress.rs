//! The progress of a run.

use askama::Template;
use batchwarden::history::RunRecord;
use batchwarden::internal::format_row_progress;

use super::{Badge, format};

#[derive(Template)]
#[template(path = "parts/progress.html")]
pub struct Progress<'a> {
    run: &'a RunRecord,
}

impl<'a> Progress<'a> {
    pub fn new(run: &'a RunRecord) -> Self {
        Self { run }
    }

    pub fn format_rows(&self) -> Option<String> {
        Some(format_row_progress(self.run.rows_processed?, self.run.rows_total))
    }

    fn get_percent(&self) -> Option<f64> {
        let total = self.run.rows_total.filter(|total| *total > 0)?;
        Some((self.run.rows_processed? as f64 * 100.0 / total as f64).floor().clamp(0.0, 100.0))
    }
}
