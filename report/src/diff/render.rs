//! A comparison as text for a terminal.

use super::{
    Change, Diff, OPERATOR, StepChange, Verdict, WHOLE_RUN, WINDOW, causes::WAIT,
    measurement::TYPICAL_STEP,
};
use crate::{
    document::{
        Align::{Left, Right},
        Cell, Document, Finding, Paragraph, Scope, Section, Table, Tone,
    },
    names::shorten_names,
    render::{Style, to_text},
    text::{count, counted, duration},
};

impl Diff {
    /// The whole run and what differs enough to matter; with `all`, every name.
    pub fn text(&self, style: Style, all: bool) -> String {
        to_text(&self.document(all), style)
    }

    pub(crate) fn document(&self, all: bool) -> Document<'_> {
        let [base, new] = [self.base_runs, self.new_runs].map(|runs| counted(runs as u64, "run"));
        let title = Some(match self.steps.as_ref().filter(|_| self.per_step) {
            None => format!("Mean time per run. Base: {base}. New: {new}."),
            Some(steps) => {
                let [before, after] = [steps.base_count, steps.new_count]
                    .map(|it| counted(it.round() as u64, "step"));
                format!(
                    "Mean time per step, without warm-up. Base: {base} of {before}. New: {new} of {after}."
                )
            }
        });
        let has_operators = self.changes.iter().any(|it| it.kind == OPERATOR);
        let operators = if self.has_gpu_operators { "Operator, by GPU time" } else { "Operator" };
        let mut tables =
            ["Name", operators, "Call, region, function or wait", "Outside the steps, per run"]
                .map(|title| {
                    let figures =
                        ["Base", "New", "Change", "Interval", "Count"].map(|it| (it, Right));
                    Table::new([(title, Left), ("Kind", Left)].into_iter().chain(figures))
                        .with_text_column("Verdict")
                });
        let (whole, parts): (Vec<_>, Vec<_>) = self
            .changes
            .iter()
            .partition(|it| [WHOLE_RUN, WINDOW, TYPICAL_STEP].contains(&(&*it.kind, &*it.name)));
        whole.into_iter().for_each(|change| add_row(&mut tables[0], change));
        let (mut small, mut covered, mut idle) = (0, 0, 0);
        for change in parts {
            // Two vendors, or two releases of a library, have different kernels for one operator.
            let is_renamed = [Verdict::Added, Verdict::Removed].contains(&change.verdict)
                && change.kind == "kernel";
            let place = match change {
                _ if !all && change.verdict == Verdict::Same => {
                    small += 1;
                    continue;
                }
                _ if !all && (change.is_wrapper || has_operators && is_renamed) => {
                    covered += 1;
                    continue;
                }
                _ if !all && change.is_idle => {
                    idle += 1;
                    continue;
                }
                Change { kind, .. } if kind == OPERATOR => 1,
                Change { per_step: false, .. } if self.per_step => 3,
                Change { is_cause, .. } => 2 * usize::from(*is_cause),
            };
            add_row(&mut tables[place], change);
        }
        let mut closing = Vec::new();
        if covered > 0 {
            let line = format!(
                "{} left out: operators that only call others, and kernels that only one side has.",
                counted(covered, "name")
            );
            closing.push(Paragraph::new(line, Tone::Plain));
        }
        if idle > 0 {
            let line = format!(
                "{} left out that held nothing up; --all lists them.",
                counted(idle, "wait")
            );
            closing.push(Paragraph::new(line, Tone::Plain));
        }
        if self.is_partly_sampled {
            let line = "Samples and waits are not compared, since only some runs have them.";
            closing.push(Paragraph::new(line, Tone::Notable));
        }
        if small > 0 {
            let (names, whole) = (
                counted(small, "other name"),
                if self.per_step {
                    "a step"
                } else if self.has_window {
                    "the window"
                } else {
                    "the whole run"
                },
            );
            let line = format!("{names} moved by less than 1% of {whole}; --all lists them.");
            closing.push(Paragraph::new(line, Tone::Plain));
        }
        if self.base_runs + self.new_runs == 2 {
            let line = "One run a side says nothing about noise. Give three or more for intervals.";
            closing.push(Paragraph::new(line, Tone::Notable));
        }
        let (verdict, tone) = self.conclusion();
        closing.push(Paragraph::new(verdict, tone));
        let sections = vec![Section {
            findings: Vec::from_iter(self.headline()),
            tables: tables.into(),
            ..Section::default()
        }];
        Document { title, sections, closing, ..Document::default() }
    }

    fn headline(&self) -> Option<Finding> {
        let &StepChange { base_median_ns: base, new_median_ns: new, .. } = self.steps.as_ref()?;
        let change = 100.0 * (new as f64 - base as f64) / base.max(1) as f64;
        let [base, new] = [base, new].map(duration);
        let text =
            format!("A typical step takes {new}, against {base} in the base ({change:+.1}%).");
        Some(Finding::new("step_time", Scope::Run, text))
    }

    fn conclusion(&self) -> (String, Tone) {
        let with = |verdict| {
            self.changes
                .iter()
                .filter(|it| it.verdict == verdict && !it.is_wrapper && !it.is_idle)
                .count()
        };
        let failed: Vec<_> = self.changes.iter().filter(|change| change.past_limit).collect();
        let counts =
            [Verdict::Slower, Verdict::Faster, Verdict::Added, Verdict::Removed, Verdict::Unknown]
                .into_iter()
                .filter(|&verdict| with(verdict) > 0)
                .map(|verdict| format!("{} {}", with(verdict), words(verdict).0));
        let counts = counts.collect::<Vec<_>>().join(", ");
        match self.limit_percent {
            Some(limit) if !failed.is_empty() => {
                let names: Vec<_> = failed.iter().take(5).map(|it| &*it.name).collect();
                let more = if failed.len() > names.len() { " and more" } else { "" };
                let names = shorten_names(&names, 40).join(", ");
                (format!("Regression past the limit of {limit}%: {names}{more}."), Tone::Bad)
            }
            _ if counts.is_empty() => ("No change found.".to_owned(), Tone::Good),
            Some(limit) => (format!("{counts}; none past the limit of {limit}%."), Tone::Plain),
            None => (format!("{counts}."), Tone::Plain),
        }
    }
}

