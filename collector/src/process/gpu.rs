//! Joins device records to the calls that caused them.

use super::Context;
use foldhash::HashMap;
use rocsys_runtime::{gpu_calls::Role, hip_calls::LEGACY_STREAM};
use rocsys_system::demangle;
use rocsys_trace_schema::{
    Direction, FILL_NAME, GpuWork, Incident, KernelShape, Label, Link, Nanos, Operation, Process,
    ProcessId, Recorder,
};
use std::{collections::BTreeMap, mem};

/// No clock reads this late, and the recording could not hold it.
pub(super) const LATEST_TIME: Nanos = 1 << 60;
/// At least this many calls are remembered while their work is awaited, and at most twice that.
const REMEMBERED_CALLS: usize = 1 << 16;
const REMEMBERED_KERNEL_BYTES: usize = 16 << 20;

/// What a call says about its work, which the device record leaves out or gets wrong.
#[derive(Clone, Copy, Default)]
pub(super) struct Request {
    pub launch: Option<Link>,
    /// Whether the call is in the part of the run that is recorded.
    pub is_wanted: bool,
    /// Whether it is sure to give one kernel and nothing more.
    pub is_single_kernel: bool,
    /// While its first record is awaited: whether it may be a graph with no work for the GPU.
    pub due: Option<bool>,
    pub stream: u32,
    pub shape: Option<KernelShape>,
    pub is_grid_in_blocks: bool,
    pub direction: Option<Direction>,
    pub bytes: Option<u64>,
    pub source: u64,
    pub destination: u64,
}

/// A device record of either maker's, with its request.
pub(super) struct Work<'a> {
    pub what: What<'a>,
    pub request: Request,
    pub correlation: u64,
    pub device: u32,
    pub queue: u64,
    pub stream: u32,
    pub begin: Nanos,
    pub end: Nanos,
}

pub(super) enum What<'a> {
    Kernel { symbol: &'a [u8], shape: Option<KernelShape> },
    Copy { direction: Direction, bytes: u64 },
    Fill { bytes: u64 },
}

struct Kernel {
    symbol: Label,
    name: Label,
    is_shown: bool,
}

#[derive(Default)]
pub(super) struct Gpu {
    requests: HashMap<u64, Request>,
    older_requests: HashMap<u64, Request>,
    streams: HashMap<u64, u32>,
    stream_count: u32,
    kernels: HashMap<Box<[u8]>, Kernel>,
    /// The first symbol seen for each name, less its spaces.
    symbols: HashMap<String, String>,
    kernel_bytes: usize,
    /// Launches made while a graph is captured may give no record.
    captures: u32,
    launches: u64,
    launches_answered: u64,
    launches_failed: u64,
    /// Calls of other kinds whose first record is awaited, by their [`Request::due`].
    due: [u64; 2],
    /// Whether the GPU runtime has reported all, so that a graph with no record had no work.
    pub is_flushed: bool,
    /// Records that end before they begin, as HIP 7.2 gives for some copies.
    reversed: u64,
    has_seen_kernel: bool,
    /// The calls at which being wanted changed, by their correlation.
    turns: BTreeMap<u64, bool>,
}

impl Gpu {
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
    pub(super) fn own_stream_id(&mut self, tid: u32) -> u32 {
        self.stream_id(1 << 63 | u64::from(tid))
    }

    pub(super) fn note_call(&mut self, role: Role, correlation: u64, mut request: Request) {
        if self.was_wanted_before(correlation) != request.is_wanted {
            self.turns.insert(correlation, request.is_wanted);
            if self.turns.len() > REMEMBERED_CALLS {
                self.turns.pop_first();
            }
        }
        match role {
            Role::BeginCapture => self.captures += 1,
            // It began before an attach, and its launches were taken for failures.
            Role::EndCapture if self.captures == 0 => self.launches_failed = 0,
            Role::EndCapture => self.captures -= 1,
            // The handle may come back as another stream.
            Role::DestroyStream => self.streams.retain(|_, id| *id != request.stream),
            Role::Launch | Role::Work => {
                request.is_single_kernel = role == Role::Launch && self.captures == 0;
                self.launches += u64::from(request.is_single_kernel);
                if self.requests.len() >= REMEMBERED_CALLS {
                    self.older_requests = mem::take(&mut self.requests);
                }
                self.requests.insert(correlation, request);
            }
            Role::Other | Role::SetDevice | Role::SetContext | Role::ResetDevice => {}
        }
    }

    /// For work whose own call is not known, where correlations count up through the process.
    pub(super) fn was_wanted_before(&self, correlation: u64) -> bool {
        self.turns.range(..=correlation).next_back().is_none_or(|turn| *turn.1)
    }

