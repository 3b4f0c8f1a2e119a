//! Reads a few steps again, to find what their time went to.

use super::{tally::Step, without_number};
use crate::{
    analyses::{BACKWARD_PASS, add},
    walk::{
        Beginning, NameId, NameTable, Observer, PythonLine, PythonLines, SampleNames, SharedNames,
        Span, WalkOptions, walk,
    },
};
use foldhash::HashMap;
use rocsys_trace_schema::{
    GpuWork, Nanos, Operation, Recording, Roles, Run, Sample, SampleClock, Slice, ThreadId, Wait,
    WaitKind, graph_name,
};
use std::{cell::Cell, collections::BTreeMap, io};

/// Work that a step launched is looked for until this long after its end.
const GPU_LAG: Nanos = 250_000_000;
/// The parts and the launches that one step can have. The rest count as its own time.
const MAX_IN_STEP: usize = 1 << 16;
/// Stands for the time of a step that is in no range, operator or call.
pub(super) const OWN_TIME: &str = "(other host code)";

/// Something that takes time in a step.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Item {
    /// That of its event type, or `kernel`, `copy`, `graph` or `host`.
    pub kind: String,
    pub name: String,
    /// The range or module around it, inside the step.
    pub inside: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub ns: Nanos,
    pub count: u64,
    pub gpu_ns: Nanos,
    pub roles: Roles,
}

/// Sums over one or more steps.
#[derive(Default)]
pub(super) struct Breakdown {
    pub steps: u64,
    pub ns: Nanos,
    /// The length of the GPU work that they launched.
    pub gpu_ns: Nanos,
    /// The self time of everything in them, and their GPU work.
    pub items: BTreeMap<Item, Amount>,
    /// What is directly inside them on their thread. These add up to `ns`.
    pub parts: BTreeMap<String, Amount>,
    /// The user's lines at which their thread was sampled, by each clock; waits add to CPU time.
    /// With no clock, they are the lines that its slices tell.
    pub lines: BTreeMap<(Option<SampleClock>, String), Nanos>,
    pub waits: BTreeMap<WaitKind, Nanos>,
}

/// The thread whose steps are read.
pub(super) struct Subject<'a> {
    pub recording: &'a Recording,
    pub thread: ThreadId,
    /// That of the slices that are the steps, if there are such.
    pub name: Option<&'a str>,
}

impl Subject<'_> {
    /// A breakdown for each of `groups`.
    pub(super) fn read(&self, groups: &[Vec<Step>]) -> io::Result<Vec<Breakdown>> {
        let run = self.recording.run();
        let steps = groups.iter().enumerate();
        let steps =
            steps.flat_map(|(group, steps)| steps.iter().map(move |it| Window::new(group, it)));
        let mut windows = Vec::from_iter(steps);
        windows.sort_by_key(|window| window.begin);
        let lag = if run.totals.gpu_work() > 0 { GPU_LAG } else { 0 };
        let times = Vec::from_iter(windows.iter().map(|it| it.begin..it.end + lag));
        let names = SharedNames::new(NameTable::new());
        let options =
            WalkOptions { names: Some(&names), windows: Some(&times), ..WalkOptions::default() };
        let (lines, last_gap) = (PythonLines::new(&names, 0), Cell::default());
        let reader = Reader { run, subject: self, windows, lines, last_gap };
        let Reader { windows, .. } =
            walk(self.recording, options, reader, &mut |_| {}).map_err(io::Error::other)?;
        let names = names.into_table();
        let mut breakdowns = Vec::from_iter(groups.iter().map(|_| Breakdown::default()));
        for window in windows {
            let group = window.group;
            window.add_to(&mut breakdowns[group], &names);
        }
        Ok(breakdowns)
    }
}

/// A stretch of a step's thread. One without a name is the backward pass.
#[derive(Clone, Copy)]
struct Part {
    begin: Nanos,
    end: Nanos,
    name: Option<NameId>,
}

/// One step, while it is read.
#[derive(Default)]
struct Window {
    group: usize,
    begin: Nanos,
    end: Nanos,
    /// By name and by the range around it.
    items: HashMap<(NameId, Option<NameId>), Amount>,
    /// By number. Only some steps have a graph's kernels, so those count as the graph.
    graphs: BTreeMap<u32, Amount>,
    /// The sum of the self times on the step's thread.
    explained: Nanos,
    parts: Vec<Part>,
    /// The backward operators of other threads.
    backward: Vec<Part>,
    /// When each piece of GPU work was launched, and its length.
    launches: Vec<(Nanos, Nanos)>,
    gpu_ns: Nanos,
    /// The work that ran meanwhile, and whose launch is not known.
    unlaunched_ns: Nanos,
    lines: HashMap<(Option<SampleClock>, NameId), Nanos>,
    waits: BTreeMap<WaitKind, Nanos>,
}

