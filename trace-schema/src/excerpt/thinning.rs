//! Chooses the slices to leave out of a trace that would have too many events: the shortest,
//! except for those whose names are rare.

use super::{Excerpt, rarity::NameCounts};
use crate::{Ending, GpuWork, Name, Nanos, Reading, Sample, Sink, Slice, Wait};
use std::io;

/// Lengths are sorted into classes by this many of their leading bits, which is to within 1 %.
const PRECISION: u32 = 8;
const CLASS_COUNT: usize = (66 - PRECISION as usize) << (PRECISION - 1);

#[inline]
fn class_of(len: Nanos) -> usize {
    let dropped_bits = (Nanos::BITS - len.leading_zeros()).saturating_sub(PRECISION);
    ((dropped_bits as usize) << (PRECISION - 1)) + (len >> dropped_bits) as usize
}

fn longest_in(class: usize) -> Nanos {
    let dropped_bits = (class >> (PRECISION - 1)).saturating_sub(1);
    let leading = (class - (dropped_bits << (PRECISION - 1))) as Nanos;
    leading << dropped_bits | ((1 << dropped_bits) - 1)
}

/// How many slices of each length and name some excerpts have. GPU work counts as slices.
pub struct Census {
    classes: Vec<u64>,
    names: NameCounts,
    /// Samples and readings.
    points: u64,
}

impl Default for Census {
    fn default() -> Self {
        Self { classes: vec![0; CLASS_COUNT], names: NameCounts::new(), points: 0 }
    }
}

impl Census {
    pub(super) fn of<'a>(&'a mut self, excerpt: &'a Excerpt<'_>) -> impl Sink + 'a {
        self.names.start_replay();
        Counting { census: self, excerpt, depths: vec![0; excerpt.recording.run().threads.len()] }
    }

    #[inline]
    fn add(&mut self, name: &Name, len: Nanos, depth: u64) {
        let class = class_of(len);
        self.classes[class] += 1;
        self.names.add(name, class, depth);
    }

    /// The class of which only some are among the `count` longest slices, and how many of it are.
    fn border(&self, count: u64) -> (usize, u64) {
        let (mut border, mut room) = (CLASS_COUNT - 1, count);
        while border > 0 && self.classes[border] <= room {
            room -= self.classes[border];
            border -= 1;
        }
        (border, room)
    }

    /// As [`Totals::trace_events`](crate::Totals::trace_events) counts them.
    pub fn events(&self) -> u64 {
        2 * self.classes.iter().sum::<u64>() + self.points
    }

    /// How to get down to `max_events`; `None` if there are no more than that.
    pub fn thinning(mut self, max_events: u64) -> Option<Thinning> {
        if self.events() <= max_events {
            return None;
        }
        let slice_count: u64 = self.classes.iter().sum();
        let room_for_points = (max_events / 2).max(max_events.saturating_sub(2 * slice_count));
        let points_kept = self.points.min(room_for_points);
        let room = ((max_events - points_kept) / 2).min(slice_count);
        // Rare names get at most half of the room, so the longest slices are sure of the other half.
        let (safe_class, _) = self.border(room - room / 2);
        let for_longest = room - self.names.spare(room / 2, safe_class);
        let (border, room) = self.border(for_longest);
        let slices_kept = for_longest + self.names.spared_up_to(border);
        Some(Thinning {
            border,
            on_border: Share::new(room, self.classes[border]),
            points: Share::new(points_kept, self.points),
            names: self.names,
            slice_count,
            slices_kept,
        })
    }
}

struct Counting<'a, 'recording> {
    census: &'a mut Census,
    excerpt: &'a Excerpt<'recording>,
    /// How many slices that nest are open on each thread.
    depths: Vec<u64>,
}

impl Sink for Counting<'_, '_> {
    #[inline]
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        self.depths[slice.thread.index()] += u64::from(!slice.on_lane);
        Ok(())
    }

    #[inline]
    fn end(&mut self, slice: &Slice, end: Nanos, _: Ending) -> io::Result<()> {
        let depth = &mut self.depths[slice.thread.index()];
        *depth -= u64::from(!slice.on_lane);
        if let Some(len) = self.excerpt.shown_len(slice, end) {
            self.census.add(&slice.name, len, if slice.on_lane { 0 } else { *depth });
        }
        Ok(())
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        if self.excerpt.has_work(work) {
            self.census.add(&work.name, work.end - work.begin, 0);
        }
        Ok(())
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        let process = self.excerpt.process_of(sample.thread);
        self.census.points += u64::from(self.excerpt.has_point(process, sample.time));
        Ok(())
    }

    fn wait(&mut self, wait: &Wait<'_>) -> io::Result<()> {
        let process = self.excerpt.process_of(wait.thread);
        self.census.points += u64::from(self.excerpt.overlaps(process, wait.begin..wait.end));
        Ok(())
    }

    fn reading(&mut self, reading: &Reading) -> io::Result<()> {
        let process = self.excerpt.recording.run().counter(reading.counter).process;
        self.census.points += u64::from(self.excerpt.has_point(process, reading.time));
        Ok(())
    }
}

/// Takes at most `wanted` of `total` things, spread over all of them.
struct Share {
    wanted: u64,
    total: u64,
    seen: u64,
    taken: u64,
}

impl Share {
    fn new(wanted: u64, total: u64) -> Self {
        Self { wanted, total, seen: 0, taken: 0 }
    }

    /// Whether the next is due, with `reserve` more left to take. The steps are uneven, or they
    /// could fall on the same counter of every poll.
    #[inline]
    fn is_due(&self, reserve: u64) -> bool {
        let jitter = u128::from(self.taken.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let total = u128::from(self.total);
        let due_at = u128::from(self.taken) * total + ((jitter * total) >> 64);
        self.taken + reserve < self.wanted
            && u128::from(self.seen + 1) * u128::from(self.wanted) > due_at
    }

    #[inline]
    fn note(&mut self, is_taken: bool) -> bool {
        self.seen += 1;
        self.taken += u64::from(is_taken);
        is_taken
    }
}

/// Keeps the rare and the longest slices, for one replay of each excerpt in a [`Census`].
pub struct Thinning {
    /// The class of lengths of which only some slices fit.
    border: usize,
    on_border: Share,
    names: NameCounts,
    points: Share,
    slice_count: u64,
    slices_kept: u64,
}

impl Thinning {
    /// About how many slices are left out, and of how many.
    pub fn slices_left_out(&self) -> (u64, u64) {
        (self.slice_count - self.slices_kept, self.slice_count)
    }

    /// Every slice that is longer than this is kept.
    pub fn longest_left_out(&self) -> Nanos {
        longest_in(self.border)
    }

    /// How many samples and readings are left out, and of how many.
    pub fn points_left_out(&self) -> (u64, u64) {
        (self.points.total - self.points.wanted, self.points.total)
    }

    pub(super) fn start_replay(&mut self) {
        self.names.start_replay();
    }

    /// A slice that `is_begun` stays in any case. Each of the `open` ones may yet have to.
    #[inline]
    pub(super) fn keeps(&mut self, name: &Name, len: Nanos, is_begun: bool, open: u64) -> bool {
        match class_of(len) {
            class if class > self.border => true,
            class if class < self.border => is_begun || self.names.is_spared(name),
            _ if self.names.is_spared(name) => true,
            _ => self.on_border.note(is_begun || self.on_border.is_due(open)),
        }
    }

    pub(super) fn keeps_point(&mut self) -> bool {
        self.points.note(self.points.is_due(0))
    }
}
