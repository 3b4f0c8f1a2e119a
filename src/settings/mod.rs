//! The settings in force: defaults, then config files, the environment and flags, each over the last.

mod config_file;
mod json;
pub(crate) mod presets;
pub mod table;
mod upstream;
pub mod value;

pub use value::{Ids, Region, Type};

use anyhow::{Context, Result};
use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};
use table::*;
use upstream::{ABSENT, RENAMED};

/// The prefixes of environment variables. The later one wins.
pub const PREFIXES: [&str; 2] = ["ROCPROFSYS_", "ROCSYS_"];

/// What an empty value means, where that is not "nothing". Upstream's generated files rely on it.
const WHEN_EMPTY: &[(&Setting, &str)] = &[
    (SAMPLING_TIDS, "all"),
    (SAMPLING_CPUS, "all"),
    (SAMPLING_GPUS, "all"),
    (AMD_SMI_METRICS, "all"),
    (RANK_FILTER_OUTPUT, "all"),
    (PERFETTO_FILE, PERFETTO_FILE.default),
    (SYSFS_ROOT, SYSFS_ROOT.default),
];

#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Type,
    pub default: &'static str,
    pub group: &'static str,
    pub about: &'static str,
}

impl Setting {
    /// What it is for, with its choices if it has any.
    pub fn description(&self) -> String {
        match self.kind {
            Type::Choice(_) | Type::Choices(..) => {
                format!("{} ({})", self.about, self.kind.describe())
            }
            _ => self.about.to_owned(),
        }
    }

    pub(crate) fn explanation(&self) -> String {
        match self.default {
            "" => self.description(),
            default => format!("{} [default: {default}]", self.description()),
        }
    }
}

/// Some settings with checked values: one source of them, or all sources together.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    values: BTreeMap<&'static str, String>,
    /// What the user should know about settings that were given.
    pub remarks: Vec<String>,
    /// Variables that config files set for the program.
    pub exports: BTreeMap<String, String>,
}

impl Settings {
    /// Everything in force, given the `flags` and the defaults `stored` in a rewritten program.
    pub fn load(stored: Settings, flags: Settings) -> Result<Self> {
        let mut given = stored;
        given.extend(Self::from_environment()?);
        given.extend(flags);
        let mut settings = Self::default();
        if !given.switch(SUPPRESS_CONFIG) {
            for path in given.text(CONFIG_FILE).split([':', ';']).filter(|it| !it.is_empty()) {
                let path = expand_home(path);
                if given.is_set(CONFIG_FILE) || path.exists() {
                    config_file::read(&path, &mut settings)?;
                }
            }
        }
        settings.extend(given);
        if !settings.is_set(PROFILE) && !settings.switch(TRACE) {
            settings.turn(PROFILE, true);
        }
        Ok(settings)
    }