fn words(verdict: Verdict) -> (&'static str, Tone) {
    match verdict {
        Verdict::Slower => ("slower", Tone::Bad),
        Verdict::Faster => ("faster", Tone::Good),
        Verdict::Added => ("added", Tone::Notable),
        Verdict::Removed => ("removed", Tone::Notable),
        Verdict::WithinNoise => ("within noise", Tone::Plain),
        Verdict::Unknown => ("unknown", Tone::Notable),
        Verdict::Same => ("same", Tone::Plain),
    }
}

fn add_row(table: &mut Table, change: &Change) {
    let (verdict, tone) = words(change.verdict);
    let [before, after] = [change.base_count, change.new_count].map(|it| match it {
        0.001..0.95 => format!("{it:.2}"),
        _ => count(it.round() as u64),
    });
    let interval = change.interval.map(|[low, high]| format!("{low:+.1}% to {high:+.1}%"));
    let cells = [
        Cell::from(&change.name),
        if change.kind == OPERATOR { Cell::Empty } else { Cell::from(&change.kind) },
        Cell::Duration(change.base_ns).with_accuracy(change.base_accuracy),
        Cell::Duration(change.new_ns).with_accuracy(change.new_accuracy),
        change.percent.map_or(Cell::Empty, Cell::Change),
        interval.map_or(Cell::Empty, Cell::Text),
        match () {
            () if change.kind == WAIT => Cell::Empty,
            () if before == after => Cell::Text(after),
            () => Cell::Text(format!("{before} -> {after}")),
        },
        Cell::from(verdict),
    ];
    table.push_toned(cells, tone);
}
