//! Translating BusyBox's time fields into Vixie cron's.
//!
//! In BusyBox, a range may wrap around, `5/15` is the single value 5, and `*` in the day of the month
//! starts at 0, so `*/2` is the even days. A day field is restricted if it omits any value, whatever
//! its first character, and a day matches if either of two restricted fields does.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

struct Field {
    values: RangeInclusive<usize>,
    /// Three-letter names, from the first value on.
    names: &'static str,
}

const FIELDS: [Field; 5] = [
    Field { values: 0..=59, names: "" },
    Field { values: 0..=23, names: "" },
    Field { values: 0..=31, names: "" },
    Field { values: 1..=12, names: "jan feb mar apr may jun jul aug sep oct nov dec" },
    Field { values: 0..=6, names: "sun mon tue wed thu fri sat" },
];
const DAY_INDEX: usize = 2;
const WEEKDAY_INDEX: usize = 4;

/// Returns a Vixie cron expression with the slots that BusyBox gives `schedule`.
pub fn translate_schedule(schedule: &str) -> Result<String, String> {
    if schedule.starts_with('@') {
        return Ok(schedule.to_owned());
    }
    let translate_field = |(index, text): (usize, &str)| {
        let field = &FIELDS[index];
        let (mut values, is_portable) = field.expand(text).ok_or_else(|| {
            let (min, max) = field.values.clone().into_inner();
            format!("BusyBox cannot read the time field `{text}`; use values from {min} to {max}")
        })?;
        let is_day_field = index == DAY_INDEX || index == WEEKDAY_INDEX;
        if is_day_field && values.len() == field.values.clone().count() {
            return Ok("*".to_owned());
        }
        if is_portable && !(is_day_field && text.contains('*')) {
            return Ok(text.to_owned());
        }
        if index == DAY_INDEX && values.remove(&0) && values.is_empty() {
            return Err(format!(
                "under BusyBox, `{text}` matches no day of the month; list the days"
            ));
        }
        Ok(values.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    };
    let fields = schedule.split(' ').enumerate().map(translate_field);
    fields.collect::<Result<Vec<_>, _>>().map(|fields| fields.join(" "))
}

impl Field {
    /// Returns the values that `text` selects, and whether Vixie cron reads its items the same way.
    fn expand(&self, text: &str) -> Option<(BTreeSet<usize>, bool)> {
        let (mut values, mut is_portable) = (BTreeSet::new(), true);
        let (min, max) = self.values.clone().into_inner();
        for item in text.split(',') {
            let (range, step) = item.split_once('/').unwrap_or((item, "1"));
            let step = step.parse().ok().filter(|step| *step > 0)?;
            let (first, last) = match range.split_once('-') {
                None if range == "*" => (min, max),
                None => (self.parse_value(range)?, self.parse_value(range)?),
                Some((first, last)) => (self.parse_value(first)?, self.parse_value(last)?),
            };
            is_portable &= first < last || first == last && range == item;
            match first <= last {
                true => values.extend((first..=last).step_by(step)),
                false => values.extend((first..=max).chain(min..=last).step_by(step)),
            }
        }
        Some((values, is_portable))
    }

    fn parse_value(&self, text: &str) -> Option<usize> {
        let index = self.names.split_whitespace().position(|name| name.eq_ignore_ascii_case(text));
        let value = index.map(|index| index + self.values.start()).or(text.parse().ok());
        value.filter(|value| self.values.contains(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fields_that_busybox_reads_differently_are_rewritten() {
        for (schedule, expected) in [
            ("*/15 9-17 1,15 jan-jun mon-fri", "*/15 9-17 1,15 jan-jun mon-fri"),
            ("5/15 22-1 * nov-jan *", "5 0,1,22,23 * 1,11,12 *"),
            ("0 0 */10 * *", "0 0 10,20,30 * *"),
            ("0 0 1 * 0-6", "0 0 1 * *"),
            ("0 0 1 * */3", "0 0 1 * 0,3,6"),
            ("0 4 */100,1-3 * TUE", "0 4 1,2,3 * TUE"),
        ] {
            assert_eq!(translate_schedule(schedule).unwrap(), expected);
        }
        assert!(translate_schedule("0 0 * * 7").unwrap_err().contains("0 to 6"));
    }
}
