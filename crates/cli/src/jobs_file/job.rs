//! Turning a `[job.NAME]` table into a job for the scheduler.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use batchwarden::calendar::{self, Calendars, Schedule};
use batchwarden::lock::LockName;
use batchwarden::retry::Backoff;
use batchwarden::run::{Settings, Sql, has_date_placeholder};
use batchwarden::schedule::{Action, CatchUp, Rule, ScheduledJob};
use jiff::Timestamp;
use toml::Spanned;

use super::command::JobCommand;
use super::control_flow::{ControlFlowParser, Pools};
use super::database::Databases;
use super::diagnostic::Diagnostic;
use super::job_table::JobTable;
use super::sources::Sources;
use super::tables::File;
use super::value::{List, Value};
use crate::values;

pub struct ParseContext<'a> {
    file: &'a File,
    sources: &'a Sources,
    calendars: Calendars,
    databases: Databases,
    pools: Pools,
    /// A cache of validated rules, by expression, zone and start.
    rules: HashMap<(String, Option<String>, Option<Timestamp>), Rule>,
}

pub fn parse_optional<T>(
    value: &Option<Value>,
    parse: impl FnOnce(&str) -> batchwarden::Result<T>,
) -> Result<Option<T>, Diagnostic> {
    value.as_ref().map(|value| value.parse(parse)).transpose()
}

pub fn parse_text(value: &Option<Value>) -> Result<Option<String>, Diagnostic> {
    value.as_ref().map(Value::to_verbatim_text).transpose()
}

fn parse_texts(list: &Option<List>) -> Result<Vec<String>, Diagnostic> {
    list.as_ref().map_or(Ok(Vec::new()), List::to_strings)
}

pub fn parse_number(
    value: &Option<Value>,
    range: RangeInclusive<u32>,
) -> Result<Option<u32>, Diagnostic> {
    value.as_ref().map(|value| value.parse_number(range)).transpose()
}

pub fn parse_zone_name(value: &Option<Value>) -> Result<Option<String>, Diagnostic> {
    parse_optional(value, |name| values::parse_zone(name).map(|_| name.trim().to_owned()))
}

impl<'a> ParseContext<'a> {
    /// `zones` has the zone of each file of `sources`.
    pub fn new(
        file: &'a File,
        sources: &'a Sources,
        zones: &[Option<String>],
    ) -> Result<Self, Diagnostic> {
        let calendars = super::parse_calendars(file, sources, zones)?;
        let databases = Databases::parse(&file.database, sources)?;
        let pools = Pools::parse(&file.pool)?;
        Ok(Self { file, sources, calendars, databases, pools, rules: HashMap::new() })
    }

    pub fn parse_job(
        &mut self,
        name: &Spanned<String>,
        table: &JobTable,
    ) -> Result<ScheduledJob, Diagnostic> {
        let build_job_error = |error: &dyn std::fmt::Display| {
            Diagnostic::new(name.span(), format!("the job {:?}: {error}", name.get_ref()))
        };
        LockName::new(name.get_ref()).map_err(|error| build_job_error(&error))?;
        let Some(action) = self.parse_action(name, table)? else {
            return Err(build_job_error(&"no action is defined; set `command` or `sql`"));
        };
        // A single statement is described as text, so that its digest does not depend on its form.
        let sql: serde_json::Value = match &parse_texts(&table.sql)?[..] {
            [] => serde_json::Value::Null,
            [statement] => statement.as_str().into(),
            statements => statements.into(),
        };
        let mut work =
            vec![parse_texts(&table.command)?.into(), sql, parse_texts(&table.args)?.into()];
        work.extend(parse_text(&table.database)?.map(Into::into));
        let work = serde_json::Value::Array(work);
        let mut job = ScheduledJob::new(name.get_ref(), action).with_fingerprint(&work.to_string());
        job.settings = parse_settings(table)?;
        job.settings.check().map_err(|error| build_job_error(&error))?;
        job.definition = table.parse_definition()?;
        if parse_texts(&table.args)?.iter().any(|arg| has_date_placeholder(arg)) {
            job.definition.every_date.get_or_insert(true);
        }
        job.definition.tz = parse_zone_name(&table.tz)?;
        job.rule = self.parse_rule(table, job.definition.tz.clone())?;
        job.after = parse_texts(&table.after)?;
        job.catch_up = parse_catch_up(table)?;
        job.priority =
            parse_number(&table.priority, 1..=5)?.map_or(job.priority, |priority| priority as u8);
        let date_key = table.date.as_ref().or(table.date_offset.as_ref());
        if let Some(date_key) = date_key.filter(|_| !job.after.is_empty()) {
            return Err(date_key.build_diagnostic(
                "a job with `after` takes its parents' date; set this on the parent",
            ));
        }
        let (pools, databases, sources) = (&self.pools, &self.databases, self.sources);
        ControlFlowParser { pools, databases, sources, name, table }.apply_keys(job)
    }

