//! A profile as a ruled table.

use super::{
    profile::{Profile, Section},
    tree::Node,
};
use crate::text::printable;
use std::io::{self, Write};
use unicode_width::UnicodeWidthStr;

const HEADINGS: [&str; 12] = [
    "LABEL", "COUNT", "DEPTH", "METRIC", "UNITS", "SUM", "MEAN", "MIN", "MAX", "VAR", "STDDEV",
    "% SELF",
];
const LEFT_ALIGNED: [&str; 3] = ["LABEL", "METRIC", "UNITS"];
/// A longer label is kept whole, but does not widen every other row.
const MAX_COLUMN_WIDTH: usize = 120;

impl Profile<'_> {
    /// Writes the table, then the remarks on it.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let sections = self.sections();
        let rows = || {
            sections.iter().flat_map(|section| {
                self.tree.rows(section.root).map(move |node| self.cells(section, node))
            })
        };
        let mut widths = HEADINGS.map(|heading| heading.len().max(6));
        for cells in rows() {
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.width().clamp(*width, MAX_COLUMN_WIDTH);
            }
        }
        let inner = widths.iter().map(|width| width + 3).sum::<usize>() - 1;
        let (rule, title) = ("-".repeat(inner), self.metric.description.to_uppercase());
        writeln!(out, "|{rule}|\n|{title:^inner$}|\n|{rule}|")?;
        for (heading, width) in HEADINGS.iter().zip(widths) {
            write!(out, "| {heading:^width$} ")?;
        }
        writeln!(out, "|\n|{}|", widths.map(|width| "-".repeat(width + 2)).join("|"))?;
        for cells in rows() {
            for ((cell, heading), width) in cells.iter().zip(HEADINGS).zip(widths) {
                let gap = width.saturating_sub(cell.width());
                let (left, right) =
                    if LEFT_ALIGNED.contains(&heading) { (0, gap) } else { (gap, 0) };
                write!(out, "| {:left$}{cell}{:right$} ", "", "")?;
            }
            writeln!(out, "|")?;
        }
        writeln!(out, "|{rule}|")?;
        self.remarks().iter().try_for_each(|remark| writeln!(out, "Note: {}", printable(remark)))
    }

    fn cells(&self, section: &Section, node: &Node) -> [String; 12] {
        let (all, scale) = (&node.inclusive, section.scale);
        let number = |amount: f64| format!("{:.6}", amount * scale);
        let own_share = if all.sum == 0 { 1.0 } else { node.exclusive.sum as f64 / all.sum as f64 };
        let name = self.tree.name_of(node);
        let mark = if self.partial_names().any(|it| it == name) { " (partial)" } else { "" };
        [
            section.label(node.depth(), &printable(name)) + mark,
            all.count.to_string(),
            node.depth().to_string(),
            self.name().to_owned(),
            self.unit().to_owned(),
            number(all.sum as f64),
            number(all.mean()),
            number(all.min as f64),
            number(all.max as f64),
            number(all.variance() * scale),
            number(all.variance().sqrt()),
            format!("{:.1}", 100.0 * own_share),
        ]
    }
}
