//! Finds the AMD GPUs in sysfs, and what ROCr will call them.

use super::gpu_numbers::{Part, PolledGpu};
use rocsys_system::{
    files::{numbered_entries, read_trimmed},
    kfd::{self, Node},
};
use std::{
    env, fs,
    path::{Path, PathBuf},
};

const AMD_VENDOR: &str = "0x1002";

/// A GPU or a partition, as ROCr counts them.
struct Agent {
    /// The folder with the sensors of the whole GPU.
    folder: PathBuf,
    is_partition: bool,
    part: Part,
}

/// Each physical GPU, with the folder of its sensors.
pub(super) fn find(sysfs_root: &Path) -> Vec<(PolledGpu, PathBuf)> {
    let visible = env::var("ROCR_VISIBLE_DEVICES").ok();
    find_with(sysfs_root, Path::new("/dev/dri"), visible.as_deref())
}

fn find_with(sysfs_root: &Path, dri: &Path, visible: Option<&str>) -> Vec<(PolledGpu, PathBuf)> {
    let mut agents = agents(sysfs_root, dri);
    for (position, index) in choose(&agents, visible).into_iter().zip(0..) {
        agents[position].part.default_index.get_or_insert(index);
    }
    let mut gpus: Vec<(PolledGpu, PathBuf)> = Vec::new();
    for Agent { folder, is_partition, part } in agents {
        let folder = fs::canonicalize(&folder).unwrap_or(folder);
        if let Some((gpu, _)) = gpus.iter_mut().find(|(_, known)| *known == folder) {
            gpu.is_partitioned = true;
            gpu.parts.push(part);
            continue;
        }
        let mode = read_trimmed(folder.join("current_compute_partition"));
        let is_partitioned =
            is_partition || mode.is_some_and(|it| it.ends_with("PX") && it != "SPX");
        let address = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        gpus.push((PolledGpu { address, is_partitioned, parts: vec![part] }, folder));
    }
    gpus
}

/// Applies `ROCR_VISIBLE_DEVICES`, a list of numbers or starts of UUIDs that ends at a bad entry.
fn choose(agents: &[Agent], list: Option<&str>) -> Vec<usize> {
    let Some(list) = list.filter(|list| !list.trim().is_empty()) else {
        return (0..agents.len()).collect();
    };
    let find = |entry: &str| match entry.parse::<usize>() {
        Ok(number) => (number < agents.len()).then_some(number),
        Err(_) => {
            let start = format!("GPU-{}", entry.to_lowercase().strip_prefix("gpu-")?);
            let matches =
                |it: &Agent| it.part.uuid.as_ref().is_some_and(|id| id.starts_with(&start));
            agents.iter().position(matches)
        }
    };
    list.split(',').map(str::trim).map_while(find).collect()
}

/// Lists the agents in the compute driver's order, which need not be that of the cards.
fn agents(sysfs_root: &Path, dri: &Path) -> Vec<Agent> {
    let drm = sysfs_root.join("class/drm");
    let cards = numbered_entries(&drm, "card", "").into_iter().map(|(_, card)| card.join("device"));
    let cards: Vec<_> = cards.filter(|device| is_amd_gpu(device)).collect();
    let agent = |(node, number): (Node, u32)| {
        let render_node = node.render_node()?;
        let own = drm.join(&render_node).join("device");
        let on_bus = node.pci_address().map(|it| sysfs_root.join("bus/pci/devices").join(it));
        // Each partition but the first is a platform device, with no sensors.
        let whole = on_bus.filter(|whole| !is_amd_gpu(&own) && is_amd_gpu(whole));
        let is_partition = whole.is_some() && own.is_dir();
        let card = || cards.iter().find(|card| card.join("drm").join(&render_node).exists());
        let folder = whole.or(own.is_dir().then_some(own)).or_else(|| card().cloned())?;
        let uuid = uuid(node.property("unique_id"), &folder);
        Some(Agent {
            folder,
            is_partition,
            part: Part { uuid, node: Some(number), default_index: None },
        })
    };
    let agents: Vec<_> =
        usable_nodes(sysfs_root, dri).into_iter().zip(0..).filter_map(agent).collect();
    if !agents.is_empty() {
        return agents;
    }
    let of_card = |folder: PathBuf| {
        let part = Part { uuid: uuid(None, &folder), ..Part::default() };
        Agent { folder, is_partition: false, part }
    };
    cards.into_iter().map(of_card).collect()
}

