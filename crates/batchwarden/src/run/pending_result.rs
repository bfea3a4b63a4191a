//! A run's result before it is written, which a guardian process can write instead.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::queries::updates::{MAX_LABEL_BYTES, MAX_MESSAGE_BYTES, RunUpdate, mask_and_truncate};
use super::{AttemptOutcome, Run, Status, is_interrupted_by_user};

/// A run's result, not yet written to the store. Its serialized form is only for a guardian process
/// of the same program.
#[derive(Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct PendingResult {
    pub(super) run_id: i64,
    pub(super) update: RunUpdate,
    pub(super) ending: AttemptOutcome,
    #[serde(with = "elapsed")]
    pub(super) end_time: Instant,
    /// Whether Ctrl-C canceled the run, which counts as a stop request.
    pub(super) is_user_interrupt: bool,
}

impl PendingResult {
    pub(super) fn new(run: &Run, ending: &AttemptOutcome, end_time: Instant) -> Self {
        let mut update = run.pending_updates().build_update();
        update.has_key |= run.key().is_some();
        let is_user_interrupt = ending.status == Status::Canceled && is_interrupted_by_user();
        Self { run_id: run.id(), update, ending: ending.clone(), end_time, is_user_interrupt }
    }

    /// Masks the text fields, for a process that does not know this one's secrets.
    pub(super) fn mask_secrets(mut self) -> Self {
        let beats = self.update.beats.iter_mut().map(|beat| (&mut beat.phase, &mut beat.message));
        let endings = self.update.attempts.iter_mut().map(|attempt| &mut attempt.ending);
        let errors = endings
            .chain([&mut self.ending])
            .map(|ending| (&mut ending.error_code, &mut ending.error_message));
        for (label, message) in beats.chain(errors) {
            *label = mask_and_truncate(label, MAX_LABEL_BYTES);
            *message = mask_and_truncate(message, MAX_MESSAGE_BYTES);
        }
        self
    }
}

/// Serializes an [`Instant`] as the time elapsed since it.
pub(super) mod elapsed {
    use std::time::{Duration, Instant};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<S: Serializer>(time: &Instant, output: S) -> Result<S::Ok, S::Error> {
        time.elapsed().serialize(output)
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Instant, D::Error> {
        let (elapsed, now) = (Duration::deserialize(input)?, Instant::now());
        Ok(now.checked_sub(elapsed).unwrap_or(now))
    }
}
