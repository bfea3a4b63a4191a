//! Edge cases of Oracle's language, and the choices we made where its manual is silent.

use batchwarden_calendar::Calendars;

use crate::support::{
    assert_next, build_calendars, parse_schedule, parse_timestamp, parse_utc_schedule,
};

const NEW_YEAR: &str = "2027-01-01T00:00Z";
const WORKDAYS: &str = "BYDAY=MON,TUE,WED,THU,FRI";

#[test]
fn without_a_start_omitted_times_are_zero_and_intervals_count_from_2024() {
    for (rule, next) in [
        ("FREQ=DAILY", ["2027-01-02T00:00:00", "2027-01-03T00:00:00"]),
        ("FREQ=DAILY;BYHOUR=9", ["2027-01-01T09:00:00", "2027-01-02T09:00:00"]),
        ("FREQ=HOURLY;INTERVAL=6", ["2027-01-01T06:00:00", "2027-01-01T12:00:00"]),
        ("FREQ=WEEKLY;INTERVAL=2;BYDAY=MON", ["2027-01-11", "2027-01-25"]),
        ("FREQ=MONTHLY;INTERVAL=3;BYMONTHDAY=1", ["2027-04-01", "2027-07-01"]),
        ("FREQ=DAILY;INTERVAL=1000", ["2029-06-23", "2032-03-19"]),
    ] {
        assert_next(&parse_schedule(rule, "Asia/Kathmandu"), NEW_YEAR, &next);
    }
    assert_next(&parse_schedule("FREQ=DAILY", "UTC"), "2003-01-01T00:00Z", &["2003-01-02"]);
}

#[test]
fn omitted_fields_default_to_the_start() {
    for (rule, next) in [
        ("FREQ=DAILY;BYHOUR=9", ["2027-01-07T09:37:12", "2027-01-08T09:37:12"]),
        ("FREQ=WEEKLY", ["2027-01-06T14:37:12", "2027-01-13T14:37:12"]),
        ("FREQ=DAILY;BYTIME=4000,0530", ["2027-01-06T14:40:00", "2027-01-07T14:05:30"]),
        ("FREQ=HOURLY;BYTIME=0530", ["2027-01-06T15:05:30", "2027-01-06T16:05:30"]),
        ("FREQ=DAILY;BYTIME=0530;BYHOUR=7,8", ["2027-01-07T07:05:30", "2027-01-07T08:05:30"]),
        ("FREQ=DAILY;BYTIME=174500,091000", ["2027-01-06T17:45:00", "2027-01-07T09:10:00"]),
    ] {
        let schedule =
            parse_utc_schedule(rule, &Calendars::new(), Some("2027-01-06T14:37:12Z")).unwrap();
        assert_next(&schedule, NEW_YEAR, &next);
    }
}

#[test]
fn yearly_rules_count_within_months_where_months_are_named() {
    assert_next(
        &parse_schedule("FREQ=YEARLY;BYMONTHDAY=15", "UTC"),
        NEW_YEAR,
        &["2027-01-15", "2027-02-15"],
    );
    let thanksgiving = parse_schedule("FREQ=YEARLY;BYDAY=4THU;BYMONTH=NOV", "UTC");
    assert_next(&thanksgiving, NEW_YEAR, &["2027-11-25", "2028-11-23"]);
}

#[test]
fn case_and_whitespace_are_ignored() {
    let calendars = build_calendars(&[(
        "Bank-Holidays",
        "\u{feff}freq = yearly ;\r\n bydate = 0130 - span : 2 d ;\r\n",
    )]);
    let rule =
        "Freq = Monthly ;\n\texclude = BANK-HOLIDAYS ; ByDay = mon , friday ; bysetpos = - 1";
    assert_next(
        &parse_utc_schedule(rule, &calendars, None).unwrap(),
        NEW_YEAR,
        &["2027-01-25", "2027-02-26"],
    );
}

