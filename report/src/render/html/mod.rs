//! A summary as one HTML page, which needs no other file and no network.
//!
//! Each part is a view with a template in `report/templates`. The templates escape all text.

mod breakdown;
mod comparison;
mod flame;
mod headline;
mod heat_map;
mod palette;
mod step_plot;
mod tables;
#[cfg(test)]
mod tests;
mod timeline;
mod traffic;
mod windows;
mod words;

use crate::{
    diff::Diff,
    document::{Document, Finding, Tone},
    pictures::Pictures,
    summary::{Detail, Summary},
    text::{counted, duration},
};
use askama::Template;
use breakdown::BreakdownView;
use comparison::ComparisonView;
use flame::FlameView;
use headline::Headline;
use heat_map::HeatMapView;
use rocsys_trace_schema::{Recording, RecordingError};
use std::{cmp::Reverse, io};
use step_plot::StepPlotView;
use tables::TableView;
use timeline::TimelineView;
use traffic::TrafficView;
use windows::Focus;
use words::{Prose, capitalised, clip};

/// A page stays below this, so that it can be mailed.
const MAX_BYTES: usize = 4_500_000;
/// Some analyses have a table for each GPU or rank.
const MAX_TABLES_IN_SECTION: usize = 6;
const MAX_FINDINGS: usize = 20;
const MAX_REMARKS: usize = 40;
/// The heat map chooses among this many names by spread between ranks, and as many by self time.
const COMPARED_NAMES: usize = 32;

/// What a report is made of.
pub struct HtmlReport<'a> {
    /// What the user called the run.
    pub name: &'a str,
    pub recordings: &'a [Recording],
    pub summary: &'a Summary,
    pub base: Option<Base<'a>>,
}

/// What a run is compared with.
pub struct Base<'a> {
    pub name: &'a str,
    pub diff: &'a Diff,
    /// What is wrong with the runs of the base.
    pub remarks: &'a [String],
}

/// How much each table, timeline and flame graph shows.
#[derive(Clone, Copy)]
struct Limits {
    rows: usize,
    boxes: usize,
    frames: usize,
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    headline: Headline,
    findings: Vec<FindingView>,
    findings_left_out: usize,
    comparison: Option<ComparisonView>,
    breakdown: Option<BreakdownView>,
    step_plot: Option<StepPlotView>,
    whole_run_plot: Option<StepPlotView>,
    /// Which times of the run the figures lack.
    left_out: Vec<String>,
    timelines: Vec<TimelineView>,
    heat_map: Option<HeatMapView>,
    traffic: Option<TrafficView>,
    tables: Vec<TableView>,
    tables_left_out: usize,
    flame_graphs: Vec<FlameView>,
    has_steps: bool,
    is_complete: bool,
    /// Whether the ranks that are present have lost no data.
    lacks_only_ranks: bool,
    verdict: String,
    remarks: Vec<Prose>,
}

struct FindingView {
    label: String,
    cost: Option<String>,
    text: Prose,
    advice: Option<Prose>,
}

