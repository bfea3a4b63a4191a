//! The six lock modes and their compatibility matrix.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// A lock mode. The numeric values match Oracle's.
///
/// | Compatible with | NL | SS | SX | S | SSX | X |
/// | --- | --- | --- | --- | --- | --- | --- |
/// | NL | y | y | y | y | y | y |
/// | SS | y | y | y | y | y | |
/// | SX | y | y | y | | | |
/// | S | y | y | | y | | |
/// | SSX | y | y | | | | |
/// | X | y | | | | | |
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// Null: conflicts with no mode.
    Nl = 1,
    /// Sub-shared: reads parts of the whole.
    Ss,
    /// Sub-exclusive: changes parts of the whole.
    Sx,
    /// Shared: reads the whole.
    S,
    /// Shared and sub-exclusive: reads the whole and changes parts.
    Ssx,
    /// Exclusive.
    #[default]
    X,
}

impl Mode {
    /// All modes, in numeric order.
    pub const ALL: [Self; 6] = [Self::Nl, Self::Ss, Self::Sx, Self::S, Self::Ssx, Self::X];

    /// Whether this mode is incompatible with `other`.
    pub fn conflicts_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::Nl, _) | (_, Self::Nl) => false,
            (Self::X, _) | (_, Self::X) => true,
            (Self::Ss, _) | (_, Self::Ss) => false,
            _ => self != other || self == Self::Ssx,
        }
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "exclusive" => Ok(Self::X),
            "shared" => Ok(Self::S),
            word => Self::ALL.into_iter().find(|mode| mode.to_string() == word).ok_or_else(|| {
                Error::invalid(format!("{text:?} is not a lock mode"))
                    .with_hint("use exclusive, shared, nl, ss, sx, s, ssx or x")
            }),
        }
    }
}
