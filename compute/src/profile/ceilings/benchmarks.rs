//! The launches that measure each ceiling, and the work that each launch does.

use super::tensor;
use crate::profile::options::Vendor;
use crate::profile::system::Gpu;

pub(super) const GROUP_THREADS: u64 = 256;
const QUAD_BYTES: u64 = 16;

/// The ceilings of `roofline.csv`, in its order. One that the GPU does not have is 0.
pub(super) const CEILINGS: [&str; 20] = [
    "HBMBw",
    "MALLBw",
    "L2Bw",
    "L1Bw",
    "LDSBw",
    "FP16Flops",
    "FP32Flops",
    "FP64Flops",
    "I8Ops",
    "I32Ops",
    "I64Ops",
    "MFMAF4Flops",
    "MFMAF6Flops",
    "MFMAF6F4Flops",
    "MFMAF8Flops",
    "MFMAF16Flops",
    "MFMABF16Flops",
    "MFMAF32Flops",
    "MFMAF64Flops",
    "MFMAI8Ops",
];

/// Which time of a benchmark's launches its ceiling is taken from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timing {
    Mean,
    /// For tensor cores, which draw so much power that the clock varies by a tenth. A matrix
    /// multiplication that runs while the clock is high would beat the mean.
    Fastest,
    /// The fastest of all such benchmarks, which take the same number of cycles.
    FastestOfAll,
}

/// One kernel that measures a ceiling. Where there are several, the fastest is used.
pub(super) struct Benchmark {
    pub ceiling: &'static str,
    pub kernel: &'static str,
    pub groups: u64,
    pub mask: u64,
    pub rounds: u64,
    /// Bytes or operations of one launch.
    pub work: u64,
    pub timing: Timing,
}

/// For two buffers of `buffer_bytes`, a power of two.
pub(super) fn for_gpu(gpu: &Gpu, buffer_bytes: u64) -> Vec<Benchmark> {
    let is_amd = gpu.vendor == Vendor::Amd;
    let copies = [("copy_1", 1), ("copy_2", 2), ("copy_4", 4)].map(|(kernel, quads)| Benchmark {
        ceiling: "HBMBw",
        kernel,
        groups: buffer_bytes / (GROUP_THREADS * quads * QUAD_BYTES),
        mask: 0,
        rounds: 0,
        work: 2 * buffer_bytes,
        timing: Timing::Mean,
    });
    let groups = 128 * gpu.compute_units;
    let looped = |ceiling, kernel, mask, rounds, per_thread_and_round: u64| Benchmark {
        ceiling,
        kernel,
        groups,
        mask,
        rounds,
        work: groups * GROUP_THREADS * rounds * per_thread_and_round,
        timing: Timing::Mean,
    };
    let read = |ceiling, kernel, bytes: u64, rounds| {
        let quads = 1 << (bytes.min(buffer_bytes) / QUAD_BYTES).max(1).ilog2();
        looped(ceiling, kernel, quads - 1, rounds, 8 * QUAD_BYTES)
    };
    let arithmetic = |ceiling, kernel, lanes: u64| looped(ceiling, kernel, 0, 64, 256 * 2 * lanes);
    let mut all = Vec::from(copies);
    all.extend([
        // Read only half of the cache's size, so that the data stays cached. NVIDIA's L2 keeps a
        // copy in each of its two halves.
        read("L2Bw", "read_far", gpu.l2_kib * 1024 / if is_amd { 2 } else { 4 }, 32),
        read("L1Bw", "read_near", 8 << 10, 128),
        looped("LDSBw", "read_shared", 1023, 256, 16 * 4),
        arithmetic("FP16Flops", "fp16", 2),
        arithmetic("FP32Flops", "fp32", if is_amd { 2 } else { 1 }),
        arithmetic("FP64Flops", "fp64", 1),
        arithmetic("I8Ops", "int8", 1),
        arithmetic("I32Ops", "int32", 1),
        arithmetic("I64Ops", "int64", 1),
    ]);
    if matches!(&*gpu.architecture, "gfx940" | "gfx941" | "gfx942" | "gfx950") {
        all.push(read("MALLBw", "read_far", 64 << 20, 32));
    }
    for (ceiling, _, operations) in matrix_instructions(&gpu.architecture) {
        all.push(looped(ceiling, ceiling, 0, 1000, 2 * operations / 64));
    }
    all.extend(tensor::benchmarks(gpu));
    all
}

