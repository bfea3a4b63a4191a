//! Random rules, compared with the `rrule` crate and with the brute-force evaluators.

use std::collections::BTreeSet;

use batchwarden_calendar::{Calendars, Error, Schedule, zone};
use fastrand::Rng;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::brute_force::{BruteForce, simulate_cron_daemon};
use crate::model::{FISCAL_PERIODS, Freq, Rule, Use, join_items};
use crate::support::{UNUSUAL_TRANSITIONS, add_seconds, assert_slots, list_seeds, parse_timestamp};

const DAY: i64 = 86_400;
const FINE: [Freq; 3] = [Freq::Secondly, Freq::Minutely, Freq::Hourly];
const COARSE: [Freq; 5] = [Freq::Daily, Freq::Weekly, Freq::Monthly, Freq::Yearly, Freq::Fiscal];

/// Runs `case` for each seed. `case` returns whether it compared any slots; most seeds must.
fn run_for_seeds(default_count: u64, case: impl Fn(&mut Rng) -> bool) {
    let nonempty_count =
        list_seeds(default_count).filter(|seed| case(&mut Rng::with_seed(*seed))).count() as u64;
    assert!(
        nonempty_count * 2 > list_seeds(default_count).end,
        "only {nonempty_count} cases had slots"
    );
}

fn pick_transition(rng: &mut Rng) -> (TimeZone, Timestamp) {
    let (name, time) = rng.choice(UNUSUAL_TRANSITIONS).unwrap();
    (zone(name).unwrap(), parse_timestamp(time))
}

fn build_brute_force(zone: &TimeZone, near: Timestamp) -> BruteForce {
    let day = zone.to_datetime(near).date();
    BruteForce { zone: zone.clone(), first: day - 800.days(), last: day + 1_500.days() }
}

fn define_calendars<'a>(
    calendars: &mut Calendars,
    uses: impl IntoIterator<Item = &'a Use>,
) -> Result<(), Error> {
    uses.into_iter().try_for_each(|named| {
        let expression = format!("{};PERIODS={FISCAL_PERIODS}", named.rule.to_oracle());
        calendars.define(&named.name, &expression, named.start)?;
        define_calendars(calendars, named.rule.iter_uses())
    })
}

/// Compares an expression with `slots`, and returns whether there were any in the window.
fn compare_slots<'a>(
    (expression, uses): (&str, impl IntoIterator<Item = &'a Use>),
    zone: TimeZone,
    (start, through): (Timestamp, Timestamp),
    slots: &BTreeSet<Timestamp>,
    rng: &mut Rng,
) -> bool {
    let uses: Vec<_> = uses.into_iter().collect();
    let context = format!("{expression} from {start} in {:?} with {uses:?}", zone.iana_name());
    let has_slots = slots.range(..=through).next().is_some();
    let mut calendars = Calendars::new();
    let parsed = define_calendars(&mut calendars, uses)
        .and_then(|()| Schedule::parse(expression, &calendars, zone, Some(start)));
    match parsed {
        Ok(schedule) => {
            assert_slots(&schedule, (add_seconds(start, -DAY), through), slots, rng, &context)
        }
        Err(error) => {
            assert!(error.message().contains("never matches"), "{error}: {context}");
            assert!(error.calendar().is_some() || !has_slots, "{error}: {context}");
            return false;
        }
    }
    has_slots
}

#[test]
fn rules_that_are_also_rrules_agree_with_the_rrule_crate() {
    run_for_seeds(2_000, |rng| {
        let freq = rng.choice([&FINE, &COARSE[..4]].concat()).unwrap();
        let mut rule = Rule::generate_common(rng, freq);
        // Below HOURLY, `rrule` 0.14 loses its position when a coarser clause makes it skip ahead: it
        // finds no slot for `FREQ=MINUTELY;BYDAY=TU;BYHOUR=5,23`. Brute force checks such rules.
        if freq < Freq::Hourly {
            let minutes = if freq == Freq::Minutely { rule.minutes } else { Vec::new() };
            rule = Rule {
                freq,
                interval: rule.interval,
                minutes,
                seconds: rule.seconds,
                ..Rule::default()
            };
        }
        // It also refuses the fifth-last weekday of a month, and the 53rd-last of a year.
        rule.weekdays.retain(|(nth, _)| ![-5, -53].contains(nth));
        let start = add_seconds(parse_timestamp("1995-01-01T00:00Z"), rng.i64(0..40 * 365 * DAY));
        // A rule that never matches is very slow in `rrule`; brute force checks those rejections.
        let Ok(schedule) =
            Schedule::parse(&rule.to_oracle(), &Calendars::new(), TimeZone::UTC, Some(start))
        else {
            return false;
        };
        let horizon_seconds = if freq < Freq::Daily { 400 * DAY } else { 50 * 365 * DAY };
        let upcoming = schedule
            .iter_after(add_seconds(start, -1))
            .take_while(|slot| *slot < add_seconds(start, horizon_seconds));
        let actual_slots: Vec<_> = upcoming.take(25).map(Timestamp::as_second).collect();

        let text =
            format!("DTSTART:{}\nRRULE:{}", start.strftime("%Y%m%dT%H%M%SZ"), rule.to_rrule());
        let set: rrule::RRuleSet = text.parse().unwrap();
        let expected_slots: Vec<_> =
            set.into_iter().take(actual_slots.len()).map(|slot| slot.timestamp()).collect();
        assert_eq!(actual_slots, expected_slots, "{text}");
        !actual_slots.is_empty()
    });
}

