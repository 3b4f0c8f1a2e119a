//! Gives a GPU's counters the number under which its kernels appear.
//!
//! That number is the traced process's own: a script that binds ranks to GPUs may make each rank's
//! GPU its GPU 0. So a process's GPUs are matched to the polled ones by identity. The numbers that
//! the collector's environment gives serve only for GPUs that no process describes.

use crate::Ids;
use rocsys_trace_schema::{Device, ProcessId};

/// A physical GPU, which has one set of sensors.
#[derive(Clone, Debug, Default)]
pub(super) struct PolledGpu {
    /// Its PCI address or its UUID.
    pub address: String,
    pub is_partitioned: bool,
    /// The devices that a program sees in it: one, or one for each partition.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Part {
    /// As in [`Device`].
    pub uuid: Option<String>,
    pub node: Option<u32>,
    /// Its number for a program with the collector's environment, if that program sees it.
    pub default_index: Option<u32>,
}

impl PolledGpu {
    pub(super) fn default_indices(&self) -> Vec<u32> {
        self.parts.iter().filter_map(|part| part.default_index).collect()
    }

    pub(super) fn is_chosen_by_default(&self, chosen: &Ids) -> bool {
        self.default_indices().into_iter().any(|index| chosen.contains(index))
    }
}

/// Where one set of a GPU's tracks is shown.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Place {
    /// `None` stands for the first process of the run.
    pub process: Option<ProcessId>,
    /// The GPU's number there, or those of its partitions. Never empty.
    pub indices: Vec<u32>,
    /// What the titles of the tracks call it.
    pub label: String,
}

impl Place {
    fn new(gpu: &PolledGpu, process: Option<ProcessId>, mut indices: Vec<u32>) -> Self {
        indices.sort_unstable();
        let numbers: Vec<_> = indices.iter().map(u32::to_string).collect();
        let remark = if gpu.is_partitioned { " (whole GPU)" } else { "" };
        Self { process, indices, label: format!("[{}]{remark}", numbers.join(",")) }
    }
}

#[derive(Default)]
pub(super) struct GpuNumbers {
    pub gpus: Vec<PolledGpu>,
    /// The first process with each way of numbering.
    described: Vec<(ProcessId, Vec<Device>)>,
}

impl GpuNumbers {
    /// Notes a process's devices, and says whether it numbers them in a new way.
    pub(super) fn describe(&mut self, process: ProcessId, devices: &[Device]) -> bool {
        if devices.is_empty() || self.described.iter().any(|(_, it)| it.starts_with(devices)) {
            return false;
        }
        match self.described.iter_mut().find(|(known, _)| *known == process) {
            Some((_, known)) => *known = devices.to_vec(),
            None => self.described.push((process, devices.to_vec())),
        }
        true
    }

    /// The position of the GPU that a process's device is, or is a partition of.
    fn find(&self, device: &Device) -> Option<usize> {
        let with = |matches: &dyn Fn(&Part) -> bool| {
            self.gpus.iter().position(|gpu| gpu.parts.iter().any(matches))
        };
        let same_uuid = |part: &Part| part.uuid.as_ref() == Some(&device.uuid);
        let same_node = |part: &Part| part.node == Some(device.node) && !device.is_nvidia();
        // Virtual GPUs may share a UUID, and some GPUs have none.
        with(&|part| same_uuid(part) && same_node(part))
            .or_else(|| with(&same_uuid))
            .or_else(|| with(&|part| part.uuid.is_none() && same_node(part)))
    }

    /// For each GPU, one place for each way in which processes number it.
    pub(super) fn places(&self) -> Vec<Vec<Place>> {
        let mut places = vec![Vec::<Place>::new(); self.gpus.len()];
        for (process, devices) in &self.described {
            let mut indices = vec![Vec::new(); self.gpus.len()];
            for device in devices {
                self.find(device).into_iter().for_each(|gpu| indices[gpu].push(device.index));
            }
            for ((gpu, places), indices) in self.gpus.iter().zip(&mut places).zip(indices) {
                let place = Place::new(gpu, Some(*process), indices);
                if !place.indices.is_empty() && places.iter().all(|it| it.label != place.label) {
                    places.push(place);
                }
            }
        }
        let taken: Vec<u32> = places.iter().flatten().flat_map(|it| it.indices.clone()).collect();
        let defaults = self.gpus.iter().flat_map(PolledGpu::default_indices);
        let mut spare = taken.iter().copied().chain(defaults).max().unwrap_or(0);
        for (gpu, places) in self.gpus.iter().zip(&mut places).filter(|it| it.1.is_empty()) {
            let indices = gpu.default_indices();
            if indices.iter().any(|index| taken.contains(index)) {
                // The program uses that number for another GPU, so label this one by its address.
                spare = spare.saturating_add(1);
                let label = format!("[{}]", gpu.address);
                places.push(Place { process: None, indices: vec![spare], label });
            } else if !indices.is_empty() {
                places.push(Place::new(gpu, None, indices));
            }
        }
        places
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// GPUs with these UUIDs, at nodes from 1. The collector sees them in this order.
    fn machine(uuids: &[Option<&str>]) -> GpuNumbers {
        let gpu = |(uuid, index): (&Option<&str>, u32)| {
            let (uuid, node) = (uuid.map(String::from), Some(index + 1));
            let parts = vec![Part { uuid, node, default_index: Some(index) }];
            PolledGpu { address: format!("bus {index}"), is_partitioned: false, parts }
        };
        GpuNumbers { gpus: uuids.iter().zip(0..).map(gpu).collect(), described: Vec::new() }
    }

    fn describe(numbers: &mut GpuNumbers, process: u32, devices: &[(&str, u32)]) {
        let device = |(&(uuid, node), index): (&(&str, u32), u32)| Device {
            index,
            node,
            uuid: uuid.into(),
            ..Device::default()
        };
        let devices: Vec<_> = devices.iter().zip(0..).map(device).collect();
        numbers.describe(ProcessId(process), &devices);
    }

    fn shown(numbers: &GpuNumbers) -> Vec<String> {
        let show = |place: &Place| match place.process {
            Some(process) => format!("{} in {}", place.label, process.0),
            None => place.label.clone(),
        };
        let of_gpu = |places: &Vec<_>| places.iter().map(show).collect::<Vec<_>>().join(", ");
        numbers.places().iter().map(of_gpu).collect()
    }

    #[test]
    fn each_rank_gets_its_own_gpu_under_its_own_number() {
        let mut numbers = machine(&["a", "b", "c", "d"].map(Some));
        assert_eq!(shown(&numbers), ["[0]", "[1]", "[2]", "[3]"]);
        // In a container of its own, a rank's node numbers are not the collector's.
        describe(&mut numbers, 5, &[("b", 1)]);
        describe(&mut numbers, 6, &[("c", 1)]);
        describe(&mut numbers, 7, &[("c", 3), ("b", 2)]);
        assert_eq!(shown(&numbers), ["[bus 0]", "[0] in 5, [1] in 7", "[0] in 6", "[3]"]);
    }

    #[test]
    fn the_node_decides_where_uuids_are_missing_or_alike() {
        for (polled, described) in [(None, "GPU-XX"), (Some("a"), "a")] {
            let mut numbers = machine(&[polled; 2]);
            describe(&mut numbers, 1, &[(described, 2), (described, 1)]);
            assert_eq!(shown(&numbers), ["[1] in 1", "[0] in 1"]);
        }
    }
}
