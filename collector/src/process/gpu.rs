//! Joins device records to the calls that caused them.

use super::{
    Output,
    gpu_request::{Awaited, Request},
    recent_map::{REMEMBERED, RecentMap},
};
use foldhash::HashMap;
use rocsys_runtime::gpu_calls::{Effect, LEGACY_STREAM};
use rocsys_system::demangle;
use rocsys_trace_schema::{
    Direction, FILL_NAME, GpuWork, Incident, KernelShape, Label, Nanos, Operation, Process,
    ProcessId, Recorder, graph_name,
};
use std::collections::BTreeMap;

/// A later time than this is damage: no clock gives it, and the recording cannot hold it.
pub(super) const LATEST_TIME: Nanos = 1 << 60;
const REMEMBERED_KERNEL_BYTES: usize = 16 << 20;

/// A kernel, copy, fill or whole replay that has finished, on a GPU of any maker.
pub(super) struct Work<'a> {
    pub kind: WorkKind<'a>,
    pub correlation: u64,
    pub device: u32,
    pub queue: u64,
    pub stream: u32,
    pub begin: Nanos,
    pub end: Nanos,
}

pub(super) enum WorkKind<'a> {
    Kernel { symbol: &'a [u8], shape: Option<KernelShape> },
    Copy { direction: Direction, bytes: u64 },
    Fill { bytes: u64 },
    Graph,
}

struct Kernel {
    symbol: Label,
    name: Label,
    is_shown: bool,
}

pub(super) struct Gpu {
    process: ProcessId,
    /// By the correlation of their calls.
    requests: RecentMap<u64, Request>,
    streams: HashMap<u64, u32>,
    stream_count: u32,
    kernels: HashMap<Box<[u8]>, Kernel>,
    /// The first symbol seen for each demangled name, which is stored without its spaces.
    symbols: HashMap<String, String>,
    kernel_bytes: usize,
    launches: LaunchCounts,
    /// How many calls of each kind of [`Awaited`] have given no record yet.
    awaited: [u64; 2],
    /// Whether the GPU runtime has reported all, so that a graph with no record had no work.
    pub is_flushed: bool,
    /// Records that end before they begin, as HIP 7.2 gives for some copies after an attach.
    reversed: u64,
    has_seen_kernel: bool,
    /// The correlation of each call at which recording stopped (false) or went on (true).
    wanted_changes: BTreeMap<u64, bool>,
}

/// Of the launches that are each to give exactly one kernel.
#[derive(Default)]
struct LaunchCounts {
    /// While a graph is being captured, launches may give none, and so are not counted.
    open_captures: u32,
    succeeded: u64,
    with_kernel: u64,
    failed: u64,
}

impl Gpu {
    pub(super) fn new(process: ProcessId) -> Self {
        Self {
            process,
            requests: RecentMap::default(),
            streams: HashMap::default(),
            stream_count: 0,
            kernels: HashMap::default(),
            symbols: HashMap::default(),
            kernel_bytes: 0,
            launches: LaunchCounts::default(),
            awaited: [0; 2],
            is_flushed: false,
            reversed: 0,
            has_seen_kernel: false,
            wanted_changes: BTreeMap::new(),
        }
    }

    /// Numbers streams in order of first use.
    pub(super) fn stream_id(&mut self, handle: u64) -> u32 {
        if handle <= LEGACY_STREAM {
            return 0;
        }
        *self.streams.entry(handle).or_insert_with(|| {
            self.stream_count += 1;
            self.stream_count
        })
    }

    /// The stream that is the thread's own, whose handle is the same on every thread.
    pub(super) fn per_thread_stream_id(&mut self, tid: u32) -> u32 {
        self.stream_id(1 << 63 | u64::from(tid))
    }

    pub(super) fn note_call(&mut self, effect: Effect, correlation: u64, request: &Request) {
        if correlation != 0 && self.was_wanted_before(correlation) != request.is_wanted {
            self.wanted_changes.insert(correlation, request.is_wanted);
            if self.wanted_changes.len() > REMEMBERED {
                self.wanted_changes.pop_first();
            }
        }
        let launches = &mut self.launches;
        match effect {
            Effect::BeginCapture => launches.open_captures += 1,
            // The capture began before an attach, so its launches were mistaken for failures.
            Effect::EndCapture if launches.open_captures == 0 => launches.failed = 0,
            Effect::EndCapture => launches.open_captures -= 1,
            // The handle may come back as another stream.
            Effect::DestroyStream => self.streams.retain(|_, id| *id != request.stream),
            Effect::Launch | Effect::Work => {
                let is_single_kernel = effect == Effect::Launch && launches.open_captures == 0;
                launches.succeeded += u64::from(is_single_kernel);
                self.requests.insert(correlation, Request { is_single_kernel, ..*request });
            }
            Effect::Other | Effect::SetDevice | Effect::SetContext | Effect::ResetDevice => {}
        }
    }

    /// Whether the latest call up to this one was recorded. It is for work whose own call is not
    /// known, and needs correlations that count up through the process.
    pub(super) fn was_wanted_before(&self, correlation: u64) -> bool {
        self.wanted_changes.range(..=correlation).next_back().is_none_or(|change| *change.1)
    }

    /// What the call asked for, as it applies to the next piece of its work.
    pub(super) fn take_request(&mut self, correlation: u64, is_kernel: bool) -> Option<Request> {
        self.has_seen_kernel |= is_kernel;
        let stored = self.requests.get_mut(&correlation)?;
        let request = *stored;
        if request.is_single_kernel && is_kernel {
            self.requests.remove(&correlation);
            self.launches.with_kernel += 1;
        } else {
            stored.awaited.take().inspect(|&work| self.awaited[work as usize] -= 1);
            stored.bytes = None;
            stored.launch.iter_mut().for_each(|launch| launch.ordinal += 1);
        }
        Some(request)
    }

