//! Round trips through the recorder and the reader.

mod branches;
mod damage;
mod kept;
mod whole;

use crate::*;
use proptest::{prelude::*, test_runner::RngSeed};
use std::{collections::BTreeMap, io};
use tempfile::NamedTempFile;

fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 200, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

#[derive(Clone, Debug)]
struct Ended {
    slice: Slice,
    end: Nanos,
    ending: Ending,
}

/// Collects a replay, and checks the promises that [`Sink`] makes.
#[derive(Default)]
struct Checked {
    open: BTreeMap<ThreadId, Vec<SliceId>>,
    begun: Vec<SliceId>,
    slices: Vec<Ended>,
    work: Vec<GpuWork>,
    gaps: Vec<(ThreadId, Nanos)>,
}

impl Checked {
    /// In the order of their beginnings.
    fn names(&self) -> Vec<&str> {
        self.slices.iter().map(|it| &*it.slice.name).collect()
    }
}

impl Sink for Checked {
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        self.begun.push(slice.id);
        if !slice.on_lane {
            self.open.entry(slice.thread).or_default().push(slice.id);
        }
        Ok(())
    }

    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        if !slice.on_lane {
            assert_eq!(self.open.get_mut(&slice.thread).unwrap().pop(), Some(slice.id));
        }
        assert!(end >= slice.begin);
        self.slices.push(Ended { slice: slice.clone(), end, ending });
        Ok(())
    }

    fn gap(&mut self, thread: ThreadId, length: Nanos) {
        self.gaps.push((thread, length));
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        assert!(work.launch.is_none_or(|launch| self.begun.contains(&launch.slice)));
        self.work.push(work.clone());
        Ok(())
    }
}

/// Two threads of one process, and one of another.
type Threads = [ThreadId; 3];

fn start(out: impl io::Write + Send + 'static) -> (Recorder, Threads) {
    let origin = Origin { producer: Origin::PRODUCER.into(), ..Origin::default() };
    let mut recorder = Recorder::new(out, origin).unwrap();
    let [first, second] = [1, 2].map(|pid| {
        recorder.add_process(&Process { pid, name: "app".into(), ..Process::default() })
    });
    let threads = [(first, 10), (first, 11), (second, 12)]
        .map(|(process, tid)| recorder.add_thread(&Thread { process, tid, ..Thread::default() }));
    (recorder, threads)
}

fn record(write: impl FnOnce(&mut Recorder, Threads)) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let (mut recorder, threads) = start(file.reopen().unwrap());
    write(&mut recorder, threads);
    recorder.finish(Some(Exit::Code(0))).unwrap();
    file
}

fn replay_opened(recording: Recording) -> Result<(Run, Checked), RecordingError> {
    let mut sink = Checked::default();
    recording.replay(&mut sink)?;
    assert_eq!(sink.begun.len(), sink.slices.len());
    sink.slices.sort_by_key(|it| it.slice.id);
    Ok((recording.run().clone(), sink))
}

fn replay(file: &NamedTempFile) -> Result<(Run, Checked), RecordingError> {
    replay_opened(Recording::open(file)?)
}

fn kernel(process: ProcessId, begin: Nanos, launch: Option<Link>) -> GpuWork<&'static str> {
    let (name, operation) = ("kernel", Operation::Kernel { symbol: "_Z6kernel", shape: None });
    let (device, queue, stream, correlation, end) = (0, 0, 0, 0, begin + 1);
    GpuWork {
        process,
        name,
        operation,
        device,
        queue,
        stream,
        begin,
        end,
        correlation,
        launch,
        graph: 0,
    }
}

/// The true beginning and end of each slice, by its name.
type Spans = BTreeMap<String, (Nanos, Nanos)>;

/// Each step begins a slice or ends any open one; some launch a kernel or end a block or segment.
fn play(steps: &[(u8, u8)]) -> (NamedTempFile, Spans) {
    const TYPES: [EventTypeId; 3] =
        [EventTypeId::FUNCTION, EventTypeId::PUSHED_RANGE, EventTypeId::STARTED_RANGE];
    let mut spans = Spans::new();
    let file = record(|recorder, threads| {
        let mut open = Vec::new();
        let closing = std::iter::repeat_n(&(255, 1), steps.len());
        for (&(action, choice), time) in steps.iter().chain(closing).zip(1..) {
            if action < 128 {
                let (thread, name) = (threads[choice as usize % 3], format!("at {time}"));
                let slice = recorder.begin(thread, time, TYPES[action as usize % 3], name.as_str());
                open.push((thread, slice, time, name));
            } else if !open.is_empty() {
                let (thread, slice, begin, name) = open.remove(choice as usize % open.len());
                recorder.end(thread, slice, time, Ending::Normal);
                spans.insert(name, (begin, time));
                if action % 4 == 0 {
                    let link = Some(Link { thread, slice, begin, ordinal: 0 });
                    recorder.gpu_work(&kernel(ProcessId(thread.0 / 2), time, link));
                }
            }
            match choice % 16 {
                0 | 8 => recorder.end_segments(),
                4 | 12 => recorder.flush(),
                _ => {}
            }
        }
    });
    (file, spans)
}
