//! Checks of constant arguments, so that a value that the scheduler would reject is refused by line.

use std::collections::HashSet;

use batchwarden::calendar::{Calendars, Schedule};
use jiff::tz::TimeZone;

use super::Result;
use super::lexer::truncate_text;

const FREQUENCIES: [&str; 7] =
    ["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY"];

/// Checks the value of the parameter or attribute `name`.
pub fn check_text(name: &str, text: &str, schedule_names: &HashSet<String>) -> Result<()> {
    match name {
        "job_type" | "program_type" => check_job_type(text),
        "repeat_interval" => {
            check_repeat_interval(text, true).and_then(|()| check_frequency(text, schedule_names))
        }
        "interval" => check_repeat_interval(text, false),
        _ => Ok(()),
    }
}

fn check_job_type(text: &str) -> Result<()> {
    match text.trim().to_ascii_uppercase().as_str() {
        "PLSQL_BLOCK" | "STORED_PROCEDURE" => Ok(()),
        "CHAIN" => Err("CHAIN is not supported; join the steps with `after` in a jobs file".into()),
        job_type @ ("EXECUTABLE" | "EXTERNAL_SCRIPT" | "SQL_SCRIPT" | "BACKUP_SCRIPT") => {
            Err(format!("{job_type} is not supported; put the command in a jobs file"))
        }
        _ => Err(format!(
            "expected PLSQL_BLOCK or STORED_PROCEDURE, got {:?}; pass a program or schedule by parameter name",
            truncate_text(text)
        )),
    }
}

fn check_repeat_interval(text: &str, allows_calendar: bool) -> Result<()> {
    let uppercase_text = text.trim().to_ascii_uppercase();
    let has_current_time =
        ["SYSDATE", "TIMESTAMP", "CURRENT_DATE"].iter().any(|name| uppercase_text.contains(name));
    let mut calendars = Calendars::new();
    let result = if matches!(uppercase_text.as_str(), "" | "NULL") {
        Ok(())
    } else if has_current_time && !uppercase_text.starts_with("FREQ") {
        Schedule::parse(text, &calendars, TimeZone::UTC, None).map(drop)
    } else if allows_calendar {
        // This checks only the syntax: the slots depend on other schedules, and on the start date.
        calendars.define("imported_schedule", text, None)
    } else {
        return Err("expected a date expression, such as sysdate + 1".into());
    };
    result.map_err(|error| format!("{}; {}", error.message(), error.hint()))
}

/// A misspelled frequency is valid syntax, because `FREQ` may name a schedule.
fn check_frequency(text: &str, schedule_names: &HashSet<String>) -> Result<()> {
    let uppercase_text = text.to_uppercase();
    match uppercase_text.split(['=', ';']).map(str::trim).take(2).collect::<Vec<_>>()[..] {
        ["FREQ", name] if !FREQUENCIES.contains(&name) && !schedule_names.contains(name) => {
            Err(format!(
                "FREQ must be one of {}, or a schedule that the script has created, got {}",
                FREQUENCIES.join(", "),
                truncate_text(name)
            ))
        }
        _ => Ok(()),
    }
}

pub fn check_procedure_name(action: &str) -> Result<()> {
    let mut unquoted_parts = action.split('"').step_by(2);
    match unquoted_parts.any(|part| part.trim().contains(['(', ';', '@', '#', '-', ' '])) {
        true => {
            Err("the action of a STORED_PROCEDURE must be only a name; use a PLSQL_BLOCK".into())
        }
        false => Ok(()),
    }
}