impl Window {
    fn new(group: usize, step: &Step) -> Self {
        Self { group, begin: step.begin, end: step.end, ..Self::default() }
    }

    fn count(&mut self, name: NameId, inside: Option<NameId>, ns: Nanos) {
        let amount = self.items.entry((name, inside)).or_default();
        amount.count += 1;
        add(&mut amount.ns, ns);
    }

    /// Spans end from the inside out, so a new part takes the place of those that it holds.
    fn add_part(parts: &mut Vec<Part>, part: Part) {
        while parts.pop_if(|last| last.begin >= part.begin).is_some() {}
        if parts.len() < MAX_IN_STEP {
            parts.push(part);
        }
    }

    /// The parts in order. The backward pass of another thread counts where this one is in none.
    fn take_parts(&mut self) -> Vec<Part> {
        let own = std::mem::take(&mut self.parts);
        let is_free = |part: &&Part| {
            let next = own.get(own.partition_point(|it| it.end <= part.begin));
            next.is_none_or(|next| next.begin >= part.end)
        };
        let mut parts = Vec::from_iter(self.backward.iter().filter(is_free).chain(&own).copied());
        parts.sort_by_key(|part| part.begin);
        parts.dedup_by(|next, part| {
            let is_same = next.name.is_none() && part.name.is_none();
            part.end = if is_same { part.end.max(next.end) } else { part.end };
            is_same
        });
        parts
    }

    fn add_to(mut self, sums: &mut Breakdown, names: &NameTable) {
        let text = |name: NameId| names[name].text.to_string();
        let ns = self.end - self.begin;
        sums.steps += 1;
        add(&mut sums.ns, ns);
        add(&mut sums.gpu_ns, if self.gpu_ns > 0 { self.gpu_ns } else { self.unlaunched_ns });

        let (mut rest, parts) = ((ns, self.gpu_ns), self.take_parts());
        self.launches.sort_unstable();
        for Part { begin, end, name } in parts {
            let [from, to] = [begin, end].map(|at| self.launches.partition_point(|it| it.0 < at));
            let gpu_ns =
                self.launches[from..to].iter().map(|it| it.1).fold(0, Nanos::saturating_add);
            let sum = sums.parts.entry(name.map_or(BACKWARD_PASS.into(), text)).or_default();
            sum.count += 1;
            add(&mut sum.ns, end - begin);
            add(&mut sum.gpu_ns, gpu_ns);
            rest = (rest.0.saturating_sub(end - begin), rest.1.saturating_sub(gpu_ns));
        }
        let own = sums.parts.entry(OWN_TIME.into()).or_default();
        add(&mut own.ns, rest.0);
        add(&mut own.gpu_ns, rest.1);

        let own = Item { kind: "host".into(), name: OWN_TIME.into(), inside: None };
        add(&mut sums.items.entry(own).or_default().ns, ns.saturating_sub(self.explained));
        for ((name, inside), amount) in self.items {
            let kind = names[name].kind.name.clone();
            let item = Item { kind, name: text(name), inside: inside.map(text) };
            let sum = sums.items.entry(item).or_default();
            add(&mut sum.ns, amount.ns);
            sum.count += amount.count;
            sum.roles |= names[name].roles;
        }
        for (number, amount) in self.graphs {
            let item = Item { kind: "graph".into(), name: graph_name(number), inside: None };
            let sum = sums.items.entry(item).or_default();
            add(&mut sum.ns, amount.ns);
            sum.count += amount.count;
        }
        self.waits.into_iter().for_each(|(kind, ns)| add(sums.waits.entry(kind).or_default(), ns));
        for ((clock, line), ns) in self.lines {
            add(sums.lines.entry((clock, names[line].text.to_string())).or_default(), ns);
        }
    }
}

struct Reader<'a> {
    run: &'a Run,
    subject: &'a Subject<'a>,
    /// In order.
    windows: Vec<Window>,
    lines: PythonLines<'a>,
    /// The beginning and the end of the time between windows that was asked about last. Nearly all
    /// events are in the same as the one before.
    last_gap: Cell<(Nanos, Nanos)>,
}

impl Reader<'_> {
    #[inline(always)]
    fn window_at(&self, time: Nanos) -> Option<usize> {
        let (begin, end) = self.last_gap.get();
        if (begin..end).contains(&time) { None } else { self.search(time) }
    }

    #[inline(never)]
    fn search(&self, time: Nanos) -> Option<usize> {
        let next = self.windows.partition_point(|it| it.begin <= time);
        let before = self.windows[..next].last().map_or(0, |it| it.begin.max(it.end));
        if time < before {
            return Some(next - 1);
        }
        self.last_gap.set((before, self.windows.get(next).map_or(Nanos::MAX, |it| it.begin)));
        None
    }

    fn is_of_process(&self, thread: ThreadId) -> bool {
        self.run.thread(thread).process == self.run.thread(self.subject.thread).process
    }
}

