//! Store selection and administration.

mod copy;
mod doctor;

use batchwarden::Result;
use batchwarden::setup::{self, Setup};
use clap::CommandFactory;

use super::demo;
use crate::{Cli, config, context::Context, exit::Exit, terminal};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run sample jobs on a temporary store, and open its dashboard
    #[command(after_help = demo::HELP)]
    Demo(demo::Args),
    /// Check a store, create batchwarden's objects in it, and save it as this user's store
    #[command(after_help = "Example:\n  batchwarden init --db postgres://batch@db.example.com/app")]
    Init,
    /// Upgrade the store's schema, or print the SQL for an administrator
    #[command(
        after_help = "Examples:\n  batchwarden migrate --oracle\n  batchwarden migrate --print --runtime-role app --reader-role grafana | psql app"
    )]
    Migrate(Migrate),
    /// Check the store, this role's privileges and the clocks
    #[command(after_help = "Example:\n  batchwarden doctor")]
    Doctor(terminal::Format),
    /// Copy a SQLite store to PostgreSQL with its history, so completed work is not repeated
    #[command(after_help = "Example:\n  batchwarden copy --to postgres://batch@db.example.com/app")]
    Copy(copy::Args),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  batchwarden completions bash > ~/.local/share/bash-completion/completions/batchwarden"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a directory
    #[command(after_help = "Example:\n  batchwarden man ~/.local/share/man/man1")]
    Man {
        /// The output directory, which is created if it is missing
        directory: std::path::PathBuf,
    },
}

#[derive(clap::Args)]
pub struct Migrate {
    /// Add the dbms_* schemas, with Oracle's names (PostgreSQL)
    #[arg(long)]
    oracle: bool,
    /// Print the SQL that creates or upgrades the schema, without connecting
    #[arg(long)]
    print: bool,
    /// Grant this role every privilege except changing the schema
    #[arg(long, value_name = "ROLE")]
    runtime_role: Vec<String>,
    /// Grant this role read-only access
    #[arg(long, value_name = "ROLE")]
    reader_role: Vec<String>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Demo(args) => return args.run().await,
            Self::Init => init_store(context).await?,
            Self::Migrate(migrate) => migrate.run(context).await?,
            Self::Copy(copy) => copy.run(context).await?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "batchwarden", &mut script);
                terminal::print(String::from_utf8_lossy(&script).trim_end())?;
            }
            Self::Man { directory } => {
                std::fs::create_dir_all(&directory)?;
                clap_mangen::generate_to(Cli::command(), &directory)?;
            }
            Self::Doctor(format) => return doctor::run_checks(context, format).await,
        }
        Ok(Exit::OK)
    }
}

async fn init_store(context: &Context) -> Result<()> {
    let warden = context.warden().await?;
    let Some((db, _)) = context.get_selected_store()? else {
        return terminal::print_line!("The default store {warden} is ready.");
    };
    let file = config::save_store(&if setup::is_postgres(&db) { db } else { warden.to_string() })?;
    terminal::print_line!("The store {warden} is ready, and saved in {}.", file.display())
}

impl Migrate {
    async fn run(self, context: &Context) -> Result<()> {
        let setup = Setup::default()
            .oracle(self.oracle)
            .runtime_roles(self.runtime_role)
            .reader_roles(self.reader_role);
        if !self.print {
            let warden = setup.apply(&context.resolve_store()?).await?;
            terminal::print_line!("The store {warden} is up to date.")?;
            warden.close().await;
            return Ok(());
        }
        if context.get_selected_store()?.is_some_and(|(db, _)| !setup::is_postgres(&db)) {
            return terminal::print(setup.sqlite_script()?);
        }
        let mut script = setup.postgres_script();
        if setup.runtime_roles.is_empty() && setup.reader_roles.is_empty() {
            script += "\n-- With --runtime-role and --reader-role, this script also makes these grants.\n";
            let grants =
                Setup::runtime_grants("runtime_role") + &Setup::reader_grants("reader_role");
            script.extend(
                grants.lines().map(|line| format!("-- {}\n", line.trim_start_matches("-- "))),
            );
        }
        terminal::print(script.trim_end())
    }
}
