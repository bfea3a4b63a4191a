//! Rejected expressions, with their error spans and hints.

use batchwarden_calendar::{Calendars, Error};

use crate::support::{build_calendars, parse_utc_schedule};

#[track_caller]
fn assert_error(error: &Error, error_span: &str, expected_text: &str) {
    assert_eq!(&error.text()[error.span()], error_span, "{error}");
    assert!(error.to_string().contains(expected_text), "{error}");
}

#[test]
fn an_error_has_a_span_and_a_hint() {
    let calendars =
        build_calendars(&[("holidays", "FREQ=YEARLY;BYDATE=0101"), ("halves", "0 0 1 1,7 *")]);
    for (expression, error_span, expected_text) in [
        (" ", "", "empty"),
        ("*/0 * * * *", "0", "never advances"),
        ("*/90 * * * *", "90", "`every 90m`"),
        ("0 0 30 2 *", "0 0 30 2 *", "none of its months has such a day"),
        ("0 24 * * *", "24", "use 0 to 23"),
        ("? * * * *", "?", "write `*`"),
        ("0 0 * * fry", "fry", "did you mean `FRI`?"),
        ("0 0 L-31 * *", "31", "use 0 to 30"),
        ("0 0 1-5W * *", "-", "apply to one day"),
        ("0 0 30W 2 *", "0 0 30W 2 *", "never matches"),
        ("0 0 * * L", "L", "`5L`"),
        ("0 0 * * 5#6", "6", "use 1 to 5"),
        ("0 0 * * 1-5#2", "-", "applies to one weekday"),
        ("H(0-60) * * * *", "60", "use 0 to 59"),
        ("H(5) * * * *", ")", "`H(0-29)`"),
        ("H * * *", "H * * *", "must have 5 fields, got 4"),
        ("0~24 0~24 * * *", "24", "use 0 to 23"),
        ("60 seconds", "60", "1 to 59"),
        ("0 0 0 * * ? 2030", "0 0 0 * * ? 2030", "7 fields is ambiguous"),
        ("quarz: 0 0 0 * * ?", "quarz", "did you mean `quartz`?"),
        ("quartz: 0 0 * * ?", "0 0 * * ?", "6 or 7 fields, got 5"),
        ("quartz: 0 0 0 * * MON", "MON", "exactly one"),
        ("quartz: 0 0 0 ? * 0", "0", "use 1 to 7"),
        ("quartz: 0 0 0 ? * MON-FRI/2", "MON-FRI/2", "ignores a step"),
        ("quartz: 0 0 0 * * ? 2031-2030", "2031-2030", "descending"),
        ("quartz: 0 0 0 * * ? 2005", "quartz: 0 0 0 * * ? 2005", "later year"),
        ("spring: 0 0 0 * * * 2030", "0 0 0 * * * 2030", "6 fields, got 7"),
        ("spring: 0 H 0 * * *", "H", "no `H`"),
        ("supercronic: 0 0 * * 0-7", "0-7", "Sunday only"),
        ("0 0 1, * *", "", "expected a day of the month"),
        ("0 0 0 * * *", "0 0 0 * * *", "has 6 fields is ambiguous"),
        ("90m", "90m", "`every 90m`"),
        ("@dayly", "@dayly", "did you mean `@daily`?"),
        ("@reboot", "@reboot", "names no time"),
        ("daily", "daily", "did you mean `@daily`?"),
        ("at noon", "at noon", "not a schedule"),
        ("every 0s", "0s", "from 1s"),
        ("every 1.5s", "1.5s", "whole seconds"),
        ("every 1 month", "1 month", "FREQ=MONTHLY"),
        ("every 1M", "1M", "lower case"),
        ("BYHOUR=2;FREQ=DAILY", "BYHOUR", "must begin with `FREQ=`"),
        ("FREQ=MONTLY", "MONTLY", "did you mean `MONTHLY`?"),
        ("FREQ=DAILY;BYHUOR=2", "BYHUOR", "did you mean `BYHOUR`?"),
        ("FREQ=DAILY BYHOUR=2", "BYHOUR", "expected `;`"),
        ("FREQ=DAILY;;", ";", "expected a clause"),
        ("FREQ=DAILY;BYHOUR=2;byhour=3", "byhour", "twice"),
        ("FREQ=DAILY;INTERVAL=0", "0", "use 1 to"),
        ("FREQ=DAILY;BYDAY=MO", "MO", "did you mean `MON`?"),
        ("FREQ=WEEKLY;BYDAY=MON,2TUE", "2TUE", "numbered weekday"),
        ("FREQ=MONTHLY;BYDAY=-6 FRI", "-6 FRI", "use 1 to 5"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "0", "count from the end"),
        ("FREQ=MONTHLY;BYWEEKNO=1", "BYWEEKNO", "FREQ=YEARLY"),
        ("FREQ=DAILY;BYSETPOS=1", "BYSETPOS", "FREQ=MONTHLY"),
        ("FREQ=DAILY;BYTIME=0200;BYMINUTE=1", "BYMINUTE", "BYTIME"),
        ("FREQ=DAILY;BYTIME=020000,0300", "0300", "every time"),
        ("FREQ=DAILY;BYTIME=246000", "246000", "hhmmss"),
        ("FREQ=YEARLY;BYDATE=0101,20270229", "20270229", "not a date"),
        ("FREQ=YEARLY;BYDATE=2027-01-01", "2027", "nothing between"),
        ("FREQ=YEARLY;BYDATE=0101+SPAN:54W", "54W", "at most"),
        ("FREQ=YEARLY;BYDATE=0101^3D", "3D", "centred"),
        ("FREQ=DAILY;EXCLUDE=holiday", "holiday", "did you mean `holidays`?"),
        ("holidays-OFFSET:1D", "holidays-OFFSET", "only be moved later"),
        ("holidays;BYHOUR=9", "BYHOUR", "INTERSECT"),
        ("FREQ=halves;BYPERIOD=2", "2", "PERIODS=4"),
        ("FREQ=DAILY;BYPERIOD=2", "BYPERIOD", "named frequency"),
        ("FREQ=WEEKLY;BYHOUR=2", "FREQ=WEEKLY", "`BYDAY=MON`"),
        ("FREQ=MONTHLY", "FREQ=MONTHLY", "`BYMONTHDAY=1`"),
        ("FREQ=YEARLY;BYMONTH=3", "FREQ=YEARLY", "`BYMONTHDAY=1`"),
        ("FREQ=YEARLY", "FREQ=YEARLY", "`BYDATE=0101`"),
        ("FREQ=DAILY;\u{1b}[2J", "\u{1b}", "`\\u{1b}`"),
    ] {
        assert_error(
            &parse_utc_schedule(expression, &calendars, None).expect_err(expression),
            error_span,
            expected_text,
        );
    }
}