    /// What the call asked for, as it applies to the next of its records.
    pub(super) fn answer(&mut self, correlation: u64, is_kernel: bool) -> Option<Request> {
        self.has_seen_kernel |= is_kernel;
        let mut tables = [&mut self.requests, &mut self.older_requests].into_iter();
        let table = tables.find(|table| table.contains_key(&correlation))?;
        let stored = table.get_mut(&correlation)?;
        let request = *stored;
        if request.is_single_kernel && is_kernel {
            table.remove(&correlation);
            self.launches_answered += 1;
        } else {
            stored.due.take().inspect(|&may_be_empty| self.due[usize::from(may_be_empty)] -= 1);
            stored.bytes = None;
            stored.launch.iter_mut().for_each(|launch| launch.ordinal += 1);
        }
        Some(request)
    }

    /// The call is to give at least one record.
    pub(super) fn work_due(&mut self, correlation: u64, may_be_empty: bool) {
        let request = self.requests.get_mut(&correlation);
        if let Some(request) = request.filter(|it| it.due.is_none() && !it.is_single_kernel) {
            request.due = Some(may_be_empty);
            self.due[usize::from(may_be_empty)] += 1;
        }
    }

    /// No record will come for this launch, and none is missing.
    pub(super) fn launch_failed(&mut self, correlation: u64) {
        let request = self.requests.remove(&correlation);
        let request = request.or_else(|| self.older_requests.remove(&correlation));
        if request.is_some_and(|it| it.is_single_kernel) {
            self.launches -= 1;
            self.launches_failed += 1;
        }
    }

    /// Records the work, unless a filter leaves it out.
    pub(super) fn record(&mut self, work: Work<'_>, process: ProcessId, context: &mut Context) {
        let Work { what, request, correlation, device, queue, stream, begin, end } = work;
        let Request { source, destination, launch, is_wanted, .. } = request;
        let keeps_transfer = |name| {
            let filter = context.options.filter.transfers.as_ref();
            filter.is_some_and(|it| it.keeps(name)).then(|| Label::new(name))
        };
        let transfer_name;
        let (name, operation) = match what {
            What::Kernel { symbol, shape } => {
                let Kernel { symbol, name, is_shown } = self.kernel(symbol, context);
                (is_shown.then_some(name), Operation::Kernel { symbol, shape })
            }
            What::Copy { direction, bytes } => {
                transfer_name = keeps_transfer(direction.name());
                (transfer_name.as_ref(), Operation::Copy { direction, bytes, source, destination })
            }
            What::Fill { bytes } => {
                transfer_name = keeps_transfer(FILL_NAME);
                (transfer_name.as_ref(), Operation::Fill { bytes })
            }
        };
        if let Some(name) = name.filter(|_| is_wanted) {
            if end < begin {
                self.reversed += 1;
                return;
            }
            context.recorder.gpu_work(&GpuWork {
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
            });
        }
    }

    fn kernel(&mut self, symbol: &[u8], context: &Context) -> &Kernel {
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
            let is_shown =
                context.options.filter.kernels.as_ref().is_some_and(|it| it.keeps(&name));
            let kernel = Kernel { symbol: Label::new(text), name: Label::new(name), is_shown };
            self.kernels.insert(symbol.into(), kernel);
        }
        &self.kernels[symbol]
    }

    pub(super) fn finish(&self, facts: &Process, recorder: &mut Recorder) {
        let [transfers, graphs] = self.due;
        let due = transfers + if self.is_flushed { 0 } else { graphs };
        recorder.count(Incident::GpuRecordsMissing, self.launches - self.launches_answered + due);
        if self.reversed > 0 {
            recorder.report_loss(format!(
                "{} of the kernels and copies of {} are left out, since the GPU runtime gave them \
                 an end before their beginning",
                self.reversed, facts.name
            ));
        }
        if self.launches_failed > 0 {
            recorder.warn(format!(
                "{} of the kernel launches of {} failed, and so ran no kernel; is there a GPU, \
                 code for it, and room for the block?",
                self.launches_failed, facts.name
            ));
        }
        if self.launches > 0 && !self.has_seen_kernel {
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

    #[test]
    fn launches_into_a_capture_that_began_unseen_are_no_failures() {
        let mut gpu = Gpu::default();
        gpu.note_call(Role::Launch, 1, Request::default());
        gpu.launch_failed(1);
        assert_eq!((gpu.launches, gpu.launches_failed), (0, 1));
        gpu.note_call(Role::EndCapture, 2, Request::default());
        assert_eq!((gpu.launches, gpu.launches_failed), (0, 0));
    }
}
