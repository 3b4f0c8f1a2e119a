//! Ranges and marks in the named domains of NVTX. The domain becomes an argument.

use super::{
    Output,
    live_thread::{LiveThread, OpenSlice},
};
use foldhash::HashMap;
use rocsys_runtime::record::{DomainPop, DomainPush};
use rocsys_trace_schema::{Details, EventTypeId, Nanos, Value};

/// A pushed range that is open.
pub(crate) struct DomainRange {
    domain: u64,
    level: u64,
    pub slice: OpenSlice,
}

#[derive(Default)]
pub(super) struct Domains {
    names: HashMap<u64, String>,
}

impl Domains {
    pub(super) fn define(&mut self, domain: u64, name: String) {
        self.names.insert(domain, name);
    }

    /// If not, its definition may still be waiting in the ring of another thread.
    #[inline(always)]
    pub(super) fn knows(&self, domain: u64) -> bool {
        self.names.contains_key(&domain)
    }

    #[inline(always)]
    pub(super) fn push(
        &self,
        DomainPush { domain, level }: DomainPush,
        name: &[u8],
        thread: &mut LiveThread,
        time: Nanos,
        output: &mut Output,
    ) {
        thread.calls.has_polled = false;
        let slice = self.begin(domain, EventTypeId::PUSHED_RANGE, name, thread, time, output);
        thread.domain_ranges.push(DomainRange { domain, level, slice });
    }

    #[inline(always)]
    pub(super) fn begin(
        &self,
        domain: u64,
        kind: EventTypeId,
        name: &[u8],
        thread: &mut LiveThread,
        time: Nanos,
        output: &mut Output,
    ) -> OpenSlice {
        let details = Details { name, args: &self.argument(domain), ..Details::default() };
        let is_kept = thread.keeps(kind, time, output);
        is_kept.then(|| output.recorder.begin_with(thread.id, time, kind, details))
    }

    #[inline(always)]
    fn argument(&self, domain: u64) -> [Option<Value<&str>>; 1] {
        [self.names.get(&domain).map(|name| Value::Text(name.as_str()))]
    }

    pub(super) fn mark(
        &self,
        domain: u64,
        text: &[u8],
        thread: &mut LiveThread,
        time: Nanos,
        output: &mut Output,
    ) {
        let details = Details { name: text, args: &self.argument(domain), ..Details::default() };
        if thread.keeps(EventTypeId::MARK, time, output) {
            output.recorder.instant_with(thread.id, time, EventTypeId::MARK, details);
        }
    }
}

impl LiveThread {
    #[inline(always)]
    pub(super) fn pop_in_domain(&mut self, pop: DomainPop, time: Nanos, output: &mut Output) {
        let (DomainPop { domain, level }, ranges) = (pop, &mut self.domain_ranges);
        let range = ranges.pop_if(|top| top.domain == domain && top.level == level).or_else(|| {
            let innermost = ranges.iter().rposition(|range| range.domain == domain)?;
            (ranges[innermost].level == level).then(|| ranges.remove(innermost))
        });
        match range {
            Some(range) => self.end_range(range.slice, time, output),
            None => self.unmatched_end(output),
        }
    }
}
