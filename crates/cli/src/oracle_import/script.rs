//! Splitting of a script into SQL*Plus commands, SQL statements and PL/SQL blocks.

use super::converter::{BlockState, Converter};
use super::cursor::Cursor;
use super::lexer::{Lexer, Token, TokenKind};
use super::{Result, names};

const MAX_STATEMENT_TOKENS: usize = 1_000_000;

/// SQL*Plus commands that end with their line, and do not change the database.
const LINE_COMMANDS: &str = "ACC ACCEPT BREAK BTITLE CL CLEAR COL COLUMN CONN CONNECT DEF DEFINE \
    DESC DESCRIBE DISC DISCONNECT PAUSE PRINT SET SHO SHOW SPO SPOOL TIMING TTITLE UNDEF UNDEFINE \
    VAR VARIABLE WHENEVER";

impl Converter {
    pub fn convert_script(&mut self, text: &str) {
        let mut lexer = Lexer::new(text);
        while let Some(first) = lexer.peek() {
            self.line = first.line;
            if let Err(message) = self.convert_command(&mut lexer, first) {
                self.report_error(message);
            }
        }
    }

    /// Consumes one command, which begins with `first`.
    fn convert_command(&mut self, lexer: &mut Lexer, first: Token) -> Result<()> {
        let tokens = if first.kind == TokenKind::Terminator || first.is_any("; \u{1a}") {
            lexer.next();
            return Ok(());
        } else if first.is_any("PRO PROMPT REM REMARK") {
            lexer.next();
            lexer.read_line();
            return Ok(());
        } else if first.is_any(LINE_COMMANDS) || first.is_any("@ START HOST ! EXIT QUIT") {
            lexer.next();
            return self.convert_line_command(lexer, first);
        } else if first.is_any("EXEC EXECUTE") {
            lexer.next();
            read_exec_command(lexer)?
        } else {
            read_statement(lexer)?
        };
        let Some(last) = tokens.last() else { return Err("`EXEC` has no statement".into()) };
        if last.kind == TokenKind::Unterminated {
            self.line = last.line;
            return Err("a string, quoted identifier or comment has no closing delimiter".into());
        }
        let mut cursor = Cursor { tokens: &tokens };
        cursor.accept_tokens("CALL");
        if first.is_any("BEGIN DECLARE EXEC EXECUTE CALL SYS DBMS_SCHEDULER DBMS_JOB") {
            if !self.omit_unrelated_block(&tokens, last.line) {
                self.convert_top_level_block(cursor, first.line, last.line);
            }
        } else if !self.omit_unrelated_statement(&tokens)?
            && (!first.is("COMMIT")
                || tokens.iter().any(|token| token.is_any("DBMS_SCHEDULER DBMS_JOB")))
        {
            return Err(format!(
                "the statement that begins with {} and ends on line {} is not a call of dbms_scheduler or dbms_job",
                first.describe(),
                last.line
            ));
        }
        Ok(())
    }

    fn convert_line_command(&mut self, lexer: &mut Lexer, command: Token) -> Result<()> {
        let line = lexer.read_line();
        let text = line.to_ascii_uppercase();
        if command.is_any("@ START") {
            return Err("an included script is not read; import it separately".into());
        } else if text.contains("DBMS_SCHEDULER.") || text.contains("DBMS_JOB.") {
            return Err(format!("a call must not be on the line of {}", command.describe()));
        } else if command.is_any("HOST !") {
            self.report_omission(command.line);
        } else if command.is_any("EXIT QUIT")
            && lexer.clone().any(|token| token.kind != TokenKind::Terminator)
        {
            lexer.for_each(drop);
            return Err(
                "the statements after `EXIT` are not run by SQL*Plus; remove them or it".into()
            );
        } else if command.is_any("CONN CONNECT") {
            self.report_note_once("`CONNECT` is omitted: the jobs belong to the login of psql");
        } else {
            self.substitution.apply_command(command, line);
        }
        Ok(())
    }

    /// Checks that `ALTER SESSION SET` of the parameter that `text` begins with can be omitted.
    pub fn check_session_setting(&mut self, text: &str) -> Result<()> {
        let text = text.trim_start().to_ascii_uppercase();
        if text.starts_with("CURRENT_SCHEMA") {
            self.report_note_once("CURRENT_SCHEMA is omitted: jobs use the search_path of psql");
        } else if text.starts_with("TIME_ZONE") {
            return Err("`ALTER SESSION` must not set TIME_ZONE; set PGTZ for psql".into());
        }
        Ok(())
    }

