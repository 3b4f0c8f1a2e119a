//! Tells the physical GPUs of a job apart, whatever each process calls them.

use super::Gpu;
use foldhash::HashMap;
use rocsys_trace_schema::{Nanos, ProcessId, Run};

#[derive(Default)]
pub(super) struct Devices {
    /// Each with the start of the first run that used it.
    gpus: Vec<(Gpu, Nanos)>,
    /// By host and identity.
    physical: HashMap<(String, String), usize>,
    /// By the process of the current recording and its index there.
    local: HashMap<(ProcessId, u32), usize>,
    /// The entry of `local` that was used last.
    recent: Option<((ProcessId, u32), usize)>,
}

impl Devices {
    pub(super) fn start_recording(&mut self) {
        self.local.clear();
        self.recent = None;
    }

    /// The GPU that `process` knows by `index`, and its position among all.
    #[inline]
    pub(super) fn find(&mut self, run: &Run, process: ProcessId, index: u32) -> (usize, &mut Gpu) {
        let key = (process, index);
        let recent = self.recent.filter(|recent| recent.0 == key).map(|recent| recent.1);
        let known = recent.or_else(|| self.local.get(&key).copied());
        let position = known.unwrap_or_else(|| self.identify(run, process, index));
        self.recent = Some((key, position));
        (position, &mut self.gpus[position].0)
    }

    #[cold]
    fn identify(&mut self, run: &Run, process: ProcessId, index: u32) -> usize {
        let mut device = run.process(process).device(index).cloned().unwrap_or_default();
        // ROCr gives this to every GPU that has no unique id.
        if device.uuid == "GPU-XX" {
            device.uuid.clear();
        }
        let host = &run.origin.host;
        let identity = match &*device.uuid {
            "" if device.architecture.starts_with("gfx") && device.node > 0 => {
                format!("node {}", device.node)
            }
            "" => format!("node {} index {index}", device.node),
            // The partitions of one AMD GPU can share an id, and each is a node of the driver's.
            uuid if device.architecture.starts_with("gfx") => {
                format!("{uuid} node {}", device.node)
            }
            uuid => uuid.to_owned(),
        };
        let next = self.gpus.len();
        let host_key = format!("{} {}", host.name, host.boot_id);
        let gpu = *self.physical.entry((host_key, identity)).or_insert(next);
        if gpu == next {
            let name = device.label.map(|label| format!(" ({label})")).unwrap_or_default();
            let (host, uuid, architecture) = (host.name.clone(), device.uuid, device.architecture);
            let new = Gpu { name, host, index, uuid, architecture, ..Gpu::default() };
            self.gpus.push((new, run.origin.start));
        }
        let (known, start) = &mut self.gpus[gpu];
        known.processes += 1;
        *start = run.origin.start.min(*start);
        self.local.insert((process, index), gpu);
        gpu
    }

    /// Each GPU with its name, and the start of the first run that used it.
    pub(super) fn finish(self) -> (Vec<Gpu>, Vec<Nanos>) {
        let (mut gpus, starts): (Vec<_>, _) = self.gpus.into_iter().unzip();
        name(&mut gpus);
        (gpus, starts)
    }
}

/// Puts before each label what tells that GPU from the rest. Each rank may see its own as GPU 0.
fn name(gpus: &mut [Gpu]) {
    let many_hosts = gpus.iter().any(|gpu| gpu.host != gpus[0].host);
    let mut users: HashMap<(String, u32), u32> = HashMap::default();
    for gpu in &*gpus {
        *users.entry((gpu.host.clone(), gpu.index)).or_default() += 1;
    }
    for gpu in gpus {
        gpu.name = format!("GPU {}{}", gpu.index, gpu.name);
        if users[&(gpu.host.clone(), gpu.index)] > 1 && !gpu.uuid.is_empty() {
            gpu.name += &format!(" [{}]", gpu.uuid);
        }
        if many_hosts {
            gpu.name += &format!(" on {}", gpu.host);
        }
    }
}
