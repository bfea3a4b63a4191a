//! Settings as text: from the string, then its service, then the environment.

mod keywords;
mod pairs;
mod service;
mod url;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::Error;
use keywords::{KEYWORDS, RESTRICTED_SETTINGS, SESSION_VARIABLES};

pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Default)]
pub(crate) struct Settings {
    values: BTreeMap<&'static str, String>,
    home: Option<PathBuf>,
    /// Whether the text being read may be the remainder of an incorrectly quoted password.
    may_be_secret: bool,
}

/// Also true for malformed connection strings, which must be rejected and not used as a file name
/// that contains a password.
pub(crate) fn is_postgres(text: &str) -> bool {
    url::matches_syntax(text) || pairs::matches_syntax(text)
}

/// Parameters of the session that the environment sets.
pub(crate) fn read_parameters(env: Environment) -> impl Iterator<Item = (&'static str, String)> {
    SESSION_VARIABLES
        .iter()
        .filter_map(|&(variable, name)| Some((name, env(variable)?)))
        .filter(|(_, value)| !value.eq_ignore_ascii_case("default"))
}

impl Settings {
    pub(crate) fn load(text: &str, env: Environment) -> Result<Self, Error> {
        if text.contains('\0') {
            return Err(Error::bad_settings("the connection string contains a NUL character"));
        }
        let mut settings = Self { home: env("HOME").map(PathBuf::from), ..Self::default() };
        if url::matches_syntax(text) {
            url::read(text.trim(), &mut settings)
                .map_err(|e| e.context("invalid PostgreSQL URL"))?;
        } else {
            pairs::read(text, &mut settings).map_err(|e| e.context("invalid connection string"))?;
        }
        if let Some(name) = settings.get("service").map(str::to_owned).or_else(|| env("PGSERVICE"))
        {
            service::read(&name, env, &mut settings)?;
        }
        for &(keyword, variable) in KEYWORDS {
            if let Some(value) = variable.and_then(env) {
                settings.set_default(keyword, &value)?;
            }
        }
        if env("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            settings.set_default("sslmode", "require")?;
        }
        settings.reject_unsupported()?;
        Ok(settings)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        if name == "requiressl" {
            return self.set("sslmode", if value.starts_with('1') { "require" } else { "prefer" });
        }
        let Some(&(keyword, _)) = KEYWORDS.iter().find(|(keyword, _)| *keyword == name) else {
            let is_identifier = name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            return Err(Error::bad_settings(if is_identifier && !self.may_be_secret {
                format!("unknown setting \"{name}\"; check its spelling")
            } else {
                "unknown setting; check each name, and the quoting of the password".to_owned()
            }));
        };
        if keyword.ends_with("password") || keyword.ends_with("secret") {
            self.may_be_secret = true;
        } else if keyword != "options" && contains_password(value) {
            return Err(Error::bad_settings(format!(
                "the value of {keyword} runs into a password; check that it is not empty, \
                 and that a separator follows it"
            )));
        }
        self.values.insert(keyword, value.to_owned());
        Ok(())
    }

    fn set_default(&mut self, name: &str, value: &str) -> Result<(), Error> {
        if self.values.contains_key(name) { Ok(()) } else { self.set(name, value) }
    }

    fn reject_unsupported(&self) -> Result<(), Error> {
        for (keyword, supported_values, feature) in RESTRICTED_SETTINGS {
            if self.get(keyword).is_some_and(|value| !supported_values.contains(&value)) {
                let message = format!("{feature} is not supported; remove the setting {keyword}");
                return Err(Error::bad_settings(message));
            }
        }
        Ok(())
    }

    /// Returns `None` for an empty value, which still overrides lower-priority sources.
    pub(crate) fn get(&self, keyword: &str) -> Option<&str> {
        self.values.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn get_list(&self, keyword: &str) -> Vec<&str> {
        self.get(keyword).map_or_default(|list| list.split(',').collect())
    }

    /// Rejects an empty value: `sslmode=$UNSET` must not silently select the insecure default.
    pub(crate) fn get_choice<T: Copy>(
        &self,
        keyword: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Error> {
        let Some(value) = self.values.get(keyword) else { return Ok(None) };
        if let Some((_, choice)) = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value))
        {
            return Ok(Some(*choice));
        }
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        Err(Error::bad_settings(format!("{keyword} must be one of {}", names.join(", "))))
    }

    /// Returns `None` for a value of 0 or less, which means disabled or the system default.
    pub(crate) fn get_positive_integer(
        &self,
        keyword: &str,
        default: u32,
    ) -> Result<Option<u32>, Error> {
        let Some(value) = self.get(keyword) else { return Ok(Some(default)) };
        let number: i32 = (value.trim().parse())
            .map_err(|_| Error::bad_settings(format!("{keyword} must be an integer")))?;
        Ok((number > 0).then_some(number.unsigned_abs()))
    }

    pub(crate) fn get_path_or_home_default(&self, keyword: &str, default: &str) -> Option<PathBuf> {
        self.get(keyword).map(PathBuf::from).or_else(|| Some(self.home.as_ref()?.join(default)))
    }
}

/// Detects values as in `user= password=x` or `host=db;Password=x`, which errors would leak.
fn contains_password(value: &str) -> bool {
    value.to_ascii_lowercase().contains("password=") || url::matches_syntax(value)
}

/// Reads `path`, and strips the byte order mark that some editors add.
pub(crate) fn read_text_file(path: &Path) -> std::io::Result<Vec<u8>> {
    let bytes = std::fs::read(path)?;
    Ok(bytes.trim_prefix("\u{feff}".as_bytes()).to_vec())
}