    fn convert_top_level_block(&mut self, mut cursor: Cursor, first_line: u32, last_line: u32) {
        self.block = BlockState::default();
        self.block.output.line = first_line;
        let tokens = cursor.tokens;
        let result = self.convert_statement(&mut cursor).and_then(|()| cursor.expect_end());
        if let Err(message) = result {
            self.report_error(message);
            self.block.is_refused = true;
        }
        if !self.block.is_refused {
            self.ignore_failed_removal_lookup();
            self.blocks.push(std::mem::take(&mut self.block.output));
            return;
        }
        let targets = self.block.output.iter_calls().flat_map(|call| call.targets.clone());
        self.refused_objects.extend(targets);
        self.refused_objects.extend(names::find_block_targets(tokens));
        if last_line > first_line {
            self.line = first_line;
            self.report_note(format!("the block that ends on line {last_line} is omitted"));
        }
    }
}

fn push_token<'a>(tokens: &mut Vec<Token<'a>>, token: Token<'a>) {
    if tokens.len() <= MAX_STATEMENT_TOKENS {
        tokens.push(token);
    }
}

fn check_token_count(tokens: Vec<Token>) -> Result<Vec<Token>> {
    match tokens.len() > MAX_STATEMENT_TOKENS {
        true => Err(format!("a statement may have at most {MAX_STATEMENT_TOKENS} tokens")),
        false => Ok(tokens),
    }
}

/// Reads to a `;`, or to a line end that is outside parentheses and has no continuation character.
fn read_exec_command<'a>(lexer: &mut Lexer<'a>) -> Result<Vec<Token<'a>>> {
    let (mut tokens, mut depth) = (Vec::new(), 0);
    while let Some(token) = lexer.next().filter(|token| token.kind != TokenKind::Terminator) {
        if token.is("-") && lexer.is_at_line_end() {
            continue;
        }
        push_token(&mut tokens, token);
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        let has_arguments = lexer.peek().is_some_and(|next| next.is("("));
        if token.is(";") || (depth <= 0 && lexer.is_at_line_end() && !has_arguments) {
            break;
        }
    }
    check_token_count(tokens)
}

/// Reads to a `/` line, or to the `;` that ends the statement or its outermost block.
fn read_statement<'a>(lexer: &mut Lexer<'a>) -> Result<Vec<Token<'a>>> {
    let mut keywords = lexer.clone();
    let first = keywords.next();
    let object_type = keywords
        .find(|token| !token.is_any("OR REPLACE EDITIONABLE NONEDITIONABLE AND COMPILE RESOLVE"))
        .filter(|_| first.is_some_and(|token| token.is("CREATE")));
    let is_object_type = |types| object_type.is_some_and(|token| token.is_any(types));
    let needs_terminator = is_object_type("PACKAGE TYPE JAVA");
    let has_own_body = first.is_some_and(|token| token.is_any("BEGIN DECLARE"));
    let is_block = has_own_body || is_object_type("PROCEDURE FUNCTION TRIGGER");
    // The number of `BEGIN ... END` bodies that remain: the block's own, and one for each subprogram.
    let mut body_count = usize::from(has_own_body || is_object_type("TRIGGER"));
    // For each open `BEGIN` or `CASE`, whether it is a `BEGIN`.
    let mut open_constructs = Vec::new();
    let (mut tokens, mut is_after_end) = (Vec::new(), false);
    while let Some(token) = lexer.next().filter(|token| token.kind != TokenKind::Terminator) {
        push_token(&mut tokens, token);
        if token.is(";") && body_count == 0 && !needs_terminator {
            break;
        } else if !is_block {
            continue;
        } else if token.is_any("BEGIN CASE") && !is_after_end {
            open_constructs.push(token.is("BEGIN"));
        } else if token.is_any("PROCEDURE FUNCTION") && open_constructs.is_empty() {
            body_count += 1;
        } else if token.is("END")
            && !lexer.peek().is_some_and(|next| next.is_any("IF LOOP"))
            && open_constructs.pop() == Some(true)
            && open_constructs.is_empty()
        {
            body_count = body_count.saturating_sub(1);
        }
        is_after_end = token.is("END");
    }
    check_token_count(tokens)
}
