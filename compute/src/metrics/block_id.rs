//! The ids by which users choose panels, tables and metrics.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// The names that AMD's tool has for its panels.
const PANEL_ALIASES: [(&str, u32); 18] = [
    ("topstats", 0),
    ("sysinfo", 1),
    ("sol", 2),
    ("memchart", 3),
    ("roof", 4),
    ("cpc", 5),
    ("spi", 6),
    ("wavefront", 7),
    ("cu_ins", 10),
    ("cu_pipe", 11),
    ("lds", 12),
    ("ins_cache", 13),
    ("sl1d", 14),
    ("tatd", 15),
    ("vl1d", 16),
    ("l2", 17),
    ("l2_per_channel", 18),
    ("pc_sampling", 21),
];

/// A panel (`4`), a table (`4.1`) or a metric (`4.1.9`), as given to `-b`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockId {
    panel: u32,
    table: Option<u32>,
    metric: Option<u32>,
}

impl BlockId {
    /// The number of the panel that this is, or is part of.
    pub(crate) fn panel(self) -> u32 {
        self.panel
    }

    pub(crate) fn of_panel(panel: u32) -> Self {
        Self { panel, table: None, metric: None }
    }

    /// This table's metric at `position`.
    pub(super) fn with_metric(self, position: u32) -> Self {
        Self { metric: Some(position), ..self }
    }

    /// The table that this metric is part of; a table or panel stays as it is.
    pub(crate) fn whole_table(self) -> Self {
        Self { metric: None, ..self }
    }

    pub(super) fn metric(self) -> Option<u32> {
        self.metric
    }

    /// 1702 gives 17.2.
    pub(crate) fn of_table(id: u32) -> Self {
        Self { panel: id / 100, table: Some(id % 100), metric: None }
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        let agree = |a: Option<u32>, b: Option<u32>| a.zip(b).is_none_or(|(a, b)| a == b);
        self.panel == other.panel
            && agree(self.table, other.table)
            && agree(self.metric, other.metric)
    }
}

impl FromStr for BlockId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(&(_, panel)) = PANEL_ALIASES.iter().find(|alias| alias.0 == text.trim()) {
            return Ok(Self::of_panel(panel));
        }
        let numbers: Option<Vec<u32>> = text.trim().split('.').map(|n| n.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[panel, ref rest @ ..]) if rest.len() <= 2 => {
                Ok(Self { panel, table: rest.first().copied(), metric: rest.get(1).copied() })
            }
            _ => Err(Error::new(format!("\"{text}\" is not an id such as 4, 4.1 or 4.1.9"))),
        }
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.panel)?;
        self.table.iter().chain(&self.metric).try_for_each(|number| write!(out, ".{number}"))
    }
}
