//! Puts the recordings of a job on one clock.
//!
//! Wall clocks give a first estimate. Collectives then bound its error: no rank leaves a barrier
//! before every other has entered it, which confines the offset of two clocks from both sides.

use crate::{
    sorter::{Sorted, Sorter},
    text,
};
use rocsys_trace_schema::{
    Ending, Nanos, Origin, Recording, RecordingError, Run, Sink, Slice, SliceKind, Value,
};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    io,
};

/// How closely a run's two clocks are taken to have been read together.
const READING_ERROR: Nanos = 1_000_000;
/// The parts of a run for which a drifting clock is judged separately.
const STRETCHES: usize = 8;
const MAX_REPAIRS: usize = 6;
/// Collectives in which every rank needs something of every other.
const EXCHANGES: [&str; 4] =
    ["MPI_Allreduce", "MPI_Allgather", "MPI_Alltoall", "MPI_Reduce_scatter_block"];
const BARRIERS: [&str; 2] = ["MPI_Barrier", "MPI_Comm_split"];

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

/// One clock's part in a collective: communicator, sequence, clock, begin and end.
type Parts = Sorted<5>;

#[derive(Clone, Copy)]
struct Member {
    clock: usize,
    begin: i64,
    end: i64,
}

/// The limits of a correction to an estimate. `slack` is what drift adds to them.
#[derive(Clone, Copy, Default)]
struct Limits {
    low: i64,
    high: i64,
    slack: i64,
}

/// The least and the most that collectives allow for one clock's correction, less another's, in
/// each stretch of the run.
#[derive(Default)]
struct Link([Option<[i64; 2]>; STRETCHES]);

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
        let mut sorter = Sorter::default();
        for (recording, &clock) in recordings.iter().zip(&clock_of) {
            if clocks.len() > 1 && recording.run().totals.calls > 0 {
                let mut finder = Finder::new(recording.run(), clock, &mut sorter);
                recording.replay_with_progress(&mut finder, progress)?;
            }
        }
        let solve = || -> io::Result<Self> {
            let parts = sorter.finish_merged()?;
            let (links, collectives) = find_links(&parts, &clocks)?;
            let drift = links.values().map(Link::drift).max().unwrap_or(0);
            let placed = place(&clocks, &links);
            let mut corrections: Vec<i64> = placed.iter().map(|it| it.1.choice()).collect();
            if drift == 0 {
                corrections = repair(&parts, &clocks, &corrections)?.unwrap_or(corrections);
            }
            let error = |clock: usize| {
                let (root, limits) = placed[clock];
                let own = limits.error(corrections[clock] - corrections[root]);
                let is_near = share_a_boot(&clocks[root].run.origin, &clocks[0].run.origin);
                let moved = (corrections[root] - corrections[0]).unsigned_abs();
                if root == 0 { Some(own) } else { is_near.then(|| own + moved + READING_ERROR) }
            };
            let shift = |clock: usize| clocks[clock].estimate + corrections[clock] - corrections[0];
            let starts = recordings.iter().zip(&clock_of);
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
        };
        solve().map_err(RecordingError::Output)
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
            let plural = if self.collectives == 1 { "" } else { "s" };
            statement += &format!(" and {} collective{plural}", text::count(self.collectives));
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

struct Finder<'a> {
    run: &'a Run,
    clock: usize,
    /// For each process, how many before it had its rank: a script can run several MPI programs.
    worlds: Vec<u64>,
    parts: &'a mut Sorter<5>,
}

impl<'a> Finder<'a> {
    fn new(run: &'a Run, clock: usize, parts: &'a mut Sorter<5>) -> Self {
        let mut counts = BTreeMap::<u32, u64>::new();
        let ranks = run.processes.iter().map(|process| process.rank);
        let world = |rank: Option<u32>| match rank {
            Some(rank) => *counts.entry(rank).and_modify(|count| *count += 1).or_insert(0),
            None => 0,
        };
        Self { run, clock, worlds: ranks.map(world).collect(), parts }
    }
}

impl Sink for Finder<'_> {
    fn wants_args(&self, kind: SliceKind) -> bool {
        kind == SliceKind::MpiCall
    }

    fn wants_gpu_work(&self) -> bool {
        false
    }

    fn end(&mut self, call: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        if call.kind != SliceKind::MpiCall || ending != Ending::Normal {
            return Ok(());
        }
        let number = |name: &str| match call.args.iter().find(|arg| &*arg.name == name)?.value {
            Value::Unsigned(number) => Some(number),
            _ => None,
        };
        let holds_all = BARRIERS.contains(&&*call.name)
            || EXCHANGES.contains(&&*call.name) && number("bytes") != Some(0);
        let Some((comm, sequence)) = number("comm").zip(number("sequence")).filter(|_| holds_all)
        else {
            return Ok(());
        };
        let world = self.worlds[self.run.thread(call.thread).process.index()];
        self.parts.push([comm ^ world << 48, sequence, self.clock as u64, call.begin, end])
    }
}