#[test]
fn a_list_of_dates_is_exhausted() {
    let schedule = parse_schedule("FREQ=YEARLY;BYDATE=20271231+SPAN:2D", "UTC");
    assert_eq!(schedule.iter_after(parse_timestamp(NEW_YEAR)).count(), 2);
    assert_eq!(
        schedule.latest_at_or_before(parse_timestamp("2200-01-01T00:00Z")),
        Some(parse_timestamp("2028-01-01T00:00Z"))
    );
}

#[test]
fn a_holiday_before_the_start_still_counts_in_the_first_period() {
    let calendars = build_calendars(&[("holidays", "FREQ=YEARLY;BYDATE=0101")]);
    let rule = format!("FREQ=MONTHLY;{WORKDAYS};EXCLUDE=holidays;BYSETPOS=1");
    let schedule = parse_utc_schedule(&rule, &calendars, Some("2027-01-02T00:00Z")).unwrap();
    assert_next(&schedule, NEW_YEAR, &["2027-01-04", "2027-02-01"]);
}

#[test]
fn named_days_are_whole_days_in_any_language() {
    let calendars = build_calendars(&[
        ("weekend", "0 12 * * sat,sun"),
        ("休日", "FREQ=YEARLY;BYDATE=0104,0204"),
    ]);
    for (rule, next) in [
        ("FREQ=DAILY;EXCLUDE=weekend;EXCLUDE=休日", ["2027-01-05", "2027-01-06"]),
        ("FREQ=HOURLY;INTERSECT=休日+1W", ["2027-01-11T00", "2027-01-11T01"]),
        ("FREQ=MONTHLY;EXCLUDE=weekend;BYSETPOS=-1", ["2027-01-29", "2027-02-26"]),
        ("FREQ=MONTHLY;BYMONTH=FEB;INCLUDE=休日", ["2027-02-04", "2028-02-04"]),
    ] {
        assert_next(&parse_utc_schedule(rule, &calendars, None).unwrap(), NEW_YEAR, &next);
    }
}

#[test]
fn fiscal_periods_count_from_their_calendars_start() {
    let mut calendars = build_calendars(&[
        ("year_start", "FREQ=YEARLY;BYDATE=0201^SPAN:1W;BYDAY=SUN"),
        ("holiday", "FREQ=YEARLY;BYDATE=0502"),
    ]);
    let retail = "year_start,year_start+13w,year_start+26w,year_start+39w;periods=4";
    calendars.define("retail", retail, Some(parse_timestamp("2005-01-15T12:00Z"))).unwrap();
    let fiscal = "FREQ=YEARLY;BYDATE=0401,0701,1001,0101;PERIODS=4";
    calendars.define("fiscal", fiscal, Some(parse_timestamp("2020-04-01T00:00Z"))).unwrap();

    let expression = "FREQ=retail;BYDAY=SAT,SUN;INCLUDE=holiday;BYPERIOD=2,4;BYSETPOS=5";
    assert_next(
        &parse_utc_schedule(expression, &calendars, None).unwrap(),
        "2005-01-01T00:00Z",
        &["2005-05-14", "2005-11-13"],
    );
    let half_year = format!("FREQ=fiscal;{WORKDAYS};BYPERIOD=2,4;BYSETPOS=-1");
    assert_next(
        &parse_utc_schedule(&half_year, &calendars, None).unwrap(),
        NEW_YEAR,
        &["2027-03-31", "2027-09-30"],
    );
    assert_next(
        &parse_utc_schedule("FREQ=fiscal;BYPERIOD=1", &calendars, None).unwrap(),
        NEW_YEAR,
        &["2027-04-01", "2028-04-01"],
    );
}

#[test]
fn a_named_period_may_last_years_and_the_last_date_only_ends_one() {
    let calendars = build_calendars(&[("plans", "FREQ=YEARLY;BYDATE=20200101,20300101,20350101")]);
    let schedule = parse_utc_schedule("FREQ=plans;BYSETPOS=1,-1", &calendars, None).unwrap();
    let slots: Vec<_> = schedule.iter_after(parse_timestamp(NEW_YEAR)).collect();
    assert_eq!(
        slots,
        ["2029-12-31T00:00Z", "2030-01-01T00:00Z", "2034-12-31T00:00Z"].map(parse_timestamp)
    );
}
