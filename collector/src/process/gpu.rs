//! Joins device records to the calls that caused them.

use super::Context;
use foldhash::HashMap;
use rocsys_runtime::{
    hip_calls::Role,
    record::{HOST_AGENT, Kind, Record},
};
use rocsys_trace_schema::{
    Device, Direction, Extent, FILL_NAME, GpuWork, Incident, KernelShape, Label, Launch, Operation,
    Process, ProcessId, Recorder, demangle,
};
use std::{collections::BTreeMap, mem};

/// At least this many calls are remembered while their work is awaited, and at most twice that.
const REMEMBERED_CALLS: usize = 1 << 16;
const REMEMBERED_KERNEL_BYTES: usize = 16 << 20;

/// What a call says about its work, which the device record leaves out or gets wrong.
#[derive(Clone, Copy, Default)]
pub struct Request {
    pub launch: Option<Launch>,
    /// Whether the call is in the part of the run that is recorded.
    pub is_wanted: bool,
    /// Whether it is sure to give one kernel and nothing more.
    pub is_single_kernel: bool,
    pub stream: u32,
    pub shape: Option<KernelShape>,
    pub is_grid_in_blocks: bool,
    pub direction: Option<Direction>,
    pub bytes: Option<u64>,
    pub source: u64,
    pub destination: u64,
}

pub struct Kernel {
    pub symbol: Label,
    pub name: Label,
    pub is_shown: bool,
}

#[derive(Default)]
pub struct Gpu {
    requests: HashMap<u64, Request>,
    older_requests: HashMap<u64, Request>,
    streams: HashMap<u64, u32>,
    stream_count: u32,
    kernels: HashMap<Box<[u8]>, Kernel>,
    kernel_bytes: usize,
    /// Launches made while a graph is captured may give no record.
    captures: u32,
    launches: u64,
    launches_answered: u64,
    /// Records that end before they begin, as HIP 7.2 gives for some copies.
    reversed: u64,
    pub has_seen_kernel: bool,
    /// The calls at which being wanted changed, by their correlation.
    turns: BTreeMap<u64, bool>,
}

impl Gpu {
    /// Numbers streams in order of first use.
    pub fn stream_id(&mut self, handle: u64) -> u32 {
        /// `hipStreamLegacy`, which is the default stream too.
        const LEGACY: u64 = 1;
        if handle <= LEGACY {
            return 0;
        }
        *self.streams.entry(handle).or_insert_with(|| {
            self.stream_count += 1;
            self.stream_count
        })
    }

