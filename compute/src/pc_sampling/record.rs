//! Decoded samples, laid out byte for byte like the ROCm SDK's C structures.

use super::hardware::{InstructionType, Method, StallReason};

/// The ids that a dispatch packet announces. All are 0 for a sample with no known dispatch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Dispatch {
    /// The number of the kernel launch.
    pub id: u64,
    /// The profiler's correlation id.
    pub internal: u64,
    /// The correlation id that the tool's user set.
    pub external: u64,
}

/// A program counter, relative to the code object that holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location {
    /// 0 when no loaded code object holds the address.
    pub code_object: u64,
    /// From the code object's base, or the address itself when `code_object` is 0.
    pub offset: u64,
}

/// What both sampling methods report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// The instruction.
    pub location: Location,
    /// The kernel launch.
    pub dispatch: Dispatch,
    /// One bit for each active lane.
    pub exec_mask: u64,
    /// As the GPU wrote it.
    pub timestamp: u64,
    /// The workgroup's x, y and z.
    pub workgroup: [u32; 3],
    /// The wave's number within its workgroup.
    pub wave_in_group: u8,
    /// Where the wave ran. From bit 0: chiplet (6 bits), wave slot (7), SIMD (2), pipe (4),
    /// CU or WGP (4), shader array (1), shader engine (5), workgroup slot (7), VM id (6),
    /// queue (4), micro-engine (2).
    pub hw_id: u64,
}

/// What only stochastic sampling reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaveState {
    /// Whether the wave issued an instruction in the sampled cycle.
    pub issued: bool,
    /// Means something only if `issued`.
    pub instruction_type: InstructionType,
    /// Means something only if not `issued`.
    pub stall_reason: StallReason,
    /// Waves resident on the compute unit.
    pub wave_count: u32,
    /// The stall reason in bits 3:0, pipes that issued from bit 5, pipes that stalled from bit 16
    /// (valu, matrix, lds, lds_direct, scalar, vmem_tex, flat, exp, misc, brmsg), and dual VALU
    /// issue in bit 27.
    pub snapshot: u32,
    /// GFX12 only. From bit 0: load (6 bits), store (6), bvh (3), sample (6), ds (6), km (5).
    pub memory_counters: Option<u32>,
}

/// [`HostTrapRecord`] or [`StochasticRecord`]: the type chooses how samples are decoded.
///
/// No other type can implement it.
pub trait Record: Copy + Default + Eq + std::fmt::Debug + Send + super::decode::Decode {
    /// The method whose samples this record holds.
    const METHOD: Method;

    /// `None` for a sample that the hardware marked invalid.
    fn sample(&self) -> Option<Sample>;

    /// `None` for an invalid sample and for every host-trap sample.
    fn wave_state(&self) -> Option<WaveState>;
}

/// The 88 bytes of `rocprofiler_pc_sampling_record_host_trap_v0_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct HostTrapRecord(pub(super) [u64; 11]);

/// The 104 bytes of `rocprofiler_pc_sampling_record_stochastic_v0_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct StochasticRecord(pub(super) [u64; 13]);

impl Record for HostTrapRecord {
    const METHOD: Method = Method::HostTrap;

    fn sample(&self) -> Option<Sample> {
        let [size, hw_id, code_object, offset, exec_mask, timestamp, id, internal, external, xy, z] =
            self.0;
        (size != 0).then_some(Sample {
            location: Location { code_object, offset },
            dispatch: Dispatch { id, internal, external },
            exec_mask,
            timestamp,
            workgroup: [xy as u32, (xy >> 32) as u32, z as u32],
            wave_in_group: (z >> 32) as u8,
            hw_id,
        })
    }

    fn wave_state(&self) -> Option<WaveState> {
        None
    }
}

impl Record for StochasticRecord {
    const METHOD: Method = Method::Stochastic;

    fn sample(&self) -> Option<Sample> {
        let [size, flags, hw_id, code_object, offset, exec_mask, xy, z, ..] = self.0;
        let [.., timestamp, id, internal, external, _] = self.0;
        (size != 0).then_some(Sample {
            location: Location { code_object, offset },
            dispatch: Dispatch { id, internal, external },
            exec_mask,
            timestamp,
            workgroup: [xy as u32, (xy >> 32) as u32, z as u32],
            wave_in_group: (flags >> 8) as u8,
            hw_id,
        })
    }

    fn wave_state(&self) -> Option<WaveState> {
        let [size, flags, _, _, _, _, _, z_and_count, .., last] = self.0;
        (size != 0).then(|| WaveState {
            issued: flags >> 16 & 1 == 1,
            instruction_type: InstructionType::from_code(flags >> 17 & 0x1f),
            stall_reason: StallReason::from_code(last & 0xf),
            wave_count: (z_and_count >> 32) as u32,
            snapshot: last as u32,
            memory_counters: (flags & 1 == 1).then_some((last >> 32) as u32),
        })
    }
}
