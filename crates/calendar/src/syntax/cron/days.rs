//! The two day fields, which also take `L`, `W`, `#` and `$`.

use super::Dialect;
use super::field::{
    DAY, Field, FieldParser, QUARTZ_WEEKDAY, WEEKDAY, expect_item_end, split_items,
};
use crate::error::Error;
use crate::eval::{Bits, DayFilter, Positions};
use crate::syntax::cursor::Token;

/// The position of the last element in a sequence.
const LAST: i64 = -1;

impl FieldParser<'_> {
    pub fn parse_days(&mut self, day: &Token, weekday: &Token) -> Result<DayFilter, Error> {
        // `*/100,1-7` is the idiom for a day field that begins with a star and still restricts the
        // days. Alone, as in `0 0 */45 * *`, a large step is a mistaken interval.
        let configure_field = |field: Field, token: &Token, other: &Token| {
            field.with_large_step(token.text.contains(',') || !matches!(other.text, "*" | "?"))
        };
        let weekday_field = if self.dialect == Dialect::Quartz { QUARTZ_WEEKDAY } else { WEEKDAY };
        let mut filter = DayFilter { nth_of_month: true, ..DayFilter::default() };
        self.parse_month_days(&configure_field(DAY, day, weekday), day, &mut filter)?;
        self.parse_weekdays(&configure_field(weekday_field, weekday, day), weekday, &mut filter)?;
        filter.either_day = self.dialect.matches_either_day(day, weekday)?;
        Ok(filter)
    }

    fn parse_month_days(
        &mut self,
        field: &Field,
        token: &Token,
        filter: &mut DayFilter,
    ) -> Result<(), Error> {
        let (mut positions, mut anchors) = (Vec::new(), Vec::new());
        for item in split_items(token) {
            if let Some(anchor) = strip_letter_suffix(&item, 'W') {
                anchors.push(self.parse_day_position(field, &anchor)?);
            } else if item.text.starts_with(['L', 'l', '$']) {
                positions.push(self.parse_day_position(field, &item)?);
            } else {
                positions.extend(self.parse_item(field, &item)?);
            }
        }
        anchors.sort_unstable();
        anchors.dedup();
        (filter.month_days, filter.workday_anchors) = (Positions::new(positions), anchors.into());
        Ok(())
    }

    /// Parses `15`, `L`, `L-2` or `$`.
    fn parse_day_position(&self, field: &Field, token: &Token) -> Result<i64, Error> {
        let cursor = &mut self.cursor.with_token(token);
        let position = if !(cursor.eat('L') || cursor.eat('l') || cursor.eat('$')) {
            self.parse_value(field, cursor)?
        } else if cursor.eat('-') {
            LAST - cursor.parse_number("an offset from the last day", 0..=30)?
        } else {
            LAST
        };
        if cursor.peek().is_some() {
            let hint = "`L` and `W` apply to one day, as in `L`, `L-2`, `LW` and `15W`";
            return Err(cursor.build_error("`,`", hint));
        }
        Ok(position)
    }

    fn parse_weekdays(
        &mut self,
        field: &Field,
        token: &Token,
        filter: &mut DayFilter,
    ) -> Result<(), Error> {
        let monday = if self.dialect == Dialect::Quartz { 2 } else { 1 };
        let to_index = |number: i64| (number - monday).rem_euclid(7);
        let (mut numbers, mut occurrences) = (Vec::new(), Vec::new());
        for item in split_items(token) {
            if item.is("L") {
                if self.dialect != Dialect::Quartz {
                    let hint = "write `5L` for the last Friday of the month, or `sat` for Saturday";
                    return Err(item.error("`L` requires a weekday before it", hint));
                }
                // In Quartz this is the last day of the week.
                numbers.push(7);
            } else if let Some(weekday) = strip_letter_suffix(&item, 'L') {
                let cursor = &mut self.cursor.with_token(&weekday);
                occurrences.push((to_index(self.parse_value(field, cursor)?), LAST));
                expect_item_end(cursor)?;
            } else if item.text.contains('#') {
                let cursor = &mut self.cursor.with_token(&item);
                let index = to_index(self.parse_value(field, cursor)?);
                cursor.expect('#', "`#` applies to one weekday, as in `5#2`")?;
                occurrences.push((index, cursor.parse_number("a weekday's occurrence", 1..=5)?));
                expect_item_end(cursor)?;
            } else {
                numbers.extend(self.parse_item(field, &item)?);
            }
        }
        occurrences.sort_unstable();
        occurrences.dedup();
        filter.weekdays = Bits::of(numbers.into_iter().map(to_index));
        filter.nth_weekdays =
            occurrences.into_iter().map(|(index, nth)| (index, Positions::new([nth]))).collect();
        Ok(())
    }
}

/// Returns `item` without a final `letter` in either case, or `None` if it has no such suffix.
fn strip_letter_suffix<'a>(item: &Token<'a>, letter: char) -> Option<Token<'a>> {
    let text = item.text.strip_suffix([letter, letter.to_ascii_lowercase()])?;
    Some(Token { text, span: item.span.start..item.span.end - 1 })
}
