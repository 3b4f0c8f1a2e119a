//! The ranks of a job on one timeline, and what they lack.

use anyhow::{Result, ensure};
use rocsys::{
    messages::{say, warn},
    runs::{self, RunFiles},
    terminal,
};
use rocsys_report::{alignment::Alignment, text};
use rocsys_settings::{table::RANK_FILTER_OUTPUT, value::Ids};
use rocsys_trace_schema::{Excerpt, Exit, Nanos, Origin, Recording, Run};
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

/// Each rank's own remarks are in the trace, so the terminal gets only some.
const MAX_REMARKS: usize = 8;

/// The recordings of a run, on one clock.
pub(crate) struct AlignedRanks<'a> {
    pub recordings: Vec<Recording>,
    wanted: Option<&'a Ids>,
    is_directory: bool,
    alignment: Alignment,
}

fn open_aligned(files: &RunFiles) -> Result<(Vec<Recording>, Alignment)> {
    let mut recordings = Vec::new();
    for path in files.paths() {
        match runs::open(path) {
            Ok(recording) => recordings.push(recording),
            Err(error) if files.paths().len() == 1 => return Err(error),
            Err(error) => warn(format_args!("left out: {error}")),
        }
    }
    ensure!(!recordings.is_empty(), "none of the recordings can be read");
    let bar = terminal::progress("aligning", recordings.iter().map(Recording::byte_len).sum());
    let alignment = Alignment::of(&recordings, &mut |read| bar.inc(read))?;
    recordings.iter_mut().zip(&alignment.shifts).for_each(|(it, &shift)| it.shift(shift));
    Ok((recordings, alignment))
}

/// Reads only the segments that `window` needs. `None` if a file cannot be read, or if the ranks
/// have different clocks or pass messages. Only whole recordings can be aligned and matched.
fn open_window(files: &RunFiles, window: Range<Nanos>) -> Option<(Vec<Recording>, Alignment)> {
    let starts = files.paths().iter().map(|path| Some(runs::origin(path).ok()?.start));
    let start = starts.min()??;
    let window = start.saturating_add(window.start)..start.saturating_add(window.end);
    let recordings = files.paths().iter().map(|path| runs::open_window(path, window.clone()).ok());
    let recordings: Vec<Recording> = recordings.collect::<Option<_>>()?;
    let processes = recordings.iter().flat_map(|it| &it.run().processes);
    (processes.filter(|process| process.rank.is_some()).count() < 2).then_some(())?;
    let alignment = Alignment::of(&recordings, &mut |_| {}).ok()?;
    alignment.shifts.iter().all(|&shift| shift == 0).then_some((recordings, alignment))
}

impl<'a> AlignedRanks<'a> {
    /// Ranks that are not `wanted` still help to align the others, and to say when the run began.
    /// A `window`, in time since then, promises that nothing outside it will be replayed.
    pub(crate) fn open(
        files: &RunFiles,
        is_directory: bool,
        wanted: Option<&'a Ids>,
        window: Option<Range<Nanos>>,
    ) -> Result<Self> {
        let (recordings, alignment) = match window.and_then(|it| open_window(files, it)) {
            Some(opened) => opened,
            None => open_aligned(files)?,
        };
        let present = Vec::from_iter(recordings.iter().flat_map(|it| it.run().ranks()));
        if let Some(wanted) = wanted {
            ensure!(!present.is_empty(), "this run has no ranks; leave out --rank");
            let is_any = present.iter().any(|&rank| wanted.contains(rank));
            ensure!(is_any, "--rank matches nothing: this run has {}", text::ranks(&present));
        }
        Ok(Self { recordings, wanted, is_directory, alignment })
    }

    fn wants(&self, rank: u32) -> bool {
        self.wanted.is_none_or(|wanted| wanted.contains(rank))
    }

