//! A comparison as text for a terminal.

use super::{Change, Diff, Verdict, WHOLE_RUN};
use crate::{
    document::{
        Align::{Left, Right},
        Cell, Document, Paragraph, Section, Table, Tone,
    },
    names::shorten_names,
    render::{Style, to_text},
    text::{count, counted},
};

impl Diff {
    /// The whole run and what differs enough to matter; with `all`, every name.
    pub fn text(&self, style: Style, all: bool) -> String {
        to_text(&self.document(all), style)
    }

    fn document(&self, all: bool) -> Document<'_> {
        let [base, new] = [self.base_runs, self.new_runs].map(|runs| counted(runs as u64, "run"));
        let title = Some(format!("Mean time per run. Base: {base}. New: {new}."));
        let figures = ["Base", "New", "Change", "Interval", "Count"].map(|title| (title, Right));
        let mut table = Table::new([("Name", Left), ("Kind", Left)].into_iter().chain(figures))
            .with_text_column("Verdict");
        let (whole, parts): (Vec<_>, Vec<_>) =
            self.changes.iter().partition(|it| (&*it.kind, &*it.name) == WHOLE_RUN);
        let (shown, hidden): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|it| all || it.verdict != Verdict::Same);
        whole.into_iter().chain(shown).for_each(|change| add_row(&mut table, change));
        let mut closing = Vec::new();
        if !hidden.is_empty() {
            let names = counted(hidden.len() as u64, "other name");
            let line = format!("{names} moved by less than 1% of the whole run; --all lists them.");
            closing.push(Paragraph::new(line, Tone::Plain));
        }
        if self.base_runs + self.new_runs == 2 {
            let line = "One run a side says nothing about noise. Give three or more for intervals.";
            closing.push(Paragraph::new(line, Tone::Notable));
        }
        let (verdict, tone) = self.conclusion();
        closing.push(Paragraph::new(verdict, tone));
        let sections = vec![Section { tables: vec![table], ..Section::default() }];
        Document { title, sections, closing, ..Document::default() }
    }

    fn conclusion(&self) -> (String, Tone) {
        let with = |verdict| self.changes.iter().filter(|it| it.verdict == verdict).count();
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
    let [before, after] = [change.base_count, change.new_count].map(|it| count(it.round() as u64));
    let interval = change.interval.map(|[low, high]| format!("{low:+.1}% to {high:+.1}%"));
    let cells = [
        Cell::from(&change.name),
        Cell::from(&change.kind),
        Cell::Duration(change.base_ns).with_accuracy(change.base_accuracy),
        Cell::Duration(change.new_ns).with_accuracy(change.new_accuracy),
        change.percent.map_or(Cell::Empty, |percent| format!("{percent:+.1}%").into()),
        interval.map_or(Cell::Empty, Cell::Text),
        Cell::Text(if before == after { after } else { format!("{before} -> {after}") }),
        Cell::from(verdict),
    ];
    table.push_toned(cells, tone);
}
