//! Lexical analysis of the user's SQL. The server cannot do it in advance, because it cannot
//! prepare a statement before those that it depends on have run.

/// Returns the words, literals, parameters and symbols of `sql`, without comments and whitespace.
pub(crate) fn split_tokens(mut sql: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        sql = sql.trim_start();
        let (token, remainder) = (!sql.is_empty()).then(|| sql.split_at(measure_token(sql)))?;
        sql = remainder;
        Some(token)
    })
    .filter(|token| !token.starts_with("--") && !token.starts_with("/*"))
}

/// Returns the first token other than `(` and `;` in lower case, or "" if there is none.
pub(crate) fn get_first_keyword(sql: &str) -> String {
    split_tokens(sql).find(|token| !["(", ";"].contains(token)).unwrap_or("").to_ascii_lowercase()
}

/// Returns each `n` for which `$n` occurs in `sql`, outside quotes and comments.
#[cfg(feature = "postgres")]
pub(crate) fn find_parameters(sql: &str) -> std::collections::BTreeSet<usize> {
    split_tokens(sql).filter_map(|token| token.strip_prefix('$')?.parse().ok()).collect()
}

/// Returns the length in bytes of the first token of `sql`, which is not empty.
fn measure_token(sql: &str) -> usize {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii();
    let skip_while = |predicate: &dyn Fn(char) -> bool| {
        sql.char_indices().skip(1).find(|(_, c)| !predicate(*c)).map_or(sql.len(), |(i, _)| i)
    };
    let skip_past = |start: usize, terminator: &str| {
        sql[start..].find(terminator).map_or(sql.len(), |index| start + index + terminator.len())
    };
    match sql.as_bytes() {
        [b'-', b'-', ..] => skip_past(2, "\n"),
        [b'/', b'*', ..] => measure_comment(sql),
        [b'e' | b'E', b'\'', ..] => measure_escape_string(sql.as_bytes()),
        [b'\'' | b'"', ..] => skip_past(1, &sql[..1]),
        [b'$', b'0'..=b'9', ..] => skip_while(&|c| c.is_ascii_digit()),
        [b'$', ..] => match skip_while(&is_word) {
            tag_end if sql[tag_end..].starts_with('$') => skip_past(tag_end + 1, &sql[..=tag_end]),
            _ => 1,
        },
        _ if sql.starts_with(is_word) => skip_while(&|c| is_word(c) || c == '$'),
        _ => 1,
    }
}

/// Comments nest on PostgreSQL. An unbalanced one, valid only on SQLite, ends at the first `*/`.
fn measure_comment(sql: &str) -> usize {
    let (mut index, mut depth) = (2, 1);
    while depth > 0 {
        (index, depth) = match sql.as_bytes()[index..] {
            [] => return sql[2..].find("*/").map_or(sql.len(), |end| end + 4),
            [b'/', b'*', ..] => (index + 2, depth + 1),
            [b'*', b'/', ..] => (index + 2, depth - 1),
            _ => (index + 1, depth),
        };
    }
    index
}

fn measure_escape_string(sql: &[u8]) -> usize {
    let mut index = 2;
    while index < sql.len() {
        match sql[index..] {
            [b'\\', ..] | [b'\'', b'\'', ..] => index += 2,
            [b'\'', ..] => return index + 1,
            _ => index += 1,
        }
    }
    sql.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_keyword_follows_comments_parentheses_and_semicolons() {
        for (sql, expected) in [
            (" ;\n(SELECT*from t)", "select"),
            ("-- begin\n/* a /* b */ end */commit/**/", "commit"),
            ("/* in/*.csv */ update t", "update"),
            ("begin_day()", "begin_day"),
            ("; -- select", ""),
            ("/* select", ""),
        ] {
            assert_eq!(get_first_keyword(sql), expected, "{sql}");
        }
    }

    #[test]
    #[cfg(feature = "postgres")]
    fn parameters_in_quotes_comments_and_identifiers_are_ignored() {
        for (sql, expected) in [
            ("select $2, $10::int, ($2)", &[2, 10][..]),
            ("select '$1''$1', \"$1\", a$1, é$1, $3", &[3]),
            (r"select e'\'$1''\'$1', '\', $2", &[2]),
            ("do $a$ $1 $$ $1 $a$; select $$é$1$$, $4", &[4]),
            ("-- $1\n/* /* $1 */ é $1 */ $5 -- $1", &[5]),
            (r"select $, $é, e'\", &[]),
            ("select $a$ $1", &[]),
        ] {
            assert_eq!(Vec::from_iter(find_parameters(sql)), expected, "{sql}");
        }
    }
}
