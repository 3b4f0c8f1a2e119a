//! What a walk tells those who observe it.

use super::{NameId, PythonLine};
use crate::gpu_timeline::LaunchedWork;
use rocsys_trace_schema::{Ending, GpuWork, Nanos, Reading, Sample, Slice, ThreadId, Wait};
use serde::{Deserialize, Serialize};
use std::io;

/// Receives the spans of one recording. Implement only the methods that you need, and mark those
/// that are called for every span `#[inline(always)]`.
pub(crate) trait Observer {
    /// What the walk keeps for the observer with each open span, so that it needs no stack.
    type SpanState: Default;

    /// Whether the time in a parallel region stays in the self time of the span around it, as that
    /// of an operator's threads should. Like [`skips`](Self::skips), it is not asked of each analysis.
    const SEES_THROUGH_THREADING: bool = false;

    /// Whether the walk passes over a slice. Its time then stays in its parent's self time.
    /// This is asked of the observer that the walk is given, and not of each analysis.
    #[inline(always)]
    fn skips(&self, slice: &Slice) -> bool {
        slice.roles.is_added_by_tracer()
    }

    /// `parent` is the state of the span that this one is directly inside.
    #[inline(always)]
    fn begin(
        &mut self,
        _span: &Beginning<'_>,
        _parent: Option<&Self::SpanState>,
    ) -> Self::SpanState {
        Self::SpanState::default()
    }

    #[inline(always)]
    fn end(&mut self, _span: &Span<'_>, _state: Self::SpanState) -> io::Result<()> {
        Ok(())
    }

    /// The call that has just begun launches a piece of GPU work.
    #[inline(always)]
    fn launch(&mut self, _launch: &Launch<'_>) {}

    /// A thread stayed where it is up to `until`. Only a recording with GPU work has these calls.
    #[inline(always)]
    fn advance(&mut self, _position: &Position, _until: Nanos) -> io::Result<()> {
        Ok(())
    }

    /// GPU work at its own times. It comes late and in no order.
    #[inline(always)]
    fn gpu_work(&mut self, _work: &GpuWork, _name: NameId) {}

    fn reading(&mut self, _reading: &Reading) {}

    fn sample(&mut self, _sample: &Sample<'_>, _names: &SampleNames<'_>) -> io::Result<()> {
        Ok(())
    }

    /// Blocked or preempted time. `names` has only the line.
    fn wait(&mut self, _wait: &Wait<'_>, _names: &SampleNames<'_>) -> io::Result<()> {
        Ok(())
    }
}

/// A span that has just begun.
pub(crate) struct Beginning<'a> {
    pub slice: &'a Slice,
    pub name: NameId,
    /// How many spans it is inside.
    pub depth: usize,
}

/// A slice that has ended, with what the walk found out about it.
pub(crate) struct Span<'a> {
    pub slice: &'a Slice,
    pub name: NameId,
    /// The span that it is directly inside. A slice on a lane has none.
    pub parent: Option<NameId>,
    /// Whether no span around it has its name. Only such spans add to a total.
    pub is_outermost: bool,
    pub end: Nanos,
    pub ending: Ending,
    /// Its duration without those of the spans directly inside.
    pub self_ns: Nanos,
    /// The length of the GPU work that its thread launched inside it, whenever that ran.
    pub gpu_ns: Nanos,
}

impl Span<'_> {
    #[inline(always)]
    pub(crate) fn duration(&self) -> Nanos {
        self.end - self.slice.begin
    }
}

/// What a thread is inside: its innermost range or function, and a call made from there.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Context {
    pub region: Option<NameId>,
    pub call: Option<NameId>,
    /// Where in the user's Python code it is, if a span around it tells.
    pub line: Option<PythonLine>,
    /// Whether it runs an operator of a backward pass.
    pub is_backward: bool,
}

/// Where a thread is between two of its events.
pub(crate) struct Position {
    pub thread: ThreadId,
    pub context: Context,
    /// When the call of the context began, if it has one.
    pub call_begin: Nanos,
}

pub(crate) struct Launch<'a> {
    pub call: &'a Slice,
    /// Its call is the launch itself, even if that is inside another call.
    pub context: Context,
    pub work: LaunchedWork,
}

/// The names in a sampled stack. A walk without a table of names leaves them out.
#[derive(Default)]
pub(crate) struct SampleNames<'a> {
    /// Outermost first.
    pub functions: &'a [NameId],
    /// The innermost line of the user's own code.
    pub line: Option<NameId>,
    /// The increases of CPU counters that the sample read. Every walk has these.
    pub counts: &'a [Reading],
}