/// The lines that define this architecture's matrix kernels. AMD's are named after their ceilings.
pub(super) fn matrix_source(architecture: &str) -> String {
    let line = |(ceiling, arguments, _)| format!("MATRIX({ceiling}, {arguments})\n");
    matrix_instructions(architecture)
        .into_iter()
        .map(line)
        .chain([tensor::source(architecture)])
        .collect()
}

/// A ceiling, the arguments of `MATRIX`, and the operations of one instruction: 2 m n k.
type Matrix = (&'static str, &'static str, u64);

#[rustfmt::skip]
fn matrix_instructions(architecture: &str) -> Vec<Matrix> {
    const F64: Matrix = ("MFMAF64Flops", "double, F64x4, f64_16x16x4f64(x, x, sum, 0, 0, 0)", 2048);
    const F32: Matrix = ("MFMAF32Flops", "float, F32x16, f32_32x32x2f32(x, x, sum, 0, 0, 0)", 4096);
    const F16: Matrix = ("MFMAF16Flops", "F16x4, F32x16, f32_32x32x8f16(x, x, sum, 0, 0, 0)", 16_384);
    const BF16: Matrix = ("MFMABF16Flops", "I16x4, F32x16, f32_32x32x8bf16_1k(x, x, sum, 0, 0, 0)", 16_384);
    const I8: Matrix = ("MFMAI8Ops", "int, I32x16, i32_32x32x8i8(x, x, sum, 0, 0, 0)", 16_384);
    // The formats of the two operands are 0 for FP8, 2 for FP6 and 4 for FP4.
    const F8: &str = "I32x8, F32x16, scale_f32_32x32x64_f8f6f4(x, x, sum, 0, 0, 0, 0, 0, 0)";
    const F6: &str = "I32x8, F32x16, scale_f32_32x32x64_f8f6f4(x, x, sum, 2, 2, 0, 0, 0, 0)";
    const F4: &str = "I32x8, F32x16, scale_f32_32x32x64_f8f6f4(x, x, sum, 4, 4, 0, 0, 0, 0)";
    match architecture {
        "gfx908" => vec![
            F32, F16, I8,
            ("MFMABF16Flops", "I16x2, F32x16, f32_32x32x4bf16(x, x, sum, 0, 0, 0)", 8192),
        ],
        "gfx90a" => vec![F64, F32, F16, BF16, I8],
        "gfx940" | "gfx941" | "gfx942" => vec![
            F64, F32, F16, BF16,
            ("MFMAI8Ops", "long, I32x16, i32_32x32x16_i8(x, x, sum, 0, 0, 0)", 32_768),
            ("MFMAF8Flops", "long, F32x16, f32_32x32x16_fp8_fp8(x, x, sum, 0, 0, 0)", 32_768),
        ],
        "gfx950" => vec![
            F64, F32,
            ("MFMAF16Flops", "F16x8, F32x16, f32_32x32x16_f16(x, x, sum, 0, 0, 0)", 32_768),
            ("MFMABF16Flops", "BF16x8, F32x16, f32_32x32x16_bf16(x, x, sum, 0, 0, 0)", 32_768),
            ("MFMAI8Ops", "I32x4, I32x16, i32_32x32x32_i8(x, x, sum, 0, 0, 0)", 65_536),
            ("MFMAF8Flops", F8, 131_072),
            ("MFMAF6Flops", F6, 131_072),
            ("MFMAF4Flops", F4, 131_072),
            ("MFMAF6F4Flops", F4, 131_072),
        ],
        _ => Vec::new(),
    }
}
