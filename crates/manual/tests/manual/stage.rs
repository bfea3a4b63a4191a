//! The fixture for a page's examples: a store, a directory, and stubs for the reader's own programs.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use batchwarden_testkit::{Database, Role, Scratch, pg_bin};

const JOBS: &str = "[job.yearly]\nschedule = '@yearly'\ncommand = 'true'\n";

pub struct Stage {
    page: &'static str,
    store: Scratch,
    /// Substituted for every role that an example names.
    role: Role,
    /// The port of a mock server that responds to every request with `ok`.
    receiver_port: u16,
}

impl Stage {
    pub async fn new(page: &'static str) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let receiver_port = listener.local_addr().unwrap().port();
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(async || "ok")).into_future(),
        );
        let store = Scratch::postgres();
        let role = store.database().unwrap().role("app");
        let stage = Self { page, store, role, receiver_port };
        stage.database().sql(include_str!("stage.sql"));
        stage.write("jobs.toml", JOBS);
        stage.write("recipients.jsonl", "{\"to\": \"ada@example.com\"}\n");
        stage.write("shop", "@daily www-data ./backup.sh\n");
        stage
            .run_shell("batchwarden init --db $STORE; batchwarden migrate --oracle --db $STORE")
            .unwrap();
        stage
    }

    pub fn database(&self) -> &Database {
        self.store.database().unwrap()
    }

    pub fn run(&self, line: usize, language: &str, text: &str) {
        let outcome = match language {
            "sh" => self.run_shell(text),
            "console" => {
                let commands: Vec<_> =
                    text.lines().filter_map(|line| line.strip_prefix("$ ")).collect();
                assert!(
                    !commands.is_empty(),
                    "line {line}: no command; mark output-only blocks as `text`"
                );
                self.run_shell(&commands.join("\n"))
            }
            "crontab" => {
                self.write("crontab", text);
                let run =
                    "while read -r _ _ _ _ _ job; do eval \"$job\" < /dev/null; done < crontab";
                self.run_shell(&format!("batchwarden import crontab crontab\n{run}"))
            }
            "sql" => self.database().try_sql(text).map(drop),
            "toml" => {
                self.write("jobs.toml", text);
                self.run_shell("batchwarden serve --check jobs.toml")
            }
            // Other tests compile and run these.
            "java" if matches!(self.page, "oracle" | "oracle_migration") => Ok(()),
            _ => Err("name a language that is run, or `text`, or end the fence in `ignore`".into()),
        };
        outcome
            .unwrap_or_else(|error| panic!("the example at line {line} failed:\n{text}\n{error}"));
    }

    /// Writes a file, replacing `/etc/batchwarden/` in `text` with the working directory.
    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.store.dir().join(name), text.replace("/etc/batchwarden/", "./"))
            .unwrap();
    }

    fn run_shell(&self, script: &str) -> Result<(), String> {
        let directory = self.store.dir();
        for program in ["backup.sh", "mail.sh", "report.sh", "send.sh", "ship.sh", "pg_dump"] {
            self.write(program, "#!/bin/sh\n");
            std::fs::set_permissions(directory.join(program), PermissionsExt::from_mode(0o755))
                .unwrap();
        }
        self.write("example.sh", &[include_str!("stage.sh"), script].concat());
        self.write("typed", &format!("{}\n", self.role.password()));
        let test_binary = std::env::current_exe().unwrap();
        let binary_directory =
            test_binary.ancestors().find(|directory| directory.join("batchwarden").is_file());
        let binary_directory = binary_directory.expect("build it first: cargo build --workspace");
        let webhook_url = format!("http://127.0.0.1:{}/", self.receiver_port);
        let output = Command::new("bash")
            .arg("example.sh")
            .current_dir(directory)
            .env_clear()
            .env(
                "PATH",
                format!("{}:{}:/usr/bin:/bin", binary_directory.display(), directory.display()),
            )
            .env("HOME", directory)
            .env("PSQL", pg_bin("psql"))
            .env("BATCHWARDEN_TZ", "UTC")
            .envs([("TZ", "UTC"), ("PAGE", self.page), ("ROLE", self.role.name())])
            .envs([("STORE", self.store.db()), ("ADMIN", self.database().admin_url())])
            .envs(
                ["SLACK_URL", "SLACK_WEBHOOK", "HC_ALIVE", "HC_BACKUP"]
                    .map(|name| (name, &webhook_url)),
            )
            .env("SMTP_URL", webhook_url.replace("http", "smtp").trim_end_matches('/'))
            .stdin(Stdio::from(std::fs::File::open(directory.join("typed")).unwrap()))
            .output()
            .unwrap();
        let output_text = [output.stdout, output.stderr].concat();
        if output.status.success() {
            Ok(())
        } else {
            Err(String::from_utf8_lossy(&output_text).into())
        }
    }
}