/// Visits each collective that several clocks saw, with their times as estimated. The ranks of
/// one clock count as one member, from the last arrival to the first departure.
fn each_collective(
    parts: &Parts,
    clocks: &[Clock<'_>],
    mut visit: impl FnMut(&[Member]),
) -> io::Result<()> {
    let (mut cursor, mut members) = (parts.all()?, Vec::<Member>::new());
    while let Some(&[comm, sequence, ..]) = cursor.peek() {
        members.clear();
        while let Some([.., clock, begin, end]) =
            cursor.next_if(|it| it[..2] == [comm, sequence])?
        {
            let clock = clock as usize;
            let [begin, end] = [begin, end].map(|time| time as i64 + clocks[clock].estimate);
            match members.last_mut().filter(|last| last.clock == clock) {
                Some(last) => (last.begin, last.end) = (last.begin.max(begin), last.end.min(end)),
                None => members.push(Member { clock, begin, end }),
            }
        }
        if members.len() > 1 {
            visit(&members);
        }
    }
    Ok(())
}

type Links = BTreeMap<[usize; 2], Link>;

/// Links the members of each collective to its first only, which keeps the work linear.
fn find_links(parts: &Parts, clocks: &[Clock<'_>]) -> io::Result<(Links, u64)> {
    let (mut links, mut count) = (Links::new(), 0);
    each_collective(parts, clocks, |members| {
        count += 1;
        let (hub, Clock { run, estimate }) = (members[0], &clocks[members[0].clock]);
        let since_start = ((hub.begin - estimate) as Nanos).saturating_sub(run.origin.start);
        let stretch = since_start / ((run.end - run.origin.start) / STRETCHES as u64 + 1);
        for member in &members[1..] {
            let allowed = [hub.begin - member.end, hub.end - member.begin];
            let link = links.entry([hub.clock, member.clock]).or_default();
            let known = &mut link.0[(stretch as usize).min(STRETCHES - 1)];
            *known = Some(tightest(known.unwrap_or(allowed), allowed));
        }
    })?;
    Ok((links, count))
}

fn tightest(one: [i64; 2], other: [i64; 2]) -> [i64; 2] {
    [one[0].max(other[0]), one[1].min(other[1])]
}

impl Link {
    fn stretches(&self) -> impl Iterator<Item = [i64; 2]> {
        self.0.iter().flatten().copied()
    }

    fn drift(&self) -> Nanos {
        let [low, high] = self.stretches().reduce(tightest).unwrap_or_default();
        (low - high).max(0) as Nanos
    }

    fn limits(&self) -> Limits {
        let [low, high] = self.stretches().reduce(tightest).unwrap_or_default();
        if low <= high {
            return Limits { low, high, slack: 0 };
        }
        // No one offset fits. Each stretch keeps to its own limits, give or take its own drift,
        // which is at most its share of what the stretches between the outer two add up to.
        let least = self.stretches().map(|it| it[0].min(it[1])).min().unwrap_or(high);
        let most = self.stretches().map(|it| it[0].max(it[1])).max().unwrap_or(low);
        let own_drift = (most - least) / (self.stretches().count() as i64 - 2).max(1);
        Limits { low: high, high: low, slack: (high - least).max(most - low) + own_drift + 1 }
    }
}

impl Limits {
    /// Wall clocks are believed as long as nothing speaks against them.
    fn choice(self) -> i64 {
        let fits = self.slack == 0 && (self.low..=self.high).contains(&0);
        if fits { 0 } else { self.low.midpoint(self.high) }
    }

    fn error(self, correction: i64) -> Nanos {
        correction.abs_diff(self.low).max(correction.abs_diff(self.high)) + self.slack as Nanos
    }
}

/// For each clock, the first one that it is linked to, and its limits by the tightest chain.
fn place(clocks: &[Clock<'_>], links: &Links) -> Vec<(usize, Limits)> {
    let mut neighbours = vec![Vec::new(); clocks.len()];
    for (&[hub, member], link) in links {
        let limits = link.limits();
        neighbours[hub].push((member, limits));
        neighbours[member].push((hub, Limits { low: -limits.high, high: -limits.low, ..limits }));
    }
    let mut placed = vec![None; clocks.len()];
    for root in 0..clocks.len() {
        let mut queue = BinaryHeap::from([(Reverse(0), root, [0; 3])]);
        while let Some((_, clock, [low, high, slack])) = queue.pop() {
            if placed[clock].is_some() {
                continue;
            }
            placed[clock] = Some((root, Limits { low, high, slack }));
            queue.extend(neighbours[clock].iter().map(|&(next, step)| {
                let [low, high, slack] = [low + step.low, high + step.high, slack + step.slack];
                (Reverse(high - low + 2 * slack), next, [low, high, slack])
            }));
        }
    }
    placed.into_iter().flatten().collect()
}

/// Moves clocks forward until no rank leaves a collective before another enters it, which the
/// links alone do not ensure. `None` if that does not settle.
fn repair(
    parts: &Parts,
    clocks: &[Clock<'_>],
    corrections: &[i64],
) -> io::Result<Option<Vec<i64>>> {
    let mut corrections = corrections.to_vec();
    for _ in 0..MAX_REPAIRS {
        let before = corrections.clone();
        each_collective(parts, clocks, |members| {
            let arrivals = members.iter().map(|it| it.begin + corrections[it.clock]);
            let last_arrival = arrivals.max().unwrap_or(0);
            for Member { clock, end, .. } in members {
                corrections[*clock] = corrections[*clock].max(last_arrival - end);
            }
        })?;
        if corrections == before {
            return Ok(Some(corrections));
        }
    }
    Ok(None)
}
