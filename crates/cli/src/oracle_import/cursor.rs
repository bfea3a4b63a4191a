//! A position in the tokens of one statement.

use super::Result;
use super::lexer::{Token, TokenKind};

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub tokens: &'a [Token<'a>],
}

impl<'a> Cursor<'a> {
    pub fn peek(&self) -> Option<&'a Token<'a>> {
        self.tokens.first()
    }

    pub fn read_token(&mut self) -> Option<&'a Token<'a>> {
        self.tokens.split_off_first()
    }

    /// Whether the next token is one of the space-separated keywords or symbols in `expected`.
    pub fn is_at_any(&self, expected: &str) -> bool {
        self.peek().is_some_and(|token| token.is_any(expected))
    }

    /// Consumes the space-separated `sequence` of keywords and symbols, if all of it is next.
    pub fn accept_tokens(&mut self, sequence: &str) -> bool {
        let mut cursor = *self;
        let is_match =
            sequence.split(' ').all(|text| cursor.read_token().is_some_and(|token| token.is(text)));
        if is_match {
            *self = cursor;
        }
        is_match
    }

    pub fn expect_tokens(&mut self, sequence: &str) -> Result<()> {
        match self.accept_tokens(sequence) {
            true => Ok(()),
            false => Err(self.build_error(&format!("`{sequence}`"))),
        }
    }

    pub fn expect_end(&self) -> Result<()> {
        self.peek().map_or(Ok(()), |token| Err(format!("unexpected {}", token.describe())))
    }

    pub fn build_error(&self, expected: &str) -> String {
        let actual = self.peek().map_or("the end of the statement".into(), Token::describe);
        format!("expected {expected}, got {actual}")
    }

    /// Reads an identifier, in upper case unless it is quoted.
    pub fn read_identifier(&mut self) -> Result<String> {
        let identifier = match self.peek() {
            Some(token) if token.kind == TokenKind::Word => token.text.to_uppercase(),
            Some(token) if token.kind == TokenKind::QuotedIdentifier => token.text.to_owned(),
            _ => return Err(self.build_error("an identifier")),
        };
        self.read_token();
        Ok(identifier)
    }

    /// Reads `a.b.c` without a `SYS.` prefix, or a bind variable with its colon.
    pub fn read_qualified_name(&mut self) -> Result<String> {
        let mut name = String::from(if self.accept_tokens(":") { ":" } else { "" });
        name += &self.read_identifier()?;
        while self.accept_tokens(".") {
            name.push('.');
            name += &self.read_identifier()?;
        }
        Ok(name.strip_prefix("SYS.").unwrap_or(&name).to_owned())
    }

    /// Consumes the tokens before the first of `delimiters` that is outside parentheses, or before any `;`.
    pub fn read_until(&mut self, delimiters: &str) -> Self {
        let mut depth = 0_usize;
        let length = self.tokens.iter().position(|token| {
            let is_delimiter = token.is(";") || (depth == 0 && token.is_any(delimiters));
            depth = (depth + usize::from(token.is("("))).saturating_sub(token.is(")").into());
            is_delimiter
        });
        let (tokens, remainder) = self.tokens.split_at(length.unwrap_or(self.tokens.len()));
        self.tokens = remainder;
        Self { tokens }
    }

    /// Consumes a statement and its `;`, and returns it without the `;`.
    pub fn read_statement(&mut self) -> Self {
        let statement = self.read_until(";");
        self.read_token();
        statement
    }

    /// Consumes `(...)` and returns its content.
    pub fn read_parenthesized(&mut self) -> Result<Self> {
        self.expect_tokens("(")?;
        let content = self.read_until(")");
        self.expect_tokens(")")?;
        Ok(content)
    }

    /// Consumes an optional parenthesized list, and returns its items.
    pub fn read_arguments(&mut self) -> Result<Vec<Self>> {
        let mut arguments = Vec::new();
        if self.is_at_any("(") {
            let mut list = self.read_parenthesized()?;
            while list.peek().is_some() {
                arguments.push(list.read_until(","));
                list.read_token();
            }
        }
        Ok(arguments)
    }
}
