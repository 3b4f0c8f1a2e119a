//! The rows of table 4.1 on NVIDIA GPUs, and the CUPTI counters behind them.

use super::architecture::{Rate, WorkKind, peak};

/// The column of the bytes that kernels ask of the L2 cache. CUPTI's own total also has the traffic
/// between the cache's halves, which the ceiling does not.
pub(crate) const L2_BYTES: &str = "L2_Requested_Bytes";

/// The instructions of a tensor core. One cheap counter for each family says whether any ran.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Float,
    Double,
    Integer,
}

/// A format of the tensor cores, on one architecture.
struct Tensor {
    format: &'static str,
    /// What follows `sm__ops_path_tensor_` in the counters whose sum is its operations. A total is
    /// split into its parts where the hardware cannot count it in one run.
    counters: &'static [&'static str],
}

const F16_BY_RESULT: &[&str] = &["src_fp16_dst_fp32", "src_fp16_dst_fp16"];
const I8_BY_SPARSITY: &[&str] = &["src_int8_sparsity_off", "src_int8_sparsity_on"];

/// A compute capability, such as 90 for `sm_90` or 120 for `sm_120`.
#[derive(Clone, Copy)]
pub(crate) struct Capability(u32);

/// Cheap counters that show whether any tensor instruction of one family ran. If none did, the
/// passes for that family's counters are skipped.
pub(crate) struct Gate {
    /// Counts the family's instructions.
    pub instructions: String,
    /// Counts those among them that are no matrix instructions.
    pub others: Option<String>,
}

impl Capability {
    pub(crate) fn of(architecture: &str) -> Option<Self> {
        architecture.strip_prefix("sm_")?.parse().ok().map(Self)
    }

