//! The defaults that `rocsys-instrument --env` stores in a program.

use anyhow::{Context, Result};
use rocsys_settings::{OLD_PREFIX, PREFIXES, Settings};
use std::{env, path::Path};

pub(crate) fn of_program(path: &Path) -> Result<Settings> {
    let stored = rocsys_rewriter::stored_settings(path);
    parse(stored.iter().map(|(name, value)| (&**name, &**value)))
        .with_context(|| format!("the settings stored in {}", path.display()))
}

/// A name without the prefix of a setting is a variable for the program, unless the user has set it.
pub fn parse<'a>(entries: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Settings> {
    let mut settings = Settings::default();
    for (name, value) in entries {
        if PREFIXES.iter().chain([&OLD_PREFIX]).any(|prefix| name.starts_with(prefix)) {
            settings.set_by_name(name, value)?;
        } else if env::var_os(name).is_none() {
            settings.exports.insert(name.to_owned(), value.to_owned());
        }
    }
    Ok(settings)
}
