//! Ranges and marks in the named domains of NVTX. The domain becomes an argument.

use super::{
    Context,
    markers::StartedRanges,
    threads::{LiveThread, Open},
};
use foldhash::HashMap;
use rocsys_runtime::record::{Kind, Record};
use rocsys_trace_schema::{Arg, Ending, Label, Nanos, SliceKind, Value};

/// A pushed range that is open.
pub struct DomainRange {
    domain: u64,
    level: u64,
    pub slice: Open,
}

pub struct Domains {
    names: HashMap<u64, Label>,
    argument_name: Label,
}

impl Default for Domains {
    fn default() -> Self {
        Self { names: HashMap::default(), argument_name: Label::new("domain") }
    }
}

impl Domains {
    pub fn define(&mut self, record: &Record<'_>) -> Option<()> {
        let ([domain], name) = record.words()?;
        self.names.insert(domain, Label::new(String::from_utf8_lossy(name)));
        Some(())
    }

    pub fn knows(&self, domain: u64) -> bool {
        self.names.contains_key(&domain)
    }

    pub fn take(
        &self,
        record: &Record<'_>,
        thread: &mut LiveThread,
        started: &mut StartedRanges,
        time: Nanos,
        context: &mut Context,
    ) -> Option<()> {
        let ([domain, number], name) = record.words()?;
        if record.kind == Kind::DomainPop {
            pop(thread, domain, number, time, context);
            return Some(());
        }
        let argument = |it| Arg { name: &self.argument_name, value: Value::Text(it) };
        let argument = self.names.get(&domain).map(argument);
        let args = argument.as_slice();
        let mut begin = |kind| {
            let is_kept = thread.keeps(kind, time, context);
            is_kept.then(|| context.recorder.begin_with_args(thread.id, time, kind, name, 0, args))
        };
        match record.kind {
            Kind::DomainPush => {
                let slice = begin(SliceKind::PushedRange);
                thread.domain_ranges.push(DomainRange { domain, level: number, slice });
            }
            Kind::DomainStart => {
                let slice = begin(SliceKind::StartedRange);
                started.add(number, thread.id, slice, time, context);
            }
            _ if thread.keeps(SliceKind::Mark, time, context) => {
                let text = |it| Arg { name: self.argument_name.as_str(), value: Value::Text(it) };
                let argument = self.names.get(&domain).map(Label::as_str).map(text);
                context.recorder.instant(
                    thread.id,
                    time,
                    SliceKind::Mark,
                    name,
                    argument.as_slice(),
                );
            }
            _ => {}
        }
        Some(())
    }
}

fn pop(thread: &mut LiveThread, domain: u64, level: u64, time: Nanos, context: &mut Context) {
    let ranges = &mut thread.domain_ranges;
    let innermost = ranges.iter().rposition(|range| range.domain == domain);
    match innermost.filter(|&place| ranges[place].level == level) {
        Some(place) => {
            let slice = ranges.remove(place).slice;
            thread.end(slice, time, Ending::Normal, context);
        }
        None => thread.unmatched_end(context),
    }
}
