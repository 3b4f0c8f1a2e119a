//! The totals of each range, function, loop and call, with the GPU time that it launched.

use super::{
    Analysis, Detail, JobInput, RecordingInput, Report, add,
    timing::{Durations, Timing, timing_table},
};
use crate::{
    document::{Accuracy, Cell, CsvRow, Importance, Section, Table},
    summary::Overview,
    walk::{ByName, Kind, Launch, Observer, Span},
};
use foldhash::HashMap;
use rocsys_trace_schema::{Incident, Nanos, Roles, ThreadId, ThrottledSite};
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use std::{cmp::Reverse, collections::BTreeMap, io, mem, sync::Arc};

#[derive(Serialize, Deserialize)]
pub(crate) struct Regions {
    totals: ByName<Totals>,
    /// The GPU work launched outside any range or function, for each thread of the recording.
    #[serde(skip)]
    outside_by_thread: Vec<Nanos>,
    /// The same for all recordings that have ended, by the name of the thread.
    outside_by_name: BTreeMap<String, Nanos>,
}

#[derive(Serialize, Deserialize)]
struct Totals {
    total_ns: Nanos,
    self_ns: Nanos,
    gpu_ns: Nanos,
    durations: Durations,
}

impl Observer for Regions {
    type SpanState = ();

    #[inline(always)]
    fn end(&mut self, span: &Span<'_>, (): ()) -> io::Result<()> {
        if span.slice.roles.is_threading() {
            return Ok(());
        }
        let totals = self.totals.get_or(span.name, |earlier_names| Totals {
            total_ns: 0,
            self_ns: 0,
            gpu_ns: 0,
            durations: Durations::new(earlier_names),
        });
        add(&mut totals.self_ns, span.self_ns);
        if span.is_outermost {
            add(&mut totals.total_ns, span.duration());
            add(&mut totals.gpu_ns, span.gpu_ns);
        }
        totals.durations.add(span.duration());
        Ok(())
    }

    #[inline(always)]
    fn launch(&mut self, launch: &Launch<'_>) {
        if launch.context.region.is_none() {
            add(&mut self.outside_by_thread[launch.call.thread.index()], launch.work.length);
        }
    }
}

impl Analysis for Regions {
    type Report = RegionsReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        let outside_by_thread = vec![0; input.run.threads.len()];
        Ok(Self { totals: ByName::default(), outside_by_thread, outside_by_name: BTreeMap::new() })
    }

    fn end_recording(&mut self, input: &RecordingInput<'_>) -> io::Result<()> {
        let threads = (0..).map(ThreadId).zip(mem::take(&mut self.outside_by_thread));
        for (thread, gpu_ns) in threads.filter(|&(_, gpu_ns)| gpu_ns > 0) {
            add(self.outside_by_name.entry(input.run.thread_name(thread)).or_default(), gpu_ns);
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.totals.merge(other.totals, |sum, more| {
            add(&mut sum.total_ns, more.total_ns);
            add(&mut sum.self_ns, more.self_ns);
            add(&mut sum.gpu_ns, more.gpu_ns);
            sum.durations.merge(more.durations);
        });
        for (thread, gpu_ns) in other.outside_by_name {
            add(self.outside_by_name.entry(thread).or_default(), gpu_ns);
        }
    }

    fn finish(self, input: &JobInput<'_>) -> io::Result<RegionsReport> {
        let mut totals = self.totals.into_vec();
        totals.sort_unstable_by_key(|(name, it)| {
            (Reverse(it.total_ns), input.names[*name].sort_key())
        });
        // A missing segment can have held slices of any name.
        let lacks_segments =
            input.overview.trust.incidents.contains_key(&Incident::SegmentsMissing);
        let accuracy = if lacks_segments { Accuracy::Partial } else { Accuracy::Exact };
        let regions = totals.into_iter().map(|(name, totals)| Region {
            name: Arc::clone(&input.names[name].text),
            kind: Arc::clone(&input.names[name].kind),
            roles: input.names[name].roles,
            timing: totals.durations.into_timing(totals.total_ns),
            self_ns: totals.self_ns,
            gpu_ns: totals.gpu_ns,
            accuracy,
        });
        let mut regions = Vec::from_iter(regions);
        add_throttled_calls(&mut regions, &input.overview.trust.throttled);
        let outside = self.outside_by_name.into_iter();
        let mut outside =
            Vec::from_iter(outside.map(|(thread, gpu_ns)| ThreadWork { thread, gpu_ns }));
        outside.sort_by_key(|thread| Reverse(thread.gpu_ns));
        let all_gpu_ns = input.gpus.iter().map(|gpu| gpu.work_ns).fold(0, Nanos::saturating_add);
        Ok(RegionsReport { regions, outside_ranges: outside, all_gpu_ns })
    }
}

/// Adds the calls that a throttled probe did not record to the counts and totals, and marks those
/// as inexact. `sites` has each name once.
fn add_throttled_calls(regions: &mut [Region], sites: &[ThrottledSite]) {
    let sites: HashMap<&str, _> = sites.iter().map(|site| (&*site.name, site)).collect();
    for region in regions.iter_mut().filter(|region| region.is_probed()) {
        let Some(site) = sites.get(&*region.name) else { continue };
        add(&mut region.timing.count, site.unrecorded_calls);
        add(&mut region.timing.total_ns, site.unrecorded_ns.unwrap_or(0));
        let accuracy = site.unrecorded_ns.map_or(Accuracy::Partial, |_| Accuracy::Estimated);
        region.accuracy = region.accuracy.max(accuracy);
    }
    regions.sort_by_key(|region| Reverse(region.timing.total_ns));
}

