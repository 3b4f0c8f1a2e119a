//! What the walk keeps of each thread: its open spans, and where in the program they put it.

use super::{Context, NameId, Position, PythonLines};
use rocsys_trace_schema::{Nanos, Roles, Slice, SliceId, ThreadId};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

/// An open span that nests.
pub(super) struct Open<S> {
    pub name: NameId,
    pub is_outermost: bool,
    pub in_children: Nanos,
    pub launched_before: Nanos,
    pub state: S,
}

pub(super) struct ThreadState<S> {
    pub open: Vec<Open<S>>,
    /// The length of all GPU work that it has launched. This and the rest need a schedule.
    pub launched: Nanos,
    /// For each open span, the context inside it and the slice of that context's region.
    pub contexts: Vec<(Context, SliceId)>,
    pub call_begin: Nanos,
    /// Its open ranges and functions on lanes.
    pub lane_regions: BTreeMap<SliceId, NameId>,
    pub lane_ends: BinaryHeap<Reverse<(Nanos, SliceId)>>,
}

/// Whether idle time and launched work are attributed to spans with these roles.
#[inline(always)]
pub(super) fn is_region(roles: Roles) -> bool {
    roles.contains(Roles::USER_CODE) && !roles.contains(Roles::LOOP)
}

impl<S> ThreadState<S> {
    pub(super) fn new() -> Self {
        let (open, launched, contexts, call_begin, lane_regions, lane_ends) = Default::default();
        Self { open, launched, contexts, call_begin, lane_regions, lane_ends }
    }

    #[inline(always)]
    fn nested_context(&self) -> (Context, SliceId) {
        self.contexts.last().copied().unwrap_or((Context::default(), SliceId(0)))
    }

    /// Of a nested region and one on a lane, the one that began later is the innermost.
    #[inline(always)]
    pub(super) fn context(&self) -> Context {
        let (mut context, nested) = self.nested_context();
        if !self.lane_regions.is_empty() {
            context.region = self.last_lane_region_from(nested).or(context.region);
        }
        context
    }

    #[cold]
    fn last_lane_region_from(&self, first: SliceId) -> Option<NameId> {
        self.lane_regions.range(first..).next_back().map(|(_, &name)| name)
    }

    #[inline(always)]
    pub(super) fn position(&self, thread: ThreadId) -> Position {
        Position { thread, context: self.context(), call_begin: self.call_begin }
    }

    #[inline(always)]
    pub(super) fn push_context(
        &mut self,
        slice: &Slice,
        name: NameId,
        lines: &mut Option<PythonLines<'_>>,
    ) {
        let (mut context, mut region_slice) = self.nested_context();
        if let Some(lines) = lines.as_mut().filter(|_| !slice.args.is_empty()) {
            context.line = lines.inside(slice, context.line);
        }
        context.is_backward |= slice.is(Roles::BACKWARD);
        if is_region(slice.roles) {
            (context, region_slice) =
                (Context { region: Some(name), call: None, ..context }, slice.id);
        } else if slice.is(Roles::API_CALL) && context.call.is_none() {
            (context.call, self.call_begin) = (Some(name), slice.begin);
        }
        self.contexts.push((context, region_slice));
    }
}
