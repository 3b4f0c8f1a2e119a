//! AMD GPUs, from the files of the amdgpu driver. AMD's SMI libraries read the same ones.

use super::{
    GpuMetric, MEGABYTE, PollingPlan, Quantity, Source, Subject, Value,
    gpu::{GFX_BUSY, MEDIA_BUSY, MEMORY_BUSY, MEMORY_USAGE, POWER, TEMPERATURE},
    reread, reread_number,
};
use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

const AMD_VENDOR: &str = "0x1002";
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
            numbered(&device.join("hwmon"), "hwmon", "").into_iter().flat_map(in_monitor).collect()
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
    for (_, monitor) in numbered(&device.join("hwmon"), "hwmon", "") {
        for (number, input) in numbered(&monitor, "temp", "_input") {
            let label = text(&monitor.join(format!("temp{number}_label")));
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
    index: u32,
    /// One read of it gives most quantities, where each file would ask the firmware again.
    table: Option<File>,
    sensors: Vec<(&'static Sensor, Vec<File>)>,
}

impl Gpu {
    fn open(index: u32, device: &Path, metrics: &[GpuMetric]) -> Self {
        let wanted = SENSORS.iter().filter(|sensor| metrics.contains(&sensor.metric));
        let open = |sensor: &Sensor| (sensor.files)(device).iter().flat_map(File::open).collect();
        let sensors = wanted.map(|sensor| (sensor, open(sensor))).collect();
        Self { index, table: File::open(device.join("gpu_metrics")).ok(), sensors }
    }

    fn read(&self) -> impl Iterator<Item = (&'static Quantity, Option<f64>)> {
        let mut table = [0; 32];
        let len = self.table.as_ref().and_then(|it| reread(it, &mut table)).map_or(0, <[u8]>::len);
        self.sensors.iter().map(move |(sensor, files)| {
            let in_files = || Some(files.iter().find_map(reread_number)? / sensor.divisor);
            (sensor.quantity, sensor.in_table(&table[..len]).or_else(in_files))
        })
    }
}

pub(super) struct AmdGpus(Vec<Gpu>);

impl AmdGpus {
    pub(super) fn find(plan: &PollingPlan) -> Option<Self> {
        let gpus: Vec<_> = visible_devices(&plan.sysfs_root)
            .filter(|(index, _)| plan.gpus.contains(*index) && !plan.gpu_metrics.is_empty())
            .map(|(index, device)| Gpu::open(index, &device, &plan.gpu_metrics))
            .collect();
        (!gpus.is_empty()).then_some(Self(gpus))
    }
}

impl Source for AmdGpus {
    fn poll(&mut self, values: &mut Vec<Value>) {
        for gpu in &self.0 {
            let subject = Subject::Gpu(gpu.index);
            values.extend(gpu.read().filter_map(|(quantity, it)| Some((quantity, subject, it?))));
        }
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
    let check = |(index, directory): (u32, PathBuf)| {
        let (mut readable, mut missing) = (Vec::new(), Vec::new());
        for (quantity, value) in Gpu::open(index, &directory, &GpuMetric::ALL).read() {
            if value.is_some() { &mut readable } else { &mut missing }.push(quantity.name);
        }
        GpuReport { index, directory, readable, missing }
    };
    visible_devices(sysfs_root).map(check).collect()
}

/// Numbers the GPUs as the program's runtime does, so that counters and kernels agree.
fn visible_devices(sysfs_root: &Path) -> impl Iterator<Item = (u32, PathBuf)> {
    let chosen = env::var("ROCR_VISIBLE_DEVICES").ok();
    (0..).zip(choose(devices(sysfs_root), chosen.as_deref()))
}

fn choose(devices: Vec<PathBuf>, list: Option<&str>) -> Vec<PathBuf> {
    let Some(list) = list.filter(|list| !list.trim().is_empty()) else { return devices };
    let find = |entry: &str| match entry.trim().strip_prefix("GPU-") {
        Some(id) => devices.iter().find(|device| {
            text(&device.join("unique_id")).is_some_and(|it| it.starts_with(&id.to_lowercase()))
        }),
        None => devices.get(entry.trim().parse::<usize>().ok()?),
    };
    list.split(',').map_while(find).cloned().collect()
}

/// In the compute driver's order, which need not be that of the cards.
fn devices(sysfs_root: &Path) -> Vec<PathBuf> {
    let drm = sysfs_root.join("class/drm");
    let cards = numbered(&drm, "card", "").into_iter().map(|(_, card)| card.join("device"));
    let cards: Vec<_> = cards.filter(|device| is_amd_gpu(device)).collect();
    let nodes = numbered(&sysfs_root.join("devices/virtual/kfd/kfd/topology/nodes"), "", "");
    // A node that the job may not use cannot be read, and its runtime does not count it either.
    let of_node = |(_, node): (u32, PathBuf)| {
        let properties = text(&node.join("properties"))?;
        let minor = properties.lines().find_map(|line| line.strip_prefix("drm_render_minor "))?;
        let name = format!("renderD{}", minor.trim());
        let direct = Some(drm.join(&name).join("device")).filter(|device| device.is_dir());
        direct.or_else(|| cards.iter().find(|card| card.join("drm").join(&name).exists()).cloned())
    };
    let in_node_order: Vec<_> = nodes.into_iter().filter_map(of_node).collect();
    if in_node_order.is_empty() { cards } else { in_node_order }
}

fn is_amd_gpu(device: &Path) -> bool {
    let files = ["gpu_metrics", "gpu_busy_percent", "mem_info_vram_used"];
    text(&device.join("vendor")).is_none_or(|vendor| vendor == AMD_VENDOR)
        && files.into_iter().any(|file| device.join(file).exists())
}

/// The entries named by a number between a prefix and a suffix, in order of number.
fn numbered(directory: &Path, prefix: &str, suffix: &str) -> Vec<(u32, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        Some((name.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()?, entry.path()))
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort();
    entries
}

fn text(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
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
    fn the_visible_devices_end_at_the_first_bad_entry() {
        let devices = || ["a", "b", "c"].map(PathBuf::from).to_vec();
        assert_eq!(choose(devices(), Some("2, 0,7,1")), ["c", "a"].map(PathBuf::from));
        assert_eq!(choose(devices(), None), devices());
    }
}
