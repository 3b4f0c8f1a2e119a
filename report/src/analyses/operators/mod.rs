//! The operators of a framework, with the modules and Python lines that called them.
//!
//! Work of the backward pass also counts towards the place of its forward operator.

mod places;
mod products;
mod report;
mod shapes;

pub(crate) use report::{NO_OPERATOR, OperatorsReport};

use super::{Analysis, JobInput, RecordingInput, add};
use crate::walk::{Beginning, ByName, Launch, Observer, Span};
use foldhash::HashMap;
use places::{Ledger, Place, Tables, Times, totals_of};
use products::Products;
use rocsys_trace_schema::{Nanos, ProcessId, Roles, Slice, SliceId};
use serde::{Deserialize, Serialize};
use shapes::Signature;
use std::{collections::VecDeque, io, mem};

/// A backward operator finds its forward one among this many latest.
const MAX_FORWARD: usize = 1 << 19;
const FOLLOWED: Roles = Roles::OPERATOR.union(Roles::MODULE);

/// An open operator or module.
#[derive(Clone, Copy, Default)]
struct Frame {
    place: Place,
    /// That of the forward operator, in the backward pass.
    forward: Option<Place>,
    /// The slice of the innermost operator, if this is no module.
    operator: Option<SliceId>,
    signature: Option<Signature>,
    is_in_product: bool,
    is_top_level: bool,
    has_launched: bool,
    has_operators: bool,
    /// The time in the operators and modules directly inside.
    in_children: Nanos,
}

#[derive(Default, Serialize, Deserialize)]
struct Sums {
    tables: Tables,
    products: Products,
}

impl Sums {
    fn merge(&mut self, other: Self) {
        self.tables.merge(other.tables);
        self.products.merge(other.products);
    }
}

/// What has ended the first step of a process so far.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum FirstStep {
    #[default]
    Running,
    ModelCalled,
    Ended,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Operators {
    // Of the recording that is being read.
    #[serde(skip)]
    threads: Vec<(ProcessId, Vec<Frame>)>,
    #[serde(skip)]
    signatures: ByName<Option<Signature>>,
    /// In the order of their slices.
    #[serde(skip)]
    forward: VecDeque<(SliceId, Place)>,
    /// For ranges of `emit_nvtx`, which have sequence numbers in place of links.
    #[serde(skip)]
    by_sequence: HashMap<u64, SliceId>,
    #[serde(skip)]
    ledger: Ledger,
    #[serde(skip)]
    products: Products,

    // Of its process that is being read.
    #[serde(skip)]
    process: ProcessId,
    #[serde(skip)]
    is_sampling: bool,
    #[serde(skip)]
    first_step: FirstStep,
    /// A sample of steps is meant to be typical, so the first counts only if there is no other.
    #[serde(skip)]
    start_up: Sums,
    #[serde(skip)]
    has_later_operators: bool,

    // Of all that have ended.
    sums: Sums,
    is_sampled: bool,
    lacks_first_step: bool,
}

impl Observer for Operators {
    type SpanState = ();

    #[inline(always)]
    fn begin(&mut self, span: &Beginning<'_>, _: Option<&()>) {
        if span.slice.roles.intersects(FOLLOWED) && !span.slice.on_lane {
            self.enter(span);
        }
    }

    #[inline(always)]
    fn end(&mut self, span: &Span<'_>, (): ()) -> io::Result<()> {
        if span.slice.roles.intersects(FOLLOWED | Roles::ENDS_STEP | Roles::STEP) {
            self.leave(span);
        }
        Ok(())
    }

    #[inline(always)]
    fn launch(&mut self, launch: &Launch<'_>) {
        if launch.context.line.is_some() || !self.threads[launch.call.thread.index()].1.is_empty() {
            self.charge_launch(launch);
        }
    }
}

impl Operators {
    #[inline(never)]
    fn enter(&mut self, &Beginning { slice, name, .. }: &Beginning<'_>) {
        self.go_to_process(slice);
        self.is_sampling |= slice.is(Roles::SAMPLED);
        let link = slice.link.as_ref().map(|link| link.slice);
        let sequence = slice.is(Roles::MARKER).then(|| slice.number("seq")).flatten();
        let link = link.or_else(|| self.by_sequence.get(&sequence?).copied());
        let linked = link
            .filter(|_| slice.is(Roles::BACKWARD))
            .and_then(|id| self.forward_place(id).copied());

        let frames = &mut self.threads[slice.thread.index()].1;
        let parent = frames.last().copied().unwrap_or_default();
        let mut frame = Frame {
            place: parent.place,
            forward: linked.or(parent.forward),
            is_in_product: parent.is_in_product || parent.signature.is_some(),
            ..Frame::default()
        };
        if slice.is(Roles::MODULE) {
            frame.place.module = self.ledger.path(parent.place.module, name, "");
            return frames.push(frame);
        }
        self.has_later_operators |= self.first_step != FirstStep::Running;
        frame.operator = Some(slice.id);
        frame.is_top_level = self.ledger.called(parent.place.operator).is_none();
        frame.place.operator = self.ledger.path(parent.place.operator, name, &slice.name);
        frame.signature = *self.signatures.get_or(name, |_| Signature::of(&slice.name));
        // The engine's slice around a backward operator does more work for the same node.
        if let Some(engine) =
            frames.last_mut().filter(|it| it.operator.is_some() && frame.is_top_level)
        {
            engine.forward = engine.forward.or(linked);
        }
        frames.push(frame);
        if frame.forward.is_none() && !slice.is(Roles::BACKWARD) {
            if self.forward.len() == MAX_FORWARD {
                self.forward.pop_front();
            }
            if self.by_sequence.len() == MAX_FORWARD {
                self.by_sequence.clear();
            }
            self.forward.push_back((slice.id, frame.place));
            self.by_sequence.extend(sequence.map(|number| (number, slice.id)));
        }
    }

