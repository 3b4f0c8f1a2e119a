//! The table of a process's threads.

use super::{Output, live_thread::LiveThread};
use foldhash::{HashMap, HashSet};
use rocsys_trace_schema::{Ending, Nanos, Process, ProcessId, Recorder, SliceId, Thread, ThreadId};
use std::path::Path;

pub(crate) struct Threads {
    process: ProcessId,
    /// The main thread is first. The places of ended threads are used again.
    table: Vec<Option<LiveThread>>,
    vacant: Vec<usize>,
    /// By the ids that the process itself sees.
    by_tid: HashMap<u32, usize>,
    /// Threads that have ended, whose samples may still arrive.
    ended: HashMap<u32, ThreadId>,
    /// The live threads that only samples have told of, and how many were left at the last look.
    only_sampled: HashSet<u32>,
    only_sampled_left: usize,
    count: u32,
    /// What the system calls a thread that the program has not named.
    inherited_name: String,
}

impl Threads {
    pub(crate) fn new(
        process: ProcessId,
        facts: &Process,
        own_pid: u32,
        recorder: &mut Recorder,
    ) -> Self {
        let main = Thread { process, tid: facts.pid, start: facts.start, ..Thread::default() };
        Self {
            process,
            table: vec![Some(LiveThread::new(main, recorder))],
            vacant: Vec::new(),
            by_tid: [(own_pid, 0)].into_iter().collect(),
            ended: HashMap::default(),
            only_sampled: HashSet::default(),
            only_sampled_left: 0,
            count: 1,
            inherited_name: facts.name.clone(),
        }
    }

    pub(crate) fn main(&self) -> &LiveThread {
        self.table[0].as_ref().expect("the main thread is never removed")
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, place: usize) -> Option<&mut LiveThread> {
        self.table.get_mut(place)?.as_mut()
    }

    pub(crate) fn live(&mut self) -> impl Iterator<Item = &mut LiveThread> {
        self.table.iter_mut().flatten()
    }

    /// The place of the thread `tid`, which is added if it is new.
    pub(crate) fn start(
        &mut self,
        tid: u32,
        system_name: String,
        time: Nanos,
        recorder: &mut Recorder,
    ) -> usize {
        self.only_sampled.remove(&tid);
        if let Some(&place) = self.by_tid.get(&tid) {
            if place == 0 {
                self.inherited_name = system_name;
            }
            return place;
        }
        let label = Some(system_name).filter(|name| !self.inherited_name.starts_with(name));
        let (process, number) = (self.process, self.count);
        let facts = Thread { process, tid, number, label, start: time, ..Thread::default() };
        self.count += 1;
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.table.push(None);
            self.table.len() - 1
        });
        self.table[place] = Some(LiveThread::new(facts, recorder));
        self.by_tid.insert(tid, place);
        place
    }

    /// Names a thread that need not have recorded anything yet.
    pub(crate) fn rename(&mut self, tid: u32, label: String, time: Nanos, recorder: &mut Recorder) {
        let place = self.by_tid.get(&tid).copied();
        let place = place.unwrap_or_else(|| self.start(tid, String::new(), time, recorder));
        if let Some(thread) = self.get(place) {
            thread.rename(label, recorder);
        }
    }

    /// The thread that a sample is of, which is added if it has recorded nothing itself.
    pub(crate) fn sampled(
        &mut self,
        tid: u32,
        time: Nanos,
        process_end: Option<Nanos>,
        recorder: &mut Recorder,
    ) -> ThreadId {
        let (main, pid) = (self.main().id, self.main().facts.tid);
        let live = self.by_tid.get(&tid).and_then(|&place| Some(self.table[place].as_ref()?.id));
        let ended = self.ended.get(&tid).copied().filter(|&id| recorder.has_thread(id));
        if let Some(id) = (tid == pid).then_some(main).or(live).or(ended) {
            return id;
        }
        let name = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/comm"));
        let place = self.start(tid, name.unwrap_or_default().trim_end().to_owned(), time, recorder);
        self.only_sampled.insert(tid);
        let Some(thread) = self.get(place) else { return main };
        if process_end.is_some() {
            thread.facts.end = process_end.max(Some(time));
            recorder.update_thread(thread.id, &thread.facts);
        }
        thread.id
    }

    /// No record tells of the end of a thread that was only sampled, so now and then they are looked for.
    pub(super) fn end_vanished(&mut self, now: Nanos, output: &mut Output) {
        if self.only_sampled.len() < 2 * self.only_sampled_left + 64 {
            return;
        }
        let pid = self.main().facts.tid;
        let is_gone = |tid: &u32| !Path::new(&format!("/proc/{pid}/task/{tid}")).exists();
        for tid in Vec::from_iter(self.only_sampled.extract_if(is_gone)) {
            self.by_tid
                .get(&tid)
                .copied()
                .into_iter()
                .for_each(|place| self.end(place, now, output));
        }
        self.only_sampled_left = self.only_sampled.len();
    }

    pub(crate) fn end(&mut self, place: usize, time: Nanos, output: &mut Output) {
        let Some(thread) = self.get(place) else { return };
        thread.finish(Vec::new(), time, true, output);
        if place != 0 {
            let (tid, id) = (thread.facts.tid, thread.id);
            self.by_tid.remove(&tid);
            if self.ended.len() == self.ended.capacity() {
                self.ended.retain(|_, id| output.recorder.has_thread(*id));
                self.ended.reserve(self.ended.len());
            }
            self.ended.insert(tid, id);
            self.table[place] = None;
            self.vacant.push(place);
        }
    }

    /// Ends every thread, and the `started` ranges, which can outlive theirs.
    pub(crate) fn finish(
        &mut self,
        mut started: HashMap<ThreadId, Vec<SliceId>>,
        time: Nanos,
        has_ended: bool,
        output: &mut Output,
    ) {
        for thread in self.live() {
            thread.finish(started.remove(&thread.id).unwrap_or_default(), time, has_ended, output);
        }
        for (thread, slices) in started {
            for slice in slices {
                output.recorder.end(thread, slice, time, Ending::Unfinished);
            }
        }
    }
}
