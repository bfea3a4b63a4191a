//! A job's `command`, with its directory, variables and user.

use std::sync::Arc;

use batchwarden::run::{Job, Outcome, with_date};
use batchwarden::schedule::{Action, DueRun};
use batchwarden::{Error, Result};

use super::diagnostic::Diagnostic;
use super::job::parse_text;
use super::job_table::JobTable;
use super::sources::{SourceFile, Sources};
use super::value::List;
use super::variables::{Environment, FailingWork};
use super::warnings::Warnings;
use crate::os::users::{self, Credentials, User};
use crate::supervise::{CommandWork, Launch, run_check};

pub struct JobCommand {
    launch: Launch,
    args: Vec<String>,
    environment: Environment,
    user: Option<String>,
    kill_orphans: bool,
}

impl JobCommand {
    /// `file` is the file that defines the job.
    pub fn parse(
        command: &List,
        args: Vec<String>,
        table: &JobTable,
        file: &SourceFile,
        sources: &Sources,
    ) -> Result<Self, Diagnostic> {
        let mut argv = command.to_strings()?;
        if argv.first().is_none_or(|program| program.trim().is_empty()) {
            return Err(command.build_diagnostic("the command is empty; set `command`"));
        }
        if let Some(database) = table.database.as_ref().filter(|_| table.sql.is_none()) {
            let message = "`database` is for `sql`; pass a URL to a command in `env`";
            return Err(database.build_diagnostic(message).hide_value());
        }
        if command.is_text {
            // The last argument is the shell's `$0`, so that `args` begin at `$1`.
            argv = vec!["/bin/sh".into(), "-c".into(), argv.remove(0), "sh".into()];
        }
        let environment = Environment::parse(table.env.as_ref(), sources)?;
        for argument in argv.iter().chain(&args) {
            batchwarden::secrets::register_embedded(argument);
        }
        let cwd_file = table.cwd.as_ref().map_or(file, |cwd| sources.find_file(cwd.span().start));
        let launch = Launch {
            argv: argv.into_iter().map(Into::into).collect(),
            cwd: Some(cwd_file.directory.join(parse_text(&table.cwd)?.unwrap_or_default())),
            env: Vec::new(),
            attached: false,
        };
        let kill_orphans = table.kill_orphans.unwrap_or_default();
        Ok(Self { launch, args, environment, user: parse_text(&table.user)?, kill_orphans })
    }

    pub fn into_action(self) -> Action {
        let command = Arc::new(self);
        Action::with(move |job| command.clone().run_job(job))
    }

    async fn run_job(self: Arc<Self>, job: Job) -> Result<Outcome> {
        match self.prepare_launch().await {
            Ok((launch, credentials)) => {
                let work = CommandWork::new(launch)?.args(self.args.clone());
                work.kill_orphans(self.kill_orphans).credentials(credentials).run_job(job).await
            }
            Err(error) => job.execute(&mut FailingWork(error)).await,
        }
    }

    /// Runs the command as the `wait_for` of `run`, and returns whether it exits with 0.
    pub async fn check_condition(&self, run: DueRun) -> Result<bool> {
        let (mut launch, credentials) = self.prepare_launch().await?;
        for argument in &mut launch.argv {
            // `${date}` is the shell's variable.
            let text = argument.to_string_lossy().into_owned();
            let parts: Vec<_> =
                text.split("${date}").map(|part| with_date(part, run.date)).collect();
            *argument = parts.join("${date}").into();
        }
        launch.argv.extend(self.args.iter().map(|arg| run.expand_placeholders(arg).into()));
        let mut variables =
            vec![("job".to_owned(), run.job_name), ("date".to_owned(), run.date.to_string())];
        variables
            .extend(run.params.into_iter().map(|(name, value)| (format!("param_{name}"), value)));
        run_check(launch, credentials, variables).await
    }

    /// Reads the user and the secrets, which may have changed since the file was loaded.
    async fn prepare_launch(&self) -> Result<(Launch, Option<Credentials>)> {
        let (mut launch, mut credentials) = (self.launch.clone(), None);
        if let Some(name) = &self.user {
            let owned_name = name.clone();
            let lookup = tokio::task::spawn_blocking(move || resolve_user(&owned_name));
            if let Some(user) = lookup.await.map_err(std::io::Error::other)?? {
                let variables = [("HOME", &user.home), ("USER", name), ("LOGNAME", name)];
                launch.env.extend(variables.map(|(key, value)| (key.to_owned(), value.clone())));
                credentials = Some(user.credentials);
            }
        }
        launch.env.extend(self.environment.read_values()?);
        Ok((launch, credentials))
    }
}

/// Returns the user `name` to switch to, or `None` if this process runs as that user.
fn resolve_user(name: &str) -> Result<Option<User>> {
    let user = users::find_user(name)
        .map_err(|error| Error::from(error).context(format_args!("cannot look up {name:?}")))?
        .ok_or_else(|| Error::invalid(format!("this host has no user {name:?}")))?;
    match rustix::process::geteuid().as_raw() {
        own_uid if own_uid == user.credentials.uid => Ok(None),
        0 => Ok(Some(user)),
        own_uid => Err(Error::invalid(format!(
            "user = {name:?} requires `serve` to run as root, but its uid is {own_uid}"
        ))),
    }
}

/// Warns of each of `users`, an offset and a name, that this process cannot run commands as. It is
/// not an error, since the file may be checked on another host.
pub fn check_users(mut users: Vec<(usize, String)>, warnings: &mut Warnings) {
    users.sort_by(|a, b| a.1.cmp(&b.1));
    users.dedup_by(|a, b| a.1 == b.1);
    for (offset, name) in users {
        if let Err(error) = resolve_user(&name) {
            warnings.insert((offset, format!("{error}; runs with this `user` will fail")));
        }
    }
}
