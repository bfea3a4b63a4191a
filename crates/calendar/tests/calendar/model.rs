//! Random calendar rules, as plain data that can be written in Oracle's language or as an RRULE.

use std::fmt::Display;
use std::ops::RangeInclusive;

use fastrand::Rng;
use jiff::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Freq {
    Secondly,
    Minutely,
    Hourly,
    #[default]
    Daily,
    Weekly,
    Monthly,
    Yearly,
    /// `FREQ=fiscal`.
    Fiscal,
}

/// An item of BYDATE: month, day, and a modifier with its number of days.
pub type ListedDate = (i64, i64, Option<(&'static str, i64)>);

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub freq: Freq,
    pub interval: i64,
    pub months: Vec<i64>,
    pub weeks: Vec<i64>,
    pub year_days: Vec<i64>,
    pub month_days: Vec<i64>,
    pub dates: Vec<ListedDate>,
    /// An ordinal (0 for none) and a weekday (0 for Monday).
    pub weekdays: Vec<(i64, i64)>,
    pub hours: Vec<i64>,
    pub minutes: Vec<i64>,
    pub seconds: Vec<i64>,
    pub positions: Vec<i64>,
    pub by_period: Vec<i64>,
    pub include: Vec<Use>,
    pub exclude: Vec<Use>,
    pub intersect: Vec<Use>,
    /// Present with `Freq::Fiscal`.
    pub fiscal: Option<Box<Use>>,
}

/// A reference to a named calendar.
#[derive(Clone, Debug)]
pub struct Use {
    pub name: String,
    pub rule: Rule,
    pub start: Option<Timestamp>,
    pub offset: i64,
}

impl Display for Use {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.offset {
            0 => write!(f, "{}", self.name),
            days => write!(f, "{}+OFFSET:{days}D", self.name),
        }
    }
}

pub const FISCAL_PERIODS: i64 = 3;

pub fn join_items<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// Returns up to three values with probability `1 / odds`, and otherwise none.
fn pick_values(rng: &mut Rng, odds: u8, values: RangeInclusive<i64>) -> Vec<i64> {
    let count = if rng.u8(0..odds) == 0 { rng.usize(1..=3) } else { 0 };
    (0..count)
        .map(|_| rng.i64(values.clone()))
        .filter(|value| *value != 0 || *values.start() == 0)
        .collect()
}

impl Rule {
    /// A rule that means the same in both languages.
    pub fn generate_common(rng: &mut Rng, freq: Freq) -> Self {
        let mut rule = Self { freq, interval: 1, ..Self::default() };
        if rng.bool() {
            rule.interval = rng.i64(2..=if freq < Freq::Daily { 100 } else { 4 });
        }
        rule.hours =
            if rng.bool() { pick_values(rng, 2, 0..=3) } else { pick_values(rng, 2, 0..=23) };
        rule.minutes = pick_values(rng, 3, 0..=59);
        rule.seconds = pick_values(rng, 4, 0..=59);
        rule.months = pick_values(rng, if freq < Freq::Daily { 12 } else { 4 }, 1..=12);
        if freq >= Freq::Monthly {
            rule.positions = pick_values(rng, 3, -3..=3);
        }
        let max = match freq {
            Freq::Yearly if rule.months.is_empty() => 53,
            Freq::Monthly | Freq::Yearly | Freq::Fiscal => 5,
            _ => 0,
        };
        let has_ordinal = max > 0 && rng.bool();
        for day in pick_values(rng, 2, 0..=6) {
            let sign = if rng.bool() { 1 } else { -1 };
            rule.weekdays.push((if has_ordinal { sign * rng.i64(1..=max) } else { 0 }, day));
        }
        match (freq, rng.u8(0..6)) {
            _ if has_ordinal && !rule.weekdays.is_empty() => {}
            (Freq::Yearly, 0) if rule.interval == 1 => rule.weeks = pick_values(rng, 1, 2..=51),
            (Freq::Yearly, 1) => rule.year_days = pick_values(rng, 1, -366..=366),
            (Freq::Daily | Freq::Monthly | Freq::Yearly, 2 | 3) => {
                rule.month_days = pick_values(rng, 1, -31..=31)
            }
            _ => {}
        }
        rule
    }

