//! Deferred changes, which prevent one call's flags from affecting later calls.
//!
//! A manual call is indistinguishable from an edited crontab, except that the crontab repeats its
//! flags. So a change that moves dates or deletes history is pending until every call for
//! [`CONFIRMATION_PERIOD`] has specified it. A call that omits it discards it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Definition, Source};

const CONFIRMATION_PERIOD: SignedDuration = SignedDuration::from_hours(1);

/// The column `job.pending_settings`, by the setting's name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct PendingSettings(BTreeMap<String, PendingChange>);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct PendingChange {
    confirmed: Value,
    requested: Value,
    /// The time of the first of the consecutive calls that gave `requested`.
    since: Timestamp,
}

impl PendingSettings {
    /// Text that cannot be parsed counts as no pending change.
    pub(crate) fn parse(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub(crate) fn to_column(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| json!(self).to_string())
    }

    /// Returns the definition to store after a call with `specified`, and the changes that are
    /// then pending. A program's [`Definition`] is deliberate, so only `Settings::tz` is deferred.
    pub(super) fn merge(
        &self,
        specified: &Definition,
        call_zone: Option<String>,
        stored: &Definition,
        now: Timestamp,
    ) -> (Definition, Self) {
        let mut merged = specified.merge_with_fallback(stored);
        let mut merge = Merge { previous: self, next: Self::default(), now };
        let is_from_flags = specified.source == Source::Flags;
        let is_first_zone = |confirmed: &Option<String>, _: &_| confirmed.is_none();
        if is_from_flags || specified.tz.is_none() {
            let requested = specified.tz.clone().or(call_zone).map(Some);
            merged.tz = merge.resolve("tz", &stored.tz, requested, is_first_zone);
        }
        let (keep, keep_failed) = stored.get_retention();
        let is_not_shorter =
            |current| move |_: &_, new: &Option<_>| !is_from_flags || *new >= Some(current);
        let requested = specified.keep.map(|_| merged.keep);
        merged.keep = merge.resolve("keep", &stored.keep, requested, is_not_shorter(keep));
        let requested = specified.keep_failed.map(|_| merged.keep_failed);
        let is_safe = is_not_shorter(keep_failed);
        merged.keep_failed = merge.resolve("keep_failed", &stored.keep_failed, requested, is_safe);
        (merged, merge.next)
    }
}

struct Merge<'a> {
    previous: &'a PendingSettings,
    next: PendingSettings,
    now: Timestamp,
}

impl Merge<'_> {
    /// Returns the value to store for one setting. `requested` is `None` if the call omits it.
    /// `is_safe` says whether a change from the confirmed value needs no confirmation.
    fn resolve<T: Clone + PartialEq + Serialize>(
        &mut self,
        name: &str,
        stored: &T,
        requested: Option<T>,
        is_safe: impl Fn(&T, &T) -> bool,
    ) -> T {
        let Some(requested) = requested else { return stored.clone() };
        // A change is obsolete if something else has redefined the job since.
        let previous = self.previous.0.get(name).filter(|change| change.confirmed == json!(stored));
        let since = previous.filter(|change| change.requested == json!(requested));
        let since = since.map_or(self.now, |change| change.since);
        if requested == *stored
            || is_safe(stored, &requested)
            || self.now.duration_since(since) >= CONFIRMATION_PERIOD
        {
            return requested;
        }
        if since == self.now {
            tracing::info!("the new `{name}` is stored once all calls for an hour specify it");
        }
        let change = PendingChange { confirmed: json!(stored), requested: json!(requested), since };
        self.next.0.insert(name.to_owned(), change);
        stored.clone()
    }
}
