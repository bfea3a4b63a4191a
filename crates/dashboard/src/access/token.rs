//! The dashboard's access token.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use batchwarden::{Error, Result};
use subtle::ConstantTimeEq;

const LENGTH: RangeInclusive<usize> = 16..=512;

/// The dashboard's access token. Its `Debug` output is redacted.
///
/// A custom token has 16 to 512 letters, digits and `-._~+/=`, so hex and Base64 are both valid.
/// Surrounding white space is ignored.
///
/// ```
/// # use batchwarden_dashboard::Token;
/// assert_eq!("correct-horse-battery\n".parse::<Token>()?.reveal(), "correct-horse-battery");
/// assert!("short".parse::<Token>().is_err());
/// # Ok::<(), batchwarden::Error>(())
/// ```
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Generates a token of 192 random bits from the operating system.
    pub fn random() -> Result<Self> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes).map_err(std::io::Error::from)?;
        Ok(Self(bytes.map(|byte| format!("{byte:02x}")).concat()))
    }

    /// Returns the secret value.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Compares in constant time.
    pub(crate) fn matches(&self, candidate: &str) -> bool {
        self.0.as_bytes().ct_eq(candidate.trim().as_bytes()).into()
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let has_valid_chars =
            text.chars().all(|c| c.is_ascii_alphanumeric() || "-._~+/=".contains(c));
        if has_valid_chars && LENGTH.contains(&text.len()) {
            return Ok(Self(text.to_owned()));
        }
        Err(Error::invalid(format!(
            "a token has {} to {} letters, digits and -._~+/=; `openssl rand -hex 24` generates one",
            LENGTH.start(),
            LENGTH.end()
        )))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
