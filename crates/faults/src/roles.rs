//! The roles that the hosts run, and their command lines.

use std::process::Command;
use std::time::Duration;

use batchwarden_testkit::pg_bin;
use fastrand::Rng;
use serde_json::json;

use crate::testbed::{Host, Testbed, build_psql_url, get_current_executable};

/// Lock names for which every kind of holder contends.
pub const CONTENDED: [&str; 3] = ["alpha", "beta", "gamma"];

/// Jobs with slots: one that cron starts, and a command job and a SQL job that `serve` starts.
pub const CRON: &str = "cron";
pub const SERVED: [&str; 2] = ["served", "served-sql"];
pub const PERIOD: Duration = Duration::from_secs(3);

/// A pool that the jobs `POOLED`, which `serve` starts, share with calls of `lock --permits`.
pub const POOL: &str = "warehouse";
pub const POOL_PERMITS: usize = 3;
pub const POOLED: [&str; 2] = ["pooled-1", "pooled-2"];

pub const QUEUES: [&str; 2] = ["sql_tasks", "command_tasks"];
pub const TABLES: [&str; 2] = ["sql_rows", "command_rows"];

const ADD_EFFECT: &str = "insert into effects (item) values ($1 ->> 'item')";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    Wrappers,
    Library,
    Schedulers,
    Queues,
    Drains,
}

