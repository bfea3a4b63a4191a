//! The tokens of SQL and PL/SQL.

const TWO_CHARACTER_SYMBOLS: [&str; 7] = ["=>", ":=", "||", "<>", "!=", "<=", ">="];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    Word,
    QuotedIdentifier,
    /// A string literal in which `''` is one quote.
    String,
    /// A `q'[...]'` literal.
    RawString,
    Number,
    Symbol,
    /// A `/` alone on its line, which ends a statement in SQL*Plus.
    Terminator,
    /// A literal or comment without its closing delimiter. It extends to the end of the input.
    Unterminated,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub kind: TokenKind,
    /// The source text, without the delimiters of a literal or quoted identifier.
    pub text: &'a str,
    pub line: u32,
}

impl Token<'_> {
    /// Whether this is the keyword or symbol `expected`, in any case.
    pub fn is(&self, expected: &str) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Symbol)
            && self.text.eq_ignore_ascii_case(expected)
    }

    /// Whether this is one of the space-separated keywords or symbols in `expected`.
    pub fn is_any(&self, expected: &str) -> bool {
        expected.split(' ').any(|text| self.is(text))
    }

    pub fn is_string(&self) -> bool {
        matches!(self.kind, TokenKind::String | TokenKind::RawString)
    }

    /// Describes the token for a diagnostic, without the content of a literal.
    pub fn describe(&self) -> String {
        match self.is_string() {
            true => "a string".into(),
            false => format!("`{}`", truncate_text(self.text)),
        }
    }
}

/// Returns a prefix of `text` that is short enough for a diagnostic.
pub fn truncate_text(text: &str) -> &str {
    &text[..text.floor_char_boundary(128)]
}

/// Reads tokens on demand, because the text of a SQL*Plus command such as `PROMPT` is not SQL.
#[derive(Clone)]
pub struct Lexer<'a> {
    remainder: &'a str,
    line: u32,
    /// The line on which the previous token ended.
    previous_line: u32,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { remainder: text, line: 1, previous_line: 0 }
    }

    /// Consumes and returns the remainder of the current line.
    pub fn read_line(&mut self) -> &'a str {
        self.advance(self.remainder.find('\n').unwrap_or(self.remainder.len()))
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.clone().next()
    }

    /// Whether no further token begins on the line on which the previous token ended.
    pub fn is_at_line_end(&self) -> bool {
        self.peek().is_none_or(|token| token.line > self.previous_line)
    }

    fn advance(&mut self, length: usize) -> &'a str {
        let (consumed, remainder) = self.remainder.split_at(length);
        self.line += consumed.matches('\n').count() as u32;
        self.remainder = remainder;
        consumed
    }

    fn skip_whitespace_and_comments(&mut self) {
        loop {
            self.advance(measure_prefix(self.remainder, |c| c.is_whitespace() || c == '\u{feff}'));
            if self.remainder.starts_with("--") {
                self.read_line();
            } else if let Some(comment) = self.remainder.strip_prefix("/*")
                && let Some(length) = comment.find("*/")
            {
                self.advance(length + 4);
            } else {
                return;
            }
        }
    }

    /// Returns the next token's kind, and the lengths of its opening delimiter, text and closing delimiter.
    fn scan_token(&self, first: char) -> Option<(TokenKind, [usize; 3])> {
        let input = self.remainder;
        let find_prefix = |prefixes: &[&'static str]| {
            prefixes.iter().copied().find(|prefix| {
                input.get(..prefix.len()).is_some_and(|text| text.eq_ignore_ascii_case(prefix))
            })
        };
        let is_digit = |c: char| c.is_ascii_digit();
        let (kind, length) = if let Some(prefix) = find_prefix(&["q'", "nq'"]) {
            let opening = input[prefix.len()..].chars().next()?;
            let closing = "([{<".find(opening).map_or(opening, |index| b")]}>"[index].into());
            let (start, delimiter) = (prefix.len() + opening.len_utf8(), format!("{closing}'"));
            let length = input[start..].find(&delimiter)?;
            return Some((TokenKind::RawString, [start, length, delimiter.len()]));
        } else if let Some(prefix) = find_prefix(&["'", "n'"]) {
            let length = measure_string(&input[prefix.len()..])?;
            return Some((TokenKind::String, [prefix.len(), length, 1]));
        } else if first == '"' {
            return Some((TokenKind::QuotedIdentifier, [1, input[1..].find('"')?, 1]));
        } else if input.starts_with("/*") {
            return None;
        } else if first.is_alphabetic() {
            (TokenKind::Word, measure_prefix(input, is_identifier_character))
        } else if input.strip_prefix('.').unwrap_or(input).starts_with(is_digit) {
            (TokenKind::Number, measure_prefix(input, |c| is_digit(c) || c == '.'))
        } else if first == '/' && self.line > self.previous_line && is_line_empty(&input[1..]) {
            (TokenKind::Terminator, 1)
        } else {
            let symbol = find_prefix(&TWO_CHARACTER_SYMBOLS);
            (TokenKind::Symbol, symbol.map_or(first.len_utf8(), str::len))
        };
        Some((kind, [0, length, 0]))
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        self.skip_whitespace_and_comments();
        let (first, line) = (self.remainder.chars().next()?, self.line);
        let unterminated = (TokenKind::Unterminated, [0, 0, self.remainder.len()]);
        let (kind, lengths) = self.scan_token(first).unwrap_or(unterminated);
        let [_, text, _] = lengths.map(|length| self.advance(length));
        self.previous_line = self.line;
        Some(Token { kind, text, line })
    }
}

pub fn is_identifier_character(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '$' | '#')
}

pub fn measure_prefix(text: &str, predicate: impl Fn(char) -> bool) -> usize {
    text.find(|c| !predicate(c)).unwrap_or(text.len())
}

/// Returns the index of the closing quote.
fn measure_string(text: &str) -> Option<usize> {
    let mut index = text.find('\'')?;
    while text[index + 1..].starts_with('\'') {
        index += 2 + text[index + 2..].find('\'')?;
    }
    Some(index)
}

fn is_line_empty(text: &str) -> bool {
    let text = text.trim_start_matches(|c: char| c == ';' || (c.is_whitespace() && c != '\n'));
    text.is_empty() || text.starts_with('\n') || text.starts_with("--")
}
