//! The topology that AMD's compute driver (KFD) shows in sysfs: a node for each CPU and GPU.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::files::{numbered_entries, read_trimmed};

/// A CPU, a GPU or a partition of a GPU.
pub struct Node {
    pub number: u32,
    /// The file that the properties were read from.
    pub path: PathBuf,
    pub properties: BTreeMap<String, u64>,
}

/// The nodes in a `topology/nodes` folder, in order. Those that cannot be read are left out: in a
/// container, they are the GPUs that it was not given.
pub fn nodes(folder: &Path) -> Vec<Node> {
    let read = |(number, folder): (u32, PathBuf)| {
        let path = folder.join("properties");
        let text = read_trimmed(&path)?;
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        let numbers =
            pairs.filter_map(|(key, value)| Some((key.into(), value.trim().parse().ok()?)));
        Some(Node { number, path, properties: numbers.collect() })
    };
    numbered_entries(folder, "", "").into_iter().filter_map(read).collect()
}

impl Node {
    pub fn property(&self, name: &str) -> Option<u64> {
        self.properties.get(name).copied()
    }

    /// The name of its file in `/dev/dri`; `None` for a CPU.
    pub fn render_node(&self) -> Option<String> {
        self.property("drm_render_minor").filter(|&it| it > 0).map(|it| format!("renderD{it}"))
    }

    /// The address of the whole GPU. The PCI function is given as 0, because the driver stores the
    /// partition's number in its place.
    pub fn pci_address(&self) -> Option<String> {
        let (domain, location) = (self.property("domain")?, self.property("location_id")?);
        Some(format!("{domain:04x}:{:02x}:{:02x}.0", location >> 8 & 0xff, location >> 3 & 0x1f))
    }

    /// Such as `gfx942`.
    pub fn architecture(&self) -> String {
        let version = self.property("gfx_target_version").unwrap_or(0);
        format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100)
    }
}