#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// `run`, `run --sql`, `lock` or a SQL caller, chosen at random for each start.
    Contender,
    /// A Rust program whose tasks acquire lock guards.
    Guards,
    /// A Rust program with one run that sends heartbeats indefinitely.
    Reporter,
    /// `lock --permits` on the pool.
    PermitHolder,
    Cron,
    Serve,
    Enqueue(&'static str),
    Work(&'static str),
    AddRows(&'static str),
    Drain(&'static str),
}

impl Part {
    /// Each role, with the index of its host.
    pub fn list_roles(self) -> Vec<(usize, Role)> {
        let on_every_host = |roles: &[Role]| {
            (0..3).flat_map(|host| roles.iter().map(move |role| (host, *role))).collect()
        };
        let pipeline =
            |names: [&'static str; 2], produce: fn(_) -> Role, consume: fn(_) -> Role| {
                let assign = |(host, name)| {
                    [(host, consume(name)), (2, consume(name)), (1 - host, produce(name))]
                };
                names.into_iter().enumerate().flat_map(assign).collect()
            };
        match self {
            Self::Wrappers => on_every_host(&[Role::Contender; 2]),
            Self::Library => {
                (0..3).map(|host| (host, Role::Guards)).chain([(0, Role::Reporter)]).collect()
            }
            Self::Schedulers => on_every_host(&[Role::Cron, Role::Serve, Role::PermitHolder]),
            Self::Queues => pipeline(QUEUES, Role::Enqueue, Role::Work),
            Self::Drains => pipeline(TABLES, Role::AddRows, Role::Drain),
        }
    }
}

impl Role {
    pub fn is_daemon(self) -> bool {
        matches!(self, Self::Guards | Self::Reporter | Self::Serve | Self::Work(_) | Self::Drain(_))
    }

    /// The range of the delay before the next start, in milliseconds.
    pub fn get_restart_delay_ms(self) -> std::ops::Range<u64> {
        match self {
            Self::Contender | Self::PermitHolder => 100..1500,
            Self::Cron | Self::Enqueue(_) | Self::AddRows(_) => 1500..4500,
            _ => 500..1500,
        }
    }
}

/// A process to start, and the items that are accepted if it succeeds.
pub struct Launch {
    pub command: Command,
    pub items: Vec<String>,
}

pub struct LaunchBuilder<'a> {
    pub testbed: &'a Testbed,
    pub host: &'a Host,
    /// The retention period of job history.
    pub retention: &'a str,
    pub rng: Rng,
}

/// Some durations exceed `lease`, so that work is still running at a takeover.
pub fn choose_work_duration(lease: Duration, rng: &mut Rng) -> Duration {
    match rng.u32(..8) {
        0 => lease.mul_f64(1.0 + rng.f64()),
        _ => Duration::from_millis(rng.u64(..900)),
    }
}

/// Builds the work's command line. The shell does not `exec`, so that the work is a grandchild.
pub fn build_work_command(args: &[&str]) -> Vec<String> {
    let program = get_current_executable().display().to_string();
    let start = ["sh", "-c", "\"$0\" \"$@\"; exit $?", &program];
    start.iter().chain(args).map(|argument| argument.to_string()).collect()
}

impl LaunchBuilder<'_> {
    pub fn build_launch(&mut self, role: Role) -> Launch {
        let mut command = self.testbed.build_host_command(self.host);
        let mut items = Vec::new();
        match role {
            Role::Contender => command = self.build_contender_command(),
            Role::Guards => {
                command = self.build_library_command("guards");
                command.arg(self.rng.u64(..).to_string());
            }
            Role::Reporter => command = self.build_library_command("report"),
            Role::PermitHolder => {
                let duration = choose_work_duration(self.testbed.lease, &mut self.rng);
                let duration_ms = duration.as_millis().to_string();
                let wait = if self.rng.bool() { "0" } else { "6" };
                command.args(["lock", POOL, "--permits", &POOL_PERMITS.to_string()]);
                command.args(["--lease", &self.format_lease(), "--wait", wait, "--"]);
                command.args(build_work_command(&[
                    "hold",
                    POOL,
                    &duration_ms,
                    "--shared",
                    "--pooled",
                ]));
            }
            Role::Cron => {
                self.add_run_arguments(&mut command, CRON);
                command.args(["--schedule", &format!("every {}s", PERIOD.as_secs()), "--"]);
                command.args(build_work_command(&["hold", CRON, &self.rng.u32(..900).to_string()]));
            }
            Role::Serve => {
                command.args(["serve", &self.write_file("toml", &self.build_jobs_file())]);
            }
            Role::Enqueue(queue) => {
                items = self.generate_items(queue);
                let lines: String =
                    items.iter().map(|item| format!("{}\n", json!({ "item": item }))).collect();
                command.args(["enqueue", queue, "--file", &self.write_file(queue, &lines)]);
            }
            Role::Work(queue) => {
                command.args(["work", queue, "--workers", "2", "--lease", &self.format_lease()]);
                add_handler_arguments(&mut command, queue);
            }
            Role::AddRows(table) => {
                items = self.generate_items(table);
                let insert =
                    format!("insert into {table} (item) values ('{}')", items.join("'), ('"));
                self.add_run_arguments(&mut command, &format!("add-{table}"))
                    .args(["--sql", &insert]);
            }
            Role::Drain(table) => {
                command.args(["drain", table, "--follow", "--workers", "2"]);
                command.args(["--where", "state = 'new'"]);
                command.args(["--set", "state = 'done'", "--on-fail", "state = 'failed'"]);
                command.args(["--lease", &self.format_lease()]);
                add_handler_arguments(&mut command, table);
            }
        }
        Launch { command, items }
    }

    fn build_contender_command(&mut self) -> Command {
        let name = CONTENDED[self.rng.usize(..CONTENDED.len())];
        let duration_ms = choose_work_duration(self.testbed.lease, &mut self.rng).as_millis();
        let (duration_ms, wait) =
            (duration_ms.to_string(), if self.rng.u32(..4) == 0 { "0" } else { "6" });
        let call = format!("work_under_lock('{name}', {duration_ms})");
        let mut command = self.testbed.build_host_command(self.host);
        let mut work = build_work_command(&["hold", name, &duration_ms]);
        match (self.rng.u32(..20), &self.testbed.servers) {
            (0..3, Some(_)) => {
                let query = format!("select {call}");
                self.add_run_arguments(&mut command, name).args(["--wait", wait, "--sql", &query]);
                return command;
            }
            (3..5, Some(_)) => {
                let selection = format!("{call} where batchwarden.try_lock('{name}', {wait})");
                return self.build_psql_command(&self.host.db, &selection);
            }
            (5, Some(servers)) => {
                let selection =
                    format!("{call} where batchwarden.try_lock('{name}', {wait}, true)");
                return self.build_psql_command(servers.transaction_pooler.url(), &selection);
            }
            (6, Some(servers)) => {
                self.add_run_arguments(&mut command, name)
                    .env("BATCHWARDEN_DB", servers.transaction_pooler.url());
            }
            (7..10, _) => {
                command.args(["lock", name, "--mode", "shared", "--lease", &self.format_lease()]);
                work.push("--shared".to_owned());
            }
            (10..12, _) => _ = command.args(["lock", name, "--lease", &self.format_lease()]),
            _ => _ = self.add_run_arguments(&mut command, name),
        }
        command.args(["--wait", wait, "--"]).args(work);
        command
    }

    fn build_library_command(&self, program: &str) -> Command {
        let mut command = self.testbed.build_program_command(self.host, &get_current_executable());
        command.args([program, &self.testbed.lease.as_secs().to_string()]);
        command
    }

    fn build_psql_command(&self, db: &str, selection: &str) -> Command {
        let mut psql = self.testbed.build_isolated_command(&pg_bin("psql"));
        psql.args(["-Xqw", &build_psql_url(db), "-c", &format!("select {selection}")]);
        psql
    }

    fn add_run_arguments<'c>(&self, command: &'c mut Command, name: &str) -> &'c mut Command {
        command.args(["run", name, "--lease", &self.format_lease()]);
        command.args(["--keep", self.retention, "--keep-failed", self.retention])
    }

    fn build_jobs_file(&self) -> String {
        let [command_job, sql_job] = SERVED;
        let sql = match self.testbed.servers {
            Some(_) => format!("select work_under_lock('{sql_job}', 300)"),
            None => {
                "insert into effects (item) values (current_setting('batchwarden.slot'))".to_owned()
            }
        };
        let settings = format!(
            "schedule = \"every {}s\"\nlease = {:?}\nkeep = {retention:?}\nkeep_failed = {retention:?}",
            PERIOD.as_secs(),
            self.format_lease(),
            retention = self.retention
        );
        let command = build_work_command(&["hold", command_job, "1500"]);
        let pooled_jobs = POOLED.map(|job| {
            let command = build_work_command(&["hold", job, "1500", "--pooled"]);
            format!("[job.{job}]\npool = {POOL:?}\ncommand = {command:?}\n{settings}\n")
        });
        format!(
            "[job.{command_job}]\ncommand = {command:?}\n{settings}\n[job.{sql_job}]\nsql = {sql:?}\n{settings}\n\
             {}[pool]\n{POOL} = {POOL_PERMITS}\n",
            pooled_jobs.concat()
        )
    }

    fn format_lease(&self) -> String {
        format!("{}s", self.testbed.lease.as_secs())
    }

    fn generate_items(&mut self, source: &str) -> Vec<String> {
        let count = if is_for_sql(source) { 20 } else { 2 };
        (0..count).map(|_| format!("{source}-{:016x}", self.rng.u64(..))).collect()
    }

    fn write_file(&self, suffix: &str, text: &str) -> String {
        let name = format!("{}.{suffix}", self.host.name);
        std::fs::write(self.testbed.dir.path().join(&name), text).expect("cannot write a file");
        name
    }
}

fn is_for_sql(source: &str) -> bool {
    source.starts_with("sql")
}

fn add_handler_arguments(command: &mut Command, source: &str) {
    match is_for_sql(source) {
        true => command.args(["--sql", ADD_EFFECT]),
        false => command.arg("--").args(build_work_command(&["item"])),
    };
}
