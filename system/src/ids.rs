//! Lists of threads, CPUs, GPUs or ranks by number.

use std::ops::RangeInclusive;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ids(pub Vec<RangeInclusive<u32>>);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an id or a range; write 0,2-5, all or none")]
pub struct NotAnId(String);

impl Ids {
    pub fn all() -> Self {
        Self(vec![0..=u32::MAX])
    }

    /// Reads `0,2-5`, `all` or `none`. Semicolons and spaces separate too.
    pub fn parse(text: &str) -> Result<Self, NotAnId> {
        let mut ranges = Vec::new();
        for word in text.to_lowercase().replace([',', ';'], " ").split_whitespace() {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            match (word, first.parse(), last.parse()) {
                ("all" | "on", ..) => ranges.push(0..=u32::MAX),
                ("none" | "off", ..) => {}
                (_, Ok(first), Ok(last)) if first <= last => ranges.push(first..=last),
                _ => return Err(NotAnId(word.to_owned())),
            }
        }
        Ok(Self(ranges))
    }

    pub fn contains(&self, id: u32) -> bool {
        self.0.iter().any(|range| range.contains(&id))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn lowest(&self) -> Option<u32> {
        self.0.iter().map(|range| *range.start()).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_single_or_ranges_in_order() {
        assert_eq!(Ids::parse("7; 2-5,none\n").unwrap(), Ids(vec![7..=7, 2..=5]));
        assert_eq!(Ids::parse("ALL").unwrap(), Ids::all());
        assert!(["5-2", "-1", "1-", "x", "4294967296"].iter().all(|it| Ids::parse(it).is_err()));
    }
}
