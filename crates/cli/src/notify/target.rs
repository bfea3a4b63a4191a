//! A `[notify.NAME]` table of the jobs file.

use std::{collections::BTreeSet, fmt, sync::Mutex, time::Duration};

use batchwarden::alert::{Interest, Receiver, Route};
use batchwarden::{Error, Result, duration, secrets};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Channel;
use super::services::{Endpoint, Mailer, Service};
use crate::sync::lock_mutex;

/// A receiver's services and alert filter.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// The URL of a Slack incoming webhook.
    slack: Option<Secret>,
    /// The URL of a Teams workflow's webhook.
    teams: Option<Secret>,
    /// A URL that gets each alert as JSON.
    webhook: Option<Secret>,
    /// A healthchecks ping URL: for the runs of the one job in `jobs`, or else for liveness pings.
    healthchecks: Option<Secret>,
    /// E-mail addresses.
    email: Option<Addresses>,
    /// The mail server, as smtp://user:password@host:port or smtps://. Default: smtp://localhost.
    smtp: Option<Secret>,
    /// The sender's address. Default: batchwarden at this host.
    from: Option<String>,
    /// The lowest level to send: info, warn or critical. Default: warn.
    min_level: Option<String>,
    /// Only the alerts of jobs in these groups.
    groups: Option<Names>,
    /// Only the alerts of jobs that these teams own.
    owner_teams: Option<Names>,
    /// Only the alerts of these jobs or queues.
    jobs: Option<Names>,
    /// How often an open alert is sent again, or 0 for never. Default: 24h.
    remind: Option<Interval>,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected text, or { env = \"NAME\" }")]
enum Secret {
    Literal(String),
    Variable { env: String },
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected an address, a list of them, or { env = \"NAME\" }")]
enum Addresses {
    Text(Secret),
    List(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a name, or a list of names")]
enum Names {
    One(String),
    List(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a duration, such as \"4h\"")]
enum Interval {
    Text(String),
    Seconds(u32),
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

static SECRET_VARIABLES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The variables that supplied addresses. Commands, whose output is stored, do not inherit them.
pub fn list_secret_variables() -> BTreeSet<String> {
    lock_mutex(&SECRET_VARIABLES).clone()
}

/// Adds `name` to the variables that commands do not inherit.
pub fn add_secret_variable(name: &str) {
    lock_mutex(&SECRET_VARIABLES).insert(name.to_owned());
}

impl Secret {
    fn resolve_value(&self) -> Result<String> {
        let text = match self {
            Self::Literal(text) => text.clone(),
            Self::Variable { env } if env.contains("://") => {
                return Err(Error::invalid("env takes the name of a variable, not a URL"));
            }
            Self::Variable { env } => {
                let Some(text) = std::env::var(env).ok().filter(|text| !text.is_empty()) else {
                    let message = format!("the variable {env} is not set; set it for this process");
                    return Err(Error::invalid(message));
                };
                add_secret_variable(env);
                text
            }
        };
        Ok(text.trim().to_owned())
    }

    /// Registers the URL for masking, and also its path, which HTTP clients log without the host.
    fn read_endpoint(&self) -> Result<Endpoint> {
        let text = self.resolve_value()?;
        let endpoint = Endpoint::new(&text)?;
        secrets::register(&text);
        secrets::register(endpoint.get_secret_path().unwrap_or_default());
        Ok(endpoint)
    }
}

fn list_names(names: &Option<Names>) -> Vec<String> {
    match names.clone() {
        None => Vec::new(),
        Some(Names::One(name)) => vec![name],
        Some(Names::List(names)) => names,
    }
}

impl Target {
    /// A channel for each service in the table `name`. No error shows an address.
    pub fn channels(&self, name: &str) -> Result<Vec<Channel>> {
        self.build_channels(name).map_err(|error| error.context(format_args!("[notify.{name}]")))
    }

    fn build_channels(&self, name: &str) -> Result<Vec<Channel>> {
        let route = self.build_route()?;
        let mut channels = Vec::new();
        let mut add_channel = |key: &str, service: Result<Service>| {
            let service = service.map_err(|error| error.context(key))?;
            let interest = match (&service, &route.jobs[..]) {
                (Service::Healthchecks(_), []) => None,
                (Service::Healthchecks(_), [job]) => Some(Interest::Runs(job.clone())),
                (Service::Healthchecks(_), _) => {
                    return Err(Error::invalid(
                        "a healthchecks URL monitors one job; use a separate table for each of `jobs`",
                    ));
                }
                _ => Some(Interest::Alerts(route.clone())),
            };
            let name = format!("{name}/{key}");
            let receiver = interest.map(|interest| Receiver { name: name.clone(), interest });
            channels.push(Channel { name, receiver, service });
            Ok(())
        };
        for (key, url, service) in [
            ("slack", &self.slack, Service::Slack as fn(_) -> _),
            ("teams", &self.teams, Service::Teams),
            ("webhook", &self.webhook, Service::Webhook),
            ("healthchecks", &self.healthchecks, Service::Healthchecks),
        ] {
            if let Some(url) = url {
                add_channel(key, url.read_endpoint().map(service))?;
            }
        }
        if let Some(to) = &self.email {
            add_channel("email", self.build_mailer(to).map(Box::new).map(Service::Email))?;
        } else if self.smtp.is_some() || self.from.is_some() {
            return Err(Error::invalid(
                "smtp and from require a recipient; add email = \"ADDRESS\"",
            ));
        }
        if channels.is_empty() {
            return Err(Error::invalid(
                "the table has no destination; add slack, teams, email, webhook or healthchecks",
            ));
        }
        Ok(channels)
    }

    fn build_route(&self) -> Result<Route> {
        let defaults = Route::default();
        let remind = match &self.remind {
            None => defaults.remind,
            Some(Interval::Seconds(seconds)) => Some(Duration::from_secs((*seconds).into())),
            Some(Interval::Text(text)) => {
                Some(duration::parse(text).map_err(|error| error.context("remind"))?)
            }
        };
        let min_level = self.min_level.as_deref().map_or(Ok(defaults.min_level), str::parse)?;
        let mut route = defaults
            .min_level(min_level)
            .groups(list_names(&self.groups))
            .teams(list_names(&self.owner_teams))
            .jobs(list_names(&self.jobs));
        route.remind = remind.filter(|interval| !interval.is_zero());
        Ok(route)
    }

    fn build_mailer(&self, to: &Addresses) -> Result<Mailer> {
        let to = match to {
            Addresses::Text(text) => text.resolve_value()?,
            Addresses::List(list) => list.join(", "),
        };
        let server = self.smtp.as_ref().map(Secret::resolve_value).transpose()?;
        secrets::register_embedded(server.as_deref().unwrap_or_default());
        Mailer::new(server.as_deref().unwrap_or("smtp://localhost"), self.from.as_deref(), &to)
    }
}
