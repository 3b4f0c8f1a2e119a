//! The types of settings, and reading their values as people type them.

pub use rocsys_system::Ids;

use anyhow::{Context, Result, bail, ensure};
use regex::RegexSet;
use rocsys_runtime::config::MAX_REGIONS;
use std::{env, ops::RangeInclusive, path::PathBuf, time::Duration};

/// A type that a setting can have.
pub trait Value: Clone {
    /// The least and the greatest value of a number, and `()` for other types.
    type Limits;

    fn syntax() -> Syntax;

    fn parse(text: &str, limits: Self::Limits) -> Result<Self>;

    /// How listings and recordings spell this value, which was parsed from `text`.
    fn spelling(&self, text: &str) -> String {
        text.trim().to_owned()
    }
}

/// How a value is written, for help, flags and generated config files.
#[derive(Clone, Debug)]
pub enum Syntax {
    Switch,
    Number,
    Integer,
    Text,
    OneOf(Vec<&'static str>),
    /// The `ignored` words are upstream's, and have no effect.
    AnyOf {
        names: Vec<&'static str>,
        ignored: &'static [&'static str],
    },
    /// Such as `0,2-5`, `all` or `none`.
    Ids,
    /// Regular expressions.
    Patterns,
    Regions,
    SlowLimits,
}

impl Syntax {
    pub fn is_list(&self) -> bool {
        matches!(
            self,
            Self::AnyOf { .. } | Self::Ids | Self::Patterns | Self::Regions | Self::SlowLimits
        )
    }

    /// What to write in place of a value, in help and in the manual.
    pub fn describe(&self) -> String {
        match self {
            Self::Switch => "on or off".to_owned(),
            Self::Number => "number".to_owned(),
            Self::Integer => "integer".to_owned(),
            Self::Text => "text".to_owned(),
            Self::OneOf(names) => format!("one of {}", names.join(", ")),
            Self::AnyOf { names, .. } => format!("any of {}", names.join(", ")),
            Self::Ids => "ids".to_owned(),
            Self::Patterns => "regular expressions".to_owned(),
            Self::Regions => "names".to_owned(),
            Self::SlowLimits => "names with limits".to_owned(),
        }
    }
}

impl Value for bool {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::Switch
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        match switch(text.trim()) {
            Some(is_on) => Ok(is_on),
            None => bail!("{text:?} is neither on nor off; use ON or OFF"),
        }
    }

    fn spelling(&self, _text: &str) -> String {
        self.to_string()
    }
}

impl Value for f64 {
    type Limits = RangeInclusive<f64>;

    fn syntax() -> Syntax {
        Syntax::Number
    }

    fn parse(text: &str, limits: Self::Limits) -> Result<Self> {
        let value = text.trim().parse().ok().filter(|value| limits.contains(value));
        let (least, greatest) = limits.into_inner();
        value.with_context(|| format!("{text:?} is not a number from {least} to {greatest}"))
    }

    fn spelling(&self, _text: &str) -> String {
        self.to_string()
    }
}

/// Integers are read as floats, so that `1e6` and JSON's `50.0` are accepted.
macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            type Limits = RangeInclusive<$type>;

            fn syntax() -> Syntax {
                Syntax::Integer
            }

            fn parse(text: &str, limits: Self::Limits) -> Result<Self> {
                let value = f64::parse(text, *limits.start() as f64..=*limits.end() as f64)?;
                ensure!(value.fract() == 0.0, "{text:?} is not a whole number");
                Ok(value as Self)
            }

            fn spelling(&self, _text: &str) -> String {
                self.to_string()
            }
        }
    )*};
}

integers!(i64, u64, usize);

/// Written in seconds, or with a unit.
impl Value for Duration {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::Number
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        let seconds = || f64::parse(text, 0.0..=1e9).map(Self::from_secs_f64);
        crate::quantities::time_with_unit(text).map_or_else(seconds, Ok)
    }

    fn spelling(&self, _text: &str) -> String {
        (self.as_nanos() as f64 / 1e9).to_string()
    }
}

impl Value for String {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::Text
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        Ok(text.to_owned())
    }

    fn spelling(&self, text: &str) -> String {
        text.to_owned()
    }
}

impl Value for PathBuf {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::Text
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        Ok(expand_home(text))
    }

    fn spelling(&self, text: &str) -> String {
        text.to_owned()
    }
}

/// A valid strftime pattern.
#[derive(Clone, Debug)]
pub struct TimeFormat(String);

impl TimeFormat {
    pub fn format(&self, time: &jiff::Zoned) -> String {
        time.strftime(&self.0).to_string()
    }
}

impl Value for TimeFormat {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::Text
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        let any_time = jiff::Timestamp::UNIX_EPOCH.to_zoned(jiff::tz::TimeZone::UTC);
        jiff::fmt::strtime::format(text, &any_time)
            .with_context(|| format!("{text:?} is not a strftime pattern"))?;
        Ok(Self(text.to_owned()))
    }

    fn spelling(&self, text: &str) -> String {
        text.to_owned()
    }
}

impl Value for Ids {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::Ids
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        Ok(Ids::parse(text)?)
    }

    fn spelling(&self, text: &str) -> String {
        words(text).collect::<Vec<_>>().join(",").to_lowercase()
    }
}