    fn from_environment() -> Result<Self> {
        let mut settings = Self::default();
        for prefix in PREFIXES {
            let ours = env::vars_os()
                .filter(|(name, _)| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
            let mut ours: Vec<_> =
                ours.map(|(name, value)| (name.to_string_lossy().into_owned(), value)).collect();
            // So that a setting's present name wins over an older one.
            ours.sort_by_key(|(name, _)| {
                (ALL.iter().any(|it| it.name == bare_name(name)), name.clone())
            });
            for (name, value) in ours {
                let value = value.to_str().with_context(|| format!("{name} is not UTF-8"))?;
                settings.set_by_name(&name, value)?;
            }
        }
        Ok(settings)
    }

    pub fn extend(&mut self, over: Self) {
        self.values.extend(over.values);
        self.exports.extend(over.exports);
        over.remarks.into_iter().for_each(|remark| self.remark(remark));
    }

    pub fn remark(&mut self, remark: String) {
        if !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
    }

    pub fn set(&mut self, setting: &'static Setting, text: &str) -> Result<()> {
        let if_empty = WHEN_EMPTY.iter().find(|it| it.0.name == setting.name);
        let text = if_empty.filter(|_| text.trim().is_empty()).map_or(text, |it| it.1);
        let value = setting.kind.normalise(text)?;
        if let Type::Choices(_, absent) = setting.kind {
            let unused: Vec<_> =
                value::words(&value).filter(|word| absent.contains(word)).collect();
            if !unused.is_empty() {
                self.remark(format!(
                    "{} in {} has no effect: rocsys has no such data",
                    unused.join(", "),
                    setting.name
                ));
            }
        }
        self.values.insert(setting.name, value);
        Ok(())
    }

    /// `NAME=` is how scripts unset a variable, where an empty value can mean nothing else.
    fn set_unless_empty(&mut self, setting: &'static Setting, text: &str) -> Result<()> {
        let is_unset = text.trim().is_empty() && setting.kind.normalise("").is_err();
        if is_unset { Ok(()) } else { self.set(setting, text) }
    }

    pub fn turn(&mut self, setting: &'static Setting, is_on: bool) {
        self.values.insert(setting.name, is_on.to_string());
    }

    /// Takes a name with either prefix or none, in any letter case, and says whether it is one of
    /// ours. Any other gets a remark.
    pub(crate) fn set_by_name(&mut self, name: &str, text: &str) -> Result<bool> {
        let bare = bare_name(name);
        if let Some(setting) = named(&bare) {
            self.set_unless_empty(setting, text).with_context(|| name.to_owned())?;
            return Ok(true);
        }
        if let Some(reason) = why_absent(&bare) {
            // A feature that is asked to be off, is.
            if !text.trim().is_empty() && value::switch(text.trim()) != Some(false) {
                self.remark(format!("{name} has no effect in rocsys: {reason}"));
            }
        } else if !NOT_SETTINGS.iter().any(|pattern| is_match(pattern, &bare)) {
            let prefix = name.get(..name.len().saturating_sub(bare.len())).unwrap_or_default();
            self.remark(format!(
                "{name} is not a setting; did you mean {prefix}{}?",
                nearest(&bare)
            ));
        }
        Ok(false)
    }

    pub fn is_set(&self, setting: &Setting) -> bool {
        self.values.contains_key(setting.name)
    }

    pub fn text(&self, setting: &Setting) -> &str {
        self.values.get(setting.name).map_or(setting.default, String::as_str)
    }

    pub fn switch(&self, setting: &Setting) -> bool {
        self.text(setting) == "true"
    }

    pub fn number(&self, setting: &Setting) -> f64 {
        self.text(setting).parse().expect("numbers are checked when they are set")
    }

    /// A number of seconds, in nanoseconds.
    pub(crate) fn nanos(&self, setting: &Setting) -> u64 {
        (self.number(setting) * 1e9) as u64
    }

    pub fn has(&self, setting: &Setting, choice: &str) -> bool {
        value::words(self.text(setting)).any(|word| word == choice)
    }

    pub fn ids(&self, setting: &Setting) -> Ids {
        Ids::parse(self.text(setting)).expect("ids are checked when they are set")
    }

    pub fn patterns(&self, setting: &Setting) -> regex::RegexSet {
        value::patterns(self.text(setting)).expect("patterns are checked when they are set")
    }

    pub fn regions(&self) -> Vec<Region> {
        value::regions(self.text(SELECTED_REGIONS)).expect("regions are checked when they are set")
    }

    /// Whether the category settings keep something that goes by any of `names`.
    pub(crate) fn keeps_category(&self, names: &[&str]) -> bool {
        let lists = |setting| names.iter().any(|name| self.has(setting, name));
        (self.text(ENABLE_CATEGORIES).is_empty() || lists(ENABLE_CATEGORIES))
            && !lists(DISABLE_CATEGORIES)
    }

    pub(crate) fn verbosity(&self) -> i64 {
        match self.text(LOG_LEVEL) {
            _ if self.switch(DEBUG) => 2,
            _ if self.number(VERBOSE) != 0.0 => self.number(VERBOSE) as i64,
            "trace" | "debug" => 2,
            "info" => 0,
            _ => -1,
        }
    }

    /// The settings that were given, with their values.
    pub fn given(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.values.iter().map(|(name, value)| (*name, value.as_str()))
    }
}

/// The setting that has, or had, this name without a prefix.
pub(crate) fn named(name: &str) -> Option<&'static Setting> {
    let renamed = || RENAMED.iter().find(|(old, _)| *old == name).map(|(_, setting)| setting);
    ALL.iter().find(|setting| setting.name == name).or_else(renamed).copied()
}

