//! Evaluates the operators and functions of a date expression, in wall-clock time.

use super::interval::Interval;
use super::parser::{Node, NodeKind};
use super::value::Value::{self, Boolean, Date, Number, Text};
use super::value::{format_date, round_off_error};
use crate::error::{Error, Span, quote};
use crate::eval::civil::{DAY, HOUR, MINUTE, Month, get_weekday, to_date, to_day};

pub(super) const FUNCTION_NAMES: [&str; 17] = [
    "trunc",
    "round",
    "add_months",
    "last_day",
    "next_day",
    "numtodsinterval",
    "numtoyminterval",
    "to_dsinterval",
    "date_trunc",
    "least",
    "greatest",
    "decode",
    "to_char",
    "to_number",
    "floor",
    "ceil",
    "mod",
];
const WEEKDAY_NAMES: [&str; 7] =
    ["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"];
const WEEK: i64 = 7 * DAY;
/// The period of an operation that depends on the month or the year.
const APERIODIC: i64 = i64::MAX;

pub(super) struct Evaluator {
    /// Moving the current time by a multiple of this many seconds would have moved each result so
    /// far by the same amount. It is the longest unit used, which every shorter unit divides.
    pub period: i64,
    pub operation_count: usize,
}

impl Evaluator {
    pub fn new() -> Self {
        Self { period: 1, operation_count: 0 }
    }

    /// Evaluates every branch of `node`, so that an invalid one fails on the first call.
    pub fn evaluate(&mut self, node: &Node, now: i64) -> Result<Value, Error> {
        self.operation_count += 1;
        match &node.kind {
            NodeKind::CurrentTime => Ok(Date(now)),
            NodeKind::Literal(value) => Ok(value.clone()),
            NodeKind::Call(name, arguments) => {
                let values = arguments.iter().map(|argument| self.evaluate(argument, now));
                let values = values.collect::<Result<Vec<_>, _>>()?;
                self.call_function(name, &values).map_err(|e| build_error(&node.span, e))
            }
            NodeKind::Operations(first, operations) => {
                let mut left = self.evaluate(first, now)?;
                for (operator, operand) in operations {
                    let right = self.evaluate(operand, now)?;
                    let result = self.apply_operator(operator, &left, &right);
                    left = result.map_err(|message| build_error(&node.span, message))?;
                }
                Ok(left)
            }
        }
    }

    fn record_period(&mut self, period: i64) {
        self.period = self.period.max(period);
    }

    fn apply_operator(
        &mut self,
        operator: &str,
        left: &Value,
        right: &Value,
    ) -> Result<Value, String> {
        let sign = if operator == "-" { -1.0 } else { 1.0 };
        Ok(match (operator, left, right) {
            ("and", Boolean(left), Boolean(right)) => Boolean(*left && *right),
            ("or", Boolean(left), Boolean(right)) => Boolean(*left || *right),
            ("and" | "or", ..) => return Err(format!("`{operator}` requires two conditions")),
            ("-", Date(left), Date(right)) => Number((left - right) as f64 / DAY as f64),
            ("+" | "-", Date(time), offset) | ("+", offset, Date(time)) => {
                self.add_interval(*time, offset.to_interval()?.scale(sign))?
            }
            ("+" | "-", Value::Interval(left), Value::Interval(right)) => {
                Value::Interval(left.plus(right.scale(sign)))
            }
            ("+" | "-", ..) => Number(left.to_number()? + sign * right.to_number()?),
            ("*", Value::Interval(interval), factor) | ("*", factor, Value::Interval(interval)) => {
                Value::Interval(interval.scale(factor.to_number()?))
            }
            ("*", ..) => Number(left.to_number()? * right.to_number()?),
            ("/", ..) if right.to_number()? == 0.0 => return Err("division by zero".to_owned()),
            ("/", Value::Interval(interval), _) => {
                Value::Interval(interval.scale(right.to_number()?.recip()))
            }
            ("/", ..) => Number(left.to_number()? / right.to_number()?),
            ("=", ..) => Boolean(left.compare(right)?.is_eq()),
            ("<", ..) => Boolean(left.compare(right)?.is_lt()),
            ("<=", ..) => Boolean(left.compare(right)?.is_le()),
            (">", ..) => Boolean(left.compare(right)?.is_gt()),
            (">=", ..) => Boolean(left.compare(right)?.is_ge()),
            _ => Boolean(left.compare(right)?.is_ne()),
        })
    }

