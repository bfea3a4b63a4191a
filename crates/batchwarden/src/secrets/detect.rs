//! Deciding which values are secrets, and in which encodings they may be printed.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// A word of a name that ends in one of these marks a secret, as in `PGPASSWORD` and `MYSQL_PWD`.
const SECRET_SUFFIXES: &str = "PASSWORD PASSWD PASSPHRASE PASS PWD SECRET SECRETS TOKEN APIKEY \
                               SECRETKEY ACCESSKEY PRIVATEKEY CREDENTIAL CREDENTIALS";
const SUFFIX_EXCEPTIONS: &str = "BYPASS COMPASS ASKPASS OLDPWD";
/// A last word that describes a secret and does not contain it, as in `TOKEN_FILE`.
const METADATA_WORDS: &str = "FILE PATH DIR URL URI ENDPOINT HOST PORT NAME USER USERNAME TYPE MODE \
                              METHOD TTL TIMEOUT EXPIRY LIFETIME LENGTH COUNT LIMIT POLICY HEADER \
                              COMMAND CMD ARN PROVIDER BACKEND ENABLED REQUIRED";
/// Words before `KEY` that make it a secret, and words that make it an identifier.
const SECRET_KEY_KINDS: &str = "API ACCESS PRIVATE ENCRYPTION SIGNING MASTER LICENSE AUTH APP";
const IDENTIFIER_KEY_KINDS: &str = "BATCHWARDEN PUBLIC PRIMARY FOREIGN SORT PARTITION SHARD CACHE \
                                    ROUTING OBJECT S3 IDEMPOTENCY CONCURRENCY LOCK ROW TARGET JOB GPG";
const TRIVIAL_VALUES: &str = "true false none null auto enabled disabled required default unset";

const MIN_SECRET_LENGTH: usize = 4;
const MIN_NUMERIC_SECRET_LENGTH: usize = 6;
/// Under an ambiguous name such as `STRIPE_KEY`, a shorter value is treated as an identifier.
const MIN_GENERATED_KEY_LENGTH: usize = 12;
/// Shorter lines of a multi-line secret are not masked on their own.
const MIN_LINE_LENGTH: usize = 8;

const URL_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn is_secret_variable(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let is_secret_word = |word: &&str| {
        let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let has_suffix = SECRET_SUFFIXES.split(' ').any(|suffix| word.ends_with(suffix));
        word == "PW" || has_suffix && !is_listed(SUFFIX_EXCEPTIONS, word)
    };
    let is_secret_key = |pair: &[&str]| is_listed(SECRET_KEY_KINDS, pair[0]) && pair[1] == "KEY";
    let looks_generated = value.len() >= MIN_GENERATED_KEY_LENGTH
        && value.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    let has_secret_name = match words[..] {
        ["PWD"] => !value.starts_with('/'),
        _ if name.contains("WEBHOOK") && value.contains("://") => true,
        [.., last] if is_listed(METADATA_WORDS, last) => false,
        _ if words.iter().any(is_secret_word) => true,
        [.., kind, "KEY"] if is_listed(IDENTIFIER_KEY_KINDS, kind) => false,
        _ if words.windows(2).any(is_secret_key) => true,
        [.., "KEY" | "AUTH" | "PAT"] => looks_generated,
        _ => false,
    };
    // As in `GOOGLE_APPLICATION_CREDENTIALS`. A Base64 secret can begin with a slash too.
    has_secret_name && !(value.starts_with('/') && Path::new(value).exists())
}

pub(super) fn find_in_variable(name: &str, value: &str) -> Vec<String> {
    match is_secret_variable(name, value) {
        true => vec![value.to_owned()],
        false => find_embedded(value),
    }
}

/// The passwords of URLs, and the values of secret-looking `NAME=VALUE` pairs, in a command line,
/// a query string or a connection string. References to shell variables are not values.
pub(super) fn find_embedded(text: &str) -> Vec<String> {
    let url_passwords = text.split("://").skip(1).filter_map(|remainder| {
        let authority = remainder.split(|c: char| c.is_whitespace() || c == '/').next()?;
        Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
    });
    let assigned_values = text.match_indices('=').filter_map(|(index, _)| {
        let before = &text[..index];
        let name =
            before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).next()?;
        let value = read_word(&text[index + 1..]);
        is_secret_variable(name, value).then_some(value)
    });
    let literals = url_passwords.chain(assigned_values);
    let literals = literals.filter(|value| !value.is_empty() && !value.starts_with(['$', '`']));
    let with_decoded =
        |value: &str| [value.into(), percent_decode_str(value).decode_utf8_lossy().into()];
    literals.flat_map(with_decoded).collect()
}

