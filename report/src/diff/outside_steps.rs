//! What a run did before and after its steady steps. It does not grow with their number, so it is
//! taken out before runs of different lengths are compared.

use super::{
    causes::{WAIT, wait_name},
    measurement::{ALL_KERNELS, GRAPH, Key, key},
};
use crate::{
    analyses::gpu_work::Graph,
    walk::{
        ByName, NameId, NameTable, Observer, Places, SampleNames, SharedNames, Span, WalkOptions,
        walk,
    },
};
use foldhash::{HashMap, HashSet};
use rocsys_trace_schema::{
    GpuWork, Nanos, Operation, ProcessId, Recording, RecordingError, Sample, SampleClock, Wait,
    WaitKind, graph_named,
};
use std::{collections::BTreeMap, io, ops::Range};

struct Outside {
    steps: Range<Nanos>,
    /// Time and count.
    totals: ByName<(Nanos, u64)>,
    places: Places,
    waits: BTreeMap<(WaitKind, Option<u32>), Nanos>,
    /// For each graph whose kernels are estimated: how many whole replays, and which sampled ones.
    replays: HashMap<u32, (u64, HashSet<(ProcessId, u64)>)>,
}

impl Outside {
    fn add(&mut self, name: NameId, time: Nanos, count: bool) {
        let total = self.totals.get_or(name, |_| (0, 0));
        *total = (total.0.saturating_add(time), total.1 + u64::from(count));
    }
}

impl Observer for Outside {
    type SpanState = ();

    fn end(&mut self, span: &Span<'_>, (): ()) -> io::Result<()> {
        let begin = span.slice.begin;
        let inside = span.end.min(self.steps.end).saturating_sub(begin.max(self.steps.start));
        let time = if span.is_outermost { span.duration() - inside } else { 0 };
        self.add(span.name, time, !self.steps.contains(&begin));
        Ok(())
    }

    fn gpu_work(&mut self, work: &GpuWork, name: NameId) {
        if self.steps.contains(&work.launch.map_or(work.begin, |launch| launch.begin)) {
            return;
        }
        match (self.replays.get_mut(&work.graph), &work.operation) {
            (None, _) => self.add(name, work.end - work.begin, true),
            (Some((whole, _)), Operation::Graph) => *whole += 1,
            (Some((_, sampled)), _) => _ = sampled.insert((work.process, work.correlation)),
        }
    }

    fn sample(&mut self, sample: &Sample<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        let is_outside = sample.clock == SampleClock::CpuTime && !self.steps.contains(&sample.time);
        if let Some(&function) = names.functions.last().filter(|_| is_outside) {
            self.add(function, sample.weight, true);
        }
        Ok(())
    }

    fn wait(&mut self, wait: &Wait<'_>, _: &SampleNames<'_>) -> io::Result<()> {
        let inside = wait.end.min(self.steps.end).saturating_sub(wait.begin.max(self.steps.start));
        let share = 1.0 - inside as f64 / (wait.end - wait.begin).max(1) as f64;
        let total = self.waits.entry((wait.kind, self.places.find(wait.frames))).or_default();
        *total = total.saturating_add((share * wait.duration as f64) as Nanos);
        Ok(())
    }
}

/// The time and the count of each name outside `steps`.
pub(super) fn totals(
    recording: &Recording,
    steps: Range<Nanos>,
    graphs: &[Graph],
) -> Result<Vec<(Key, Nanos, u64)>, RecordingError> {
    let (names, windows) =
        (SharedNames::new(NameTable::new()), [0..steps.start, steps.end..Nanos::MAX]);
    let options =
        WalkOptions { names: Some(&names), windows: Some(&windows), ..WalkOptions::default() };
    let (totals, places, waits) = Default::default();
    let graphs =
        HashMap::from_iter(graphs.iter().filter_map(|it| Some((graph_named(&it.name)?, it))));
    let replays = graphs.keys().map(|&number| (number, Default::default())).collect();
    let outside = Outside { steps, totals, places, waits, replays };
    let outside = walk(recording, options, outside, &mut |_| {})?;
    let replays = outside.replays.into_iter().flat_map(|(number, (whole, sampled))| {
        share_of_graph(graphs[&number], whole + sampled.len() as u64)
    });
    let waits = outside.waits.into_iter().map(|((kind, place), time)| {
        let function = place.map(|place| &*outside.places.get(place).function);
        ((WAIT.to_owned(), wait_name(kind, function)), time, 0)
    });
    let names = names.into_table();
    let totals = outside.totals.into_vec().into_iter().map(|(name, (time, count))| {
        ((names[name].kind.name.clone(), names[name].text.to_string()), time, count)
    });
    Ok(totals.chain(waits).chain(replays).collect())
}

/// What that many replays have of each total that the graph adds to.
fn share_of_graph(graph: &Graph, replays: u64) -> impl Iterator<Item = (Key, Nanos, u64)> {
    let share = replays as f64 / graph.replay_count() as f64;
    let part = move |whole: u64| (whole as f64 * share).round() as u64;
    let nodes = graph.nodes.iter();
    nodes.map(move |(kind, name, all)| (key((kind, name)), part(all.ns), part(all.count))).chain([
        (key((GRAPH, &graph.name)), part(graph.estimated_ns()), replays),
        (key(ALL_KERNELS), part(graph.unsampled_ns), 0),
    ])
}