    fn call_function(&mut self, name: &str, arguments: &[Value]) -> Result<Value, String> {
        let build_interval = |interval: Option<Interval>, text: &str| {
            let build_message = || format!("{} is not valid in `{name}`", quote(text));
            interval.map(Value::Interval).ok_or_else(build_message)
        };
        Ok(match (name, arguments) {
            ("trunc" | "date", [Date(time)]) => self.truncate_date(*time, "DD")?,
            ("trunc", [Date(time), Text(format)]) => self.truncate_date(*time, format)?,
            ("date_trunc", [Text(unit), Date(time)]) => {
                self.truncate_date(*time, get_oracle_format(unit)?)?
            }
            ("round", [Date(time)]) => self.round_date(*time, "DD")?,
            ("round", [Date(time), Text(format)]) => self.round_date(*time, format)?,
            ("add_months", [Date(time), count]) => {
                let result = self.add_months(*time, round_off_error(count.to_number()?).trunc())?;
                Date(if move_to_last_day(*time) == *time {
                    move_to_last_day(result)
                } else {
                    result
                })
            }
            ("last_day", [Date(time)]) => {
                self.record_period(APERIODIC);
                Date(move_to_last_day(*time))
            }
            ("next_day", [Date(time), weekday]) => {
                self.record_period(WEEK);
                let distance = parse_weekday(weekday)? - get_weekday(time.div_euclid(DAY));
                Value::from_seconds((time + ((distance - 1).rem_euclid(7) + 1) * DAY) as f64)?
            }
            ("to_char", [Date(time), Text(format)]) => self.format_field(*time, format)?,
            ("numtodsinterval" | "numtoyminterval", [count, Text(unit)]) => {
                build_interval(Interval::from_unit(count.to_number()?, unit.trim()), unit)?
            }
            ("to_dsinterval", [Text(text)]) => {
                build_interval(Interval::parse_fields(text, "day", "second"), text)?
            }
            ("interval", [Text(text)]) => build_interval(Interval::parse_units(text), text)?,
            ("to_number", [value]) => Number(value.to_number()?),
            ("trunc", [value]) => Number(round_off_error(value.to_number()?).trunc()),
            ("floor", [value]) => Number(round_off_error(value.to_number()?).floor()),
            ("ceil", [value]) => Number(round_off_error(value.to_number()?).ceil()),
            ("round", [value]) => Number(value.to_number()?.round()),
            ("mod", [dividend, divisor]) => {
                let (dividend, divisor) = (dividend.to_number()?, divisor.to_number()?);
                let quotient = if divisor == 0.0 { 0.0 } else { dividend / divisor };
                Number(dividend - divisor * round_off_error(quotient).trunc())
            }
            ("least" | "greatest", [first, others @ ..]) => {
                let mut result = first;
                for other in others {
                    if other.compare(result)?.is_lt() == (name == "least") {
                        result = other;
                    }
                }
                result.clone()
            }
            ("decode", [subject, branches @ ..]) => select_branch(subject, branches)?,
            ("in", [subject, candidates @ ..]) => {
                Boolean(candidates.iter().try_fold(false, |is_member, candidate| {
                    subject.compare(candidate).map(|ordering| is_member || ordering.is_eq())
                })?)
            }
            ("between", [subject, lower, upper]) => {
                Boolean(subject.compare(lower)?.is_ge() && subject.compare(upper)?.is_le())
            }
            ("not", [Boolean(condition)]) => Boolean(!condition),
            _ => {
                let arguments: Vec<_> = arguments.iter().take(4).map(Value::to_string).collect();
                return Err(format!("`{name}` cannot be applied to {}", arguments.join(", ")));
            }
        })
    }

    fn add_interval(&mut self, time: i64, interval: Interval) -> Result<Value, String> {
        let months = round_off_error(interval.months);
        if months.fract() != 0.0 {
            return Err(format!("an interval requires a whole number of months, got {months:?}"));
        }
        let time = if months == 0.0 { time } else { self.add_months(time, months)? };
        Value::from_seconds(time as f64 + interval.seconds)
    }

    /// A day that the resulting month lacks becomes its last day.
    fn add_months(&mut self, time: i64, count: f64) -> Result<i64, String> {
        self.record_period(APERIODIC);
        let date = to_date(time.div_euclid(DAY));
        let index = (i64::from(date.year()) * 12 + i64::from(date.month()) - 1)
            .saturating_add(count as i64);
        let first_day = to_day(index / 12, index % 12 + 1, 1)
            .filter(|_| (1_000..9_000).contains(&(index / 12)))
            .ok_or_else(|| format!("cannot add {count:?} months to {}", Date(time)))?;
        let last_day = Month::containing(first_day).days.end - 1;
        Ok(last_day.min(first_day + i64::from(date.day()) - 1) * DAY + time.rem_euclid(DAY))
    }