    pub(crate) fn excerpts(&self) -> Vec<Excerpt<'_>> {
        let excerpt = |recording| {
            let (mut excerpt, ranks) = (Excerpt::new(recording), recording.run().ranks());
            if self.wanted.is_some() {
                ranks.iter().find(|&&rank| self.wants(rank))?;
                if ranks.len() > 1 {
                    excerpt.keep_processes(|it| it.rank.is_some_and(|rank| self.wants(rank)));
                }
            }
            Some(excerpt)
        };
        self.recordings.iter().filter_map(excerpt).collect()
    }

    /// Says how the ranks were aligned and what they lack, here and in the trace.
    pub(crate) fn report(&self, excerpts: &mut [Excerpt<'_>]) {
        let runs: Vec<&Run> = excerpts.iter().map(|it| it.recording().run()).collect();
        let mut notices = Vec::new();
        if runs.len() > 1 {
            notices.push(format!("{} ranks: {}", runs.len(), self.alignment.statement()));
            say(&notices[0]);
        }
        let mut faults = self.absences();
        let lacks_wall_clock =
            |run: &&Run| run.origin.is_imported() && run.origin.clock == Origin::CLOCK;
        if runs.iter().any(lacks_wall_clock)
            && runs.iter().any(|it| it.origin.host.name != runs[0].origin.host.name)
        {
            faults.push(
                "these files count time from each host's boot, so hosts are not aligned".into(),
            );
        }
        faults.extend(grouped(&runs, |run| early_end(run).into_iter().collect()));
        if !faults.is_empty() {
            faults.iter().for_each(warn);
            notices.push(faults.join("; "));
        }
        let remarks = grouped(&runs, |run| run.trust.remarks());
        remarks.iter().take(MAX_REMARKS).for_each(warn);
        if remarks.len() > MAX_REMARKS {
            let lossy = runs.iter().filter(|run| run.trust.has_loss());
            let lossy: Vec<u32> = lossy.filter_map(|run| run.origin.rank).collect();
            let more = remarks.len() - MAX_REMARKS;
            warn(format_args!("{more} more remarks are in the statements of trust in the trace"));
            if !lossy.is_empty() {
                warn(format_args!("data is lost in {}", text::ranks(&lossy)));
            }
        }
        notices.into_iter().for_each(|notice| excerpts[0].add_notice(notice));
    }

    /// Describes the ranks that have no recording. None is reported if the user named a single file.
    fn absences(&self) -> Vec<String> {
        let origins = || self.recordings.iter().map(|it| &it.run().origin);
        let present: BTreeSet<u32> = origins().filter_map(|origin| origin.rank).collect();
        let count = origins().filter_map(|origin| origin.job_size()).max();
        let count = count.or(present.last().map(|&last| last.min(Origin::MAX_RANKS))).unwrap_or(0);
        let filter = origins().find_map(|origin| origin.settings.get(RANK_FILTER_OUTPUT.name));
        let filter = filter.and_then(|text| Ids::parse(text).ok());
        let (missing, filtered): (Vec<u32>, Vec<u32>) = (0..count)
            .filter(|&rank| self.is_directory && self.wants(rank) && !present.contains(&rank))
            .partition(|&rank| filter.as_ref().is_none_or(|it| it.contains(rank)));
        [(missing, "missing, with no recording"), (filtered, "left out by --rank-filter-output")]
            .into_iter()
            .filter(|(ranks, _)| !ranks.is_empty())
            .map(|(ranks, what)| format!("{}: {what}", text::ranks(&ranks)))
            .collect()
    }
}

fn early_end(run: &Run) -> Option<String> {
    run.origin.rank.filter(|_| !run.origin.is_imported())?;
    match run.exit {
        Some(Exit::Signal(signal)) => Some(format!("killed by signal {signal}")),
        Some(Exit::Code(0)) => None,
        Some(Exit::Code(code)) => Some(format!("failed with status {code}")),
        None if run.trust.in_progress || run.snapshot.is_some() => None,
        None if run.trust.cut_short => Some("killed, or still running".to_owned()),
        None => Some("killed, and so was rocsys-run".to_owned()),
    }
}

/// Each remark once, after the ranks that it is true of.
fn grouped(runs: &[&Run], remarks_on: impl Fn(&Run) -> Vec<String>) -> Vec<String> {
    let mut ranks_of: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for run in runs {
        for remark in remarks_on(run) {
            ranks_of.entry(remark).or_default().extend(run.origin.rank);
        }
    }
    let sentence = |(remark, ranks): (String, Vec<u32>)| match ranks.is_empty() {
        true => remark,
        false => format!("{}: {remark}", text::ranks(&ranks)),
    };
    ranks_of.into_iter().map(sentence).collect()
}
