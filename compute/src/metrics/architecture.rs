//! What differs between GPU architectures, as data, and the work that the roofline counts on each.

use super::nvidia::Capability;
use rocsys_report::peaks;

/// How the L2 cache's counters tell the sizes of reads from memory.
#[derive(Clone, Copy)]
pub(crate) enum ReadSizes {
    /// 32 or 64 bytes.
    Two,
    /// Also 128 bytes, which `TCC_BUBBLE` counts.
    WithBubble,
    /// Each of the three sizes has a counter.
    Counted,
}

/// The counters of traffic between the L2 cache and memory.
#[derive(Clone, Copy)]
pub(crate) struct Fabric {
    pub prefix: &'static str,
    reads: ReadSizes,
}

impl Fabric {
    pub(crate) fn bytes_read(self) -> String {
        let all = format!("{}_RDREQ_sum", self.prefix);
        let [small, medium, large] =
            [32, 64, 128].map(|n| format!("{}_RDREQ_{n}B_sum", self.prefix));
        match self.reads {
            ReadSizes::Two => format!("(32 * {small} + 64 * ({all} - {small}))"),
            ReadSizes::WithBubble => format!(
                "(128 * TCC_BUBBLE_sum + 32 * {small} + 64 * ({all} - TCC_BUBBLE_sum - {small}))"
            ),
            ReadSizes::Counted => format!("(128 * {large} + 64 * {medium} + 32 * {small})"),
        }
    }

    pub(crate) fn bytes_written(self) -> String {
        format!("(64 * {0}_WRREQ_64B_sum + 32 * ({0}_WRREQ_sum - {0}_WRREQ_64B_sum))", self.prefix)
    }
}

/// An AMD Instinct architecture.
pub(crate) struct Instinct {
    names: &'static [&'static str],
    /// Whether it counts instructions by type and precision.
    pub counts_instruction_mix: bool,
    /// Compute units per die in its main products; `None` if a GPU is a single die.
    pub compute_units_per_die: Option<u32>,
    matrix_peaks: peaks::MatrixPeaks,
    /// The line of the vector L1 cache, which is also what it requests of the L2 cache.
    pub l1_access_bytes: u32,
    pub l2_request_bytes: u32,
    pub l2_channel_bytes_per_cycle: u32,
    pub fabric: Fabric,
}

const INSTINCT: [Instinct; 4] = [
    Instinct {
        names: &["gfx908"],
        counts_instruction_mix: false,
        compute_units_per_die: None,
        matrix_peaks: peaks::GFX908,
        l1_access_bytes: 64,
        l2_request_bytes: 64,
        l2_channel_bytes_per_cycle: 64,
        fabric: Fabric { prefix: "TCC_EA", reads: ReadSizes::Two },
    },
    Instinct {
        names: &["gfx90a"],
        counts_instruction_mix: true,
        compute_units_per_die: None,
        matrix_peaks: peaks::GFX90A,
        l1_access_bytes: 64,
        l2_request_bytes: 128,
        l2_channel_bytes_per_cycle: 64,
        fabric: Fabric { prefix: "TCC_EA", reads: ReadSizes::Two },
    },
    Instinct {
        names: &["gfx942", "gfx940", "gfx941"],
        counts_instruction_mix: true,
        compute_units_per_die: Some(38),
        matrix_peaks: peaks::GFX942,
        l1_access_bytes: 128,
        l2_request_bytes: 128,
        l2_channel_bytes_per_cycle: 128,
        fabric: Fabric { prefix: "TCC_EA0", reads: ReadSizes::WithBubble },
    },
    Instinct {
        names: &["gfx950"],
        counts_instruction_mix: true,
        compute_units_per_die: Some(32),
        matrix_peaks: peaks::GFX950,
        l1_access_bytes: 128,
        l2_request_bytes: 128,
        l2_channel_bytes_per_cycle: 128,
        fabric: Fabric { prefix: "TCC_EA0", reads: ReadSizes::Counted },
    },
];

pub(crate) const TIME: &str = "(End_Timestamp - Start_Timestamp)";
pub(crate) const L2_REQUESTS: &str = "(TCP_TCC_READ_REQ_sum + TCP_TCC_WRITE_REQ_sum \
    + TCP_TCC_ATOMIC_WITH_RET_REQ_sum + TCP_TCC_ATOMIC_WITHOUT_RET_REQ_sum)";
pub(crate) const L1_ACCESSES: &str = "TCP_TOTAL_CACHE_ACCESSES_sum";
pub(crate) const LDS_CYCLES: &str = "(SQ_LDS_IDX_ACTIVE - SQ_LDS_BANK_CONFLICT)";
pub(crate) const INTEGER_OPERATIONS: &str = "64 * (SQ_INSTS_VALU_INT32 + SQ_INSTS_VALU_INT64)";

pub(crate) fn vector_operations(format: &str) -> String {
    let [add, multiply, other, fused] = ["ADD", "MUL", "TRANS", "FMA"]
        .map(|operation| format!("SQ_INSTS_VALU_{operation}_{format}"));
    format!("$wave_size * ({add} + {multiply} + {other} + 2 * {fused})")
}

pub(crate) fn lds_bytes() -> String {
    format!("4 * {LDS_CYCLES} * $lds_banks_per_cu")
}

