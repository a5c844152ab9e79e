//! Credentials from the environment, which other users cannot see as they can a command line.

use std::env::{self, VarError};

use crate::exit::BadUsage;

pub const TOKEN: &str = "LABELCAST_TOKEN";
pub const USER: &str = "LABELCAST_USER";
pub const PASSWORD: &str = "LABELCAST_PASSWORD";

/// A variable's value. An empty one counts as unset.
pub fn secret(name: &str) -> Result<Option<String>, BadUsage> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(BadUsage(format!("{name} is not UTF-8; convert it"))),
    }
}
