//! Limits how many snapshots are taken unasked, and how often.

use rocsys_trace_schema::{Nanos, Recorder};

pub(super) struct Caps {
    max_count: u32,
    interval: Nanos,
    taken: u32,
    /// When the latest was taken, and the length of what was slow in it.
    last: Option<(Nanos, Nanos)>,
    has_crashed: bool,
    over_count: u64,
    too_soon: u64,
    /// The duration of the slowest slice that got no snapshot.
    slowest_skipped: Nanos,
}

impl Caps {
    pub(super) fn new(max_count: u32, interval: Nanos) -> Self {
        let (taken, last, has_crashed, over_count, too_soon, slowest_skipped) = Default::default();
        Self {
            max_count,
            interval,
            taken,
            last,
            has_crashed,
            over_count,
            too_soon,
            slowest_skipped,
        }
    }

    pub(super) fn is_rested(&self, now: Nanos) -> bool {
        self.last.is_none_or(|(time, _)| now >= time.saturating_add(self.interval))
    }

    /// `ns` is the length of what was slow, or 0. A small delay must not cost the snapshot of a real
    /// stall just after it, so one that is twice as long need not wait.
    pub(super) fn admit(&mut self, now: Nanos, ns: Nanos) -> bool {
        let is_worse = self.last.is_some_and(|(_, last)| ns > 0 && ns / 2 >= last);
        let is_admitted = self.taken < self.max_count && (self.is_rested(now) || is_worse);
        if is_admitted {
            self.note_taken(now, ns);
        } else {
            self.skip(1);
            self.slowest_skipped = self.slowest_skipped.max(ns);
        }
        is_admitted
    }

    /// The first is never skipped.
    pub(super) fn admit_crash(&mut self, now: Nanos) -> bool {
        if std::mem::replace(&mut self.has_crashed, true) {
            return self.admit(now, 0);
        }
        self.note_taken(now, 0);
        true
    }

    pub(super) fn note_taken(&mut self, now: Nanos, ns: Nanos) {
        (self.taken, self.last) = (self.taken.saturating_add(1), Some((now, ns)));
    }

    /// Notes that the latest snapshot also holds a slow slice of this duration.
    pub(super) fn note_held(&mut self, ns: Nanos) {
        self.last.iter_mut().for_each(|last| last.1 = last.1.max(ns));
    }

    pub(super) fn skip(&mut self, count: u64) {
        *if self.taken < self.max_count { &mut self.too_soon } else { &mut self.over_count } +=
            count;
    }

    pub(super) fn report(&self, recorder: &mut Recorder) {
        let (interval, max_count) = (self.interval as f64 / 1e9, self.max_count);
        let causes = [
            (self.too_soon, format!("within {interval} s of another (--snapshot-interval)")),
            (self.over_count, format!("beyond the limit of {max_count} (--max-snapshots)")),
        ];
        let causes =
            causes.iter().filter(|it| it.0 > 0).map(|(count, why)| format!("{count} {why}"));
        let causes = Vec::from_iter(causes).join(", and ");
        let slowest = match self.slowest_skipped {
            0 => String::new(),
            ns => format!("; the longest delay among them took {:.1} ms", ns as f64 / 1e6),
        };
        match self.too_soon + self.over_count {
            0 => {}
            1 => recorder.warn(format!("1 snapshot was skipped: {causes}{slowest}")),
            all => recorder.warn(format!("{all} snapshots were skipped: {causes}{slowest}")),
        }
    }
}
