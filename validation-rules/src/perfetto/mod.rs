//! Tabulates the slices of a Perfetto trace as the tests of rocprof-sys do, and checks the table.

mod proto;
mod reader;
#[cfg(test)]
mod tests;

use crate::{Error, Finding, Verdict};
use flate2::bufread::MultiGzDecoder;
use foldhash::HashMap;
use reader::{END, Edge, OTHER_CATEGORY, Reader};
use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The slices of one name at one depth, on whichever tracks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SliceRow {
    pub label: String,
    pub count: u64,
    /// How many slices of any category enclose each of them.
    pub depth: u64,
}

/// The columns of the table that a trace should give. One that is empty is not compared.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExpectedSlices<'a> {
    pub labels: &'a [String],
    pub counts: &'a [u64],
    pub depths: &'a [u64],
}

/// A Perfetto trace that has been read: its table of slices, and whether it is sound.
pub struct Trace {
    rows: Vec<SliceRow>,
    soundness: Vec<Finding>,
}

impl Trace {
    /// Reads a trace of track events, keeping the slices of `categories`, or all if it is empty.
    pub fn read(path: &Path, categories: &[String]) -> Result<Self, Error> {
        let mut file = BufReader::new(File::open(path).map_err(|error| Error::new(path, error))?);
        let start = file.fill_buf().map_err(|error| Error::new(path, error))?;
        let mut reader = Reader::new(categories);
        let outcome = if start.starts_with(&GZIP_MAGIC) {
            reader.read(&mut BufReader::new(MultiGzDecoder::new(file)), false)
        } else {
            reader.read(&mut file, false)
        };
        if reader.packet_count == 0 {
            let found = outcome.map_or_else(|error| error.to_string(), |()| "nothing".to_owned());
            let cause = format!("is neither a rocpd database nor a Perfetto trace: found {found}");
            return Err(Error::new(path, cause));
        }
        let damage = outcome.err().map(|it| format!("{it} after {} packets", reader.packet_count));
        let undeclared = reader.tracks.keys().filter(|it| !reader.declared_tracks.contains(it));
        let undeclared = undeclared.count() as u64;
        let Table { rows, unended, unbegun } = tabulate(&mut reader);

        let whole = damage.map_or(Verdict::Passed, |it| Verdict::failed("whole packets", it));
        let mut soundness = vec![Finding::new("trace", "The file is whole", whole)];
        for (message, faults) in [
            ("Every slice ends", unended),
            ("Every end has a begin", unbegun),
            ("Every track is declared", undeclared),
            ("Every name, category and clock is defined", reader.unresolved),
        ] {
            soundness.push(Finding::new(
                "trace",
                message,
                Verdict::of(faults == 0, "0 faults", faults),
            ));
        }
        let seen: BTreeSet<_> =
            reader.categories.iter().map(|it| String::from_utf8_lossy(it)).collect();
        let actual = format!("none (its categories are {seen:?})");
        let has_slices = Verdict::of(!rows.is_empty(), "at least one", actual);
        soundness.push(Finding::new("trace", "There are slices to check", has_slices));
        Ok(Self { rows, soundness })
    }

    /// Grouped by name in order of first appearance, then by depth in the same way.
    pub fn rows(&self) -> &[SliceRow] {
        &self.rows
    }

    /// Checks that the trace is sound and has exactly the expected rows, in their order.
    pub fn check(&self, expected: ExpectedSlices<'_>) -> Vec<Finding> {
        let ExpectedSlices { labels, counts, depths } = expected;
        let mut findings = self.soundness.clone();
        let expected_len = labels.len().max(counts.len()).max(depths.len());
        if expected_len == 0 {
            return findings;
        }
        for at in 0..expected_len.max(self.rows.len()) {
            let (label, count, depth) = (labels.get(at), counts.get(at), depths.get(at));
            let row = self.rows.get(at);
            let is_right = at < expected_len
                && row.is_some_and(|row| {
                    label.is_none_or(|label| *label == row.label)
                        && count.is_none_or(|count| *count == row.count)
                        && depth.is_none_or(|depth| *depth == row.depth)
                });
            let expected = describe(label, count, depth);
            let actual = describe(
                row.map(|row| &row.label),
                row.map(|row| &row.count),
                row.map(|row| &row.depth),
            );
            let message = if is_right { &actual } else { "The slices differ" };
            let verdict = Verdict::of(is_right, expected, &actual);
            findings.push(Finding::new(&format!("row {}", at + 1), message, verdict));
        }
        findings
    }
}

fn describe(label: Option<&String>, count: Option<&u64>, depth: Option<&u64>) -> String {
    let parts = [
        label.map(|label| format!("{label:?}")),
        count.map(|count| format!("count {count}")),
        depth.map(|depth| format!("depth {depth}")),
    ];
    let text = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
    if text.is_empty() { "no row".to_owned() } else { text }
}

struct Table {
    rows: Vec<SliceRow>,
    unended: u64,
    unbegun: u64,
}

fn tabulate(reader: &mut Reader<'_>) -> Table {
    let (mut unended, mut unbegun) = (0, 0);
    let mut groups: HashMap<(u32, u64), (Edge, u64)> = HashMap::default();
    for (_, mut edges) in reader.tracks.drain() {
        edges.sort_unstable();
        let mut depth = 0;
        for edge in edges {
            match edge.label {
                END if depth == 0 => unbegun += 1,
                END => depth -= 1,
                OTHER_CATEGORY => depth += 1,
                label => {
                    let (first, count) = groups.entry((label, depth)).or_insert((edge, 0));
                    *first = edge.min(*first);
                    *count += 1;
                    depth += 1;
                }
            }
        }
        unended += depth;
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_unstable_by_key(|(_, (first, _))| *first);
    let mut first_of_label = HashMap::default();
    for (at, ((label, _), _)) in groups.iter().enumerate() {
        first_of_label.entry(*label).or_insert(at);
    }
    groups.sort_by_key(|((label, _), _)| first_of_label[label]);
    let rows = groups.into_iter().map(|((label, depth), (_, count))| {
        let label = String::from_utf8_lossy(&reader.labels[label as usize]).into();
        SliceRow { label, count, depth }
    });
    Table { rows: rows.collect(), unended, unbegun }
}