    /// The call is to give at least one record.
    pub(super) fn await_work(&mut self, correlation: u64, work: Awaited) {
        let request = self.requests.get_mut(&correlation);
        if let Some(request) = request.filter(|it| it.awaited.is_none() && !it.is_single_kernel) {
            request.awaited = Some(work);
            self.awaited[work as usize] += 1;
        }
    }

    /// The call launches this graph on this device.
    pub(super) fn note_graph(&mut self, correlation: u64, graph: u32, device: u32) {
        if let Some(request) = self.requests.get_mut(&correlation) {
            (request.graph, request.device) = (graph, device);
        }
    }

    /// No record will come for this launch, and none is missing.
    pub(super) fn launch_failed(&mut self, correlation: u64) {
        let Some(request) = self.requests.remove(&correlation) else { return };
        request.awaited.inspect(|&work| self.awaited[work as usize] -= 1);
        if request.is_single_kernel {
            self.launches.succeeded -= 1;
            self.launches.failed += 1;
        }
    }

    /// Records the work, unless a filter leaves it out.
    pub(super) fn record(&mut self, work: Work<'_>, request: &Request, output: &mut Output) {
        let Work { kind, correlation, device, queue, stream, begin, end } = work;
        let &Request { source, destination, launch, is_wanted, graph, .. } = request;
        let process = self.process;
        let keeps_transfer = |name| {
            let filter = output.filter.transfers.as_ref();
            filter.is_some_and(|it| it.keeps(name)).then(|| Label::new(name))
        };
        let own_name;
        let (name, operation) = match kind {
            WorkKind::Kernel { symbol, shape } => {
                let Kernel { symbol, name, is_shown } = self.kernel(symbol, output);
                (is_shown.then_some(name), Operation::Kernel { symbol, shape })
            }
            WorkKind::Copy { direction, bytes } => {
                own_name = keeps_transfer(direction.name());
                (own_name.as_ref(), Operation::Copy { direction, bytes, source, destination })
            }
            WorkKind::Fill { bytes } => {
                own_name = keeps_transfer(FILL_NAME);
                (own_name.as_ref(), Operation::Fill { bytes })
            }
            // A filter of names cannot tell which kernels it has.
            WorkKind::Graph => {
                own_name = output.filter.kernels.as_ref().map(|_| Label::new(graph_name(graph)));
                (own_name.as_ref(), Operation::Graph)
            }
        };
        if let Some(name) = name.filter(|_| is_wanted) {
            if end < begin {
                self.reversed += 1;
                return;
            }
            output.activity.gpu_work(process, device, begin..end);
            output.recorder.gpu_work(&GpuWork {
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
                graph,
            });
        }
    }

    fn kernel(&mut self, symbol: &[u8], output: &Output) -> &Kernel {
        if !self.kernels.contains_key(symbol) {
            self.kernel_bytes += 2 * (symbol.len() + size_of::<Kernel>());
            if self.kernel_bytes > REMEMBERED_KERNEL_BYTES {
                self.kernels.clear();
                self.symbols.clear();
                self.kernel_bytes = 0;
            }
            let mut text = String::from_utf8_lossy(symbol).into_owned();
            // HIP 7 demangles the symbols of kernels in graphs, and only those.
            let first =
                self.symbols.entry(demangle(&text).replace(' ', "")).or_insert(text.clone());
            if first.starts_with("_Z") != text.starts_with("_Z") {
                text.clone_from(first);
            }
            let name = demangle(&text).to_string();
            let is_shown = output.filter.kernels.as_ref().is_some_and(|it| it.keeps(&name));
            let kernel = Kernel { symbol: Label::new(text), name: Label::new(name), is_shown };
            self.kernels.insert(symbol.into(), kernel);
        }
        &self.kernels[symbol]
    }

    pub(super) fn finish(&self, facts: &Process, recorder: &mut Recorder) {
        let LaunchCounts { succeeded, with_kernel, failed, .. } = self.launches;
        let graphs = if self.is_flushed { 0 } else { self.awaited[Awaited::Graph as usize] };
        let awaited = self.awaited[Awaited::Transfer as usize] + graphs;
        recorder.count(Incident::GpuRecordsMissing, succeeded - with_kernel + awaited);
        if self.reversed > 0 {
            recorder.report_loss(format!(
                "{} of the kernels and copies of {} are left out, since the GPU runtime gave them \
                 an end before their beginning",
                self.reversed, facts.name
            ));
        }
        if failed > 0 {
            recorder.warn(format!(
                "{} of the kernel launches of {} failed, and so ran no kernel; is there a GPU, \
                 code for it, and room for the block?",
                failed, facts.name
            ));
        }
        if succeeded > 0 && !self.has_seen_kernel {
            recorder.warn(format!(
                "{} launched kernels but no kernel record arrived: it ended before any finished \
                 or was synchronised, or another profiler holds the GPU runtime's tracer",
                facts.name
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rocsys_trace_schema::Origin;

    #[test]
    fn launches_into_a_capture_that_began_unseen_are_no_failures() {
        let mut recorder = Recorder::new(std::io::sink(), Origin::default()).unwrap();
        let mut gpu = Gpu::new(recorder.add_process(&Process::default()));
        gpu.note_call(Effect::Launch, 1, &Request::default());
        gpu.launch_failed(1);
        assert_eq!((gpu.launches.succeeded, gpu.launches.failed), (0, 1));
        gpu.note_call(Effect::EndCapture, 2, &Request::default());
        assert_eq!((gpu.launches.succeeded, gpu.launches.failed), (0, 0));
    }
}
