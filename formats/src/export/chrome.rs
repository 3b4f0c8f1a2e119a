//! Writes the JSON trace format of Chrome's tracing tools.

use crate::export::timeline::{
    Annotation, Annotator, Key, SystemIds, TRUST_SLICE, Track, Tracks, trust_annotations,
};
use rocsys_trace_schema::{
    Ending, EventType, GpuWork, Link, Nanos, ProcessId, Reading, Run, Sample, Sink, Slice,
    ThreadId, Value,
};
use serde_json::json;
use std::{
    io::{self, BufWriter, Write},
    ops::Range,
};

/// A pid and a tid, which is how this format names a track.
type Place = (u32, u32);

/// A Chrome trace, which takes one run or several in turn.
pub struct ChromeWriter<W: Write> {
    out: BufWriter<W>,
    ids: SystemIds,
    is_empty: bool,
    last_flow: u64,
}

impl<W: Write> ChromeWriter<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(256 << 10, out);
        out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
        Ok(Self { out, ids: SystemIds::default(), is_empty: true, last_flow: 0 })
    }

    /// Describes `run`, and gives the sink into which to replay it.
    pub fn add_run<'a>(&'a mut self, run: &'a Run) -> io::Result<impl Sink + 'a> {
        self.ids.start_run();
        let pids: Vec<u32> =
            run.processes.iter().map(|process| self.ids.show(process.pid)).collect();
        let threads = run.threads.iter();
        let threads: Vec<Place> =
            threads.map(|it| (pids[it.process.index()], self.ids.show(it.tid))).collect();
        for (&pid, id) in pids.iter().zip(0..) {
            self.name("process_name", (pid, pid), &run.process_title(ProcessId(id)))?;
        }
        for (&place, id) in threads.iter().zip(0..) {
            self.name("thread_name", place, &run.thread_name(ThreadId(id)))?;
        }
        let place = (pids.first().copied().unwrap_or(0), self.ids.invent());
        self.name("thread_name", place, "rocsys")?;
        self.open("X", place, EventType::TRACER_CATEGORY, TRUST_SLICE, run.end)?;
        self.time("dur", 0)?;
        self.close(&trust_annotations(run, &run.trust.remarks().join("\n")))?;
        let (tracks, annotator) = (Tracks::new(run), Annotator::new(run));
        Ok(RunSink {
            writer: self,
            run,
            pids,
            threads,
            tracks,
            track_places: Vec::new(),
            annotator,
        })
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.out.write_all(b"\n]}\n")?;
        Ok(self.out.into_inner()?)
    }

    fn separate(&mut self) -> io::Result<()> {
        self.out.write_all(if std::mem::take(&mut self.is_empty) { b"\n" } else { b",\n" })
    }

    fn name(&mut self, what: &str, (pid, tid): Place, name: &str) -> io::Result<()> {
        self.separate()?;
        let event =
            json!({"ph": "M", "pid": pid, "tid": tid, "name": what, "args": {"name": name}});
        Ok(serde_json::to_writer(&mut self.out, &event)?)
    }

    fn open(
        &mut self,
        phase: &str,
        (pid, tid): Place,
        category: &str,
        name: &str,
        time: Nanos,
    ) -> io::Result<()> {
        self.separate()?;
        write!(self.out, r#"{{"ph":"{phase}","pid":{pid},"tid":{tid},"cat":"#)?;
        serde_json::to_writer(&mut self.out, category)?;
        self.out.write_all(br#","name":"#)?;
        serde_json::to_writer(&mut self.out, name)?;
        self.time("ts", time)
    }

    /// Microseconds, written exactly.
    fn time(&mut self, key: &str, time: Nanos) -> io::Result<()> {
        write!(self.out, r#","{key}":{}.{:03}"#, time / 1000, time % 1000)
    }

    fn close(&mut self, annotations: &[Annotation<'_>]) -> io::Result<()> {
        for (index, (key, value)) in annotations.iter().enumerate() {
            self.out.write_all(if index == 0 { br#","args":{"# } else { b"," })?;
            serde_json::to_writer(&mut self.out, key.as_str())?;
            match value {
                Value::Signed(number) => write!(self.out, ":{number}")?,
                Value::Unsigned(number) => write!(self.out, ":{number}")?,
                Value::Pointer(address) => write!(self.out, r#":"{address:#x}""#)?,
                Value::Float(number) => write!(self.out, ":{}", json!(number))?,
                Value::Extent(_) | Value::List(_) => {
                    write!(self.out, ":{}", json!(value.to_string()))?
                }
                Value::Text(text) => write!(self.out, ":{}", json!(text))?,
            }
        }
        self.out.write_all(if annotations.is_empty() { b"}" } else { b"}}" })
    }

    fn flow(&mut self, from: (Place, Nanos), to: (Place, Nanos)) -> io::Result<()> {
        self.last_flow += 1;
        for (phase, (place, time)) in [("s", from), ("f", to)] {
            self.open(phase, place, "flow", "launch", time)?;
            write!(self.out, r#","id":{},"bp":"e"}}"#, self.last_flow)?;
        }
        Ok(())
    }
}

struct RunSink<'a, W: Write> {
    writer: &'a mut ChromeWriter<W>,
    run: &'a Run,
    pids: Vec<u32>,
    threads: Vec<Place>,
    tracks: Tracks<'a>,
    track_places: Vec<Place>,
    annotator: Annotator<'a>,
}

impl<W: Write> RunSink<'_, W> {
    fn draw_link(
        &mut self,
        link: Option<Link>,
        place: Place,
        time: Range<Nanos>,
    ) -> io::Result<()> {
        let Some(link) = link.filter(|link| link.begin < time.start) else { return Ok(()) };
        // A flow binds to the slice around its time, so stay clear of rounding at the edges.
        let inside = time.start + (time.end - time.start).min(2) / 2;
        self.writer.flow((self.threads[link.thread.index()], link.begin + 1), (place, inside))
    }

    /// This format has only threads, so other tracks pose as such.
    fn place(&mut self, track: Track) -> io::Result<Place> {
        if let Some(name) = track.name {
            let place = (self.pids[track.process.index()], self.writer.ids.invent());
            self.writer.name("thread_name", place, &name)?;
            self.track_places.push(place);
        }
        Ok(self.track_places[track.number as usize])
    }
}

impl<W: Write> Sink for RunSink<'_, W> {
    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        let place = if slice.on_lane {
            let track = self.tracks.for_overlap(slice, end);
            self.place(track)?
        } else {
            self.threads[slice.thread.index()]
        };
        let mut annotations = self.annotator.at_begin(slice);
        annotations.extend(self.annotator.at_end(slice, end, ending));
        self.writer.open("X", place, slice.category(), &slice.name, slice.begin)?;
        self.writer.time("dur", end - slice.begin)?;
        self.writer.close(&annotations)?;
        self.draw_link(slice.link.as_deref().copied(), place, slice.begin..end)
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        let (track, category) = self.tracks.for_work(work);
        let place = self.place(track)?;
        self.writer.open("X", place, category, &work.name, work.begin)?;
        self.writer.time("dur", work.end - work.begin)?;
        self.writer.close(&self.annotator.of_work(work))?;
        self.draw_link(work.launch, place, work.begin..work.end)
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        let track = self.tracks.for_samples(sample.thread);
        let place = self.place(track)?;
        let functions: Vec<_> =
            sample.frames.iter().map(|frame| frame.1.function.as_str()).collect();
        self.writer.open(
            "i",
            place,
            "timer_sampling",
            functions.last().unwrap_or(&"?"),
            sample.time,
        )?;
        self.writer.close(&[(Key::Rare("stack"), Value::Text(&functions.join(";")))])
    }

    fn reading(&mut self, reading: &Reading) -> io::Result<()> {
        let counter = self.run.counter(reading.counter);
        let pid = self.pids[counter.process.index()];
        self.writer.open("C", (pid, pid), &counter.name, &counter.title, reading.time)?;
        write!(self.writer.out, r#","args":{}}}"#, json!({ &counter.unit: reading.value }))
    }
}
