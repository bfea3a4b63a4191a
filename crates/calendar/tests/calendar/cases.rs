//! The worked examples in cases.jsonl.
//!
//! Each names its `source`. Where `kind` is `published` the dates are that source's own; where it is
//! `model-derived`, a language model worked them out from the source's wording. None was run
//! against Oracle.

use std::collections::BTreeMap;

use batchwarden_calendar::{Calendars, Schedule, zone};
use serde::Deserialize;

use crate::support::parse_local_time;

#[derive(Deserialize)]
struct Case {
    expr: String,
    start: String,
    after: String,
    tz: Option<String>,
    next: Vec<String>,
    #[serde(default)]
    schedules: BTreeMap<String, Named>,
}

#[derive(Deserialize)]
struct Named {
    expr: String,
    start: Option<String>,
}

#[test]
fn every_example_yields_its_expected_dates() {
    let lines: Vec<_> = include_str!("cases.jsonl").lines().collect();
    assert_eq!(lines.len(), 57);
    for line in lines {
        let case: Case = serde_json::from_str(line).unwrap();
        let zone = zone(case.tz.as_deref().unwrap_or("UTC")).unwrap();
        let at = |time: &String| parse_local_time(time, &zone);
        let mut calendars = Calendars::new();
        for (name, named) in &case.schedules {
            calendars.define(name, &named.expr, named.start.as_ref().map(at)).unwrap();
        }
        calendars.check().unwrap();

        let schedule = Schedule::parse(&case.expr, &calendars, zone.clone(), Some(at(&case.start)));
        let slots: Vec<_> =
            schedule.unwrap().iter_after(at(&case.after)).take(case.next.len()).collect();
        assert_eq!(slots, case.next.iter().map(at).collect::<Vec<_>>(), "{}", case.expr);
    }
}