impl Value for RegexSet {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::Patterns
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        patterns(text)
    }
}

/// Python's dotted names, in which `*` stands for any text.
#[derive(Clone, Debug)]
pub struct NamePatterns(pub Vec<String>);

impl Value for NamePatterns {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::Text
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        const MAX_COUNT: usize = 32;
        const MAX_LEN: usize = 640;
        let patterns: Vec<_> = words(text).map(str::to_owned).collect();
        ensure!(
            patterns.len() <= MAX_COUNT && text.len() <= MAX_LEN,
            "at most {MAX_COUNT} names, of {MAX_LEN} bytes in all, can be given"
        );
        let is_name =
            |it: &&String| it.chars().all(|it| it.is_alphanumeric() || "_.*<>".contains(it));
        if let Some(other) = patterns.iter().find(|it| !is_name(it) || it.ends_with(".py")) {
            bail!(
                "`{other}` is not a Python name; give one such as torch.nn or load_*, not a path or \
                 a regular expression"
            );
        }
        Ok(Self(patterns))
    }

    fn spelling(&self, _text: &str) -> String {
        self.0.join(",")
    }
}

impl Value for Vec<Region> {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::Regions
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        regions(text)
    }
}

/// An empty value is `None`.
impl<T: Value> Value for Option<T> {
    type Limits = T::Limits;

    fn syntax() -> Syntax {
        T::syntax()
    }

    fn parse(text: &str, limits: T::Limits) -> Result<Self> {
        words(text).next().map(|_| T::parse(text, limits)).transpose()
    }

    fn spelling(&self, text: &str) -> String {
        self.as_ref().map(|value| value.spelling(text)).unwrap_or_default()
    }
}

/// Replaces a leading `~/`. No shell has done that for a path in a config file or after `=`.
pub fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

pub fn switch(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "on" | "true" | "yes" | "y" | "t" | "1" => Some(true),
        "off" | "false" | "no" | "n" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// The items of a list that is separated by commas, semicolons or spaces.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| it == ',' || it == ';' || it.is_whitespace()).filter(|it| !it.is_empty())
}

/// The choice that `word` spells, in any letter case and with `-` for `_`.
pub fn choose<'a>(word: &str, choices: &[&'a str], others: &[&'a str]) -> Result<&'a str> {
    let fold = |text: &str| text.to_lowercase().replace('-', "_");
    let found = choices.iter().chain(others).find(|choice| fold(choice) == fold(word));
    found.copied().with_context(|| format!("{word:?} is not one of {}", choices.join(", ")))
}

/// `7` or `2-5`.
fn span(text: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|span| !span.is_empty())
}

fn patterns(text: &str) -> Result<RegexSet> {
    // A comma within braces belongs to a repetition.
    let mut depth = 0;
    let is_separator = |character: char| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth <= 0 && (character == ',' || character == ';' || character.is_whitespace())
    };
    RegexSet::new(text.split(is_separator).filter(|it| !it.is_empty())).map_err(|error| {
        let reason = error.to_string();
        anyhow::anyhow!(
            "{text:?} is not a list of regular expressions: {}",
            reason.lines().last().unwrap_or("")
        )
    })
}

/// Some occurrences of the ranges of one name, counting from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub name: String,
    pub ordinals: RangeInclusive<u64>,
}

impl std::str::FromStr for Region {
    type Err = anyhow::Error;

    /// A colon that is followed by anything but digits and a dash is part of the name.
    fn from_str(text: &str) -> Result<Self> {
        let is_numeric =
            |it: &str| !it.is_empty() && it.chars().all(|it| it.is_ascii_digit() || it == '-');
        let (name, ordinals) =
            match text.rsplit_once(':').filter(|(_, tail)| is_numeric(tail.trim())) {
                Some((name, tail)) => {
                    let ordinals = span(tail).filter(|span| *span.start() > 0);
                    (
                        name,
                        ordinals.with_context(|| {
                            format!("{text:?} needs FIRST-LAST in order, counting from 1")
                        })?,
                    )
                }
                None => (text, 1..=u64::MAX),
            };
        ensure!(!name.is_empty(), "{text:?} needs a name");
        Ok(Self { name: name.to_owned(), ordinals })
    }
}

fn regions(text: &str) -> Result<Vec<Region>> {
    const MAX_LEN: usize = 2048;
    let regions = text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::parse);
    let regions: Vec<Region> = regions.collect::<Result<_>>()?;
    ensure!(
        regions.len() <= MAX_REGIONS && text.len() <= MAX_LEN,
        "at most {MAX_REGIONS} regions, of {MAX_LEN} bytes in all, can be selected"
    );
    Ok(regions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_keep_their_colons_and_spaces() {
        let region = |name: &str, ordinals| Region { name: name.to_owned(), ordinals };
        assert_eq!(
            regions("train step:100-104, ns::solve,a:7").unwrap(),
            [
                region("train step", 100..=104),
                region("ns::solve", 1..=u64::MAX),
                region("a", 7..=7)
            ]
        );
        assert!(["a:5-2", "a:0-2", "a:1-", ":1"].iter().all(|text| regions(text).is_err()));
    }

    #[test]
    fn a_comma_within_braces_separates_no_patterns() {
        assert_eq!(patterns("a{1,2}b,c").unwrap().patterns(), ["a{1,2}b", "c"]);
    }
}
