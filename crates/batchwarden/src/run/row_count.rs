//! Whether a count of zero from a job's SQL means that it processed no rows.

use super::Sql;
use crate::runtime::sql_text::{get_first_keyword, split_tokens};

/// The keywords of statements whose result includes a row count.
const COUNTED_KEYWORDS: [&str; 7] =
    ["select", "insert", "update", "delete", "merge", "replace", "copy"];

impl Sql {
    /// Whether to record `row_count` for this SQL. Drivers also give 0 for statements that have no
    /// count, such as `call`, `do` and DDL, and that must not read as "0 rows".
    pub(crate) fn is_row_count_known(&self, row_count: u64) -> bool {
        row_count > 0 || self.statements.iter().any(|text| has_counted_statement(text))
    }
}

fn has_counted_statement(text: &str) -> bool {
    let is_counted =
        |token: &str| COUNTED_KEYWORDS.iter().any(|word| token.eq_ignore_ascii_case(word));
    get_first_keyword(text) != "do" && split_tokens(text).any(is_counted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_is_a_count_only_for_statements_that_have_one() {
        for (text, expected) in [
            ("UPDATE t SET n = 1", true),
            ("set lock_timeout = 1; /* load */ with s as (table u) insert into t table s", true),
            ("-- update the totals\ncall update_totals()", false),
            ("do $$ begin delete from t; end $$", false),
            ("vacuum t", false),
        ] {
            assert_eq!(Sql::new(text).is_row_count_known(0), expected, "{text}");
        }
    }
}