impl HtmlReport<'_> {
    /// Reads the recordings again for the pictures. `progress` is told the length of each block
    /// that is read; a recording with GPU work is read twice.
    pub fn render(&self, progress: &(dyn Fn(u64) + Sync)) -> Result<String, RecordingError> {
        let focus = Focus::of(self.summary, self.recordings);
        let names = self.compared_names();
        let pictures = Pictures::of(self.recordings, &focus.windows(), &names, progress)?;
        let mut limits = Limits { rows: 100, boxes: 3000, frames: 1500 };
        // Only very long names in all parts at once make a page too large.
        loop {
            let page = self.page(&focus, &pictures, limits).map_err(RecordingError::Output)?;
            let html = page.render().map_err(|it| RecordingError::Output(it.into_io_error()))?;
            let Limits { rows, boxes, frames } = limits;
            if html.len() <= MAX_BYTES || rows == 1 {
                return Ok(html);
            }
            limits = Limits { rows: rows / 2, boxes: boxes / 2, frames: frames / 2 };
        }
    }

    /// The names in which ranks differ most, and those with the most self time.
    fn compared_names(&self) -> Vec<&str> {
        let reports = &self.summary.reports;
        let mut regions = Vec::from_iter(&reports.regions.regions);
        regions.sort_by_key(|region| Reverse(region.self_ns));
        let heaviest = regions.into_iter().take(COMPARED_NAMES).map(|region| &*region.name);
        let spread = reports.ranks.spread.iter().take(COMPARED_NAMES);
        spread.map(|spread| &*spread.name).chain(heaviest).collect()
    }

    fn page(&self, focus: &Focus<'_>, pictures: &Pictures, limits: Limits) -> io::Result<Page> {
        let Summary { overview, reports, .. } = self.summary;
        let document = self.summary.document(Detail::Rows(limits.rows));
        let (mut findings, steps) = (document.findings(), reports.steps.steps.as_ref());
        let largest_cost = findings.is_empty().then(|| focus.largest_cost(pictures)).flatten();
        findings.extend(&largest_cost);
        let (tables, tables_left_out) = tables(&document, limits);
        let trust = overview.trust.paragraphs(overview.duration_ns, reports.gpus.tracing_ns());
        let (verdict, remarks) = trust.split_first().expect("there is always a verdict");
        let more = remarks.len().saturating_sub(MAX_REMARKS) as u64;
        let more = (more > 0).then(|| {
            format!("{}, which `rocsys-trace summary` lists", counted(more, "more remark"))
        });
        let remarks = remarks.iter().take(MAX_REMARKS).map(|it| &it.text).chain(&more);
        let comparison = self.base.as_ref().map(|base| ComparisonView::new(base, limits));
        let (comparison, change) = comparison.unzip();
        let lacks_start = overview.window.as_ref().is_some_and(|it| it.start_ns > 0);
        let whole_run = reports.whole_run.figures.as_ref().filter(|_| lacks_start);
        let whole_steps = whole_run.and_then(|it| it.steps.as_ref());
        Ok(Page {
            whole_run_plot: whole_steps.map(StepPlotView::of_whole_run).transpose()?,
            left_out: overview.left_out().into_iter().map(|it| it.text).collect(),
            headline: Headline::new(self, change.flatten()),
            findings: findings.iter().take(MAX_FINDINGS).map(|it| FindingView::new(it)).collect(),
            findings_left_out: findings.len().saturating_sub(MAX_FINDINGS),
            comparison,
            breakdown: focus.breakdown(pictures),
            step_plot: steps.filter(|it| it.count > 1).map(StepPlotView::new).transpose()?,
            timelines: focus.timelines(pictures, limits),
            heat_map: HeatMapView::new(&pictures.ranks, overview.duration_ns),
            traffic: TrafficView::new(&reports.ranks),
            tables,
            tables_left_out,
            flame_graphs: flame::flame_graphs(&pictures.stacks, limits)?,
            has_steps: steps.is_some(),
            is_complete: overview.trust.complete,
            lacks_only_ranks: !overview.trust.has_loss,
            verdict: clip(&verdict.text, 2000),
            remarks: remarks.map(|remark| Prose::new(&capitalised(remark))).collect(),
        })
    }
}

/// The tables of all sections, the urgent ones first, and how many are left out.
fn tables(document: &Document<'_>, limits: Limits) -> (Vec<TableView>, usize) {
    let (mut shown, mut left_out) = (Vec::new(), 0);
    for section in &document.sections {
        let mut tables = section.tables.iter().filter(|table| !table.rows().is_empty());
        shown.extend(tables.by_ref().take(MAX_TABLES_IN_SECTION));
        left_out += tables.count();
    }
    shown.sort_by_key(|table| !table.is_urgent);
    (shown.into_iter().map(|table| TableView::new(table, limits)).collect(), left_out)
}

impl FindingView {
    fn new(finding: &Finding) -> Self {
        let word = |word| match word {
            "gpu" | "gil" | "mpi" | "gc" | "cpu" | "io" => str::to_uppercase(word),
            "startup" => "start-up".into(),
            "openmp" => "OpenMP".into(),
            "python" => "Python".into(),
            _ => word.into(),
        };
        Self {
            label: capitalised(&Vec::from_iter(finding.cause.split('_').map(word)).join(" ")),
            cost: (finding.lost_ns > 0).then(|| duration(finding.lost_ns)),
            text: Prose::new(&finding.text),
            advice: finding.advice.as_deref().map(Prose::new),
        }
    }
}

fn tone_class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain | Tone::Heading => "",
        Tone::Notable => "notable",
        Tone::Good => "good",
        Tone::Bad => "bad",
    }
}