#[derive(Clone, Copy, Default)]
struct Surroundings {
    /// The innermost range or module around the span, and that around its children.
    inside: Option<NameId>,
    children_inside: Option<NameId>,
    line: Option<PythonLine>,
}

impl Observer for Reader<'_> {
    type SpanState = Surroundings;

    /// Slices that only some steps have would look like something that those had more of.
    #[inline(always)]
    fn skips(&self, slice: &Slice) -> bool {
        let Some(window) = self.window_at(slice.begin) else { return true };
        let is_step = || {
            slice.begin == self.windows[window].begin
                && [&*slice.name, without_number(&slice.name)]
                    .map(Some)
                    .contains(&self.subject.name)
        };
        slice.roles.is_added_by_tracer()
            || slice.is(Roles::SAMPLED)
            || slice.roles.is_threading() && !slice.is(Roles::PARALLEL_REGION)
            || slice.on_lane
            || !self.is_of_process(slice.thread)
            || is_step()
    }

    fn begin(&mut self, span: &Beginning<'_>, parent: Option<&Surroundings>) -> Surroundings {
        let inside = parent.and_then(|it| it.children_inside);
        let is_place = span.slice.roles.intersects(Roles::USER_CODE | Roles::MODULE);
        let line = self.lines.inside(span.slice, parent.and_then(|it| it.line));
        Surroundings {
            inside,
            children_inside: if is_place { Some(span.name) } else { inside },
            line,
        }
    }

    fn end(&mut self, span: &Span<'_>, state: Surroundings) -> io::Result<()> {
        let slice = span.slice;
        let Some(window) = self.window_at(slice.begin) else { return Ok(()) };
        let (window, is_own) = (&mut self.windows[window], slice.thread == self.subject.thread);
        if span.end > window.end {
            return Ok(());
        }
        let name = (!slice.is(Roles::BACKWARD)).then_some(span.name);
        let part = Part { begin: slice.begin, end: span.end, name };
        if is_own {
            add(&mut window.explained, span.self_ns);
            if let Some(line) = state.line {
                add(window.lines.entry((None, line.id)).or_default(), span.self_ns);
            }
            if !slice.is(Roles::PYTHON_CALL) || slice.is(Roles::MODULE) {
                Window::add_part(&mut window.parts, part);
            }
        } else if name.is_none() {
            Window::add_part(&mut window.backward, part);
        }
        // Other threads that only wait take as long as the step does, whatever made it slow.
        if is_own || !slice.roles.intersects(Roles::PYTHON_CALL | Roles::USER_CODE) {
            window.count(span.name, state.inside, span.self_ns);
        }
        Ok(())
    }

    fn gpu_work(&mut self, work: &GpuWork, name: NameId) {
        let (launched, ns) = (work.launch.map_or(work.begin, |it| it.begin), work.end - work.begin);
        let is_of_process = work.process == self.run.thread(self.subject.thread).process;
        let Some(window) = self.window_at(launched).filter(|_| is_of_process) else { return };
        let window = &mut self.windows[window];
        if work.graph == 0 {
            window.count(name, None, ns);
        } else {
            let replays = window.graphs.entry(work.graph).or_default();
            let is_first = work.launch.is_some_and(|launch| launch.ordinal == 0);
            replays.count += u64::from(is_first || matches!(work.operation, Operation::Graph));
            add(&mut replays.ns, ns);
        }
        add(if work.launch.is_some() { &mut window.gpu_ns } else { &mut window.unlaunched_ns }, ns);
        if work.launch.is_some() && window.launches.len() < MAX_IN_STEP {
            window.launches.push((launched, ns));
        }
    }

    fn sample(&mut self, sample: &Sample<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        let Some(line) = names.line.filter(|_| sample.thread == self.subject.thread) else {
            return Ok(());
        };
        let (begin, end) = (sample.time.saturating_sub(sample.weight), sample.time);
        for window in self.windows.iter_mut().filter(|it| it.begin < end && begin < it.end) {
            let ns = end.min(window.end) - begin.max(window.begin);
            add(window.lines.entry((Some(sample.clock), line)).or_default(), ns);
        }
        Ok(())
    }

    fn wait(&mut self, wait: &Wait<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        let is_own = wait.thread == self.subject.thread;
        let (begin, end) = (wait.begin, wait.end);
        for window in
            self.windows.iter_mut().filter(|it| is_own && it.begin < end && begin < it.end)
        {
            let shared = u128::from(end.min(window.end) - begin.max(window.begin));
            let ns =
                (shared * u128::from(wait.duration) / u128::from((end - begin).max(1))) as Nanos;
            add(window.waits.entry(wait.kind).or_default(), ns);
            if let Some(line) = names.line {
                add(window.lines.entry((Some(SampleClock::CpuTime), line)).or_default(), ns);
            }
        }
        Ok(())
    }
}
