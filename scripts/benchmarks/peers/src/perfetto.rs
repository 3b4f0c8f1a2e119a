use crate::Names;
use perfetto_sdk::{
    heap_buffer::HeapBuffer,
    pb_msg::{PbMsg, PbMsgWriter},
    producer::{Backends, Producer, ProducerInitArgsBuilder},
    protos::config::{
        data_source_config::DataSourceConfig,
        trace_config::{TraceConfig, TraceConfigBufferConfig, TraceConfigDataSource},
        track_event::track_event_config::TrackEventConfig,
    },
    tracing_session::TracingSession,
    track_event,
    track_event::{TrackEvent, TrackEventType},
    track_event_categories,
};
use std::{cell::RefCell, fs::File, io::Write};

track_event_categories! {
    pub mod perfetto_te_ns {
        ("ranges", "The benchmark's ranges", []),
    }
}

/// With smaller buffers, events of this work are lost.
const TRANSFER_KIB: u32 = 4 << 10;
const TRACE_KIB: u32 = 1 << 20;

thread_local!(static SESSION: RefCell<Option<TracingSession>> = const { RefCell::new(None) });

fn configuration() -> Vec<u8> {
    let writer = PbMsgWriter::new();
    let buffer = HeapBuffer::new(writer.stream_writer());
    let mut message = PbMsg::new(&writer).unwrap();
    let mut trace = TraceConfig { msg: &mut message };
    trace.set_buffers(|it: &mut TraceConfigBufferConfig| _ = it.set_size_kb(TRACE_KIB));
    trace.set_data_sources(|it: &mut TraceConfigDataSource| {
        it.set_config(|source: &mut DataSourceConfig| {
            source.set_name("track_event");
            source.set_track_event_config(|events: &mut TrackEventConfig| {
                events.set_enabled_categories("ranges");
            });
        });
    });
    message.finalize();
    let mut bytes = vec![0; writer.stream_writer().get_written_size()];
    buffer.copy_into(&mut bytes);
    bytes
}

#[unsafe(no_mangle)]
extern "C" fn peer_start() {
    let arguments = ProducerInitArgsBuilder::new().backends(Backends::IN_PROCESS);
    Producer::init(arguments.shmem_size_hint_kb(TRANSFER_KIB).build());
    TrackEvent::init();
    perfetto_te_ns::register().unwrap();
    let mut session = TracingSession::in_process().unwrap();
    session.setup(&configuration());
    session.start_blocking();
    SESSION.set(Some(session));
}

#[unsafe(no_mangle)]
extern "C" fn peer_ranges(names: &Names, count: usize) {
    for index in 0..count {
        let name = names[index % names.len()].as_ptr().cast();
        track_event!("ranges", TrackEventType::SliceBegin(name));
        track_event!("ranges", TrackEventType::SliceEnd);
    }
}

#[unsafe(no_mangle)]
extern "C" fn peer_finish() {
    let mut session = SESSION.take().unwrap();
    session.stop_blocking();
    let file = File::create("sdk.pftrace").unwrap();
    session.read_trace_blocking(move |bytes, _| (&file).write_all(bytes).unwrap());
}