/// The rate, in billions a second, of `units` that each do `per_cycle` at the highest clock.
pub(crate) fn peak(per_cycle: u32, units: &str) -> String {
    format!("$max_sclk * ${units} * {per_cycle} / 1000")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WorkKind {
    FloatingPoint,
    Integer,
    Bytes,
}

impl WorkKind {
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::FloatingPoint => "GFLOP/s",
            Self::Integer => "GIOP/s",
            Self::Bytes => "GB/s",
        }
    }
}

/// One kind of work that has a ceiling: a row of table 4.1.
#[derive(Clone)]
pub(crate) struct Rate {
    pub name: String,
    /// A shorter name, for the picture and the verdicts.
    pub label: String,
    pub description: String,
    pub kind: WorkKind,
    /// The work of one dispatch; `None` where the architecture does not count it.
    pub work: Option<String>,
    /// The ceiling's column in `roofline.csv`.
    pub ceiling: String,
    /// The ceiling according to `sysinfo.csv`, for when none was measured.
    pub nominal_ceiling: String,
}

/// The memory levels against which arithmetic intensity is given.
pub(crate) const INTENSITY_LEVELS: [&str; 3] = ["HBM", "L2", "L1"];

impl Instinct {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        INSTINCT.iter().find(|architecture| architecture.names.contains(&name))
    }

    /// The matrix rates in the order of table 2.1.
    pub(crate) fn matrix_rates(&self) -> impl Iterator<Item = Rate> {
        self.matrix_peaks.iter().map(|&(format, per_cycle)| {
            let (name, kind, ceiling) = match format {
                "I8" => ("MFMA IOPs (Int8)".into(), WorkKind::Integer, "Ops"),
                _ => (format!("MFMA FLOPs ({format})"), WorkKind::FloatingPoint, "Flops"),
            };
            let work = format!("512 * SQ_INSTS_VALU_MFMA_MOPS_{format}");
            Rate {
                name,
                label: format!("MFMA {format}"),
                description: format!("{format} operations per second in the matrix cores."),
                kind,
                work: self.counts_instruction_mix.then_some(work),
                ceiling: format!("MFMA{format}{ceiling}"),
                nominal_ceiling: peak(per_cycle, "cu_per_gpu"),
            }
        })
    }

    /// Not a row of table 4.1, but needed to say what bounds a kernel of integer arithmetic.
    pub(crate) fn integer_rate(&self) -> Rate {
        Rate {
            name: "VALU IOPs".into(),
            label: "VALU integer".into(),
            description: "32- and 64-bit integer operations per second in the vector units.".into(),
            kind: WorkKind::Integer,
            work: self.counts_instruction_mix.then(|| INTEGER_OPERATIONS.into()),
            // Measured integer ceilings count a multiply-add as two, which these counters do not.
            ceiling: "VALUIntegerInstructions".into(),
            nominal_ceiling: peak(64, "cu_per_gpu"),
        }
    }

    fn rates(&self) -> Vec<Rate> {
        let vector = ["F16", "F32", "F64"].map(|format| Rate {
            name: format!("VALU FLOPs ({format})"),
            label: format!("VALU {format}"),
            description: format!("{format} operations per second in the vector units."),
            kind: WorkKind::FloatingPoint,
            work: self.counts_instruction_mix.then(|| vector_operations(format)),
            ceiling: format!("FP{}Flops", &format[1..]),
            nominal_ceiling: peak(128, "cu_per_gpu"),
        });
        let mut matrix: Vec<Rate> = self.matrix_rates().collect();
        let order = ["F64", "F32", "F16", "BF16", "F8", "F6F4", "I8"].map(|f| format!("MFMA {f}"));
        matrix.sort_by_key(|rate| order.iter().position(|label| *label == rate.label));
        let fabric = self.fabric;
        let memory = [
            (
                ("HBM", "HBM Bandwidth", "between the L2 cache and memory"),
                format!("{} + {}", fabric.bytes_read(), fabric.bytes_written()),
                "$hbmBandwidth".into(),
            ),
            (
                ("L2", "L2 Cache Bandwidth", "requested of the L2 cache"),
                format!("{} * {L2_REQUESTS}", self.l1_access_bytes),
                peak(self.l2_request_bytes, "total_l2_chan"),
            ),
            (
                ("L1", "L1 Cache Bandwidth", "requested of the vector L1 caches"),
                format!("{} * {L1_ACCESSES}", self.l1_access_bytes),
                peak(self.l1_access_bytes, "cu_per_gpu"),
            ),
            (
                ("LDS", "LDS Bandwidth", "moved by the local data share"),
                lds_bytes(),
                peak(128, "cu_per_gpu"),
            ),
        ];
        let memory = memory.map(|((label, name, route), work, nominal_ceiling)| Rate {
            name: name.into(),
            label: label.into(),
            description: format!("Bytes per second {route}."),
            kind: WorkKind::Bytes,
            work: Some(work),
            ceiling: format!("{label}Bw"),
            nominal_ceiling,
        });
        vector.into_iter().chain(matrix).chain(memory).collect()
    }
}

/// The rows of table 4.1 for an Instinct architecture, or for NVIDIA's `sm_<n>`.
pub(crate) fn roofline_rates(architecture: &str) -> Option<Vec<Rate>> {
    let instinct = || Instinct::named(architecture).map(Instinct::rates);
    Capability::of(architecture).map(Capability::rates).or_else(instinct)
}