#[test]
fn a_rule_that_never_matches_is_refused() {
    let calendars = build_calendars(&[("always", "FREQ=DAILY")]);
    for rule in [
        "FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30",
        "FREQ=YEARLY;BYDATE=20260101",
        "FREQ=MONTHLY;INTERVAL=2;BYMONTH=2;BYMONTHDAY=1",
        "FREQ=MONTHLY;BYDAY=MON;BYSETPOS=6",
        "FREQ=DAILY;INTERVAL=7;BYDAY=SAT",
        "FREQ=HOURLY;INTERVAL=2;BYHOUR=1",
        "FREQ=SECONDLY;INTERVAL=2;BYSECOND=1",
        "FREQ=SECONDLY;EXCLUDE=always",
    ] {
        let error =
            parse_utc_schedule(rule, &calendars, Some("2027-01-01T00:00Z")).expect_err(rule);
        assert_error(&error, rule, "never matches");
    }
}

#[test]
fn an_error_in_a_calendar_is_attributed_to_that_calendar() {
    let mut calendars =
        build_calendars(&[("outer", "inner"), ("Inner", "FREQ=MONTHLY"), ("lost", "inner,gone")]);
    let error = parse_utc_schedule("FREQ=DAILY;EXCLUDE=outer", &calendars, None).unwrap_err();
    assert_error(&error, "FREQ=MONTHLY", "in calendar `Inner`: the rule specifies no day");
    assert_error(&calendars.check().unwrap_err(), "gone", "in calendar `lost`");
    assert!(parse_utc_schedule("outer", &calendars, Some("2027-01-01T00:00Z")).is_ok());

    for (name, expression, error_span, expected_text) in [
        (
            "empty",
            "FREQ=YEARLY;BYMONTH=4;BYMONTHDAY=31",
            "FREQ=YEARLY;BYMONTH=4;BYMONTHDAY=31",
            "never",
        ),
        ("typo", "FREQ=YEARLY;BYDATE=1301", "1301", "not a date"),
        ("OUTER", "@daily", "OUTER", "defined already"),
        ("two words", "@daily", "two words", "begin with a letter"),
    ] {
        let error = calendars.define(name, expression, None).unwrap_err();
        assert_error(&error, error_span, expected_text);
        assert_eq!(error.calendar(), Some(name));
    }
}

