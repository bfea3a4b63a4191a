//! Cron, fixed intervals and Oracle calendar expressions, turned into instants.
//!
//! A [`Schedule`] is parsed from one of four languages:
//!
//! | Language | Example |
//! | --- | --- |
//! | Cron | `30 2 * * mon-fri`, `@daily`, `quartz: 0 0 18 ? * 6L` |
//! | Fixed interval | `every 90m` |
//! | Oracle calendar | `FREQ=MONTHLY;BYDAY=MON,TUE,WED,THU,FRI;EXCLUDE=holidays;BYSETPOS=-1` |
//! | Oracle date expression | `trunc(sysdate) + 1 + 2/24` |
//!
//! Its instants, called slots, are whole seconds in the years 1900 to 2299. They depend on the
//! arguments alone, so every host computes the same ones.
//!
//! ```
//! use batchwarden_calendar::{Calendars, Schedule, zone};
//!
//! let mut calendars = Calendars::new();
//! calendars.define("holidays", "FREQ=YEARLY;BYDATE=0101,1231", None)?;
//!
//! let last_working_day = "FREQ=MONTHLY;BYDAY=MON,TUE,WED,THU,FRI;EXCLUDE=holidays;BYSETPOS=-1;BYHOUR=18";
//! let close = Schedule::parse(last_working_day, &calendars, zone("Europe/Berlin")?, None)?;
//!
//! let next = close.next_after("2027-12-01T00:00Z".parse()?);
//! assert_eq!(next, Some("2027-12-30T18:00+01:00".parse()?));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bind;
mod calendars;
mod date_expression;
mod error;
mod eval;
mod hashed_fields;
mod schedule;
mod syntax;
mod zone;

pub use calendars::Calendars;
pub use error::Error;
pub use hashed_fields::resolve_hashed_fields;
pub use schedule::Schedule;
pub use zone::{host_zone, host_zone_name, zone};
