//! A tokenizer that tracks source spans.

use std::ops::RangeInclusive;

use crate::error::{Error, Span, quote};

/// A slice of the expression. It is empty if the expected token is absent.
#[derive(Clone)]
pub struct Token<'a> {
    pub text: &'a str,
    pub span: Span,
}

impl Token<'_> {
    pub fn is(&self, keyword: &str) -> bool {
        self.text.eq_ignore_ascii_case(keyword)
    }

    pub fn error(&self, message: impl Into<String>, hint: impl Into<String>) -> Error {
        Error::new(self.span.clone(), message, hint)
    }

    pub fn quote(&self) -> String {
        quote(self.text)
    }
}

/// Every method first skips white space.
#[derive(Clone)]
pub struct Cursor<'a> {
    /// The expression from its first byte, so that positions are spans.
    text: &'a str,
    at: usize,
}

pub fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || "_-.$#".contains(c)
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// A cursor limited to `token`, which must come from this cursor.
    pub fn with_token(&self, token: &Token) -> Self {
        Self { text: &self.text[..token.span.end], at: token.span.start }
    }

    /// Returns the byte offset of the next token.
    pub fn position(&mut self) -> usize {
        self.at = self.text.len() - self.text[self.at..].trim_start_matches(is_space).len();
        self.at
    }

    /// The text consumed since `start`.
    pub fn slice_from(&self, start: usize) -> Token<'a> {
        let text = self.text[start..self.at].trim_end_matches(is_space);
        Token { text, span: start..start + text.len() }
    }

    pub fn peek(&mut self) -> Option<char> {
        self.text[self.position()..].chars().next()
    }

    pub fn eat(&mut self, expected_char: char) -> bool {
        let is_match = self.peek() == Some(expected_char);
        if is_match {
            self.at += expected_char.len_utf8();
        }
        is_match
    }

    pub fn expect(&mut self, expected_char: char, hint: &str) -> Result<(), Error> {
        let is_match = self.eat(expected_char);
        if is_match { Ok(()) } else { Err(self.build_error(&format!("`{expected_char}`"), hint)) }
    }

    fn take_while(&mut self, predicate: impl Fn(char) -> bool) -> Token<'a> {
        let start = self.position();
        self.at = self.text.len() - self.text[start..].trim_start_matches(predicate).len();
        self.slice_from(start)
    }

    pub fn take_letters(&mut self) -> Token<'a> {
        self.take_while(char::is_alphabetic)
    }

    pub fn take_digits(&mut self) -> Token<'a> {
        self.take_while(|c| c.is_ascii_digit())
    }

    pub fn take_name(&mut self) -> Token<'a> {
        self.take_while(is_name_char)
    }

    pub fn take_field(&mut self) -> Token<'a> {
        self.take_while(|c| !is_space(c))
    }

    pub fn take_rest(&mut self) -> Token<'a> {
        self.take_while(|_| true)
    }

    /// A number in `range`. `label` names it with its article, as in "an hour".
    pub fn parse_number(&mut self, label: &str, range: RangeInclusive<i64>) -> Result<i64, Error> {
        let hint = || format!("use {} to {}", range.start(), range.end());
        let digits = self.take_digits();
        match digits.text.parse() {
            Ok(value) if range.contains(&value) => Ok(value),
            _ if digits.text.is_empty() => Err(self.build_error(label, &hint())),
            _ => {
                Err(digits.error(format!("{} is out of range for {label}", digits.quote()), hint()))
            }
        }
    }

    pub fn parse_list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut items = vec![item(self)?];
        while self.eat(',') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// An error whose span is the next token.
    pub fn build_error(&mut self, label: &str, hint: &str) -> Error {
        let start = self.position();
        let Some(next) = self.peek() else {
            return Error::new(start..start, format!("expected {label}, found nothing"), hint);
        };
        if self.take_while(char::is_alphanumeric).text.is_empty() {
            self.eat(next);
        }
        let token = self.slice_from(start);
        token.error(format!("expected {label}, found {}", token.quote()), hint)
    }
}
