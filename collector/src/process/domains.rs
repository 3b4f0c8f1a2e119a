//! Ranges and marks in the named domains of NVTX. The domain becomes an argument.

use super::{
    Context,
    threads::{LiveThread, Open},
};
use foldhash::HashMap;
use rocsys_runtime::record::{Kind, Record};
use rocsys_trace_schema::{Details, Ending, EventTypeId, Incident, Nanos, Value};

/// A pushed range that is open.
pub(crate) struct DomainRange {
    domain: u64,
    level: u64,
    pub slice: Open,
}

#[derive(Default)]
pub(super) struct Domains {
    names: HashMap<u64, String>,
}

impl Domains {
    pub(super) fn define(&mut self, record: &Record<'_>) -> Option<()> {
        let ([domain], name) = record.words()?;
        self.names.insert(domain, String::from_utf8_lossy(name).into_owned());
        Some(())
    }

    /// A push needs the name of its domain, which another thread may have yet to deliver.
    #[inline(always)]
    pub(super) fn can_take(&self, record: &Record<'_>) -> bool {
        record.kind == Kind::DomainPop
            || record.words().is_some_and(|([domain], _)| self.names.contains_key(&domain))
    }

    #[inline(always)]
    pub(super) fn push_or_pop(
        &self,
        record: &Record<'_>,
        thread: &mut LiveThread,
        time: Nanos,
        context: &mut Context,
    ) {
        match record.words() {
            None => context.recorder.count(Incident::RingsDamaged, 1),
            Some(([domain, level], _)) if record.kind == Kind::DomainPop => {
                pop(thread, domain, level, time, context)
            }
            Some(([domain, level], name)) => {
                let slice =
                    self.begin(domain, EventTypeId::PUSHED_RANGE, name, thread, time, context);
                thread.domain_ranges.push(DomainRange { domain, level, slice });
            }
        }
    }

    #[inline(always)]
    pub(super) fn begin(
        &self,
        domain: u64,
        kind: EventTypeId,
        name: &[u8],
        thread: &mut LiveThread,
        time: Nanos,
        context: &mut Context,
    ) -> Open {
        let details = Details { name, args: &self.argument(domain), ..Details::default() };
        let is_kept = thread.keeps(kind, time, context);
        is_kept.then(|| context.recorder.begin_with(thread.id, time, kind, details))
    }

    #[inline(always)]
    fn argument(&self, domain: u64) -> [Option<Value<&str>>; 1] {
        [self.names.get(&domain).map(|name| Value::Text(name.as_str()))]
    }

    pub(super) fn mark(
        &self,
        record: &Record<'_>,
        thread: &mut LiveThread,
        time: Nanos,
        context: &mut Context,
    ) -> Option<()> {
        let ([domain, _], text) = record.words()?;
        let details = Details { name: text, args: &self.argument(domain), ..Details::default() };
        if thread.keeps(EventTypeId::MARK, time, context) {
            context.recorder.instant_with(thread.id, time, EventTypeId::MARK, details);
        }
        Some(())
    }
}

#[inline(always)]
fn pop(thread: &mut LiveThread, domain: u64, level: u64, time: Nanos, context: &mut Context) {
    let ranges = &mut thread.domain_ranges;
    let range = ranges.pop_if(|top| top.domain == domain && top.level == level).or_else(|| {
        let innermost = ranges.iter().rposition(|range| range.domain == domain)?;
        (ranges[innermost].level == level).then(|| ranges.remove(innermost))
    });
    match range {
        Some(range) => thread.end(range.slice, time, Ending::Normal, context),
        None => thread.unmatched_end(context),
    }
}