/// Why rocsys lacks upstream's setting of this name.
pub(crate) fn why_absent(name: &str) -> Option<&'static str> {
    let matches = |patterns: &[&str]| patterns.iter().any(|pattern| is_match(pattern, name));
    ABSENT.iter().find(|(patterns, _)| matches(patterns)).map(|(_, reason)| *reason)
}

/// In upper case, and without a prefix.
pub(crate) fn bare_name(name: &str) -> String {
    let name = name.to_ascii_uppercase();
    PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).to_owned()
}

fn is_match(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == name,
        Some((start, rest)) => name.strip_prefix(start).is_some_and(|name| {
            (0..=name.len()).any(|at| name.get(at..).is_some_and(|it| is_match(rest, it)))
        }),
    }
}

fn nearest(name: &str) -> &'static str {
    let names = ALL.iter().map(|setting| setting.name);
    // Of names that are as far, prefer one that contains what was typed.
    let distance = |known: &&str| {
        strsim::damerau_levenshtein(name, known) / (1 + 2 * usize::from(known.contains(name)))
    };
    names.min_by_key(distance).unwrap_or_default()
}

/// No shell has seen paths from config files, or after `=` in a flag.
pub(crate) fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => Path::new(path).to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_in_its_normal_form() {
        for setting in ALL {
            assert_eq!(setting.kind.normalise(setting.default).unwrap(), setting.default);
        }
    }

    #[test]
    fn the_defaults_that_upstream_writes_keep_their_meaning() {
        let mut settings = Settings::default();
        for (name, value) in [
            ("SAMPLING_CPUTIME_FREQ", "-1"),
            ("SAMPLING_REALTIME_FREQ", "-1"),
            ("SAMPLING_TIDS", ""),
            ("SAMPLING_GPUS", " "),
            ("PERFETTO_FILE", ""),
            ("USE_THREAD_SAMPLING", "false"),
            ("SAMPLING_ALLOCATOR_SIZE", "8"),
            ("ENABLE_SIGNAL_HANDLER", "true"),
            ("DISABLE_CATEGORIES", "thread_cpu_time"),
        ] {
            settings.set_by_name(name, value).unwrap();
        }
        assert!(settings.ids(SAMPLING_TIDS).contains(3) && settings.ids(SAMPLING_GPUS).contains(3));
        assert_eq!(settings.text(PERFETTO_FILE), "perfetto-trace.proto");
        assert!(!settings.switch(USE_PROCESS_SAMPLING));
        assert_eq!(settings.remarks.iter().filter(|it| it.contains("has no effect")).count(), 3);
    }

    #[test]
    fn other_names_are_explained() {
        let mut settings = Settings::default();
        for name in
            ["ROCSYS_SAMPLNG_FREQ", "ROCPROFSYS_ROCM_HSA_API_OPERATIONS", "ROCSYS_TOOLS_CACHE"]
        {
            assert!(!settings.set_by_name(name, "5").unwrap());
        }
        assert_eq!(
            settings.remarks,
            [
                "ROCSYS_SAMPLNG_FREQ is not a setting; did you mean ROCSYS_SAMPLING_FREQ?",
                "ROCPROFSYS_ROCM_HSA_API_OPERATIONS has no effect in rocsys: that domain is not traced",
            ]
        );
    }
}
