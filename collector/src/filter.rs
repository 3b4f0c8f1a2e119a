//! What the settings leave out of a recording.

use regex::RegexSet;
use rocsys_trace_schema::{EventTypeId, Nanos};
use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Filter {
    /// Only what begins in this part of the run is kept, and is then kept whole.
    pub window: Range<Nanos>,
    /// Whether each process records nothing until it resumes.
    pub starts_paused: bool,
    /// The built-in event types that are left out.
    pub hidden_types: Vec<EventTypeId>,
    /// The first rule that applies to a declared event type decides. With none, it is kept.
    pub type_rules: Vec<TypeRule>,
    /// `None` keeps none, here and below.
    pub kernels: Option<NameFilter>,
    pub transfers: Option<NameFilter>,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            window: 0..Nanos::MAX,
            starts_paused: false,
            hidden_types: Vec::new(),
            type_rules: Vec::new(),
            kernels: Some(NameFilter::default()),
            transfers: Some(NameFilter::default()),
        }
    }
}

impl Filter {
    /// Whether every declared type of the category is left out.
    pub(crate) fn hides_category(&self, category: &str) -> bool {
        let first = self.type_rules.iter().find(|rule| rule.category == category);
        first.is_some_and(|rule| rule.name_prefix.is_empty() && rule.keeps.is_none())
    }

    pub(crate) fn keeps_type(&self, category: &str, name: &str) -> bool {
        let applies = |it: &&TypeRule| it.category == category && name.starts_with(it.name_prefix);
        let rule = self.type_rules.iter().find(applies);
        rule.is_none_or(|rule| rule.keeps.as_ref().is_some_and(|names| names.keeps(name)))
    }
}

/// Applies to the declared event types of one category whose names begin with a prefix.
#[derive(Clone, Debug)]
pub struct TypeRule {
    pub category: &'static str,
    pub name_prefix: &'static str,
    /// `None` keeps none of them.
    pub keeps: Option<NameFilter>,
}

/// Keeps a name that matches `include`, or any if that is empty, unless it matches `exclude`.
#[derive(Clone, Debug, Default)]
pub struct NameFilter {
    pub include: RegexSet,
    pub exclude: RegexSet,
}

impl NameFilter {
    pub fn keeps(&self, name: &str) -> bool {
        (self.include.is_empty() || self.include.is_match(name))
            && (self.exclude.is_empty() || !self.exclude.is_match(name))
    }
}

/// The part of a [`Filter`] that is asked about every slice.
#[derive(Clone)]
pub(crate) struct SliceFilter {
    window: Range<Nanos>,
    hidden_types: u32,
}

impl SliceFilter {
    pub(crate) fn new(filter: &Filter, run_start: Nanos) -> Self {
        let [from, to] =
            [filter.window.start, filter.window.end].map(|it| it.saturating_add(run_start));
        Self {
            window: if filter.window.start == 0 { 0..to } else { from..to },
            hidden_types: filter.hidden_types.iter().fold(0, |all, id| all | 1 << id.index()),
        }
    }

    #[inline(always)]
    pub(crate) fn covers(&self, time: Nanos) -> bool {
        self.window.contains(&time)
    }

    #[inline(always)]
    pub(crate) fn keeps(&self, built_in: EventTypeId, begin: Nanos) -> bool {
        self.hidden_types >> built_in.index() & 1 == 0 && self.covers(begin)
    }
}
