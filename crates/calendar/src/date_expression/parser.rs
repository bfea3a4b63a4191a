//! A recursive descent parser for date expressions.

use super::CLOCK_NAMES;
use super::functions::FUNCTION_NAMES;
use super::interval::{self, Interval};
use super::lexer::{Token, split_tokens};
use super::value::Value;
use crate::error::{Error, Span, quote, suggest};

const MAX_DEPTH: usize = 32;
const SYNTAX_HINT: &str = "write an expression such as `trunc(sysdate) + 1 + 2/24`";
/// Binary operators, from the lowest precedence to the highest.
const OPERATORS: [&[&str]; 5] =
    [&["or"], &["and"], &["=", "<>", "!=", "<", "<=", ">", ">="], &["+", "-"], &["*", "/"]];
const COMPARISON_LEVEL: usize = 2;

pub(super) struct Node {
    pub kind: NodeKind,
    pub span: Span,
}

pub(super) enum NodeKind {
    CurrentTime,
    Literal(Value),
    /// A function, or syntax that is evaluated like one: `case`, `in`, `between`, `not` or a cast.
    Call(&'static str, Vec<Node>),
    /// Left-associative operations. They are a list, so that their count adds no recursion depth.
    Operations(Box<Node>, Vec<(&'static str, Node)>),
}

pub(super) fn parse_expression(text: &str) -> Result<Node, Error> {
    let mut parser = Parser { tokens: split_tokens(text)?, index: 0, depth: 0 };
    let root = parser.parse_level(0)?;
    match parser.peek().text {
        "" => Ok(root),
        _ => Err(parser.build_error("an operator")),
    }
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    index: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        self.tokens[self.index].clone()
    }

    fn eat_any(&mut self, candidates: &[&'static str]) -> Option<&'static str> {
        let text = self.peek().text;
        let matched = candidates.iter().copied().find(|word| text.eq_ignore_ascii_case(word))?;
        self.index += 1;
        Some(matched)
    }

    fn eat(&mut self, expected: &'static str) -> bool {
        self.eat_any(&[expected]).is_some()
    }

    fn expect(&mut self, expected: &'static str) -> Result<(), Error> {
        if self.eat(expected) { Ok(()) } else { Err(self.build_error(&quote(expected))) }
    }

    fn build_error(&self, expected: &str) -> Error {
        let Token { text, span } = self.peek();
        let actual = if text.is_empty() { "nothing".to_owned() } else { quote(text) };
        Error::new(span, format!("expected {expected}, found {actual}"), SYNTAX_HINT)
    }

    /// Returns the span from the byte offset `start` to the end of the last consumed token.
    fn get_span(&self, start: usize) -> Span {
        start..self.tokens[self.index - 1].span.end
    }

    fn build_node(&self, start: usize, kind: NodeKind) -> Node {
        Node { kind, span: self.get_span(start) }
    }

    /// Parses the operators of `OPERATORS[level]` and of all higher levels.
    fn parse_level(&mut self, level: usize) -> Result<Node, Error> {
        let Some(operators) = OPERATORS.get(level) else { return self.parse_operand() };
        let start = self.peek().span.start;
        let is_negated = level == COMPARISON_LEVEL && self.eat("not");
        let (mut node, mut operations) = (self.parse_level(level + 1)?, Vec::new());
        while let Some(operator) = self.eat_any(operators) {
            operations.push((operator, self.parse_level(level + 1)?));
        }
        if !operations.is_empty() {
            node = self.build_node(start, NodeKind::Operations(Box::new(node), operations));
        } else if level == COMPARISON_LEVEL {
            node = self.parse_membership(node)?;
        }
        Ok(self.negate_if(is_negated, node))
    }

    fn negate_if(&self, is_negated: bool, node: Node) -> Node {
        let start = node.span.start;
        if is_negated { self.build_node(start, NodeKind::Call("not", vec![node])) } else { node }
    }

    /// Parses an optional `[not] in (...)` or `[not] between ... and ...` after `subject`.
    fn parse_membership(&mut self, subject: Node) -> Result<Node, Error> {
        let (start, is_negated) = (subject.span.start, self.eat("not"));
        let kind = if self.eat("in") {
            let candidates = self.parse_arguments()?;
            NodeKind::Call("in", std::iter::once(subject).chain(candidates).collect())
        } else if self.eat("between") {
            let lower_bound = self.parse_level(COMPARISON_LEVEL + 1)?;
            self.expect("and")?;
            let upper_bound = self.parse_level(COMPARISON_LEVEL + 1)?;
            NodeKind::Call("between", vec![subject, lower_bound, upper_bound])
        } else if is_negated {
            return Err(self.build_error("`in` or `between`"));
        } else {
            return Ok(subject);
        };
        Ok(self.negate_if(is_negated, self.build_node(start, kind)))
    }

    fn parse_arguments(&mut self) -> Result<Vec<Node>, Error> {
        self.expect("(")?;
        let mut arguments = Vec::new();
        while arguments.is_empty() || self.eat(",") {
            arguments.push(self.parse_nested(|parser| parser.parse_level(0))?);
        }
        self.expect(")").map(|()| arguments)
    }

    fn parse_nested(&mut self, parse: fn(&mut Self) -> Result<Node, Error>) -> Result<Node, Error> {
        if self.depth == MAX_DEPTH {
            let message = format!("the date expression is nested more than {MAX_DEPTH} deep");
            return Err(Error::new(self.peek().span, message, "simplify it"));
        }
        self.depth += 1;
        let node = parse(self);
        self.depth -= 1;
        node
    }

    /// Parses a primary expression with its signs and an optional cast.
    fn parse_operand(&mut self) -> Result<Node, Error> {
        let start = self.peek().span.start;
        if let Some(sign) = self.eat_any(&["+", "-"]) {
            let factor = Value::Number(if sign == "-" { -1.0 } else { 1.0 });
            let factor = Box::new(self.build_node(start, NodeKind::Literal(factor)));
            let operations = vec![("*", self.parse_nested(Self::parse_operand)?)];
            return Ok(self.build_node(start, NodeKind::Operations(factor, operations)));
        }
        let kind = self.parse_primary()?;
        let node = self.build_node(start, kind);
        if !self.eat("::") {
            return Ok(node);
        }
        let type_name = self.eat_any(&["interval", "date"]);
        let type_name = type_name.ok_or_else(|| self.build_error("`interval` or `date`"))?;
        Ok(self.build_node(start, NodeKind::Call(type_name, vec![node])))
    }

    fn parse_primary(&mut self) -> Result<NodeKind, Error> {
        let Token { text, span } = self.peek();
        if self.eat("(") {
            let node = self.parse_nested(|parser| parser.parse_level(0))?;
            self.expect(")").map(|()| node.kind)
        } else if self.eat_any(&CLOCK_NAMES).is_some() {
            self.skip_precision().map(|()| NodeKind::CurrentTime)
        } else if let Some(name) = self.eat_any(&FUNCTION_NAMES) {
            Ok(NodeKind::Call(name, self.parse_arguments()?))
        } else if self.eat("case") {
            self.parse_case()
        } else if self.eat("interval") {
            Ok(NodeKind::Literal(Value::Interval(self.parse_interval(span.start)?)))
        } else if let Some(string) = self.eat_string() {
            Ok(NodeKind::Literal(Value::Text(string.into())))
        } else if text.starts_with(char::is_alphabetic) {
            let fallback = format!("the functions are {}", FUNCTION_NAMES.join(", "));
            let hint = suggest(text, CLOCK_NAMES.into_iter().chain(FUNCTION_NAMES), &fallback);
            let message = format!("{} is not supported in a date expression", quote(text));
            Err(Error::new(span, message, hint))
        } else {
            let number = text.parse().map_err(|_| self.build_error("a value"))?;
            self.index += 1;
            Ok(NodeKind::Literal(Value::Number(number)))
        }
    }

    fn eat_string(&mut self) -> Option<&'a str> {
        let string = self.peek().text.strip_prefix('\'')?.strip_suffix('\'')?;
        self.index += 1;
        Some(string)
    }

    /// Skips an optional `()` or `(digit)`.
    fn skip_precision(&mut self) -> Result<(), Error> {
        if !self.eat("(") {
            return Ok(());
        }
        self.eat_any(&["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]);
        self.expect(")")
    }

    /// Parses both forms of `case` as a call of `decode`. A searched `case` has the subject true.
    fn parse_case(&mut self) -> Result<NodeKind, Error> {
        let parse_part = |parser: &mut Self| parser.parse_nested(|parser| parser.parse_level(0));
        let Token { text, span } = self.peek();
        let mut arguments = vec![match text.eq_ignore_ascii_case("when") {
            true => Node { kind: NodeKind::Literal(Value::Boolean(true)), span },
            false => parse_part(self)?,
        }];
        while self.eat("when") {
            arguments.push(parse_part(self)?);
            self.expect("then")?;
            arguments.push(parse_part(self)?);
        }
        if self.eat("else") {
            arguments.push(parse_part(self)?);
        }
        self.expect("end").map(|()| NodeKind::Call("decode", arguments))
    }

    /// Parses `'5' minute`, `'1:30' hour to minute` or `'5 minutes'`.
    fn parse_interval(&mut self, start: usize) -> Result<Interval, Error> {
        let text = self.eat_string().ok_or_else(|| self.build_error("a string"))?;
        let parsed = match self.eat_any(&interval::FIELD_NAMES) {
            None => Interval::parse_units(text),
            Some(first_field) => {
                self.skip_precision()?;
                let last_field = match self.eat("to") {
                    true => self.eat_any(&interval::FIELD_NAMES),
                    false => Some(first_field),
                };
                let last_field = last_field.ok_or_else(|| self.build_error("a unit of time"))?;
                self.skip_precision()?;
                Interval::parse_fields(text, first_field, last_field)
            }
        };
        parsed.ok_or_else(|| {
            let message = format!("{} is not a valid interval", quote(text));
            Error::new(self.get_span(start), message, "write one such as `interval '5' minute`")
        })
    }
}
