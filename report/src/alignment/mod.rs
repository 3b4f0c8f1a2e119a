//! Puts the recordings of a job on one clock.
//!
//! Wall clocks give a first estimate. Collectives then bound its error: no rank leaves a barrier
//! before every other has entered it, which confines the offset of two clocks from both sides.

mod collectives;
mod links;

pub(crate) use collectives::PartSorter;

use crate::{parallel, text};
use collectives::{Finder, Parts};
use links::{Link, find_links, place, repair};
use rocsys_trace_schema::{
    Nanos, Origin, Recording, RecordingError, Run,
    sorter::{Sorter, Store},
};
use std::{collections::BTreeMap, io};

/// How closely a run's two clocks are taken to have been read together.
const READING_ERROR: Nanos = 1_000_000;

/// How to put recordings on one clock, and how exact that is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alignment {
    /// What to add to the times of each recording.
    pub shifts: Vec<i64>,
    /// The most that each can then be off from the first; `None` if only wall clocks link them.
    pub errors: Vec<Option<Nanos>>,
    clock_count: usize,
    collectives: u64,
    /// The most by which two clocks were seen to move apart.
    drift: Nanos,
    ranks: Vec<u32>,
}

/// Recordings from one boot and one time namespace.
struct Clock<'a> {
    run: &'a Run,
    /// From its times to those of the first clock, going by wall clocks.
    estimate: i64,
}

fn wall_offset(origin: &Origin) -> i64 {
    origin.start_realtime.wrapping_sub(origin.start) as i64
}

fn share_a_boot(one: &Origin, other: &Origin) -> bool {
    !one.host.boot_id.is_empty()
        && (&one.host.boot_id, &one.host.name) == (&other.host.boot_id, &other.host.name)
}

impl Alignment {
    /// `progress` is told of bytes read; each recording is read at most once.
    pub fn of(
        recordings: &[Recording],
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, RecordingError> {
        let (clocks, clock_of) = find_clocks(recordings);
        let store = Store::default();
        let mut sorter = Sorter::new(&store);
        for (recording, &clock) in recordings.iter().zip(&clock_of) {
            if clocks.len() > 1 && recording.run().totals.calls > 0 {
                let parts = PartSorter { clock, parts: &mut sorter };
                let mut finder = Finder::new(recording.run(), parts, &store);
                recording.replay_with_progress(&mut finder, progress)?;
                finder.finish().map_err(RecordingError::Output)?;
            }
        }
        let solved = sorter.finish_merged();
        let solved = solved.and_then(|parts| Self::solve(recordings, &clocks, &clock_of, &parts));
        solved.map_err(RecordingError::Output)
    }

    /// Reads no recording: `add` gives the collectives of the one at a position.
    pub(crate) fn of_noted(
        recordings: &[Recording],
        add: impl Fn(usize, &mut PartSorter<'_>) -> io::Result<()> + Sync,
    ) -> io::Result<Self> {
        let (clocks, clock_of) = find_clocks(recordings);
        let needed = Vec::from_iter((0..recordings.len()).filter(|_| clocks.len() > 1));
        let parts = parallel::sort(&needed, |&position, parts| {
            add(position, &mut PartSorter { clock: clock_of[position], parts })
        })?;
        Self::solve(recordings, &clocks, &clock_of, &parts.into_one_run(&Store::default())?)
    }

    fn solve(
        recordings: &[Recording],
        clocks: &[Clock<'_>],
        clock_of: &[usize],
        parts: &Parts,
    ) -> io::Result<Self> {
        let (links, collectives) = find_links(parts, clocks)?;
        let drift = links.values().map(Link::drift).max().unwrap_or(0);
        let placed = place(clocks, &links);
        let mut corrections: Vec<i64> = placed.iter().map(|it| it.1.choice()).collect();
        if drift == 0 {
            corrections = repair(parts, clocks, &corrections)?.unwrap_or(corrections);
        }
        let error = |clock: usize| {
            let (root, limits) = placed[clock];
            let own = limits.error(corrections[clock] - corrections[root]);
            let is_near = share_a_boot(&clocks[root].run.origin, &clocks[0].run.origin);
            let moved = (corrections[root] - corrections[0]).unsigned_abs();
            if root == 0 { Some(own) } else { is_near.then(|| own + moved + READING_ERROR) }
        };
        let shift = |clock: usize| clocks[clock].estimate + corrections[clock] - corrections[0];
        let starts = recordings.iter().zip(clock_of);
        let starts = starts.map(|(it, &clock)| it.run().origin.start as i64 + shift(clock));
        let lift = -starts.min().unwrap_or(0).min(0);
        let ranks = recordings.iter().zip(0..);
        Ok(Self {
            shifts: clock_of.iter().map(|&clock| shift(clock) + lift).collect(),
            errors: clock_of.iter().map(|&clock| error(clock)).collect(),
            clock_count: clocks.len(),
            collectives,
            drift,
            ranks: ranks.map(|(it, place)| it.run().origin.rank.unwrap_or(place)).collect(),
        })
    }

    /// How the ranks were aligned, with the error bound.
    pub fn statement(&self) -> String {
        if self.clock_count < 2 {
            return "all ranks share one clock; error bound 0 ns".to_owned();
        }
        let first = text::ranks(&self.ranks[..1]);
        let bound = text::duration(self.errors.iter().flatten().copied().max().unwrap_or(0));
        let unbounded = self.ranks.iter().zip(&self.errors).filter(|it| it.1.is_none());
        let unbounded: Vec<u32> = unbounded.map(|it| *it.0).collect();
        let mut statement = format!("{} clocks aligned by wall clock", self.clock_count);
        if self.collectives > 0 {
            statement += &format!(" and {}", text::counted(self.collectives, "collective"));
        }
        if self.collectives > 0 || unbounded.is_empty() {
            statement += &format!("; error bound {bound} from {first}");
        }
        if self.drift > 0 {
            statement += &format!(", with a drift of {} over the run", text::duration(self.drift));
        }
        if !unbounded.is_empty() {
            statement += &format!(
                "; no collective links {} to {first}, so the error bound there is that of the \
                 hosts' time synchronisation",
                text::ranks(&unbounded)
            );
        }
        statement
    }
}

/// The clocks, and that of each recording.
fn find_clocks(recordings: &[Recording]) -> (Vec<Clock<'_>>, Vec<usize>) {
    /// No wall clock is off by more than decades, and sums of such numbers must not overflow.
    const FURTHEST: i64 = 1 << 60;
    let (mut clocks, mut clock_of) = (Vec::<Clock<'_>>::new(), Vec::new());
    let mut by_boot: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for run in recordings.iter().map(Recording::run) {
        let estimate =
            wall_offset(&run.origin).wrapping_sub(wall_offset(&recordings[0].run().origin));
        let estimate = estimate.clamp(-FURTHEST, FURTHEST);
        let candidates = by_boot.entry(&run.origin.host.boot_id).or_default();
        let same = candidates.iter().copied().find(|&it| {
            clocks[it].estimate.abs_diff(estimate) < READING_ERROR
                && share_a_boot(&clocks[it].run.origin, &run.origin)
        });
        clock_of.push(same.unwrap_or(clocks.len()));
        if same.is_none() {
            candidates.push(clocks.len());
            clocks.push(Clock { run, estimate });
        }
    }
    (clocks, clock_of)
}
