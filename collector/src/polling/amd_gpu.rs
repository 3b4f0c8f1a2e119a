//! AMD GPUs, from the files of the amdgpu driver. AMD's SMI libraries read the same ones.

use super::{
    GpuMetric, MEGABYTE, PollingPlan, Quantity, Source, Subject, Value, amd_topology,
    gpu::{GFX_BUSY, MEDIA_BUSY, MEMORY_BUSY, MEMORY_USAGE, POWER, TEMPERATURE},
    gpu_numbers::PolledGpu,
    reread, reread_number,
};
use rocsys_system::files::{numbered_entries, read_trimmed};
use std::{
    fs::File,
    path::{Path, PathBuf},
};

/// What the driver puts in a field of `gpu_metrics` that the chip lacks.
const NOT_SUPPORTED: u16 = 0xffff;

/// One quantity and the places where it can be found.
struct Sensor {
    quantity: &'static Quantity,
    metric: GpuMetric,
    /// Offsets of 16-bit fields of `gpu_metrics`: in versions 1.1 to 1.3, 1.4 and 1.5, and 1.6
    /// to 1.8. The highest value among them counts.
    fields: [&'static [usize]; 3],
    /// Otherwise, the first of these files that can be read.
    files: fn(&Path) -> Vec<PathBuf>,
    /// How many of the file's units make one of the quantity's.
    divisor: f64,
}

static SENSORS: [Sensor; 6] = [
    Sensor {
        quantity: &GFX_BUSY,
        metric: GpuMetric::Busy,
        fields: [&[16], &[12], &[12]],
        files: |device| vec![device.join("gpu_busy_percent")],
        divisor: 1.0,
    },
    Sensor {
        quantity: &MEMORY_BUSY,
        metric: GpuMetric::Busy,
        fields: [&[18], &[14], &[14]],
        files: |device| vec![device.join("mem_busy_percent")],
        divisor: 1.0,
    },
    Sensor {
        quantity: &MEDIA_BUSY,
        metric: GpuMetric::Busy,
        fields: [&[20], &[16, 18, 20, 22], &[]],
        files: |device| vec![device.join("vcn_busy_percent")],
        divisor: 1.0,
    },
    Sensor {
        quantity: &TEMPERATURE,
        metric: GpuMetric::Temperature,
        fields: [&[6], &[4], &[4]],
        files: temperature_files,
        divisor: 1e3,
    },
    Sensor {
        quantity: &POWER,
        metric: GpuMetric::Power,
        fields: [&[22], &[10], &[10]],
        files: |device| {
            let in_monitor =
                |(_, it): (_, PathBuf)| [it.join("power1_input"), it.join("power1_average")];
            numbered_entries(&device.join("hwmon"), "hwmon", "")
                .into_iter()
                .flat_map(in_monitor)
                .collect()
        },
        divisor: 1e6,
    },
    Sensor {
        quantity: &MEMORY_USAGE,
        metric: GpuMetric::MemoryUsage,
        fields: [&[], &[], &[]],
        files: |device| vec![device.join("mem_info_vram_used")],
        divisor: MEGABYTE,
    },
];

/// The junction, which is the hottest spot and the one that throttles, comes first.
fn temperature_files(device: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for (_, monitor) in numbered_entries(&device.join("hwmon"), "hwmon", "") {
        for (number, input) in numbered_entries(&monitor, "temp", "_input") {
            let label = read_trimmed(monitor.join(format!("temp{number}_label")));
            match label.as_deref() {
                Some("junction") => files.insert(0, input),
                Some("mem") => {}
                _ => files.push(input),
            }
        }
    }
    files
}

impl Sensor {
    fn in_table(&self, table: &[u8]) -> Option<f64> {
        let offsets = match table.get(2..4)? {
            [1, 1..=3] => self.fields[0],
            [1, 4..=5] => self.fields[1],
            [1, 6..=8] => self.fields[2],
            _ => return None,
        };
        let field = |&at: &usize| Some(u16::from_le_bytes(*table.get(at..)?.first_chunk()?));
        offsets.iter().filter_map(field).filter(|&it| it != NOT_SUPPORTED).max().map(f64::from)
    }
}

struct Gpu {
    is_polled: bool,
    /// The `gpu_metrics` file. One read of it gives most quantities, whereas each separate file
    /// would query the firmware again.
    table: Option<File>,
    sensors: Vec<(&'static Sensor, Vec<File>)>,
}

impl Gpu {
    fn open(device: &Path, metrics: &[GpuMetric]) -> Self {
        let wanted = SENSORS.iter().filter(|sensor| metrics.contains(&sensor.metric));
        let open = |sensor: &Sensor| (sensor.files)(device).iter().flat_map(File::open).collect();
        let sensors = wanted.map(|sensor| (sensor, open(sensor))).collect();
        Self { is_polled: false, table: File::open(device.join("gpu_metrics")).ok(), sensors }
    }

