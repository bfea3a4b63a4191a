//! Naming a job after what its command runs.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

const MAX_NAME_CHARS: usize = 48;

/// Setup and logging commands, which are ignored when naming a job.
const IGNORED_COMMANDS: &str =
    ". [ [[ cd command echo exit export fi mkdir set sleep source test true umask";
/// Programs and keywords that run the one named after them.
const WRAPPERS: &str = "bash batchwarden bundle chronic cronic dash do env exec flock if ionice \
                        java ksh nice node nohup perl php python ruby run setsid sh sudo then \
                        time timeout xargs zsh";
/// Programs whose first argument is more descriptive than their name.
const TOOLS: &str = "apt apt-get artisan aws borg certbot console docker drush git make manage npm \
                     occ rails rake rclone restic run-parts systemctl wp yarn";
/// Wrappers' options whose value could be taken for a program.
const OPTIONS_WITH_VALUE: [&str; 6] = ["-u", "-g", "-d", "-cp", "--db", "--user"];

#[derive(Default)]
pub struct Names(HashMap<String, usize>);

impl Names {
    /// Appends a digest of `settings`, so only identical jobs on different hosts share a name.
    pub fn generate(&mut self, command: &str, settings: &str) -> String {
        let digest = Sha256::digest(settings);
        let name = format!("{}-{:02x}{:02x}", derive_base_name(command), digest[0], digest[1]);
        let use_count = self.0.entry(name.clone()).or_default();
        *use_count += 1;
        if *use_count == 1 { name } else { format!("{name}-{use_count}") }
    }
}

fn derive_base_name(command: &str) -> String {
    let tokenize =
        || command.split([';', '&', '|']).map(split_words).filter(|words| !words.is_empty());
    let program = tokenize().find_map(|words| find_program_name(&words));
    let name =
        program.or_else(|| Some(slugify(tokenize().next()?[0]))).filter(|name| !name.is_empty());
    name.unwrap_or_else(|| "job".into()).chars().take(MAX_NAME_CHARS).collect()
}

fn split_words(step: &str) -> Vec<&str> {
    let words = step.split_whitespace().take_while(|word| !word.contains(['>', '<', '#']));
    let words = words.map(|word| word.trim_matches(['"', '\'', '(', ')', '{', '}', '!']));
    words.filter(|word| !word.is_empty() && !word.contains('=')).collect()
}

fn find_program_name(words: &[&str]) -> Option<String> {
    let mut words = words.iter().copied();
    let mut lock_name_follows = false;
    while let Some(word) = words.next() {
        let name = slugify(word);
        if OPTIONS_WITH_VALUE.contains(&word) {
            words.next();
        } else if !lock_name_follows
            && (contains_word(IGNORED_COMMANDS, word) || contains_word(IGNORED_COMMANDS, &name))
        {
            return None;
        } else if word.starts_with('-') || is_number_or_duration(word) || name.is_empty() {
            continue;
        } else if contains_word(WRAPPERS, name.trim_end_matches(|c: char| c.is_ascii_digit())) {
            lock_name_follows |= name == "flock" || name == "batchwarden";
        } else if !std::mem::take(&mut lock_name_follows) {
            // Only a known tool's argument is used: another's might be a password.
            let task =
                words.find(|word| !word.starts_with('-')).filter(|_| contains_word(TOOLS, &name));
            let task =
                task.map(|task| slugify(&task.replace("cron.", ""))).filter(|t| !t.is_empty());
            return Some(task.map_or(name.clone(), |task| format!("{name}-{task}")));
        }
    }
    None
}

fn contains_word(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn is_number_or_duration(word: &str) -> bool {
    word.trim_end_matches(['s', 'm', 'h', 'd']).parse::<f64>().is_ok()
}

/// Returns the file name without its directory or extension, in kebab case.
fn slugify(path: &str) -> String {
    let file = std::path::Path::new(path).file_stem().unwrap_or_default().to_string_lossy();
    let parts = file.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("-").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_named_after_the_program_that_does_its_work() {
        for (command, name) in [
            ("/opt/bin/Nightly_Backup.sh --all >/dev/null 2>&1", "nightly-backup"),
            ("cd /srv/shop && php8.2 artisan schedule:run", "artisan-schedule-run"),
            ("flock -n /tmp/x.lock nice -n 10 timeout 1h python3 /srv/etl.py", "etl"),
            (
                "test -x /usr/sbin/anacron || { cd / && run-parts /etc/cron.daily; }",
                "run-parts-daily",
            ),
            ("PGPASSWORD=hunter2 sudo -u postgres pg_dump shop | gzip > x", "pg-dump"),
            ("sleep 30; curl -s https://me:hunter2@example.com/", "curl"),
            ("batchwarden run export -- ./send.sh", "send"),
            ("echo hello >> log 2>&1", "echo"),
            ("./集計", "job"),
        ] {
            assert_eq!(derive_base_name(command), name, "{command}");
        }
    }
}