    pub fn note_call(&mut self, role: Role, correlation: u64, mut request: Request) {
        if self.was_wanted_before(correlation) != request.is_wanted {
            self.turns.insert(correlation, request.is_wanted);
            if self.turns.len() > REMEMBERED_CALLS {
                self.turns.pop_first();
            }
        }
        match role {
            Role::BeginCapture => self.captures += 1,
            Role::EndCapture => self.captures = self.captures.saturating_sub(1),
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
    pub fn was_wanted_before(&self, correlation: u64) -> bool {
        self.turns.range(..=correlation).next_back().is_none_or(|turn| *turn.1)
    }

    /// What the call asked for, as it applies to the next of its records.
    pub fn answer(&mut self, correlation: u64, is_kernel: bool) -> Option<Request> {
        let mut tables = [&mut self.requests, &mut self.older_requests].into_iter();
        let table = tables.find(|table| table.contains_key(&correlation))?;
        let stored = table.get_mut(&correlation)?;
        let request = *stored;
        if request.is_single_kernel && is_kernel {
            table.remove(&correlation);
            self.launches_answered += 1;
        } else {
            stored.bytes = None;
            stored.launch.iter_mut().for_each(|launch| launch.ordinal += 1);
        }
        Some(request)
    }

    /// Records a kernel, copy or fill, and says whether `facts` gained a device.
    pub fn hip_work(
        &mut self,
        record: &Record<'_>,
        process: ProcessId,
        facts: &mut Process,
        context: &mut Context,
    ) -> Option<bool> {
        let ([command, correlation, begin, end, node, queue, bytes], symbol) = record.words()?;
        // No clock reads this late, and the recording could not hold it.
        if begin.max(end) >= 1 << 60 {
            return None;
        }
        self.reversed += u64::from(end < begin);
        self.has_seen_kernel |= !symbol.is_empty();
        let request = self.answer(correlation, !symbol.is_empty());
        let request = request
            .unwrap_or(Request { is_wanted: context.slices.covers(begin), ..Request::default() });
        let device_count = facts.devices.len();
        let device = device_of_node(facts, node as u32);
        let filter = &context.options.filter;
        let transfer_name;
        let (name, operation, is_shown) = if symbol.is_empty() {
            let (name, operation) = transfer(command, bytes, &request);
            transfer_name = Label::new(name);
            (&transfer_name, operation, filter.transfers.as_ref().is_some_and(|it| it.keeps(name)))
        } else {
            let kernel = self.kernel(symbol, context);
            let operation = Operation::Kernel { symbol: &kernel.symbol, shape: shape(&request) };
            (&kernel.name, operation, kernel.is_shown)
        };
        if is_shown && request.is_wanted {
            let Request { stream, launch, .. } = request;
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
        Some(facts.devices.len() > device_count)
    }

    pub fn kernel(&mut self, symbol: &[u8], context: &Context) -> &Kernel {
        if !self.kernels.contains_key(symbol) {
            self.kernel_bytes += symbol.len() + size_of::<Kernel>();
            if self.kernel_bytes > REMEMBERED_KERNEL_BYTES {
                self.kernels.clear();
                self.kernel_bytes = 0;
            }
            let text = String::from_utf8_lossy(symbol);
            let name = demangle(&text);
            let is_shown =
                context.options.filter.kernels.as_ref().is_some_and(|it| it.keeps(&name));
            let kernel = Kernel { symbol: Label::new(text), name: Label::new(name), is_shown };
            self.kernels.insert(symbol.into(), kernel);
        }
        &self.kernels[symbol]
    }

    /// Takes a record that describes or names a device or a stream.
    pub fn describe(&mut self, record: &Record<'_>, facts: &mut Process) -> Option<()> {
        let ([subject], rest) = record.words()?;
        let label = || String::from_utf8_lossy(rest).into_owned();
        match record.kind {
            Kind::NameStream => _ = facts.stream_labels.insert(self.stream_id(subject), label()),
            Kind::NameDevice => device_at(facts, subject as u32).label = Some(label()),
            _ => {
                let ([_, node], text) = record.words()?;
                if subject == HOST_AGENT {
                    facts.host_node = facts.host_node.min(node as u32);
                    return Some(());
                }
                let device = device_at(facts, subject as u32);
                device.node = node as u32;
                let fields = [&mut device.architecture, &mut device.product, &mut device.uuid];
                let text = String::from_utf8_lossy(text);
                fields.into_iter().zip(text.lines()).for_each(|(field, line)| *field = line.into());
            }
        }
        Some(())
    }

    pub fn finish(&self, facts: &Process, recorder: &mut Recorder) {
        recorder.count(Incident::GpuRecordsMissing, self.launches - self.launches_answered);
        if self.reversed > 0 {
            recorder.warn(format!(
                "the GPU runtime gave {} of the GPU records of {} an end before its beginning; \
                 such work is shown with no length",
                self.reversed, facts.name
            ));
        }
        if self.launches > 0 && !self.has_seen_kernel {
            recorder.warn(format!(
                "{} launched kernels but no kernel record arrived: the launches failed (is there \
                 a GPU, and code for it?), it ended before any finished or was synchronised, or \
                 another profiler holds the GPU runtime's tracer",
                facts.name
            ));
        }
    }
}

fn shape(request: &Request) -> Option<KernelShape> {
    let mut shape = request.shape?;
    if request.is_grid_in_blocks {
        shape.grid = Extent([0, 1, 2].map(|axis| shape.grid.0[axis] * shape.workgroup.0[axis]));
    }
    Some(shape)
}

/// HIP reports no size for copies to pinned memory, and up to 6.3 takes a copy on the device for
/// one from the host, so the call's arguments come first.
fn transfer<Text>(command: u64, bytes: u64, request: &Request) -> (&'static str, Operation<Text>) {
    let bytes = request.bytes.unwrap_or(bytes);
    // These are OpenCL's command types, plain and rectangular.
    let reported = match command {
        0x1207 | 0x1208 => return (FILL_NAME, Operation::Fill { bytes }),
        0x11f3 | 0x1201 => Direction::DeviceToHost,
        0x11f4 | 0x1202 => Direction::HostToDevice,
        0x11f5 | 0x1203 => Direction::DeviceToDevice,
        _ => Direction::Unknown,
    };
    let direction = request.direction.unwrap_or(reported);
    let Request { source, destination, .. } = *request;
    (direction.name(), Operation::Copy { direction, bytes, source, destination })
}

/// A device whose node is not known yet.
const NO_NODE: u32 = u32::MAX;

pub fn device_at(facts: &mut Process, index: u32) -> &mut Device {
    let place =
        facts.devices.iter().position(|device| device.index == index).unwrap_or_else(|| {
            facts.devices.push(Device { index, node: NO_NODE, ..Device::default() });
            facts.devices.len() - 1
        });
    &mut facts.devices[place]
}

/// A node that the runtime did not describe gets the first index that has none.
fn device_of_node(facts: &mut Process, node: u32) -> u32 {
    if let Some(device) = facts.devices.iter().find(|device| device.node == node) {
        return device.index;
    }
    let is_free = |index: &u32| facts.device(*index).is_none_or(|device| device.node == NO_NODE);
    let index = (0..).find(is_free).unwrap_or(0);
    device_at(facts, index).node = node;
    index
}