    fn read(&self) -> impl Iterator<Item = (&'static Quantity, Option<f64>)> {
        let mut table = [0; 32];
        let len = self.table.as_ref().and_then(|it| reread(it, &mut table)).map_or(0, <[u8]>::len);
        self.sensors.iter().map(move |(sensor, files)| {
            let in_files = || Some(files.iter().find_map(reread_number)? / sensor.divisor);
            let value = sensor.in_table(&table[..len]).or_else(in_files);
            // The second die of an MI250 gives 0 W, and the first the power of both.
            (sensor.quantity, value.filter(|&it| it != 0.0 || sensor.metric != GpuMetric::Power))
        })
    }
}

pub(super) struct AmdGpus {
    gpus: Vec<Gpu>,
    found: Vec<PolledGpu>,
}

impl AmdGpus {
    pub(super) fn find(plan: &PollingPlan) -> Option<Self> {
        if plan.gpus.is_empty() || plan.gpu_metrics.is_empty() {
            return None;
        }
        let open = |(gpu, folder): (PolledGpu, PathBuf)| {
            let is_polled = gpu.is_chosen_by_default(&plan.gpus);
            (Gpu { is_polled, ..Gpu::open(&folder, &plan.gpu_metrics) }, gpu)
        };
        let (gpus, found): (Vec<_>, _) =
            amd_topology::find(&plan.sysfs_root).into_iter().map(open).unzip();
        (!gpus.is_empty()).then_some(Self { gpus, found })
    }
}

impl Source for AmdGpus {
    fn poll(&mut self, values: &mut Vec<Value>) {
        for (position, gpu) in self.gpus.iter().enumerate().filter(|(_, gpu)| gpu.is_polled) {
            let subject = Subject::Gpu(position);
            values.extend(gpu.read().filter_map(|(quantity, it)| Some((quantity, subject, it?))));
        }
    }

    fn take_found_gpus(&mut self) -> Vec<PolledGpu> {
        std::mem::take(&mut self.found)
    }

    fn poll_gpu_too(&mut self, position: usize) {
        self.gpus[position].is_polled = true;
    }
}

/// Which counters one GPU offers, by their names in rocpd.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuReport {
    pub index: u32,
    pub directory: PathBuf,
    pub readable: Vec<&'static str>,
    pub missing: Vec<&'static str>,
}

/// Reads every AMD GPU once.
pub fn check_amd_gpus(sysfs_root: &Path) -> Vec<GpuReport> {
    let mut reports = Vec::new();
    for (gpu, directory) in amd_topology::find(sysfs_root) {
        let (mut readable, mut missing) = (Vec::new(), Vec::new());
        for (quantity, value) in Gpu::open(&directory, &GpuMetric::ALL).read() {
            if value.is_some() { &mut readable } else { &mut missing }.push(quantity.name);
        }
        let report = GpuReport { index: 0, directory, readable, missing };
        let indices = gpu.default_indices().into_iter();
        reports.extend(indices.map(|index| GpuReport { index, ..report.clone() }));
    }
    reports.sort_by_key(|report| report.index);
    reports
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::polling::{poll_as_text, test_plan};

    fn polled(files: &[(&str, &[u8])]) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        AmdGpus::find(&test_plan(root.path(), files)).map(poll_as_text).unwrap_or_default()
    }

