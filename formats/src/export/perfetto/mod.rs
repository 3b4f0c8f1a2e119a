//! Writes traces for ui.perfetto.dev, and needs no more than its version 52.

mod events;
mod proto;
mod run_sink;
mod sampled_time;
mod samples;
mod stream;

use super::{Format, TimelineOptions, Writer};
use crate::export::timeline::SystemIds;
use events::Sequence;
use proto::*;
use rocsys_trace_schema::{Nanos, Run, Sink};
use run_sink::RunSink;
use sampled_time::SampledTime;
use std::{fs::File, io};
use stream::PacketStream;

pub const PERFETTO: &Format = &Format {
    name: "perfetto",
    aliases: &["proto", "pftrace"],
    about: "A trace for ui.perfetto.dev",
    file_stem: "perfetto-trace",
    extensions: &["proto", "pftrace"],
    is_timeline: true,
    directory: None,
    create: |path, _| Ok(Box::new(PerfettoWriter::new(File::create(path)?))),
};

struct PerfettoWriter {
    stream: PacketStream<File>,
    ids: SystemIds,
    last_sequence: u32,
    last_track: u64,
    next_flow: u64,
    /// The samples of the latest run, if it has any.
    samples: Option<SampledTime>,
}

impl PerfettoWriter {
    fn new(out: File) -> Self {
        let (stream, ids) = (PacketStream::new(out), SystemIds::default());
        Self { stream, ids, last_sequence: 0, last_track: 0, next_flow: 1, samples: None }
    }
}

impl Writer for PerfettoWriter {
    fn add_run<'a>(
        &'a mut self,
        run: &'a Run,
        options: TimelineOptions,
    ) -> io::Result<Box<dyn Sink + 'a>> {
        self.write_samples()?;
        let is_first = self.last_sequence == 0;
        self.ids.start_run();
        let shared = self.start_sequence(None);
        if is_first {
            let (boot, real) = (run.origin.start, run.origin.start_realtime);
            let clocks = vec![clock(BOOTTIME_CLOCK, boot), clock(REALTIME_CLOCK, real)];
            let clock_snapshot = Some(ClockSnapshot { clocks });
            self.put(shared.id, TracePacket { clock_snapshot, ..TracePacket::default() });
        }
        if is_first && !run.ranks().is_empty() {
            let root = TrackDescriptor {
                process_ordering: EXPLICIT_PROCESS_ORDER,
                ..TrackDescriptor::default()
            };
            self.put(
                shared.id,
                TracePacket { track_descriptor: Some(root), ..TracePacket::default() },
            );
        }
        Ok(Box::new(RunSink::new(self, run, shared, options)?))
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.write_samples()?;
        self.stream.finish().map(drop)
    }
}

impl PerfettoWriter {
    fn put(&mut self, sequence: u32, packet: TracePacket) {
        self.stream.put(&TracePacket { trusted_packet_sequence_id: sequence, ..packet });
    }

    fn write_samples(&mut self) -> io::Result<()> {
        self.samples.take().map_or(Ok(()), |samples| samples.write(&mut self.stream))
    }

    /// With a track and a time, the sequence defaults to that track and counts from that time.
    fn start_sequence(&mut self, thread: Option<(u64, Nanos)>) -> Sequence {
        self.last_sequence += 1;
        let mut packet =
            TracePacket { sequence_flags: INCREMENTAL_STATE_CLEARED, ..TracePacket::default() };
        if let Some((track_uuid, time)) = thread {
            packet.trace_packet_defaults = Some(TracePacketDefaults {
                track_event_defaults: Some(TrackEventDefaults { track_uuid }),
                timestamp_clock_id: SEQUENCE_CLOCK,
                perf_sample_defaults: None,
            });
            let own = Clock { is_incremental: true, ..clock(SEQUENCE_CLOCK, time) };
            packet.clock_snapshot =
                Some(ClockSnapshot { clocks: vec![clock(BOOTTIME_CLOCK, time), own] });
        }
        self.put(self.last_sequence, packet);
        let mut sequence = Sequence::default();
        (sequence.id, sequence.clock) = (self.last_sequence, thread.map(|thread| thread.1));
        sequence
    }
}

fn clock(clock_id: u32, timestamp: u64) -> Clock {
    Clock { clock_id, timestamp, is_incremental: false }
}
