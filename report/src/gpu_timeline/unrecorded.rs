//! When a GPU may have run work that was not recorded. Such time is neither busy nor idle.

use rocsys_trace_schema::Nanos;
use std::ops::Range;

/// The unrecorded time of the processes and threads that use a GPU, in order and without overlap.
pub(super) struct Pauses(Vec<Range<Nanos>>);

impl Pauses {
    pub(super) fn new(unrecorded: &[Range<Nanos>]) -> Self {
        let mut spans = Vec::from_iter(unrecorded.iter().filter(|it| !it.is_empty()).cloned());
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(spans)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    fn during(&self, time: Range<Nanos>) -> impl Iterator<Item = &Range<Nanos>> {
        let first = self.0.partition_point(|span| span.end <= time.start);
        self.0[first..].iter().take_while(move |span| span.start < time.end)
    }

    #[inline]
    pub(super) fn overlap(&self, time: Range<Nanos>) -> bool {
        self.during(time).next().is_some()
    }

    /// The parts of `time` that were recorded.
    #[inline]
    pub(super) fn recorded_in(&self, time: Range<Nanos>) -> impl Iterator<Item = Range<Nanos>> {
        let mut from = time.start;
        let pauses = self.during(time.clone()).cloned().chain(Some(time.end..time.end));
        let before = pauses.map(move |pause| std::mem::replace(&mut from, pause.end)..pause.start);
        before.filter(|part| !part.is_empty())
    }
}
