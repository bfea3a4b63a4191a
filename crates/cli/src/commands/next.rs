//! `next`: the upcoming slots of a schedule.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use batchwarden::calendar::{self, Calendars, Schedule};
use batchwarden::{Error, Result};
use jiff::{Timestamp, tz::TimeZone};

use crate::exit::Exit;
use crate::terminal::{self, Format};
use crate::values::{self, parse_instant};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  batchwarden next '30 2 * * mon-fri' --tz Europe/Berlin
  batchwarden next 'FREQ=WEEKLY;INTERVAL=2' --start '2027-01-08 18:00' -n 10
  batchwarden next 'FREQ=MONTHLY;BYDAY=MON,TUE,WED,THU,FRI;EXCLUDE=holidays;BYSETPOS=-1' \\
      --define 'holidays=FREQ=YEARLY;BYDATE=0101,1231'")]
pub struct Next {
    /// A cron line, `every 90m`, a calendar expression or a date expression
    #[arg(value_name = "EXPR")]
    expression: String,
    /// The earliest slot, which also supplies the fields that a calendar expression omits
    #[arg(long, value_name = "TIME")]
    start: Option<String>,
    /// Show the slots strictly after this time [default: now]
    #[arg(long, value_name = "TIME")]
    after: Option<String>,
    /// The zone of the schedule, and of times without an offset [default: this host's]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    tz: Option<String>,
    /// The job whose name selects the values of `H` and `~`
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// The number of slots to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    /// A named calendar for the expression to use
    #[arg(long, value_name = "NAME=EXPR", value_parser = parse_named_value)]
    define: Vec<(String, String)>,
    /// The start time of a named calendar
    #[arg(long, value_name = "NAME=TIME", value_parser = parse_named_value)]
    define_start: Vec<(String, String)>,
    #[command(flatten)]
    format: Format,
}

impl Next {
    pub fn run(self) -> Result<Exit> {
        let zone = values::parse_zone(&self.tz.clone().map_or_else(calendar::host_zone_name, Ok)?)?;
        let parse_time_flag = |flag, text: &Option<String>| {
            let time = text.as_deref().map(|text| parse_instant(text, &zone));
            time.transpose().map_err(|error| error.context(flag))
        };
        let start = parse_time_flag("--start", &self.start)?;
        let after = parse_time_flag("--after", &self.after)?.unwrap_or_else(Timestamp::now);
        let calendar_starts = self.parse_calendar_starts(&zone)?;
        let schedule = match self.parse_schedule(&zone, start, &calendar_starts) {
            Ok(schedule) => schedule,
            Err(calendar_error) => {
                anstream::eprintln!("{}", render_diagnostic(&calendar_error));
                return Ok(Exit::USAGE);
            }
        };

        let slots: Vec<_> = schedule.iter_after(after).take(self.count as usize).collect();
        if self.format.json || !slots.is_empty() {
            let rfc3339 = |&slot: &Timestamp| slot.display_with_offset(zone.to_offset(slot));
            let times: Vec<_> = slots.iter().map(|slot| rfc3339(slot).to_string()).collect();
            self.format.print(&times, |_| {
                slots.iter().map(|&slot| format_slot(slot, &zone)).collect::<Vec<_>>().join("\n")
            })?;
        }
        if slots.len() < self.count as usize {
            let last = format_slot(slots.last().copied().unwrap_or(after), &zone);
            terminal::print_message!("the schedule has no slot after {last}");
        }
        Ok(Exit::OK)
    }

    /// Returns the start time of each `--define`, in order.
    fn parse_calendar_starts(&self, zone: &TimeZone) -> Result<Vec<Option<Timestamp>>> {
        let mut starts = vec![None; self.define.len()];
        for (name, time) in &self.define_start {
            let has_name =
                |(defined, _): &(String, _)| defined.to_lowercase() == name.to_lowercase();
            let index = self.define.iter().position(has_name).ok_or_else(|| {
                Error::invalid(format!("no calendar is named {name:?}; add --define {name}=EXPR"))
            })?;
            starts[index] =
                Some(parse_instant(time, zone).map_err(|e| e.context("--define-start"))?);
        }
        Ok(starts)
    }

    fn parse_schedule(
        &self,
        zone: &TimeZone,
        start: Option<Timestamp>,
        calendar_starts: &[Option<Timestamp>],
    ) -> Result<Schedule, calendar::Error> {
        let mut calendars = Calendars::new();
        for ((name, expression), &start) in self.define.iter().zip(calendar_starts) {
            calendars.define(name, expression, start)?;
        }
        calendars.check()?;
        let job_name = self.job.as_deref().unwrap_or_default();
        let expression = calendar::resolve_hashed_fields(&self.expression, job_name)?;
        if self.job.is_none() && expression != self.expression {
            terminal::print_message!("`H` and `~` depend on the job's name; specify it with --job");
        }
        Schedule::parse(&expression, &calendars, zone.clone(), start)
    }
}

fn parse_named_value(text: &str) -> Result<(String, String)> {
    let pair = text.split_once('=').map(|(name, value)| (name.trim().into(), value.into()));
    let pair = pair.filter(|(name, _): &(String, _)| !name.eq_ignore_ascii_case("FREQ"));
    pair.ok_or_else(|| Error::invalid("expected a calendar name followed by =, as in holidays="))
}

fn format_slot(time: Timestamp, zone: &TimeZone) -> String {
    time.to_zoned_datetime(zone.clone()).strftime("%a %Y-%m-%d %H:%M:%S %:z").to_string()
}

fn render_diagnostic(calendar_error: &calendar::Error) -> String {
    let title = match calendar_error.calendar() {
        Some(name) => format!("in calendar `{name}`: {}", calendar_error.message()),
        None => calendar_error.message().to_owned(),
    };
    let annotation = AnnotationKind::Primary.span(calendar_error.span());
    let report = Level::ERROR
        .primary_title(title)
        .element(
            Snippet::source(calendar_error.text()).line_numbering(false).annotation(annotation),
        )
        .element(Level::HELP.message(terminal::escape_control_characters(calendar_error.hint())));
    Renderer::styled().render(&[report])
}