/// Both lists have their largest entry first.
#[derive(Default)]
pub(crate) struct RegionsReport {
    pub regions: Vec<Region>,
    pub outside_ranges: Vec<ThreadWork>,
    all_gpu_ns: Nanos,
}

/// All slices of one kind and name. The field names are JSON keys.
#[derive(Debug, Serialize)]
pub(crate) struct Region {
    pub name: Arc<str>,
    #[serde(flatten, serialize_with = "category_and_kind")]
    pub kind: Arc<Kind>,
    #[serde(skip)]
    pub roles: Roles,
    #[serde(flatten)]
    pub timing: Timing,
    pub self_ns: Nanos,
    /// The GPU work that was launched inside it, whenever that ran.
    pub gpu_ns: Nanos,
    pub accuracy: Accuracy,
}

fn category_and_kind<S: Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(Some(2))?;
    map.serialize_entry("category", &kind.category)?;
    map.serialize_entry("kind", &kind.name)?;
    map.end()
}

impl Region {
    pub(crate) fn is_user_code(&self) -> bool {
        self.roles.contains(Roles::USER_CODE) && !self.roles.contains(Roles::OPERATOR)
    }

    /// Whether it is a function or a loop, and not a range that the program asked for.
    fn is_probed(&self) -> bool {
        self.is_user_code() && !self.roles.contains(Roles::MARKER)
    }

    /// Whether nearly all its time is in its callees. In a rewritten program, the chain of such
    /// functions from `main` down would fill the table.
    fn only_calls_others(&self) -> bool {
        let is_exact_probe = self.is_probed() && self.accuracy == Accuracy::Exact;
        is_exact_probe && self.gpu_ns == 0 && self.self_ns < self.timing.total_ns / 100
    }

    fn csv_row(&self) -> CsvRow<'_> {
        let section = if self.roles.contains(Roles::API_CALL) { "call" } else { &self.kind.name };
        CsvRow {
            category: self.kind.category.as_str().into(),
            accuracy: Some(self.accuracy),
            self_ns: Some(self.self_ns),
            gpu_ns: Some(self.gpu_ns),
            ..self.timing.csv_row(section, &self.name)
        }
    }
}

/// The GPU work that the threads of one name launched outside any range or function.
#[derive(Debug, Serialize)]
pub(crate) struct ThreadWork {
    pub thread: String,
    pub gpu_ns: Nanos,
}

impl Report for RegionsReport {
    fn section(&self, _: &Overview, detail: Detail) -> Section<'_> {
        let mut tables = vec![self.code_table(detail.rows(2)), self.outside_table(detail.rows(1))];
        if detail != Detail::Brief {
            let calls = self.regions.iter().filter(|it| it.roles.contains(Roles::API_CALL));
            let calls = calls.map(|call| (&*call.name, &call.timing));
            tables.push(timing_table("API call", calls, detail.rows(1)));
        }
        let outside = self.outside_ranges.iter().map(|it| CsvRow {
            total_ns: None,
            gpu_ns: Some(it.gpu_ns),
            ..CsvRow::new("outside_ranges", &it.thread, 0)
        });
        Section {
            tables,
            json: vec![("regions", &self.regions), ("outside_ranges", &self.outside_ranges)],
            csv: Some(Box::new(self.regions.iter().map(Region::csv_row).chain(outside))),
            ..Section::default()
        }
    }
}

impl RegionsReport {
    fn code_table(&self, rows: usize) -> Table {
        let figures = ["Count", "Total", "Self", "Median", "p99", "GPU time"];
        let mut table = Table::of_figures("Range, function or loop", &figures, rows);
        let mut code = Vec::from_iter(self.regions.iter().filter(|region| region.is_user_code()));
        if code.iter().all(|region| region.roles.contains(Roles::STEP)) {
            table.importance = Importance::Minor;
        }
        if code.len() > rows {
            code.sort_by_key(|region| region.only_calls_others());
        }
        for &Region { ref name, ref timing, self_ns, gpu_ns, accuracy, .. } in code {
            // Where the total is estimated, the calls are still counted but add no self time.
            let (of_count, of_self_time) = match accuracy {
                Accuracy::Estimated => (Accuracy::Exact, Accuracy::Partial),
                _ => (accuracy, accuracy),
            };
            table.push([
                Cell::from(&**name),
                Cell::Count(timing.count).with_accuracy(of_count),
                Cell::Duration(timing.total_ns).with_accuracy(accuracy),
                Cell::Duration(self_ns).with_accuracy(of_self_time),
                Cell::Duration(timing.median_ns),
                Cell::Duration(timing.p99_ns),
                Cell::duration_if_any(gpu_ns),
            ]);
        }
        table
    }

    /// The GPU time that the table of ranges lacks, if there is such a table, from 1 % of all.
    fn outside_table(&self, rows: usize) -> Table {
        let title = "Launched outside any range by";
        let mut table = Table::of_figures(title, &["GPU time", "Share"], rows);
        // The table of operators has the work of the backward pass, which most of this then is.
        if self.regions.iter().any(|region| region.roles.contains(Roles::BACKWARD)) {
            table.importance = Importance::Minor;
        }
        let (has_code, all) = (self.regions.iter().any(Region::is_user_code), self.all_gpu_ns);
        for it in self.outside_ranges.iter().filter(|it| has_code && it.gpu_ns >= all / 100) {
            let thread = Cell::from(&it.thread);
            table.push([thread, Cell::Duration(it.gpu_ns), Cell::Share(it.gpu_ns, all)]);
        }
        table
    }
}
