//! A comparison as text for a terminal.

use super::{Change, Diff, Verdict, WHOLE_RUN};
use crate::{
    names::shorten_names,
    page::{Page, Style, Table, Tone},
    text::{count, counted, duration},
};

impl Diff {
    /// The whole run and what differs enough to matter; with `all`, every name.
    pub fn text(&self, style: Style, all: bool) -> String {
        let mut page = Page::new(style);
        let [base, new] = [self.base_runs, self.new_runs].map(|runs| counted(runs as u64, "run"));
        page.paragraph("", &format!("Mean time per run. Base: {base}. New: {new}."), Tone::Heading);
        let mut table = Table::new([
            "<Name", "<Kind", "Base", "New", "Change", "Interval", "Count", "<Verdict",
        ]);
        let (whole, parts): (Vec<_>, Vec<_>) =
            self.changes.iter().partition(|it| (it.kind, &*it.name) == WHOLE_RUN);
        let (shown, hidden): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|it| all || it.verdict != Verdict::Same);
        whole.into_iter().chain(shown).for_each(|change| add_row(&mut table, change));
        page.table(table, usize::MAX);
        page.gap();
        if !hidden.is_empty() {
            let names = counted(hidden.len() as u64, "other name");
            let line = format!("{names} moved by less than 1% of the whole run; --all lists them.");
            page.paragraph("", &line, Tone::Plain);
        }
        if self.base_runs + self.new_runs == 2 {
            let line = "One run a side says nothing about noise. Give three or more for intervals.";
            page.paragraph("", line, Tone::Notable);
        }
        let (verdict, tone) = self.conclusion();
        page.paragraph("", &verdict, tone);
        page.finish()
    }

    fn conclusion(&self) -> (String, Tone) {
        let with = |verdict| self.changes.iter().filter(|it| it.verdict == verdict).count();
        let failed: Vec<_> = self.changes.iter().filter(|change| change.past_limit).collect();
        let tallies =
            [Verdict::Slower, Verdict::Faster, Verdict::Added, Verdict::Removed, Verdict::Unknown]
                .into_iter()
                .filter(|&verdict| with(verdict) > 0)
                .map(|verdict| format!("{} {}", with(verdict), words(verdict).0));
        let tallies = tallies.collect::<Vec<_>>().join(", ");
        match self.limit_percent {
            Some(limit) if !failed.is_empty() => {
                let names: Vec<_> = failed.iter().take(5).map(|it| &*it.name).collect();
                let more = if failed.len() > names.len() { " and more" } else { "" };
                let names = shorten_names(&names, 40).join(", ");
                (format!("Regression past the limit of {limit}%: {names}{more}."), Tone::Bad)
            }
            _ if tallies.is_empty() => ("No change found.".to_owned(), Tone::Good),
            Some(limit) => (format!("{tallies}; none past the limit of {limit}%."), Tone::Plain),
            None => (format!("{tallies}."), Tone::Plain),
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
    let cells = [
        change.name.clone(),
        change.kind.to_owned(),
        change.base_accuracy.sign().to_owned() + &duration(change.base_ns),
        change.new_accuracy.sign().to_owned() + &duration(change.new_ns),
        change.percent.map(|percent| format!("{percent:+.1}%")).unwrap_or_default(),
        change.interval.map(|[low, high]| format!("{low:+.1}% to {high:+.1}%")).unwrap_or_default(),
        if before == after { after } else { format!("{before} -> {after}") },
        verdict.to_owned(),
    ];
    table.push_toned(cells, tone);
}