    fn parse_rule(
        &mut self,
        table: &JobTable,
        zone: Option<String>,
    ) -> Result<Option<Rule>, Diagnostic> {
        let bound = table.start.as_ref().or(table.end.as_ref());
        let Some(schedule) = &table.schedule else {
            return bound.map_or(Ok(None), |bound| {
                Err(bound.build_diagnostic("this needs a `schedule` to act on"))
            });
        };
        let rule = Rule::new(schedule.to_text()?.trim());
        if rule.is_reboot() {
            return bound.map_or(Ok(Some(rule)), |bound| {
                Err(bound.build_diagnostic("an `@reboot` schedule cannot have a start or an end"))
            });
        }
        // The zone that is recorded with the job is not known here.
        if let Some(bound) = bound.filter(|_| zone.is_none()) {
            return Err(bound.build_diagnostic(
                "`start` and `end` require a time zone that is the same on every host; set `tz`",
            ));
        }
        let tz = calendar::zone(zone.as_deref().unwrap_or("UTC"))
            .map_err(|error| schedule.build_diagnostic(error))?;
        let [start, end] = [&table.start, &table.end]
            .map(|time| parse_optional(time, |text| values::parse_instant(text, &tz)));
        let (start, end) = (start?, end?);
        let key = (schedule.to_text()?, zone, start);
        if !self.rules.contains_key(&key) {
            Schedule::parse(&key.0, &self.calendars, tz, start)
                .map_err(|error| self.file.locate_error(&error, Some(schedule)))?;
            let rule = rule.calendars(&self.calendars);
            self.rules.insert(key.clone(), start.into_iter().fold(rule, Rule::starting));
        }
        if let Some(end_key) = table.end.as_ref().filter(|_| end < start) {
            return Err(end_key.build_diagnostic("the end is before the start"));
        }
        Ok(Some(end.into_iter().fold(self.rules[&key].clone(), Rule::ending)))
    }

    fn parse_action(
        &self,
        name: &Spanned<String>,
        table: &JobTable,
    ) -> Result<Option<Action>, Diagnostic> {
        let args = parse_texts(&table.args)?;
        match (&table.command, &table.sql) {
            (None, None) => Ok(None),
            (Some(command), None) => {
                let file = self.sources.find_file(name.span().start);
                Ok(Some(JobCommand::parse(command, args, table, file, self.sources)?.into_action()))
            }
            (Some(_), Some(sql)) => Err(sql.build_diagnostic(
                "a job has `command` or `sql`, not both; make two jobs, one `after` the other",
            )),
            (None, Some(sql)) => {
                let variable = table.env.iter().flatten().map(|(_, value)| &value.0).next();
                if let Some(unexpected) = table.cwd.as_ref().or(table.user.as_ref()).or(variable) {
                    return Err(unexpected.build_diagnostic(
                        "`cwd`, `env` and `user` are for commands; pass values to SQL with `args`",
                    ));
                }
                let statements = sql.to_strings()?;
                if statements.is_empty() || statements.iter().any(|text| text.trim().is_empty()) {
                    return Err(sql.build_diagnostic("the SQL is empty; add a statement"));
                }
                for text in statements.iter().chain(&args) {
                    crate::secrets::register_passwords(text);
                }
                let sql = Sql::from_statements(statements).args(args);
                match &table.database {
                    Some(database) => self.databases.build_action(database, sql).map(Some),
                    None => Ok(Some(Action::sql(sql))),
                }
            }
        }
    }
}

fn parse_settings(table: &JobTable) -> Result<Settings, Diagnostic> {
    let parse_duration = |value| parse_optional(value, batchwarden::duration::parse);
    let mut settings = Settings::default();
    settings.backoff = Backoff::new(
        parse_duration(&table.backoff)?.unwrap_or(settings.backoff.ceiling(1)),
        parse_duration(&table.max_backoff)?.unwrap_or(settings.backoff.ceiling(u32::MAX)),
    );
    settings.wait = parse_optional(&table.wait, values::parse_wait)?.unwrap_or(settings.wait);
    settings.timeout = parse_duration(&table.timeout)?;
    settings.kill_after = parse_duration(&table.kill_after)?.unwrap_or(settings.kill_after);
    settings.retries = parse_number(&table.retries, 0..=u32::MAX)?.unwrap_or(settings.retries);
    settings.lease = parse_duration(&table.lease)?.unwrap_or(settings.lease);
    settings.date = parse_optional(&table.date, values::parse_date)?;
    settings.date_offset =
        parse_optional(&table.date_offset, values::parse_date_offset)?.unwrap_or_default();
    settings.key = parse_text(&table.key)?;
    settings.max_output =
        parse_optional(&table.max_output, values::parse_size)?.unwrap_or(settings.max_output);
    Ok(settings.per_host(table.per_host.unwrap_or_default()))
}

fn parse_catch_up(table: &JobTable) -> Result<CatchUp, Diagnostic> {
    let limit = parse_number(&table.max_catch_up, 1..=CatchUp::MAX_LIMIT)?;
    let policy =
        parse_optional(&table.catch_up, |text| match text.trim().to_lowercase().as_str() {
            "none" => Ok(CatchUp::None),
            "latest" => Ok(CatchUp::Latest),
            "all" => Ok(CatchUp::All(limit.unwrap_or(CatchUp::LIMIT))),
            _ => Err(batchwarden::Error::invalid(format!(
                "{text:?} is not a valid `catch_up` policy; use none, latest or all"
            ))),
        })?;
    match (policy.unwrap_or_default(), &table.max_catch_up) {
        (CatchUp::None | CatchUp::Latest, Some(limit)) => {
            Err(limit.build_diagnostic("`max_catch_up` requires catch_up = \"all\""))
        }
        (policy, _) => Ok(policy),
    }
}
