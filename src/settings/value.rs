//! The types of settings, and reading their values as people type them.

pub use rocsys_collector::Ids;

use anyhow::{Context, Result, bail, ensure};
use regex::RegexSet;
use rocsys_runtime::config::MAX_REGIONS;
use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug)]
pub enum Type {
    Switch,
    /// With the least and the greatest value.
    Number(f64, f64),
    Integer(i64, i64),
    Text,
    TimeFormat,
    Choice(&'static [&'static str]),
    /// Any of the first list, or of the second, which are upstream's and have no effect.
    Choices(&'static [&'static str], &'static [&'static str]),
    /// Such as `0,2-5`, `all` or `none`.
    Ids,
    /// Regular expressions.
    Patterns,
    Regions,
}

impl Type {
    /// Checks `text`, and gives the one spelling in which its value is kept.
    pub fn normalise(self, text: &str) -> Result<String> {
        let trimmed = text.trim();
        let number = |least: f64, greatest: f64| {
            let value = trimmed.parse().ok().filter(|it| (least..=greatest).contains(it));
            value.with_context(|| format!("{text:?} is not a number from {least} to {greatest}"))
        };
        Ok(match self {
            Self::Switch => match switch(trimmed) {
                Some(value) => value.to_string(),
                None => bail!("{text:?} is neither on nor off; use ON or OFF"),
            },
            Self::Number(least, greatest) => number(least, greatest)?.to_string(),
            Self::Integer(least, greatest) => {
                let value = number(least as f64, greatest as f64)?;
                ensure!(value.fract() == 0.0, "{text:?} is not a whole number");
                value.to_string()
            }
            Self::Text => text.to_owned(),
            Self::TimeFormat => {
                jiff::fmt::strtime::format(
                    text,
                    &jiff::Timestamp::UNIX_EPOCH.to_zoned(jiff::tz::TimeZone::UTC),
                )
                .with_context(|| format!("{text:?} is not a strftime pattern"))?;
                text.to_owned()
            }
            Self::Choice(choices) => choose(trimmed, choices, &[])?.to_owned(),
            Self::Choices(choices, absent) => {
                let chosen = words(text).map(|word| choose(word, choices, absent));
                chosen.collect::<Result<Vec<_>>>()?.join(",")
            }
            Self::Ids => {
                Ids::parse(text)?;
                words(text).collect::<Vec<_>>().join(",").to_lowercase()
            }
            Self::Patterns => {
                patterns(text)?;
                trimmed.to_owned()
            }
            Self::Regions => {
                regions(text)?;
                trimmed.to_owned()
            }
        })
    }

    pub(crate) fn is_list(self) -> bool {
        matches!(self, Self::Choices(..) | Self::Ids | Self::Patterns | Self::Regions)
    }

    /// What to write in place of a value, in help and in the manual.
    pub fn describe(self) -> String {
        match self {
            Self::Switch => "on or off".to_owned(),
            Self::Number(..) => "number".to_owned(),
            Self::Integer(..) => "integer".to_owned(),
            Self::Text | Self::TimeFormat => "text".to_owned(),
            Self::Choice(choices) => format!("one of {}", choices.join(", ")),
            Self::Choices(choices, _) => format!("any of {}", choices.join(", ")),
            Self::Ids => "ids".to_owned(),
            Self::Patterns => "regular expressions".to_owned(),
            Self::Regions => "names".to_owned(),
        }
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
pub fn choose(
    word: &str,
    choices: &[&'static str],
    others: &[&'static str],
) -> Result<&'static str> {
    let fold = |text: &str| text.to_lowercase().replace('-', "_");
    let found = choices.iter().chain(others).find(|choice| fold(choice) == fold(word));
    found.copied().with_context(|| format!("{word:?} is not one of {}", choices.join(", ")))
}

/// `7` or `2-5`.
fn span(text: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|span| !span.is_empty())
}

pub fn patterns(text: &str) -> Result<RegexSet> {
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

pub fn regions(text: &str) -> Result<Vec<Region>> {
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
    fn values_get_one_spelling() {
        assert_eq!(Type::Switch.normalise(" Off ").unwrap(), "false");
        assert_eq!(Type::Number(0.0, 1e3).normalise("3.0e2").unwrap(), "300");
        assert_eq!(Type::Choices(&["a_b", "c"], &[]).normalise("A-b; c").unwrap(), "a_b,c");
        assert!(Type::Number(0.0, 1e3).normalise("nan").is_err());
        assert!(Type::Integer(0, 9).normalise("1.5").is_err());
    }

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
