//! Finds a setting by the name that a user typed.

use crate::{AnySetting, table::ALL, upstream::RENAMED};

/// The prefixes of environment variables. The later one wins.
pub const PREFIXES: [&str; 2] = ["ROCPROFSYS_", "ROCSYS_"];

/// Variables with our prefix that belong to other commands or to the project's scripts.
const NOT_SETTINGS: &[&str] = &["DEFAULT_MIN_INSTRUCTIONS", "TOOLS_CACHE", "TEST_*"];

/// The setting that has, or had, this name without a prefix.
pub fn named(name: &str) -> Option<&'static AnySetting> {
    let renamed = || RENAMED.iter().find(|(old, _)| *old == name).map(|(_, setting)| setting);
    ALL.iter().find(|setting| setting.name == name).or_else(renamed).copied()
}

/// `name` in upper case and without a prefix.
pub fn bare_name(name: &str) -> String {
    let name = name.to_ascii_uppercase();
    PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).to_owned()
}

pub(crate) fn is_other_variable(name: &str) -> bool {
    NOT_SETTINGS.iter().any(|pattern| is_match(pattern, name))
}

/// A `*` in `pattern` stands for any text.
pub(crate) fn is_match(pattern: &str, name: &str) -> bool {
    wildmatch::WildMatch::new(pattern).matches(name)
}

/// The name of the setting that a mistyped `name` most likely means.
pub(crate) fn nearest(name: &str) -> &'static str {
    let names = ALL.iter().map(|setting| setting.name);
    // A name that contains what was typed counts as three times closer.
    let distance = |known: &&str| {
        strsim::damerau_levenshtein(name, known) / (1 + 2 * usize::from(known.contains(name)))
    };
    names.min_by_key(distance).unwrap_or_default()
}
