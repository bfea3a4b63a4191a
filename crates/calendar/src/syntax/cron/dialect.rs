//! The dialects of cron: their prefixes, their fields, and how they combine the two day fields.

use crate::error::{Error, suggest};
use crate::syntax::cursor::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Five fields with no prefix.
    Vixie,
    Quartz,
    Spring,
    Supercronic,
}

const PREFIXES: [(&str, Dialect); 3] = [
    ("quartz", Dialect::Quartz),
    ("spring", Dialect::Spring),
    ("supercronic", Dialect::Supercronic),
];

/// The second, the five standard fields, and the year.
type Fields<'a> = (Option<&'a Token<'a>>, &'a [Token<'a>; 5], Option<&'a Token<'a>>);

impl Dialect {
    pub fn from_prefix(prefix: &Token) -> Result<Self, Error> {
        let entry = PREFIXES.iter().find(|(name, _)| prefix.is(name));
        entry.map(|(_, dialect)| *dialect).ok_or_else(|| {
            let fallback = "use `quartz:`, `spring:` or `supercronic:`; five fields need no prefix";
            let hint = suggest(prefix.text, PREFIXES.map(|(name, _)| name), fallback);
            prefix.error(format!("{} is not a cron dialect", prefix.quote()), hint)
        })
    }

    pub(super) fn split_fields<'a>(
        self,
        tokens: &'a [Token<'a>],
        full_token: &Token,
    ) -> Result<Fields<'a>, Error> {
        let first_index = match (self, tokens.len()) {
            (Self::Vixie, 5) | (Self::Supercronic, 5 | 6) => 0,
            (Self::Quartz, 6 | 7) | (Self::Spring, 6) | (Self::Supercronic, 7) => 1,
            (_, field_count) => return Err(self.build_count_error(field_count, full_token)),
        };
        let standard_fields = tokens[first_index..].first_chunk().expect("the count was checked");
        Ok((tokens[..first_index].first(), standard_fields, tokens.get(first_index + 5)))
    }

    fn build_count_error(self, field_count: usize, full_token: &Token) -> Error {
        let (name, expected_count) = match self {
            Self::Vixie => ("cron", "5"),
            Self::Quartz => ("Quartz", "6 or 7"),
            Self::Spring => ("Spring", "6"),
            Self::Supercronic => ("supercronic", "5, 6 or 7"),
        };
        let hint = match (self, field_count) {
            (Self::Vixie, 6) => {
                return full_token.error(
                    "a cron expression that has 6 fields is ambiguous: Quartz and Spring begin \
                     with seconds and number weekdays differently, and supercronic ends with a year",
                    "add the prefix `quartz:`, `spring:` or `supercronic:`, and omit any command",
                );
            }
            (Self::Vixie, 7) => {
                return full_token.error(
                    "a cron expression that has 7 fields is ambiguous: weekday 1 is Sunday in \
                     Quartz and Monday in supercronic",
                    "add the prefix `quartz:` or `supercronic:`, and omit any command",
                );
            }
            (Self::Vixie, 1) => {
                "for a fixed interval write `every 90m`; cron looks like `30 2 * * *`"
            }
            (Self::Vixie, 8..) => "omit the command",
            (Self::Vixie | Self::Supercronic, _) => {
                "give the minute, hour, day of the month, month and weekday, as in `30 2 * * *`"
            }
            (Self::Quartz | Self::Spring, _) => {
                "give the second, minute, hour, day of the month, month and weekday, as in `0 30 2 * * ?`"
            }
        };
        let message =
            format!("a {name} expression must have {expected_count} fields, got {field_count}");
        full_token.error(message, hint)
    }

    /// Whether a minute or hour field makes the schedule count elapsed time across a clock change.
    pub(super) fn is_periodic(self, field: &Token) -> bool {
        field.text.starts_with('*')
            || self != Self::Vixie
                && (field.text.starts_with(['?', '/']) || field.text.starts_with("0/"))
    }

    /// Whether a date needs to match only one of the two day fields.
    pub(super) fn matches_either_day(self, day: &Token, weekday: &Token) -> Result<bool, Error> {
        let fields = [day.text, weekday.text];
        match self {
            // Only the first character counts, so `*/2` is a wildcard and `1-31` is not.
            Self::Vixie => Ok(!fields.iter().any(|field| field.starts_with(['*', '?']))),
            Self::Supercronic => {
                let mut items = fields.iter().flat_map(|field| field.split(','));
                Ok(!items.any(|item| matches!(item, "*" | "?")))
            }
            Self::Quartz if (day.text == "?") == (weekday.text == "?") => Err(weekday.error(
                "Quartz requires `?` in exactly one of the two day fields",
                "write `?` for either the day of the month or the weekday, as in `0 0 12 ? * MON`",
            )),
            Self::Quartz | Self::Spring => Ok(false),
        }
    }
}
