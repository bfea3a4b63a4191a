//! Mutated expressions are refused with a usable error, or give a schedule that is consistent.

use batchwarden_calendar::{Calendars, Error, Schedule, zone};
use fastrand::Rng;

use crate::support::{
    UNUSUAL_TRANSITIONS, add_seconds, build_calendars, list_seeds, parse_timestamp,
    parse_utc_schedule,
};

const SEED_EXPRESSIONS: [&str; 16] = [
    "H(22-2)/2 1~5 L-2,15W,LW nov-feb fri#2,6L",
    "quartz: 0/20 0 22-2 ? * 6L 2027-2040/2",
    "spring: 0 0 9 1W * ?",
    "supercronic: 0 9 L * 1#1 2030",
    "*/15 9-17 1,15 jan-jun/2 mon-fri",
    "30 2 * * 5-7",
    "@weekly",
    "every 1h30m",
    "FREQ=MONTHLY;BYDAY=MON,TUE,WED,THU,FRI;EXCLUDE=off;BYSETPOS=1,-1;BYTIME=020000",
    "FREQ=YEARLY;BYDATE=0201^SPAN:1W,20271225-OFFSET:2D,0229+14D;PERIODS=4",
    "FREQ=YEARLY;INTERVAL=2;BYWEEKNO=1,-1;BYYEARDAY=-1,2",
    "FREQ=WEEKLY;INTERVAL=3;BYMONTH=MAR,4;BYMONTHDAY=-2,9;INCLUDE=off+1W",
    "FREQ=SECONDLY;INTERVAL=7;BYHOUR=2;BYMINUTE=0,30;BYSECOND=5",
    "FREQ=HOURLY;BYTIME=1500;INTERSECT=off",
    "FREQ=fiscal;BYDAY=-1WED;BYPERIOD=2,4",
    "off, fiscal+OFFSET:15D;PERIODS=5",
];

#[rustfmt::skip]
const FRAGMENTS: [&str; 32] = [
    ";", ",", "=", "-", "+", "^", ":", "*", "/", "@", " ", "\0", "\u{feff}", "é", "İ", "日", "٣",
    "0", "1", "7", "31", "53", "60", "366", "376", "9999", "999999999", "9223372036854775807",
    "99999999999999999999", "19000101", "22991231", "mutant",
];

/// Splits `text` into words, numbers and single other characters.
fn split_tokens(text: &str) -> Vec<String> {
    let chars: Vec<_> = text.chars().collect();
    let is_same_class = |a: &char, b: &char| {
        a.is_alphabetic() && b.is_alphabetic() || a.is_numeric() && b.is_numeric()
    };
    chars.chunk_by(is_same_class).map(String::from_iter).collect()
}

fn generate_mutant(rng: &mut Rng) -> String {
    let mut parts = split_tokens(rng.choice(SEED_EXPRESSIONS).unwrap());
    for _ in 0..rng.u8(1..=2) {
        let place = rng.usize(..parts.len());
        let other = rng.choice(SEED_EXPRESSIONS).unwrap();
        let fragment = rng.choice(FRAGMENTS).unwrap().to_owned();
        let number = (place..parts.len()).find(|index| parts[*index].starts_with(char::is_numeric));
        match (rng.u8(0..9), number) {
            (0, _) => parts[place].clear(),
            (1, _) => parts.truncate(place + 1),
            (2, _) => parts.insert(place, fragment),
            (3, _) => parts[place] = rng.choice(split_tokens(other)).unwrap(),
            (4, _) => parts[place] = rng.char(..).into(),
            (5, _) => {
                parts.push(format!(";{}", rng.choice(Vec::from_iter(other.split(';'))).unwrap()))
            }
            (6, Some(number)) => parts[number] = rng.u8(0..64).to_string(),
            (_, number) => parts[number.unwrap_or(place)] = fragment,
        }
    }
    parts.concat()
}

fn assert_usable(error: &Error, input: &str) {
    assert!(error.text().get(error.span()).is_some(), "{input:?}: {error:?}");
    assert!(!error.message().is_empty() && !error.hint().is_empty(), "{input:?}: {error:?}");
    assert!(!error.to_string().contains(char::is_control), "{input:?}: {error:?}");
}

/// Whether the mutant was accepted.
fn try_mutant(seed: u64, base_calendars: &Calendars) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let text = generate_mutant(rng);
    let (zone_name, now) = rng.choice(UNUSUAL_TRANSITIONS).unwrap();
    let (zone, now) = (zone(zone_name).unwrap(), parse_timestamp(now));
    let start = rng.bool().then(|| add_seconds(now, rng.i64(-1_000_000..1_000_000)));

    let mut calendars = base_calendars.clone();
    let parsed = match rng.choice([
        None,
        None,
        None,
        Some("FREQ=mutant"),
        Some("FREQ=DAILY;INTERSECT=mutant"),
    ]) {
        Some(Some(outer)) => calendars
            .define("mutant", &text, None)
            .and_then(|()| Schedule::parse(outer, &calendars, zone, start)),
        _ => Schedule::parse(&text, &calendars, zone, start),
    };
    let Ok(schedule) = parsed.inspect_err(|error| assert_usable(error, &text)) else {
        return false;
    };
    if let Some(next) = schedule.next_after(now) {
        assert!(next > now, "{text:?}");
        assert_eq!(schedule.latest_at_or_before(next), Some(next), "{text:?}");
        assert_eq!(schedule.count_between(now, next), 1, "{text:?}");
    }
    true
}

#[test]
fn mutated_expressions_never_panic() {
    let base_calendars = build_calendars(&[
        ("off", "FREQ=YEARLY;BYDATE=0101,1225+SPAN:2D"),
        ("fiscal", "FREQ=YEARLY;BYDATE=0301,0601,0901,1201;PERIODS=4"),
    ]);
    let accepted = list_seeds(2_000).filter(|seed| try_mutant(*seed, &base_calendars)).count();
    assert!(accepted > 150, "only {accepted} mutants reached the evaluator");
}

#[test]
fn mutated_zone_names_never_panic() {
    for seed in list_seeds(100) {
        let rng = &mut Rng::with_seed(seed);
        let mut parts = split_tokens(rng.choice(["+02:00", "-0530", "Europe/Berlin"]).unwrap());
        let place = rng.usize(..parts.len());
        parts[place] = rng.choice(FRAGMENTS).unwrap().to_owned();
        if let Err(error) = zone(&parts.concat()) {
            assert_usable(&error, &parts.concat());
        }
    }
}

/// The slowest input that a long search has found: an interval that matches its times once in decades.
#[test]
fn an_interval_that_rarely_matches_its_times_finds_the_correct_slot() {
    let rule = "FREQ=SECONDLY;INTERVAL=79999;BYHOUR=2;BYMINUTE=0,30;BYSECOND=5";
    let start = parse_timestamp("2027-01-01T00:00Z");
    let elapsed =
        (0..).step_by(79_999).find(|elapsed| [7_205, 9_005].contains(&(elapsed % 86_400)));
    let expected = add_seconds(start, elapsed.unwrap());

    let schedule =
        parse_utc_schedule("rare", &build_calendars(&[("rare", rule)]), Some("2027-01-01T00:00Z"))
            .unwrap();
    assert_eq!(schedule.next_after(start), Some(expected));
    assert_eq!(schedule.count_between(start, expected), 1);
}