    /// A rule that may use any clause, with named calendars down to `depth`.
    pub fn generate(rng: &mut Rng, freq: Freq, depth: u8, near: Timestamp) -> Self {
        let mut rule = Self::generate_common(rng, freq);
        if freq == Freq::Yearly && rng.u8(0..4) == 0 {
            rule.weeks = vec![rng.choice([1, 52, 53, -1, -53]).unwrap()];
        }
        if !rule.weekdays.is_empty() && rng.u8(0..4) == 0 {
            rule.weekdays.push((0, rng.i64(0..7)));
        }
        for month in pick_values(rng, if freq < Freq::Daily { 20 } else { 4 }, 1..=12) {
            let modifier = rng.choice(["+", "-OFFSET:", "+SPAN:", "-SPAN:", "^SPAN:"]).unwrap();
            let modifier = rng.bool().then(|| (modifier, rng.i64(1..=90)));
            rule.dates.push((month, rng.i64(1..=29), modifier));
        }
        if freq == Freq::Fiscal {
            let dates =
                (0..FISCAL_PERIODS).map(|n| (4 * n + rng.i64(1..=4), rng.i64(1..=28), None));
            let periods =
                Self { freq: Freq::Yearly, interval: 1, dates: dates.collect(), ..Self::default() };
            rule.fiscal = Some(Box::new(Use { offset: 0, ..Use::from_rule(rng, periods, near) }));
            rule.by_period = pick_values(rng, 2, 1..=FISCAL_PERIODS);
        }
        for list in [&mut rule.include, &mut rule.exclude, &mut rule.intersect] {
            while depth > 0 && rng.u8(0..5) == 0 {
                list.push(Use::generate(rng, depth - 1, near));
            }
        }
        rule
    }

    pub fn iter_uses(&self) -> impl Iterator<Item = &Use> {
        self.include.iter().chain(&self.exclude).chain(&self.intersect)
    }

    pub fn to_oracle(&self) -> String {
        self.format_clauses(3)
    }

    pub fn to_rrule(&self) -> String {
        self.format_clauses(2)
    }

    fn format_clauses(&self, weekday_letters: usize) -> String {
        let weekday = |&(nth, day): &(i64, i64)| {
            let name =
                &["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"][day as usize][..weekday_letters];
            if nth == 0 { name.to_owned() } else { format!("{nth}{name}") }
        };
        let date = |(month, day, modifier): &ListedDate| {
            let modifier = modifier.map(|(kind, days)| format!("{kind}{days}D"));
            format!("{month:02}{day:02}{}", modifier.unwrap_or_default())
        };
        let built_in = format!("{:?}", self.freq).to_uppercase();
        let clauses = [
            ("FREQ", self.fiscal.as_ref().map_or(built_in, |fiscal| fiscal.to_string())),
            ("INTERVAL", self.interval.to_string()),
            ("BYSETPOS", join_items(&self.positions)),
            ("BYDAY", join_items(self.weekdays.iter().map(weekday))),
            ("BYMONTH", join_items(&self.months)),
            ("BYWEEKNO", join_items(&self.weeks)),
            ("BYYEARDAY", join_items(&self.year_days)),
            ("BYMONTHDAY", join_items(&self.month_days)),
            ("BYDATE", join_items(self.dates.iter().map(date))),
            ("BYHOUR", join_items(&self.hours)),
            ("BYMINUTE", join_items(&self.minutes)),
            ("BYSECOND", join_items(&self.seconds)),
            ("BYPERIOD", join_items(&self.by_period)),
            ("INCLUDE", join_items(&self.include)),
            ("EXCLUDE", join_items(&self.exclude)),
            ("INTERSECT", join_items(&self.intersect)),
        ];
        let nonempty_clauses = clauses.iter().filter(|(_, values)| !values.is_empty());
        nonempty_clauses
            .map(|(name, values)| format!("{name}={values}"))
            .collect::<Vec<_>>()
            .join(";")
    }
}

impl Use {
    pub fn generate(rng: &mut Rng, depth: u8, near: Timestamp) -> Self {
        let freq = rng.choice([Freq::Daily, Freq::Weekly, Freq::Monthly, Freq::Yearly]).unwrap();
        let rule = Rule::generate(rng, freq, depth, near);
        Self::from_rule(rng, rule, near)
    }

    fn from_rule(rng: &mut Rng, rule: Rule, near: Timestamp) -> Self {
        Self {
            name: format!("c{}", rng.u64(..)),
            rule,
            start: rng
                .bool()
                .then(|| crate::support::add_seconds(near, rng.i64(-200..=100) * 86_401)),
            offset: if rng.bool() { 0 } else { rng.i64(1..=40) },
        }
    }
}