    fn forward_place(&mut self, id: SliceId) -> Option<&mut Place> {
        let position = self.forward.binary_search_by_key(&id, |it| it.0).ok()?;
        Some(&mut self.forward[position].1)
    }

    #[inline(never)]
    fn charge_launch(&mut self, launch: &Launch<'_>) {
        self.go_to_process(launch.call);
        let (thread, line) = (launch.call.thread.index(), launch.context.line.map(|it| it.id));
        let frames = &mut self.threads[thread].1;
        let frame = frames.last().copied().unwrap_or_default();
        // Other launches are recorded in every step, and would outweigh those of the sample.
        if self.is_sampling && frame.place.operator.is_none() {
            return;
        }
        if let Some(innermost) = frames.iter_mut().rfind(|it| it.operator.is_some()) {
            innermost.has_launched = true;
        }
        let times = Times { cpu: 0, gpu: launch.work.length };
        self.ledger.charge(Place { line, ..frame.place }, frame.forward, times);
        // Only a launch tells the line of the operators around it.
        for depth in (0..self.threads[thread].1.len()).rev().filter(|_| line.is_some()) {
            let frame = &mut self.threads[thread].1[depth];
            let Some(id) = frame.operator.filter(|_| frame.place.line.is_none()) else { break };
            frame.place.line = line;
            if let Some(place) = self.forward_place(id) {
                place.line = line;
            }
        }
    }

    #[inline(never)]
    fn leave(&mut self, span: &Span<'_>) {
        let slice = span.slice;
        self.go_to_process(slice);
        let frames = &mut self.threads[slice.thread.index()].1;
        let frame =
            if slice.roles.intersects(FOLLOWED) && !slice.on_lane { frames.pop() } else { None };
        let is_operator = slice.is(Roles::OPERATOR);
        if let (Some(frame), Some(parent)) = (frame, frames.last_mut()) {
            add(&mut parent.in_children, span.duration());
            parent.has_operators |= is_operator || frame.has_operators;
        }
        let (is_root, frame) = (frames.is_empty(), frame.unwrap_or_default());
        let Tables { operators, modules, .. } = &mut self.ledger.tables;
        let is_module = slice.is(Roles::MODULE);
        if is_operator || is_module && (frame.has_operators || !self.is_sampling) {
            let totals = totals_of(if is_operator { operators } else { modules }, span.name);
            totals.count += 1;
            totals.launching_count += u64::from(frame.has_launched);
            totals.top_level_count += u64::from(frame.is_top_level && frame.forward.is_none());
            add(&mut totals.total_ns, if span.is_outermost { span.duration() } else { 0 });
        }
        if frame.operator.is_some() {
            let times = Times { cpu: span.duration().saturating_sub(frame.in_children), gpu: 0 };
            self.ledger.charge(frame.place, frame.forward, times);
        }
        if let Some(signature) = frame.signature.filter(|_| !frame.is_in_product) {
            self.products.add(span, signature);
        }
        let reached = match slice.roles.intersects(Roles::ENDS_STEP | Roles::STEP) {
            true => FirstStep::Ended,
            false if is_module && is_root => FirstStep::ModelCalled,
            false => return,
        };
        if self.is_sampling && reached > self.first_step {
            let so_far = self.take_sums();
            self.start_up.merge(so_far);
            (self.first_step, self.has_later_operators) = (reached, false);
        }
    }

    fn take_sums(&mut self) -> Sums {
        Sums { tables: self.ledger.take(), products: mem::take(&mut self.products) }
    }

    /// A replay gives the processes of a recording one after the other.
    fn go_to_process(&mut self, slice: &Slice) {
        let process = self.threads[slice.thread.index()].0;
        if mem::replace(&mut self.process, process) != process {
            self.end_process();
        }
    }

    fn end_process(&mut self) {
        let (later, start_up) = (self.take_sums(), mem::take(&mut self.start_up));
        self.sums.merge(later);
        match mem::take(&mut self.has_later_operators) {
            true => self.lacks_first_step = true,
            false => self.sums.merge(start_up),
        }
        self.is_sampled |= mem::take(&mut self.is_sampling);
        self.first_step = FirstStep::Running;
    }
}

impl Analysis for Operators {
    type Report = OperatorsReport;

    fn start(input: &RecordingInput<'_>) -> io::Result<Self> {
        let threads = input.run.threads.iter().map(|thread| (thread.process, Vec::new()));
        Ok(Self { threads: threads.collect(), ..Self::default() })
    }

    fn end_recording(&mut self, _: &RecordingInput<'_>) -> io::Result<()> {
        self.end_process();
        let Self { sums, is_sampled, lacks_first_step, .. } = mem::take(self);
        *self = Self { sums, is_sampled, lacks_first_step, ..Self::default() };
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.sums.merge(other.sums);
        self.is_sampled |= other.is_sampled;
        self.lacks_first_step |= other.lacks_first_step;
    }

    fn finish(self, input: &JobInput<'_>) -> io::Result<OperatorsReport> {
        Ok(OperatorsReport::new(self.sums, self.is_sampled, self.lacks_first_step, input))
    }
}
