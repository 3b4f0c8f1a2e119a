//! The kernels that measure NVIDIA's tensor cores: chains of each format's fastest instruction.

use super::benchmarks::{Benchmark, GROUP_THREADS, Timing};
use crate::profile::system::Gpu;

/// Must match the macros in `kernels.cu`.
const INSTRUCTIONS_PER_ROUND: u64 = 16;

/// One dense PTX instruction, and the kernel that repeats it.
#[derive(Clone, Copy)]
struct Instruction {
    ceiling: &'static str,
    kernel: &'static str,
    /// m, n and k. An m of 64 is that of `wgmma`, which four warps issue together.
    shape: [u64; 3],
    input: &'static str,
    sum: &'static str,
}

fn instructions(architecture: &str) -> Vec<Instruction> {
    let of = |ceiling, kernel, input, sum| {
        move |shape| Instruction { ceiling, kernel, shape, input, sum }
    };
    let f64 = of("MFMAF64Flops", "tensor_f64", "f64", "f64");
    let tf32 = of("MFMAF32Flops", "tensor_tf32", "tf32", "f32");
    let f16 = of("MFMAF16Flops", "tensor_f16", "f16", "f32");
    // GeForce cards are twice as fast when they also add in F16.
    let all_f16 = of("MFMAF16Flops", "tensor_all_f16", "f16", "f16");
    let bf16 = of("MFMABF16Flops", "tensor_bf16", "bf16", "f32");
    let f8 = of("MFMAF8Flops", "tensor_f8", "e4m3", "f32");
    let i8 = of("MFMAI8Ops", "tensor_i8", "s8", "s32");
    let ampere = [
        f64([8, 8, 4]),
        tf32([16, 8, 8]),
        f16([16, 8, 16]),
        all_f16([16, 8, 16]),
        bf16([16, 8, 16]),
        i8([16, 8, 32]),
    ];
    match architecture {
        "sm_75" => vec![f16([16, 8, 8]), all_f16([16, 8, 8]), i8([8, 8, 16])],
        "sm_80" | "sm_86" | "sm_87" => ampere.into(),
        "sm_89" | "sm_120" | "sm_121" => [&ampere[..], &[f8([16, 8, 32])]].concat(),
        "sm_90" => vec![
            f64([16, 8, 16]),
            tf32([64, 256, 8]),
            f16([64, 256, 16]),
            bf16([64, 256, 16]),
            f8([64, 256, 32]),
            i8([64, 256, 32]),
        ],
        // These have far faster instructions for the other formats, so those would be no ceilings.
        "sm_100" | "sm_103" => vec![f64([8, 8, 4])],
        _ => Vec::new(),
    }
}

impl Instruction {
    fn threads(self) -> u64 {
        if self.shape[0] == 64 { 128 } else { 32 }
    }

    /// How many registers of each thread hold a matrix of `elements` numbers.
    fn registers(self, format: &str, elements: u64) -> u64 {
        let per_register = match format {
            "e4m3" | "s8" => 4,
            "f16" | "bf16" => 2,
            _ => 1,
        };
        elements / per_register / self.threads()
    }

    fn source(self) -> String {
        let Self { kernel, shape: [m, n, k], input, sum, .. } = self;
        let sums = self.registers(sum, m * n);
        let list = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(",");
        let (sum_type, sum_letter) = match sum {
            "f64" => ("double", 'd'),
            "f32" => ("float", 'f'),
            _ => ("unsigned", 'r'),
        };
        let outputs = list(&mut (0..sums).map(|at| format!("\"+{sum_letter}\"(sum[{at}])")));
        let (d, x) = (list(&mut (0..sums).map(|at| format!("%{at}"))), format!("%{sums}"));
        let (shape, types) = (format!("m{m}n{n}k{k}"), format!("{sum}.{input}.{input}"));
        let (template, (x_type, x_letter), text) = if self.threads() == 128 {
            // Add to the sums, and neither negate nor transpose, as far as the format has a choice.
            let flags = match input {
                "s8" => "1",
                "f16" | "bf16" => "1,1,1,0,0",
                _ => "1,1,1",
            };
            let text =
                format!("wgmma.mma_async.sync.aligned.{shape}.{types} {{{d}}},{x},{x},{flags}");
            ("WARP_GROUP_MATRIX", ("unsigned long long", 'l'), text)
        } else {
            let [a, b] = [m * k, k * n]
                .map(|size| list(&mut (0..self.registers(input, size)).map(|_| x.clone())));
            let text = format!(
                "mma.sync.aligned.{shape}.row.col.{types}.{sum} {{{d}}},{{{a}}},{{{b}}},{{{d}}}"
            );
            ("WARP_MATRIX", if input == "f64" { ("double", 'd') } else { ("unsigned", 'r') }, text)
        };
        let statement = format!("\"{text};\" : {outputs} : \"{x_letter}\"(x)");
        format!("{template}({kernel}, {x_type}, {sum_type}, {sums}, {statement})\n")
    }
}

/// The lines that define this architecture's kernels.
pub(super) fn source(architecture: &str) -> String {
    instructions(architecture).into_iter().map(Instruction::source).collect()
}

/// Launches few groups that each run long, because the tensor cores are idle while a group starts.
pub(super) fn benchmarks(gpu: &Gpu) -> impl Iterator<Item = Benchmark> {
    let groups = 4 * gpu.compute_units;
    instructions(&gpu.architecture).into_iter().map(move |instruction| {
        let Instruction { ceiling, kernel, shape, .. } = instruction;
        // Each `wgmma` here takes 128 cycles, whatever its format.
        let (rounds, timing) = match instruction.threads() {
            128 => (256, Timing::FastestOfAll),
            _ => (2048, Timing::Fastest),
        };
        let issued =
            groups * GROUP_THREADS / instruction.threads() * rounds * INSTRUCTIONS_PER_ROUND;
        let work = issued * 2 * shape.iter().product::<u64>();
        Benchmark { ceiling, kernel, groups, mask: 0, rounds, work, timing }
    })
}