    fn truncate_date(&mut self, time: i64, format: &str) -> Result<Value, String> {
        if let Some(unit) = get_fixed_unit(format) {
            self.record_period(unit);
            return Ok(Date(time - time.rem_euclid(unit)));
        }
        let day = time.div_euclid(DAY);
        let month = Month::containing(day);
        let (period, first_day) = match format.trim().to_ascii_uppercase().as_str() {
            "IW" => (WEEK, day - get_weekday(day)),
            "D" | "DY" | "DAY" => (WEEK, day - get_weekday(day + 1)),
            "W" => (APERIODIC, day - (day - month.days.start) % 7),
            "WW" => (APERIODIC, day - (day - month.year.start) % 7),
            "MM" | "MON" | "MONTH" | "RM" => (APERIODIC, month.days.start),
            "Q" => {
                let months = -((month.number - 1) % 3) as f64;
                return self.add_months(month.days.start * DAY, months).map(Date);
            }
            "Y" | "YY" | "YYY" | "YYYY" | "SYYYY" | "YEAR" | "SYEAR" => {
                (APERIODIC, month.year.start)
            }
            _ => return Err(format!("`trunc` does not support the format {}", quote(format))),
        };
        self.record_period(period);
        Ok(Date(first_day * DAY))
    }

    fn round_date(&mut self, time: i64, format: &str) -> Result<Value, String> {
        let unit = get_fixed_unit(format)
            .ok_or_else(|| format!("`round` does not support the format {}", quote(format)))?;
        self.truncate_date(time + unit / 2, format)
    }

    fn format_field(&mut self, time: i64, format: &str) -> Result<Value, String> {
        let (period, pattern) = match format.to_ascii_uppercase().as_str() {
            "SS" => (MINUTE, "%S"),
            "MI" => (HOUR, "%M"),
            "HH24" => (DAY, "%H"),
            "HH24MI" => (DAY, "%H%M"),
            "HH24:MI" => (DAY, "%H:%M"),
            "DD" => (APERIODIC, "%d"),
            "MM" => (APERIODIC, "%m"),
            // The letter case of the format determines that of the name.
            "DY" if format == "DY" => (WEEK, "%^a"),
            "DY" if format == "Dy" => (WEEK, "%a"),
            "DY" => {
                self.record_period(WEEK);
                return Ok(Text(format_date(time, "%a").to_lowercase().into()));
            }
            "D" => {
                self.record_period(WEEK);
                return Ok(Text((get_weekday(time.div_euclid(DAY) + 1) + 1).to_string().into()));
            }
            _ => return Err(format!("`to_char` does not support the format {}", quote(format))),
        };
        self.record_period(period);
        Ok(Text(format_date(time, pattern).into()))
    }
}

fn build_error(span: &Span, message: String) -> Error {
    Error::new(span.clone(), message, "correct this part of the date expression")
}

/// Returns the seconds in the unit that `format` names, if that is a day or shorter.
fn get_fixed_unit(format: &str) -> Option<i64> {
    match format.trim().to_ascii_uppercase().as_str() {
        "SS" => Some(1),
        "MI" => Some(MINUTE),
        "HH" | "HH12" | "HH24" => Some(HOUR),
        "DD" | "DDD" | "J" => Some(DAY),
        _ => None,
    }
}

/// Returns the format of `trunc` for a unit of `date_trunc`.
fn get_oracle_format(unit: &str) -> Result<&'static str, String> {
    Ok(match unit.to_ascii_lowercase().as_str() {
        "second" => "SS",
        "minute" => "MI",
        "hour" => "HH",
        "day" => "DD",
        "week" => "IW",
        "month" => "MM",
        "quarter" => "Q",
        "year" => "YYYY",
        _ => return Err(format!("`date_trunc` does not support the unit {}", quote(unit))),
    })
}

fn move_to_last_day(time: i64) -> i64 {
    (Month::containing(time.div_euclid(DAY)).days.end - 1) * DAY + time.rem_euclid(DAY)
}

/// Returns the weekday index, where Monday is 0, of an English name or of 1 (Sunday) to 7.
fn parse_weekday(weekday: &Value) -> Result<i64, String> {
    let index = match weekday {
        Text(text) => {
            let prefix = text.trim().to_ascii_uppercase();
            WEEKDAY_NAMES.iter().position(|name| prefix.len() >= 3 && name.starts_with(&prefix))
        }
        Number(number) if (1.0..8.0).contains(number) => Some((*number as usize + 5) % 7),
        _ => None,
    };
    let build_message = || format!("expected an English weekday or 1 to 7, found {weekday}");
    index.map(|index| index as i64).ok_or_else(build_message)
}

/// `branches` are pairs of a candidate and a result, and then an optional default.
fn select_branch(subject: &Value, branches: &[Value]) -> Result<Value, String> {
    let (pairs, default) = branches.as_chunks::<2>();
    for [candidate, result] in pairs {
        if subject.compare(candidate)?.is_eq() {
            return Ok(result.clone());
        }
    }
    let build_message = || format!("no branch matches {subject}, and there is no default");
    default.first().cloned().ok_or_else(build_message)
}
