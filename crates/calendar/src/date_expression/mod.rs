//! Oracle's date expressions, such as `trunc(sysdate) + 1`, which compute each slot from the
//! previous one. They are interpreted here, and never executed as SQL.

mod functions;
mod interval;
mod lexer;
mod parser;
mod recurrence;
mod value;

pub(crate) use recurrence::Recurrence;

/// The names of the current time. During evaluation it is the previous slot.
const CLOCK_NAMES: [&str; 9] = [
    "sysdate",
    "systimestamp",
    "current_date",
    "current_timestamp",
    "localtimestamp",
    "now",
    "clock_timestamp",
    "statement_timestamp",
    "transaction_timestamp",
];

/// Whether `text` refers to the current time, and does not begin like a calendar expression.
pub(crate) fn is_date_expression(text: &str) -> bool {
    let mut words = text.split(|c| !lexer::is_word_char(c)).filter(|word| !word.is_empty());
    !words.clone().next().is_some_and(|word| word.eq_ignore_ascii_case("freq"))
        && words.any(|word| CLOCK_NAMES.iter().any(|name| word.eq_ignore_ascii_case(name)))
}
