//! The sets of metrics that `--set` names, as AMD's tool has them.

use std::str::FromStr;

use crate::metrics::panel::Content;
use crate::metrics::{BlockId, Panels};
use crate::{Error, Result};

/// Related metrics whose counters take few runs.
#[derive(Debug, Clone, Copy)]
pub struct MetricSet {
    /// What `--set` calls it.
    pub name: &'static str,
    /// What its metrics are about.
    pub description: &'static str,
    /// Tables, each with the starts of its metrics' names. Ids would differ between architectures
    /// and between releases of AMD's panels.
    tables: &'static [(&'static str, &'static [&'static str])],
}

impl MetricSet {
    /// Every set.
    pub const ALL: [Self; 4] = [
        Self {
            name: "compute_thruput_util",
            description: "How busy the scalar, vector, memory and branch units are",
            tables: &[(
                "2.1",
                &["SALU Utilization", "VALU Utilization", "VMEM Utilization", "Branch Utilization"],
            )],
        },
        Self {
            name: "compute_thruput_flops",
            description: "Operations per second in the matrix or tensor cores, for each format",
            tables: &[("2.1", &["MFMA FLOPs", "MFMA IOPs"]), ("4.1", &["Tensor "])],
        },
        Self {
            name: "mem_thruput",
            description: "LDS bandwidth and conflicts; with AMD's panels, L1 and L2 utilization",
            tables: &[
                ("2.1", &["Theoretical LDS Bandwidth", "LDS Bank Conflicts"]),
                ("16.1", &["Utilization"]),
                ("17.1", &["Utilization"]),
            ],
        },
        Self {
            name: "launch_stats",
            description: "Grid, workgroup, registers, LDS and scratch; needs AMD's panels",
            tables: &[(
                "7.1",
                &[
                    "Grid Size",
                    "Workgroup Size",
                    "Total Wavefronts",
                    "VGPRs",
                    "AGPRs",
                    "SGPRs",
                    "LDS Allocation",
                    "Scratch Allocation",
                ],
            )],
        },
    ];

    /// The ids of the set's metrics among `panels`, and the tables that are not among them.
    pub(super) fn resolve(self, panels: &Panels) -> Result<(Vec<BlockId>, Vec<&'static str>)> {
        let (mut ids, mut absent) = (Vec::new(), Vec::new());
        for &(table, starts) in self.tables {
            let id: BlockId = table.parse()?;
            absent.extend((!panels.has_table_of(id)).then_some(table));
            for chosen in panels.choose(&[id]).unwrap_or_default() {
                let Content::Metrics(content) = &chosen.table.content else { continue };
                for (position, metric) in content.metrics.iter().enumerate() {
                    if starts.iter().any(|start| metric.name.starts_with(start)) {
                        ids.push(format!("{table}.{position}").parse()?);
                    }
                }
            }
        }
        if ids.is_empty() {
            return Err(Error::new(format!(
                "the metrics of --set {} are in none of this GPU's panels; on AMD, panels that are \
                 not built in come from --config-dir or $ROCM_PATH",
                self.name
            )));
        }
        Ok((ids, absent))
    }
}

impl FromStr for MetricSet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|set| set.name == text).ok_or_else(|| {
            let names = Self::ALL.map(|set| set.name).join(", ");
            Error::new(format!("the sets are {names}; -b chooses any other metrics"))
        })
    }
}
