//! Whether an ended run is safe to rerun, according to the history.
//!
//! Only a run that never started is reported as safe. Idempotency depends on the job's code, so for
//! any other run the page shows the details that its owner needs to decide.

use batchwarden::history::{RerunAdvice, RunRecord};

use crate::view::{Badge, Progress, format};

pub struct Safety {
    pub badge: Badge,
    pub reasons: Vec<String>,
    /// The other run that the advice is based on, if any.
    pub related_run_id: Option<i64>,
    /// False where no scheduler has the job, or the run's key is done.
    pub offers_rerun: bool,
}

impl Safety {
    /// `is_served` is whether `serve` can start the job.
    pub fn new(run: &RunRecord, advice: RerunAdvice, is_served: bool) -> Self {
        let with_badge = |badge, reason: &str, related_run_id| Self {
            badge,
            reasons: vec![reason.to_owned()],
            related_run_id,
            offers_rerun: is_served,
        };
        let build_done = |label, reason: &str, related_run_id| {
            let mut safety = with_badge(Badge::new("calm", "check", label), reason, related_run_id);
            if is_served && run.target_key.is_some() {
                safety.offers_rerun = false;
                safety.reasons.push(format!(
                    "`batchwarden rerun {} --force` does its key again.",
                    run.run_id
                ));
            }
            safety
        };
        let build_open = |badge, reason: &str| with_badge(badge, reason, None).add_advice(run);
        match advice {
            RerunAdvice::Succeeded => {
                build_done("It succeeded, so its work would be done twice", "", None)
            }
            RerunAdvice::Resolved => build_done(
                "No need: it was put right by hand",
                run.resolved_note.as_deref().unwrap_or_default(),
                None,
            ),
            RerunAdvice::KeyDone { run_id } => build_done(
                "No need: its key is done",
                "Another run did the same work.",
                Some(run_id),
            ),
            RerunAdvice::Completed { run_id } => build_done(
                "No need: it has succeeded since",
                "A later run of the same work succeeded.",
                Some(run_id),
            ),
            RerunAdvice::Superseded { run_id } => with_badge(
                Badge::new("calm", "info", "Superseded by a later success"),
                "Its own slot and date were not done. Rerun it only if the later run does not cover them.",
                Some(run_id),
            ),
            RerunAdvice::ParentNotDone { job_name, run_id } => with_badge(
                Badge::new("warn", "alert", "Not yet: its parent has not succeeded"),
                &format!(
                    "Its parent {job_name} has not succeeded for this date, so a rerun would run without its input. \
                     Rerun or resolve the parent, and this job follows."
                ),
                run_id,
            ),
            RerunAdvice::Running { run_id } => with_badge(
                Badge::new("busy", "running", "Wait: the job is running now"),
                "A rerun would start when that run ends, and may not be needed then.",
                Some(run_id),
            ),
            RerunAdvice::NotStarted => build_open(
                Badge::new("good", "check", "Safe: it never began"),
                "None of its work was done. Make sure that what kept it from running is over.",
            ),
            RerunAdvice::Incomplete => build_open(
                Badge::new("warn", "alert", "Safe only if its work can be repeated"),
                &format!(
                    "{} What it committed stays, and a rerun starts from the beginning.",
                    describe_progress(run)
                ),
            ),
            _ => build_open(
                Badge::new("bad", "alert", "Look first: how far it got is unknown"),
                &format!(
                    "Its supervisor died or lost the lock. {} It may have done more.",
                    describe_progress(run)
                ),
            ),
        }
    }

    /// Adds how often `run` was retried, and how to start it again.
    fn add_advice(mut self, run: &RunRecord) -> Self {
        if run.attempt > 1 {
            let retry_count = format::counted(run.attempt - 1, "time");
            self.reasons
                .push(format!("It is set to retry, and has been repeated {retry_count} already."));
        }
        let advice = match self.offers_rerun {
            true => "A rerun takes the job's lock, so it cannot overlap another run.",
            false => {
                "No scheduler of ours starts this job, so start it the way it is usually started."
            }
        };
        self.reasons.push(advice.to_owned());
        self
    }
}

fn describe_progress(run: &RunRecord) -> String {
    match (&run.phase, Progress::new(run).format_rows()) {
        (Some(phase), Some(rows)) => format!("It last reported {rows}, in phase “{phase}”."),
        (Some(phase), None) => format!("It last reported the phase “{phase}”."),
        (None, Some(rows)) => format!("It last reported {rows}."),
        (None, None) => {
            "It reported no progress, so only its output tells how far it got.".to_owned()
        }
    }
}