/// The quoted or unquoted word at the start of `text`.
fn read_word(text: &str) -> &str {
    let word = match text.chars().next() {
        Some(quote @ ('"' | '\'')) => text[1..].split(quote).next(),
        _ => text.split(|c: char| c.is_whitespace() || ";&\"'".contains(c)).next(),
    };
    word.unwrap_or_default()
}

fn is_trivial(value: &str) -> bool {
    let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
    value.len() < if is_number { MIN_NUMERIC_SECRET_LENGTH } else { MIN_SECRET_LENGTH }
        || is_listed(TRIVIAL_VALUES, &value.to_ascii_lowercase())
}

/// The strings to mask for `secret`: itself, its forms in a shell trace, a URL and JSON, each of
/// its lines, and the secrets embedded in it.
pub(super) fn list_patterns(secret: &str) -> Vec<String> {
    let secret = secret.trim();
    let json = serde_json::Value::from(secret).to_string();
    let mut patterns = find_embedded(secret);
    if !is_trivial(secret) {
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_LENGTH);
        patterns.extend(lines.map(str::to_owned));
        patterns.extend([
            secret.to_owned(),
            secret.replace('\'', r"'\''"),
            utf8_percent_encode(secret, URL_ESCAPED).to_string(),
            json[1..json.len() - 1].to_owned(),
        ]);
    }
    patterns.retain(|pattern| !is_trivial(pattern));
    patterns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_looking_names_are_recognised() {
        let names = "PGPASSWORD MYSQL_PWD DB_PASS db_password2 PW SSHPASS GITHUB_TOKEN API_KEY \
                     AWS_SECRET_ACCESS_KEY SECRET_KEY_BASE API_KEY_PROD RESTIC_PASSWORD_OLD";
        for name in names.split(' ') {
            assert_eq!(find_in_variable(name, "hunter2"), ["hunter2"], "{name}");
        }
        assert!(is_secret_variable("STRIPE_KEY", "sk_live_4eC39HqLyjWD"));
        assert!(is_secret_variable("SLACK_WEBHOOK_URL", "https://hooks.example/T0/B0"));
    }

    #[test]
    fn ordinary_variables_and_trivial_values_are_not_masked() {
        for (name, value) in [
            ("PWD", "/srv/removed"),
            ("OLDPWD", "/srv/removed"),
            ("PGPASSFILE", "secrets/pgpass"),
            ("PASSWORD_FILE", "secrets/password"),
            ("SSH_AUTH_SOCK", "/run/user/1000/agent.1"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/dev/null"),
            ("BATCHWARDEN_KEY", "close-2027-01-31"),
            ("SORT_KEY", "address_line_1"),
            ("PROJECT_KEY", "SHOP"),
            ("KEYBOARD", "dvorak"),
            ("TOKEN_URL", "https://login.example/token"),
            ("MAX_TOKENS", "1000000"),
            ("USE_TOKEN", "True"),
            ("PASSWORD", "x"),
            ("TOKEN", "3600"),
            ("TOKEN", ""),
        ] {
            let secrets = find_in_variable(name, value);
            assert!(secrets.iter().all(|secret| list_patterns(secret).is_empty()), "{name}");
        }
    }

    #[test]
    fn embedded_secrets_are_found_without_their_context() {
        for (text, expected) in [
            ("postgres://app:p%40ss@db/shop", "p@ss"),
            ("host=db password='two words' user=app", "two words"),
            ("Server=db;Pwd=hunter2;Uid=app", "hunter2"),
            ("cd /srv && PGPASSWORD=hunter2 pg_dump", "hunter2"),
            ("curl 'https://api.example/?access_token=hunter2&page=1'", "hunter2"),
            ("--api-key=hunter2", "hunter2"),
        ] {
            assert_eq!(find_embedded(text).last().unwrap(), expected, "{text}");
        }
        for text in ["PGPASSWORD=\"$DB_PASS\" psql", "http://db:5432/a@b", "MODE=full", "a == b"] {
            assert!(find_embedded(text).is_empty(), "{text}");
        }
    }

    #[test]
    fn a_secret_is_masked_in_its_usual_encodings() {
        let patterns = list_patterns("it's \"a\" b\n");
        for expected in
            [r#"it's "a" b"#, r#"it'\''s "a" b"#, r#"it's \"a\" b"#, "it%27s%20%22a%22%20b"]
        {
            assert!(patterns.contains(&expected.to_owned()), "{expected} in {patterns:?}");
        }
    }
}
