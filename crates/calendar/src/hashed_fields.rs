//! Replacing cron's `H` and `~` with one job's values.

use crate::date_expression::is_date_expression;
use crate::error::Error;
use crate::syntax::Expression;

/// Returns `expression` with each `H` and `~` replaced by the values that a hash of `job_name`
/// selects. They are the same on every host and in every release. Any other valid expression is
/// returned unchanged.
///
/// [`Schedule::parse`](crate::Schedule::parse) gives `H` and `~` the values of an empty name.
///
/// ```
/// use batchwarden_calendar::resolve_hashed_fields;
///
/// assert_eq!(resolve_hashed_fields("H/20 0~5 * * *", "backup")?, "8,28,48 3 * * *");
/// # Ok::<(), batchwarden_calendar::Error>(())
/// ```
pub fn resolve_hashed_fields(expression: &str, job_name: &str) -> Result<String, Error> {
    if is_date_expression(expression) {
        return Ok(expression.to_owned());
    }
    let parsed = Expression::parse_for_job(expression, job_name)
        .map_err(|error| error.with_source(expression, None))?;
    let mut resolved = expression.to_owned();
    for (span, values) in parsed.get_hashed_items().iter().rev() {
        let values: Vec<_> = values.iter().map(i64::to_string).collect();
        resolved.replace_range(span.clone(), &values.join(","));
    }
    Ok(resolved)
}