    /// Each format in the order of the rows, which is that of gfx942: `4.1.9` is HBM Bandwidth.
    fn tensor_formats(self) -> [Tensor; 7] {
        let counters = |format| -> &'static [&'static str] {
            match (format, self.0) {
                ("F64", 80..) => &["src_fp64"],
                ("TF32", 100..120) => &[
                    "op_hmma_src_tf32_dst_fp32",
                    "op_utchmma_src_tf32_dst_fp32_sparsity_off",
                    "op_utchmma_src_tf32_dst_fp32_sparsity_on",
                ],
                ("TF32", 80..) => &["src_tf32_dst_fp32"],
                ("F16", 75) => &["src_fp16_bf16_tf32_dst_fp32", "src_fp16_dst_fp16"],
                ("F16", 90) => {
                    &["op_hgmma_src_fp16", "op_hmma_src_fp16_dst_fp32", "op_hmma_src_fp16_dst_fp16"]
                }
                ("F16", 100..120) => &[
                    "src_fp16_dst_fp32",
                    "op_hmma_src_fp16_dst_fp16",
                    "op_utchmma_src_fp16_dst_fp16_sparsity_off",
                    "op_utchmma_src_fp16_dst_fp16_sparsity_on",
                ],
                ("F16", 70..) => F16_BY_RESULT,
                ("BF16", 80..) => &["src_bf16_dst_fp32"],
                ("F8", 89 | 90) => &["src_fp8"],
                ("F8", 100) => &[
                    "src_fp4_fp6_fp8_dst_fp16",
                    "op_utcqmma_src_fp4_fp6_fp8_dst_fp32_sparsity_off",
                    "op_utcqmma_src_fp4_fp6_fp8_dst_fp32_sparsity_on",
                ],
                ("F8", 103) => &[
                    "op_utcqmma_src_fp8_dst_fp32_sparsity_off",
                    "op_utcqmma_src_fp8_dst_fp32_sparsity_on",
                    "op_utcqmma_src_fp8_dst_fp16_sparsity_off",
                    "op_utcqmma_src_fp8_dst_fp16_sparsity_on",
                ],
                ("F8", 120..) => &["src_fp8_dst_fp32", "src_fp8_dst_fp16"],
                ("I8", 80..90) => I8_BY_SPARSITY,
                ("I8", 90) => &[
                    "op_igmma_src_int8",
                    "op_imma_src_int8_sparsity_off",
                    "op_imma_src_int8_sparsity_on",
                ],
                ("I8", 100) => &[
                    "op_imma_src_int8",
                    "op_utcimma_src_int8_sparsity_off",
                    "op_utcimma_src_int8_sparsity_on",
                ],
                ("I8", 75..) => &["src_int8"],
                ("F4", 100..) => &["src_fp4_dst_fp32"],
                _ => &[],
            }
        };
        ["F64", "TF32", "F16", "BF16", "F8", "I8", "F4"]
            .map(|format| Tensor { format, counters: counters(format) })
    }

    /// The gate of a counter of tensor operations; `None` for another counter, and where the GPU
    /// does not count the instructions of its family.
    pub(crate) fn gate_of(self, counter: &str) -> Option<Gate> {
        let formats = self.tensor_formats();
        let tensor = formats.iter().find(|tensor| tensor.names().any(|name| name == counter))?;
        let family = match tensor.family() {
            Family::Float => "hmma",
            Family::Integer => "imma",
            Family::Double if matches!(self.0, 80 | 90 | 100) => "dmma",
            Family::Double => return None,
        };
        let unit = if self.0 < 100 { "op" } else { "subpipe" };
        let name = |end| format!("sm__inst_executed_pipe_tensor_{unit}_{family}{end}.sum");
        // These chips also send vector F16 instructions through the tensor cores, and the compiler
        // loads constants with those.
        let has_others = matches!(self.0, 80 | 90) && tensor.family() == Family::Float;
        Some(Gate { instructions: name(""), others: has_others.then(|| name("_type_hfma2")) })
    }

    pub(crate) fn rates(self) -> Vec<Rate> {
        let vector = [("F16", 'h', 2), ("F32", 'f', 1), ("F64", 'd', 1)];
        let mut rates: Vec<Rate> = vector.map(|row| self.vector_rate(row)).into();
        let [tensor @ .., newest] = self.tensor_formats();
        rates.extend(tensor.iter().map(|tensor| self.tensor_rate(tensor)));
        let memory = [
            (
                ("HBM", "HBM Bandwidth", "between the L2 cache and memory"),
                Some("dram__bytes_read.sum + dram__bytes_write.sum"),
            ),
            (("L2", "L2 Cache Bandwidth", "requested of the L2 cache"), Some(L2_BYTES)),
            (("L1", "L1 Cache Bandwidth", "requested of the L1 caches"), None),
            (("LDS", "LDS Bandwidth", "moved by shared memory"), None),
        ];
        rates.extend(memory.map(|((label, name, route), work)| Rate {
            name: name.into(),
            label: label.into(),
            description: format!("Bytes per second {route}."),
            kind: WorkKind::Bytes,
            work: work.map(String::from),
            ceiling: format!("{label}Bw"),
            nominal_ceiling: "None".into(),
        }));
        rates.extend((!newest.counters.is_empty()).then(|| self.tensor_rate(&newest)));
        rates
    }

    /// The counters count instructions of a thread, each of which works on `lanes` numbers.
    fn vector_rate(self, (format, letter, lanes): (&str, char, u32)) -> Rate {
        let operations = |end: &str| {
            let [add, multiply, fused] = ["add", "mul", "fma"].map(|name| {
                format!("smsp__sass_thread_inst_executed_op_{letter}{name}{end}_pred_on.sum")
            });
            format!("{add} + {multiply} + 2 * {fused}")
        };
        let mut work = format!("{lanes} * ({})", operations(""));
        if format == "F32" && matches!(self.0, 100 | 103) {
            work += &format!(" + 2 * ({})", operations("2"));
        }
        let formats = if format == "F16" { "F16 and BF16" } else { format };
        Rate {
            name: format!("VALU FLOPs ({format})"),
            label: format!("VALU {format}"),
            description: format!("{formats} operations per second outside the tensor cores."),
            kind: WorkKind::FloatingPoint,
            work: Some(work),
            ceiling: format!("FP{}Flops", &format[1..]),
            nominal_ceiling: "None".into(),
        }
    }

    fn tensor_rate(self, tensor: &Tensor) -> Rate {
        let format = tensor.format;
        let (name, kind, ceiling) = match format {
            "I8" => ("Tensor IOPs (Int8)".into(), WorkKind::Integer, "MFMAI8Ops".into()),
            _ => (
                format!("Tensor FLOPs ({format})"),
                WorkKind::FloatingPoint,
                format!("MFMA{}Flops", format.trim_start_matches('T')),
            ),
        };
        // No kernel measures the tensor cores of sm_100. These are dense operations per cycle and
        // multiprocessor. CUTLASS's page "Blackwell SM100 GEMMs" gives each format twice Hopper's
        // rate, which is 4,096 in F16, and F4 four times Hopper's rate in F8.
        let per_cycle = match (format, self.0) {
            ("TF32", 100) => Some(4096),
            ("F16" | "BF16", 100) => Some(8192),
            ("F8" | "I8", 100) => Some(16_384),
            ("F4", 100) => Some(32_768),
            _ => None,
        };
        let names: Vec<String> = tensor.names().collect();
        Rate {
            name,
            label: format!("Tensor {format}"),
            description: format!("{format} operations per second in the tensor cores."),
            kind,
            work: (!names.is_empty()).then(|| names.join(" + ")),
            ceiling,
            nominal_ceiling: per_cycle.map_or("None".into(), |rate| peak(rate, "cu_per_gpu")),
        }
    }
}

impl Tensor {
    fn names(&self) -> impl Iterator<Item = String> {
        self.counters.iter().map(|end| format!("sm__ops_path_tensor_{end}.sum"))
    }

    fn family(&self) -> Family {
        match self.format {
            "F64" => Family::Double,
            "I8" => Family::Integer,
            _ => Family::Float,
        }
    }
}