#[test]
fn cyclic_calendar_references_are_rejected() {
    let calendars =
        build_calendars(&[("a", "FREQ=b"), ("b", "FREQ=DAILY;EXCLUDE=A"), ("me", "me")]);
    assert_error(&calendars.check().unwrap_err(), "A", "a -> b -> a");
    assert_error(&parse_utc_schedule("me", &calendars, None).unwrap_err(), "me", "me -> me");
}

/// Calendars `c0` to `c{last}`, each a union of `copies` of the one before.
fn build_nested_calendars(last: usize, copies: usize) -> Calendars {
    let mut calendars = build_calendars(&[("c0", "@daily")]);
    for level in 1..=last {
        let child_references = vec![format!("c{}", level - 1); copies].join(",");
        calendars.define(&format!("c{level}"), &child_references, None).unwrap();
    }
    calendars
}

#[test]
fn limits_on_size_and_nesting_hold() {
    assert!(parse_utc_schedule("c9", &build_nested_calendars(9, 1), None).is_ok());
    assert_error(
        &parse_utc_schedule("c10", &build_nested_calendars(10, 1), None).unwrap_err(),
        "c0",
        "more than 10 deep",
    );
    assert!(build_nested_calendars(1, 250).check().is_ok());
    assert_error(&build_nested_calendars(9, 200).check().unwrap_err(), "c0", "250 times");

    let positions = crate::model::join_items(1..=100);
    let selective =
        build_calendars(&[("picky", &format!("FREQ=YEARLY;BYDAY=MON,TUE;BYSETPOS={positions}"))]);
    assert!(parse_utc_schedule(&["picky"; 11].join(","), &selective, None).is_ok());
    assert_error(
        &parse_utc_schedule(&["picky"; 12].join(","), &selective, None).unwrap_err(),
        "picky",
        "250 times",
    );

    let dates = |count| format!("FREQ=YEARLY;BYDATE={}", vec!["0101"; count].join(","));
    let large_calendars = build_calendars(&[("long", &dates(3_000))]);
    assert_error(
        &parse_utc_schedule(&["long"; 9].join(","), &large_calendars, None).unwrap_err(),
        "long",
        "131072 bytes",
    );
    assert!(
        parse_utc_schedule(&dates(4_000), &large_calendars, None)
            .unwrap_err()
            .message()
            .contains("16384 bytes")
    );
    assert_error(
        &parse_utc_schedule("@daily", &large_calendars, Some("4712-01-01T00:00Z")).unwrap_err(),
        "@daily",
        "1900 to 2299",
    );
}