/// The GPU's UUID, in ROCr's format.
fn uuid(of_node: Option<u64>, folder: &Path) -> Option<String> {
    let of_card = || u64::from_str_radix(&read_trimmed(folder.join("unique_id"))?, 16).ok();
    Some(format!("GPU-{:016x}", of_node.or_else(of_card).filter(|&id| id != 0)?))
}

/// ROCr counts no node whose properties it cannot read, and no GPU whose render node it may not open.
fn usable_nodes(sysfs_root: &Path, dri: &Path) -> Vec<Node> {
    let mut nodes = kfd::nodes(&sysfs_root.join("devices/virtual/kfd/kfd/topology/nodes"));
    let may_open = |name: String| {
        use rustix::fs::{Access, access};
        access(dri.join(name), Access::READ_OK | Access::WRITE_OK).is_ok()
    };
    // With no render node at all, the program may have them in a container that it starts.
    if nodes.iter().filter_map(Node::render_node).any(may_open) {
        nodes.retain(|node| node.render_node().is_none_or(may_open));
    }
    nodes
}

fn is_amd_gpu(device: &Path) -> bool {
    let files = ["gpu_metrics", "gpu_busy_percent", "mem_info_vram_used"];
    read_trimmed(device.join("vendor")).is_none_or(|vendor| vendor == AMD_VENDOR)
        && files.into_iter().any(|file| device.join(file).exists())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    /// A CPU, then these GPU nodes, each given by its PCI bus and its partition.
    fn machine(nodes: &[(u64, u64)], render_nodes: &[u32]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let properties = |node| format!("devices/virtual/kfd/kfd/topology/nodes/{node}/properties");
        write(properties(0), "drm_render_minor 0\n");
        for (&(bus, partition), minor) in nodes.iter().zip(128..) {
            let location = bus << 8 | partition;
            let text = format!(
                "location_id {location}\ndomain 0\ndrm_render_minor {minor}\nunique_id {bus}\n"
            );
            write(properties(minor - 127), &text);
            let whole = format!("bus/pci/devices/0000:{bus:02x}:00.0");
            write(format!("{whole}/gpu_busy_percent"), "1\n");
            let own =
                if partition == 0 { whole } else { format!("devices/platform/amdgpu_xcp.{minor}") };
            write(format!("{own}/uevent"), "");
            write(format!("class/drm/renderD{minor}/dev"), "");
            let link = root.path().join(format!("class/drm/renderD{minor}/device"));
            symlink(root.path().join(own), link).unwrap();
        }
        render_nodes.iter().for_each(|minor| write(format!("dri/renderD{minor}"), ""));
        root
    }

    /// Each GPU's bus, whether it is partitioned, its default indices and its nodes.
    fn found(root: &tempfile::TempDir, visible: Option<&str>) -> Vec<String> {
        let show = |(gpu, _): (PolledGpu, PathBuf)| {
            let nodes: Vec<_> = gpu.parts.iter().filter_map(|part| part.node).collect();
            let (bus, indices) = (&gpu.address[5..7], gpu.default_indices());
            format!("{bus} {} {indices:?} {nodes:?}", gpu.is_partitioned)
        };
        find_with(root.path(), &root.path().join("dri"), visible).into_iter().map(show).collect()
    }

    #[test]
    fn the_visible_devices_end_at_the_first_bad_entry() {
        let root = machine(&[(0xa, 0), (0xb, 0), (0xc, 0)], &[]);
        assert_eq!(
            found(&root, Some("2, GPU-000000000000000A,7,1")),
            ["0a false [1] [1]", "0b false [] [2]", "0c false [0] [3]"]
        );
    }

    #[test]
    fn a_gpu_whose_render_node_is_missing_is_not_counted() {
        assert_eq!(found(&machine(&[(0xa, 0), (0xb, 0)], &[129]), None), ["0b false [0] [1]"]);
    }

    #[test]
    fn partitions_share_the_sensors_of_their_gpu() {
        let nodes = [(0xa, 0), (0xa, 1), (0xb, 0), (0xb, 1)];
        let all = found(&machine(&nodes, &[]), None);
        assert_eq!(all, ["0a true [0, 1] [1, 2]", "0b true [2, 3] [3, 4]"]);
        assert_eq!(found(&machine(&nodes, &[131]), None), ["0b true [0] [1]"]);
    }
}