    /// Each field holds its own offset.
    fn table(format: u8, revision: u8) -> Vec<u8> {
        let fields = (4..64u16).step_by(2).flat_map(u16::to_le_bytes);
        [64, 0, format, revision].into_iter().chain(fields).collect()
    }

    #[test]
    fn plain_files_are_converted_to_the_units_of_their_tracks() {
        let readings = polled(&[
            ("class/drm/card0/device/vendor", b"0x1a03\n"),
            ("class/drm/card0/device/gpu_busy_percent", b"1\n"),
            ("class/drm/card1-DP-1/device/gpu_busy_percent", b"2\n"),
            ("class/drm/card1/device/gpu_busy_percent", b"97\n"),
            ("class/drm/card1/device/mem_busy_percent", b"N/A\n"),
            ("class/drm/card1/device/mem_info_vram_used", b"1500000000\n"),
            ("class/drm/card1/device/hwmon/hwmon4/power1_average", b"250500000\n"),
            ("class/drm/card1/device/hwmon/hwmon4/temp1_input", b"40000\n"),
            ("class/drm/card1/device/hwmon/hwmon4/temp2_input", b"61500\n"),
            ("class/drm/card1/device/hwmon/hwmon4/temp2_label", b"junction\n"),
        ]);
        let expected = [
            "GPU GFX Busy [0] (S) = 97",
            "GPU Temperature [0] (S) = 61.5",
            "GPU Current Power [0] (S) = 250.5",
            "GPU Memory Usage [0] (S) = 1500",
        ];
        assert_eq!(readings, expected);
    }

    #[test]
    fn each_version_of_the_table_is_read_at_its_own_offsets() {
        let values = |table: &[u8]| {
            let lines = polled(&[("class/drm/card0/device/gpu_metrics", table)]);
            lines.iter().map(|line| line.rsplit(' ').next().unwrap()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(values(&table(1, 3)), "16 18 20 6 22");
        assert_eq!(values(&table(1, 5)), "12 14 22 4 10");
        assert_eq!(values(&table(1, 8)), "12 14 4 10");
        assert_eq!(values(&table(2, 1)), "");
        assert_eq!(values(&table(1, 3)[..17]), "6");
        let mut without_media = table(1, 3);
        without_media[20..22].fill(0xff);
        assert_eq!(values(&without_media), "16 18 6 22");
    }

    #[test]
    fn gpus_are_numbered_in_the_compute_drivers_order() {
        let readings = polled(&[
            ("devices/virtual/kfd/kfd/topology/nodes/0/properties", b"drm_render_minor 0\n"),
            ("devices/virtual/kfd/kfd/topology/nodes/2/properties", b"drm_render_minor 129\n"),
            ("devices/virtual/kfd/kfd/topology/nodes/10/properties", b"drm_render_minor 128\n"),
            ("class/drm/renderD128/device/gpu_busy_percent", b"28\n"),
            ("class/drm/renderD129/device/gpu_busy_percent", b"29\n"),
        ]);
        assert_eq!(readings, ["GPU GFX Busy [0] (S) = 29", "GPU GFX Busy [1] (S) = 28"]);
    }

    #[test]
    fn a_die_that_gives_no_power_gets_no_track_for_it() {
        let mut second_die = table(1, 3);
        second_die[16..18].fill(0);
        second_die[22..24].fill(0);
        let readings = polled(&[("class/drm/card0/device/gpu_metrics", &second_die)]);
        assert_eq!(readings[0], "GPU GFX Busy [0] (S) = 0");
        assert!(readings.iter().all(|line| !line.contains("Power")), "{readings:?}");
    }
}
