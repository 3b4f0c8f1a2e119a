//! PyTorch's kernels, copies and fills, its GPUs, and the memory that its allocator holds.

use super::collectives;
use crate::import::{
    Cause,
    chrome::{
        event::{Event, KnownArguments},
        ids,
    },
    event_types::Class,
    json::Raw,
    trace::{FileTime, Relations, Trace, WorkDescription},
};
use rocsys_trace_schema::{
    Counter, CounterId, Device, Direction, Extent, FILL_NAME, KernelResources, KernelShape,
    Operation, ProcessId, ThreadId, Value,
};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    io,
    ops::Range,
};

/// The `Device Type` of memory events on the CPU.
const HOST_MEMORY: u32 = 0;
/// No host has more GPUs; further ones get no name.
const MAX_DEVICES: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum WorkKind {
    Kernel,
    Copy,
    Fill,
}

impl WorkKind {
    pub(super) fn of(category: &[u8]) -> Option<Self> {
        match category {
            b"kernel" | b"Kernel" => Some(Self::Kernel),
            b"gpu_memcpy" | b"Memcpy" => Some(Self::Copy),
            b"gpu_memset" | b"Memset" => Some(Self::Fill),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Gpus {
    described: Vec<Device>,
    with_work: BTreeSet<u32>,
    /// By process, GPU and name.
    counters: BTreeMap<(ProcessId, Option<u32>, &'static str), CounterId>,
    /// The peak bytes that a process allocated on a GPU, with the time and thread that first
    /// reached it.
    peaks: BTreeMap<(ProcessId, u32), (u64, Reverse<FileTime>, ThreadId)>,
}

fn extent(value: Raw<'_>) -> Option<[u64; 3]> {
    let (mut sizes, mut count) = ([1; 3], 0);
    value.for_each_item(|size| {
        if let Some((place, size)) = sizes.get_mut(count).zip(size.unsigned()) {
            (*place, count) = (size, count + 1);
        }
    });
    (count > 0).then_some(sizes)
}

fn shape(known: &KnownArguments<'_>) -> Option<KernelShape> {
    let (blocks, workgroup) = (extent(known.grid)?, extent(known.block)?);
    Some(KernelShape {
        grid: Extent([0, 1, 2].map(|axis| blocks[axis].saturating_mul(workgroup[axis]))),
        workgroup: Extent(workgroup),
        shared_bytes: known.shared_memory.unsigned().unwrap_or(0),
        resources: (known.registers.unsigned())
            .map(|vector_registers| KernelResources { vector_registers, ..Default::default() }),
    })
}

/// A name has the ends as letters, such as `Memcpy HtoD (Pinned -> Device)`: host, device, array or peer.
fn direction(name: &[u8]) -> Direction {
    let letters = name.windows(4).find(|it| &it[1..3] == b"to" && it[3].is_ascii_uppercase());
    match letters.map(|it| (it[0], it[3])) {
        Some((b'H', b'H')) => Direction::HostToHost,
        Some((b'H', _)) => Direction::HostToDevice,
        Some((_, b'H')) => Direction::DeviceToHost,
        Some(_) => Direction::DeviceToDevice,
        None => Direction::Unknown,
    }
}

impl Gpus {
    pub(super) fn describe(&mut self, properties: Raw<'_>) {
        let product = properties.get("name").text().into_owned();
        let [major, minor] = ["computeMajor", "computeMinor"].map(|key| properties.get(key).text());
        // Of an AMD architecture the file has only a part: gfx908 and gfx90a are both 9.0.
        let is_nvidia =
            ["NVIDIA", "Tesla", "Quadro", "GeForce"].iter().any(|it| product.contains(it));
        let architecture = if is_nvidia { format!("sm_{major}{minor}") } else { String::new() };
        let index = properties.get("id").unsigned().unwrap_or(self.described.len() as u32);
        self.described.push(Device { index, architecture, product, ..Device::default() });
    }

    pub(super) fn add_work(
        &mut self,
        kind: WorkKind,
        time: Range<FileTime>,
        event: &Event<'_>,
        known: &KnownArguments<'_>,
        trace: &mut Trace,
    ) -> Result<(), Cause> {
        // CUPTI gives no times for work that it had no memory to time.
        if time.end <= 0 && time.is_empty() {
            trace.unreadable_events += 1;
            return Ok(());
        }
        let (text, bytes) = (event.name.text(), known.bytes.unsigned().unwrap_or(0));
        let demangled = text.starts_with("_Z").then(|| trace.demangle(&text));
        let (name, operation) = match kind {
            WorkKind::Kernel => {
                let name = demangled.as_deref().unwrap_or(&text);
                (name, Operation::Kernel { symbol: &*text, shape: shape(known) })
            }
            WorkKind::Copy => {
                let direction = direction(text.as_bytes());
                (direction.name(), Operation::Copy { direction, bytes, source: 0, destination: 0 })
            }
            WorkKind::Fill => (FILL_NAME, Operation::Fill { bytes }),
        };
        // A copy between two GPUs has no `device`, but the pid of all work is its GPU.
        let device = known.device.unsigned().or(event.pid.unsigned()).unwrap_or(0);
        let stream: u32 = known.stream.unsigned().or(event.tid.unsigned()).unwrap_or(0);
        if self.with_work.len() < MAX_DEVICES {
            self.with_work.insert(device);
        }
        let relations = Relations {
            correlation: known.correlation.unsigned().unwrap_or(0),
            collective: collectives::of(event, known, &None, trace)?,
            ..Relations::default()
        };
        let work =
            WorkDescription { name, operation, device, queue: stream.into(), stream, graph: 0 };
        Ok(trace.gpu_work(None, time, &work, relations)?)
    }

    pub(super) fn add_memory(
        &mut self,
        time: FileTime,
        event: &Event<'_>,
        known: &KnownArguments<'_>,
        trace: &mut Trace,
    ) -> Result<(), Cause> {
        let process = ids::process(event, &mut trace.places)?;
        let is_on_host = known.device_type.unsigned() == Some(HOST_MEMORY);
        let device = known.device.unsigned().filter(|_| !is_on_host);
        let totals: &[_] = match device {
            Some(_) => &[(ALLOCATED, known.allocated), (RESERVED, known.reserved)],
            None => &[(HOST_ALLOCATED, known.allocated)],
        };
        if let Some((device, bytes)) = device.zip(known.allocated.unsigned()) {
            let now = (bytes, Reverse(time), ids::thread(event, &mut trace.places)?);
            let peak = self.peaks.entry((process, device)).or_insert(now);
            *peak = now.max(*peak);
        }
        for &(name, total) in totals {
            let Some(bytes) = total.unsigned::<u64>() else { continue };
            let counter = match self.counters.get(&(process, device, name)) {
                Some(&counter) => counter,
                None => {
                    let counter =
                        trace.places.add_counter(memory_counter(process, device, name))?;
                    *self.counters.entry((process, device, name)).or_insert(counter)
                }
            };
            trace.reading(counter, time, bytes as f64)?;
        }
        Ok(())
    }

    /// On ROCm, work has the driver's number for its GPU, which counts CPUs too, while properties
    /// and memory have PyTorch's. The file does not say which is which, so they are matched only
    /// where there is no choice.
    pub(super) fn finish(self, trace: &mut Trace) -> io::Result<()> {
        let Self { described, with_work, counters, peaks } = self;
        let is_uniform = described.iter().all(|it| it.product == described[0].product);
        let devices = with_work.iter().map(|&index| {
            let properties = described.iter().find(|it| is_uniform || it.index == index);
            Device { index, ..properties.cloned().unwrap_or_default() }
        });
        let devices = Vec::from_iter(devices);
        trace.places.processes.iter_mut().for_each(|it| it.devices.clone_from(&devices));
        let with_memory = BTreeSet::from_iter(counters.keys().filter_map(|key| key.1));
        let renumber = |index| match (&devices[..], with_memory.len()) {
            ([only], 1) => only.index,
            _ => index,
        };
        for ((process, device, name), id) in counters {
            trace.places.counters[id.index()] = memory_counter(process, device.map(renumber), name);
        }
        for ((_, device), (bytes, Reverse(time), thread)) in peaks {
            let arguments = [("device", renumber(device).into()), ("bytes", bytes)];
            let arguments = arguments.map(|(name, number)| (name, Value::Unsigned(number)));
            let peak =
                trace.descriptions.of_class(Class::MEMORY_PEAK, "GPU memory peak", &arguments)?;
            trace.slice(thread, time..time, peak, Relations::default())?;
        }
        Ok(())
    }
}

const ALLOCATED: &str = "gpu_memory_allocated";
const RESERVED: &str = "gpu_memory_reserved";
const HOST_ALLOCATED: &str = "host_memory_allocated";

fn memory_counter(process: ProcessId, device: Option<u32>, name: &str) -> Counter {
    let title = match device {
        Some(index) if name == RESERVED => format!("GPU Memory Reserved [{index}]"),
        Some(index) => format!("GPU Memory Allocated [{index}]"),
        None => "Host Memory Allocated".to_owned(),
    };
    Counter { process, device, tid: None, name: name.into(), title, unit: "bytes".into() }
}
