//! Top-level statements that define no job, and so belong to the schema migration.

use super::Result;
use super::converter::Converter;
use super::cursor::Cursor;
use super::lexer::{Token, is_identifier_character};

const JOB_PACKAGES: [&str; 4] = ["DBMS_SCHEDULER", "DBMS_JOB", "DBMS_IJOB", "DBMS_ISCHED"];

const SQL_KEYWORDS: &str = "ALTER ANALYZE AUDIT COMMENT CREATE DELETE DROP EXPLAIN GRANT INSERT \
    LOCK MERGE NOAUDIT PURGE RENAME REVOKE SELECT TRUNCATE UPDATE WITH";

impl Converter {
    /// Omits the top-level statement `tokens` unless it may affect a job. Returns whether it did.
    pub fn omit_unrelated_statement(&mut self, tokens: &[Token]) -> Result<bool> {
        let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else { return Ok(false) };
        let call_line = self.find_job_call_line(tokens);
        if let Some(name) = read_stored_unit_name(Cursor { tokens }) {
            self.report_omission(last.line);
            if let Some(line) = call_line {
                self.job_unit_names.insert(name);
                self.line = line;
                self.report_note(
                    "this scheduler call is in the body of a stored procedure, so no job is imported from it",
                );
            }
            return Ok(true);
        }
        if !first.is_any(SQL_KEYWORDS) || call_line.is_some() {
            return Ok(false);
        }
        let mut cursor = Cursor { tokens };
        if cursor.accept_tokens("ALTER SESSION SET") {
            for token in cursor.tokens {
                self.check_session_setting(token.text)?;
            }
        } else {
            self.report_omission(last.line);
        }
        Ok(true)
    }

    /// Omits the top-level block or call `tokens` unless it may affect a job. Returns whether it did.
    pub fn omit_unrelated_block(&mut self, tokens: &[Token], last_line: u32) -> bool {
        let is_unrelated = self.find_job_call_line(tokens).is_none()
            && !tokens.iter().any(|token| token.text.to_ascii_uppercase().contains("TIME_ZONE"));
        if is_unrelated {
            self.report_omission(last_line);
        }
        is_unrelated
    }

    /// Records that the lines from the current one to `last_line` are omitted.
    pub fn report_omission(&mut self, last_line: u32) {
        self.omitted_lines.push((self.line, last_line));
        self.report_note(format!(
            "the statement that ends on line {last_line} is omitted: it belongs to the schema migration"
        ));
    }

    /// Finds a call of a job package or of one of `job_unit_names`. A string may be dynamic SQL.
    fn find_job_call_line(&self, tokens: &[Token]) -> Option<u32> {
        // `GRANT EXECUTE ON dbms_job`, for example, names a package and does not call it.
        let is_ddl = tokens.first()?.is_any("ALTER CREATE DROP GRANT REVOKE");
        let is_stored_unit = read_stored_unit_name(Cursor { tokens }).is_some();
        let (_, token) = tokens.iter().enumerate().find(|(index, token)| {
            let has_member = tokens.get(index + 1).is_some_and(|next| next.is("."));
            let text = token.text.to_uppercase();
            (!is_ddl || is_stored_unit || has_member)
                && text
                    .split(|c| !is_identifier_character(c))
                    .any(|word| JOB_PACKAGES.contains(&word) || self.job_unit_names.contains(word))
        })?;
        Some(token.line)
    }
}

/// Returns the upper-case name, without its owner, of the PL/SQL unit that `cursor` creates.
fn read_stored_unit_name(mut cursor: Cursor) -> Option<String> {
    cursor.expect_tokens("CREATE").ok()?;
    while cursor.is_at_any("OR REPLACE EDITIONABLE NONEDITIONABLE") {
        cursor.read_token();
    }
    cursor.read_token().filter(|token| token.is_any("PROCEDURE FUNCTION PACKAGE TRIGGER TYPE"))?;
    cursor.accept_tokens("BODY");
    cursor.accept_tokens("IF NOT EXISTS");
    cursor.read_qualified_name().ok()?.rsplit('.').next().map(str::to_uppercase)
}
