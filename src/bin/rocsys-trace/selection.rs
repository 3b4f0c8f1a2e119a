//! `--rank` and `--thread`, which limit a summary to a part of a run.

use anyhow::{Result, ensure};
use rocsys_report::text;
use rocsys_settings::value::Ids;
use rocsys_trace_schema::{Recording, Run, Selection, ThreadId};
use std::collections::BTreeSet;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// Summarise only these ranks, such as 0,4-7
    #[arg(long, value_name = "RANKS", value_parser = Ids::parse)]
    rank: Vec<Ids>,
    /// Summarise only these threads of each process: numbers such as 0,2-3 (0 is the main thread),
    /// a tid or a name
    #[arg(long, value_name = "THREADS")]
    thread: Vec<String>,
}

impl Arguments {
    pub(crate) fn has_threads(&self) -> bool {
        !self.thread.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rank.is_empty() && self.thread.is_empty()
    }

    /// Leaves only what was asked for in `recordings`, and says in words what that is.
    pub(crate) fn apply(
        &self,
        recordings: &mut Vec<Recording>,
        keeps_teams: bool,
    ) -> Result<Option<String>> {
        let mut parts = Vec::new();
        if self.has_threads() {
            parts.push(format!("thread {}", self.thread.join(",")));
        }
        if !self.rank.is_empty() {
            parts.push(self.keep_ranks(recordings)?);
        }
        if parts.is_empty() {
            return Ok(None);
        }
        let processes = Vec::from_iter(recordings.iter().map(|it| self.processes(it.run())));
        let mut threads = self.threads(recordings, &processes)?.into_iter();
        for (recording, processes) in recordings.iter_mut().zip(processes) {
            recording.select(Selection { processes, threads: threads.next(), keeps_teams });
        }
        Ok(Some(parts.join(" of ")))
    }

    fn wants(&self, rank: u32) -> bool {
        self.rank.iter().any(|ids| ids.contains(rank))
    }

    fn keep_ranks(&self, recordings: &mut Vec<Recording>) -> Result<String> {
        let present = BTreeSet::from_iter(recordings.iter().flat_map(|it| it.run().ranks()));
        ensure!(!present.is_empty(), "this run has no ranks; leave out --rank");
        let kept = Vec::from_iter(present.iter().copied().filter(|&rank| self.wants(rank)));
        ensure!(
            !kept.is_empty(),
            "--rank matches nothing: this run has {}",
            text::ranks(&Vec::from_iter(present))
        );
        let size = recordings.iter().filter_map(|it| it.run().origin.job_size()).max().unwrap_or(0);
        let missing =
            Vec::from_iter((0..size).filter(|rank| self.wants(*rank) && !present.contains(rank)));
        recordings.retain(|it| it.run().ranks().into_iter().any(|rank| self.wants(rank)));
        // Of the other ranks, only those that were asked for count as missing.
        for run in recordings.iter_mut().map(Recording::run_mut) {
            run.origin.rank_count = None;
            let loss = || format!("not in these figures: {}", text::ranks(&missing));
            run.trust.losses.extend((!missing.is_empty()).then(loss));
        }
        Ok(text::ranks(&kept))
    }

    fn processes(&self, run: &Run) -> Vec<bool> {
        let is_kept =
            |rank: Option<u32>| self.rank.is_empty() || rank.is_some_and(|it| self.wants(it));
        run.process_ranks().into_iter().map(is_kept).collect()
    }

    /// For each recording, which threads are wanted; nothing if all are.
    fn threads(&self, recordings: &[Recording], processes: &[Vec<bool>]) -> Result<Vec<Vec<bool>>> {
        let runs = || recordings.iter().map(Recording::run);
        let candidates =
            runs().zip(processes).enumerate().flat_map(|(position, (run, processes))| {
                let threads = (0..).map(ThreadId).zip(&run.threads);
                let threads = threads.filter(|(_, thread)| processes[thread.process.index()]);
                threads.map(move |(id, thread)| (position, id, thread, run.thread_name(id)))
            });
        let candidates = Vec::from_iter(candidates);
        let mut wanted = Vec::from_iter(runs().map(|run| vec![false; run.threads.len()]));
        for text in &self.thread {
            let ids = Ids::parse(text).unwrap_or(Ids(Vec::new()));
            let are_numbers =
                candidates.iter().any(|(_, _, thread, _)| ids.contains(thread.number));
            let mut is_found = false;
            for (position, id, thread, name) in &candidates {
                if name == text
                    || ids.contains(if are_numbers { thread.number } else { thread.tid })
                {
                    (wanted[*position][id.index()], is_found) = (true, true);
                }
            }
            let known = || {
                let all = BTreeSet::from_iter(candidates.iter().map(|it| (it.2.number, &it.3)));
                let first = all
                    .iter()
                    .take(8)
                    .map(|(number, name)| format!("{number} ({})", text::printable(name)));
                Vec::from_iter(first.chain((all.len() > 8).then(|| "...".into()))).join(", ")
            };
            ensure!(is_found, "--thread {text} matches nothing: the threads are {}", known());
        }
        Ok(if self.has_threads() { wanted } else { Vec::new() })
    }
}