#[test]
fn daily_and_coarser_rules_agree_with_brute_force() {
    run_for_seeds(200, |rng| {
        let (zone, change) = pick_transition(rng);
        let start = add_seconds(change, -rng.i64(0..60 * DAY));
        let freq = rng.choice(COARSE).unwrap();
        let rule = Rule::generate(rng, freq, 2, start);
        let slots = build_brute_force(&zone, start).list_slots(&rule, start, 0);
        let uses = rule.iter_uses().chain(rule.fiscal.as_deref());
        compare_slots(
            (&rule.to_oracle(), uses),
            zone,
            (start, add_seconds(start, 700 * DAY)),
            &slots,
            rng,
        )
    });
}

#[test]
fn hourly_and_finer_rules_agree_with_brute_force() {
    run_for_seeds(150, |rng| {
        let (zone, change) = pick_transition(rng);
        let (start, through) =
            (add_seconds(change, rng.i64(0..DAY / 2)), add_seconds(change, 2 * DAY));
        let freq = rng.choice(FINE).unwrap();
        let rule = Rule::generate(rng, freq, u8::from(freq == Freq::Hourly), start);
        let slots = build_brute_force(&zone, start).list_elapsed_slots(&rule, start, through);
        compare_slots((&rule.to_oracle(), rule.iter_uses()), zone, (start, through), &slots, rng)
    });
}

#[test]
fn unions_with_offsets_agree_with_brute_force() {
    run_for_seeds(60, |rng| {
        let (zone, change) = pick_transition(rng);
        let start = add_seconds(change, -rng.i64(0..60 * DAY));
        let members: Vec<_> = (0..rng.u8(1..=4)).map(|_| Use::generate(rng, 0, start)).collect();
        let brute_force = build_brute_force(&zone, start);
        let list_member_slots = |member: &Use| {
            brute_force.list_slots(&member.rule, member.start.unwrap_or(start), member.offset)
        };
        let slots =
            members.iter().flat_map(list_member_slots).filter(|slot| *slot >= start).collect();
        compare_slots(
            (&join_items(&members), &members),
            zone,
            (start, add_seconds(start, 700 * DAY)),
            &slots,
            rng,
        )
    });
}

/// The text of a random cron field, and the values that it matches.
fn generate_cron_field(rng: &mut Rng, min: i8, max: i8, star_odds: f32) -> (String, Vec<i8>) {
    let step = rng.usize(1..=6);
    if rng.f32() < star_odds {
        return ("*".to_owned(), (min..=max).collect());
    }
    if rng.u8(0..4) == 0 {
        return (format!("*/{step}"), (min..=max).step_by(step).collect());
    }
    let (single, from) = (rng.i8(min..=min + 3), rng.i8(min..max));
    let to = rng.i8(from..=max);
    (format!("{single},{from}-{to}/{step}"), (from..=to).step_by(step).chain([single]).collect())
}

#[test]
fn cron_lines_agree_with_a_simulated_daemon() {
    run_for_seeds(300, |rng| {
        let (zone, change) = pick_transition(rng);
        let [minute, hour, day, month, weekday] =
            [(0, 59, 0.1), (0, 23, 0.1), (1, 31, 0.5), (1, 12, 0.9), (0, 7, 0.5)]
                .map(|(min, max, star_odds)| generate_cron_field(rng, min, max, star_odds));
        let has_star = |field: &(String, _)| field.0.starts_with('*');
        let matches = |wall: DateTime| {
            let by_day = day.1.contains(&wall.day());
            let by_weekday =
                weekday.1.iter().any(|day| day % 7 == wall.weekday().to_sunday_zero_offset());
            let requires_both_days = has_star(&day) || has_star(&weekday);
            minute.1.contains(&wall.minute())
                && hour.1.contains(&wall.hour())
                && month.1.contains(&wall.month())
                && if requires_both_days { by_day && by_weekday } else { by_day || by_weekday }
        };
        let through = add_seconds(change, 3 * DAY);
        let slots = simulate_cron_daemon(
            &zone,
            (change, through),
            !has_star(&minute) && !has_star(&hour),
            matches,
        );
        let line = [&minute, &hour, &day, &month, &weekday].map(|field| field.0.as_str()).join(" ");
        compare_slots((&line, []), zone, (add_seconds(change, 1), through), &slots, rng)
    });
}
