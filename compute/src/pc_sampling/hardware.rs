//! What differs between architectures: where each field lies in a raw sample, and its codes.

use std::fmt;
use std::str::FromStr;

/// A family of GPUs that share one raw sample format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Architecture {
    /// MI100 to MI300.
    Gfx9,
    /// MI350: as GFX9, with a correction to the program counter.
    Gfx950,
    /// RDNA 3. No hardware id and no wave state is decoded.
    Gfx11,
    /// RDNA 4.
    Gfx12,
}

/// An architecture whose samples cannot be decoded.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
#[error(
    "no PC sample format is known for '{0}'; name a gfx9, gfx11 or gfx12 target, such as gfx942"
)]
pub struct UnknownArchitecture(String);

impl Architecture {
    /// The family of a target version number as the driver reports it: 90402 for gfx942.
    pub fn from_target_version(version: u32) -> Result<Self, UnknownArchitecture> {
        match (version / 10_000 % 100, version / 100 % 100) {
            (9, 5) => Ok(Self::Gfx950),
            (9, _) => Ok(Self::Gfx9),
            (11, _) => Ok(Self::Gfx11),
            (12, _) => Ok(Self::Gfx12),
            _ => Err(UnknownArchitecture(version.to_string())),
        }
    }

    /// Whether stochastic samples say if the wave issued, and why not.
    pub fn has_wave_state(self) -> bool {
        self != Self::Gfx11
    }

    pub(super) const fn format(self) -> &'static Format {
        match self {
            Self::Gfx9 => &GFX9,
            Self::Gfx950 => &Format { pc_correction: 8, ..GFX9 },
            Self::Gfx11 => &GFX11,
            Self::Gfx12 => &GFX12,
        }
    }
}

impl FromStr for Architecture {
    type Err = UnknownArchitecture;

    /// Reads a family (`gfx12`), a target (`gfx90a`, `gfx942:xnack-`) or a version (`90402`).
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let lower = name.trim().to_ascii_lowercase();
        let target = lower.split(':').next().unwrap_or_default();
        let version = match target.strip_prefix("gfx") {
            Some(major @ ("9" | "11" | "12")) => major.parse::<u32>().ok().map(|m| m * 10_000),
            Some(rest) if matches!(rest.len(), 3 | 4) => {
                let step = rest.strip_suffix(|c: char| c.is_ascii_hexdigit());
                step.and_then(|s| s.parse::<u32>().ok()).map(|n| n / 10 * 10_000 + n % 10 * 100)
            }
            Some(_) => None,
            None => target.parse().ok(),
        };
        version
            .and_then(|version| Self::from_target_version(version).ok())
            .ok_or_else(|| UnknownArchitecture(name.to_owned()))
    }
}

/// How the samples were taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// A timer on the host interrupts the waves.
    HostTrap,
    /// The hardware takes a snapshot of a wave, which also says whether it issued.
    Stochastic,
}

/// A name that is neither `host_trap` nor `stochastic`.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
#[error("'{0}' is no sampling method; use host_trap or stochastic")]
pub struct UnknownMethod(String);

impl Method {
    /// The name that `rocprofv3` uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::HostTrap => "host_trap",
            Self::Stochastic => "stochastic",
        }
    }
}

impl FromStr for Method {
    type Err = UnknownMethod;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "host_trap" | "host-trap" => Ok(Self::HostTrap),
            "stochastic" => Ok(Self::Stochastic),
            _ => Err(UnknownMethod(name.to_owned())),
        }
    }
}

macro_rules! coded_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u8)]
        #[non_exhaustive]
        pub enum $name {
            /// Not reported.
            #[default]
            None,
            $(#[doc = concat!("`", $text, "`")] $variant,)*
        }

        impl $name {
            const ALL: &[Self] = &[Self::None, $(Self::$variant,)*];

            pub(super) fn from_code(code: u64) -> Self {
                Self::ALL.get(code as usize).copied().unwrap_or_default()
            }

            /// The name that `rocprofv3` writes, without its prefix.
            pub fn name(self) -> &'static str {
                match self {
                    Self::None => "NONE",
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(self.name())
            }
        }
    };
}

coded_enum! {
    /// The kind of instruction that a wave issued. `as u8` gives the ROCm SDK's number.
    InstructionType {
        Valu = "VALU",
        Matrix = "MATRIX",
        Scalar = "SCALAR",
        Tex = "TEX",
        Lds = "LDS",
        LdsDirect = "LDS_DIRECT",
        Flat = "FLAT",
        Export = "EXPORT",
        Message = "MESSAGE",
        Barrier = "BARRIER",
        BranchNotTaken = "BRANCH_NOT_TAKEN",
        BranchTaken = "BRANCH_TAKEN",
        Jump = "JUMP",
        Other = "OTHER",
        NoInst = "NO_INST",
        DualValu = "DUAL_VALU",
    }
}

coded_enum! {
    /// Why a wave did not issue. `as u8` gives the ROCm SDK's number.
    StallReason {
        NoInstructionAvailable = "NO_INSTRUCTION_AVAILABLE",
        AluDependency = "ALU_DEPENDENCY",
        Waitcnt = "WAITCNT",
        InternalInstruction = "INTERNAL_INSTRUCTION",
        BarrierWait = "BARRIER_WAIT",
        ArbiterNotWin = "ARBITER_NOT_WIN",
        ArbiterWinExStall = "ARBITER_WIN_EX_STALL",
        OtherWait = "OTHER_WAIT",
        SleepWait = "SLEEP_WAIT",
    }
}

/// One architecture's raw format. Bits of `data1` are numbered from 32, after those of `data0`.
pub(super) struct Format {
    /// Lowest raw bit, width and lowest packed bit of each field of `hw_id`.
    pub hw_id: &'static [(u32, u32, u32)],
    pub chiplet_mask: u64,
    /// A stochastic sample is valid when `data & valid_mask == valid_bits`.
    pub valid_mask: u64,
    pub valid_bits: u64,
    /// Subtracted from the program counter when the top bit of `data1` is set: 0 or a power of two.
    pub pc_correction: u64,
    pub wave_state: Option<WaveStateFormat>,
}

pub(super) struct WaveStateFormat {
    pub dual_valu_bit: Option<u32>,
    /// The four bits of the type start here; the three of the reason follow.
    pub type_shift: u32,
    pub types: [InstructionType; 16],
    pub reasons: [StallReason; 8],
    /// The arbiter's "issued" byte starts here; its "stalled" byte follows.
    pub arbiter_shift: u32,
    /// For each bit of those bytes, the pipe's "issued" bit in the snapshot word.
    pub pipes: &'static [u32],
    pub has_memory_counters: bool,
}

const GFX9: Format = {
    use {InstructionType as I, StallReason as R};
    Format {
        hw_id: &[
            (0, 4, 6),
            (4, 2, 13),
            (6, 2, 15),
            (8, 4, 19),
            (12, 1, 23),
            (13, 3, 24),
            (16, 4, 29),
            (20, 4, 36),
            (24, 3, 42),
            (30, 2, 46),
        ],
        chiplet_mask: 0x3f,
        valid_mask: 1 | 1 << 26,
        valid_bits: 1,
        pc_correction: 0,
        wave_state: Some(WaveStateFormat {
            dual_valu_bit: Some(2),
            type_shift: 3,
            #[rustfmt::skip]
            types: [
                I::Valu, I::Matrix, I::Scalar, I::Tex, I::Lds, I::Flat, I::Export, I::Message,
                I::Barrier, I::BranchNotTaken, I::BranchTaken, I::Jump, I::Other, I::NoInst,
                I::None, I::None,
            ],
            #[rustfmt::skip]
            reasons: [
                R::NoInstructionAvailable, R::AluDependency, R::Waitcnt, R::InternalInstruction,
                R::BarrierWait, R::ArbiterNotWin, R::ArbiterWinExStall, R::OtherWait,
            ],
            arbiter_shift: 10,
            pipes: &[13, 12, 11, 7, 10, 9, 6, 5],
            has_memory_counters: false,
        }),
    }
};

const GFX11: Format = Format {
    hw_id: &[],
    chiplet_mask: 0,
    valid_mask: 0,
    valid_bits: 0,
    pc_correction: 0,
    wave_state: None,
};

const GFX12: Format = {
    use {InstructionType as I, StallReason as R};
    Format {
        hw_id: &[
            (0, 5, 6),
            (14, 2, 13),
            (20, 2, 15),
            (10, 4, 19),
            (16, 1, 23),
            (18, 2, 24),
            (23, 5, 29),
            (28, 4, 36),
            (5, 4, 42),
            (17, 1, 46),
        ],
        chiplet_mask: 0,
        valid_mask: 1,
        valid_bits: 1,
        pc_correction: 0,
        wave_state: Some(WaveStateFormat {
            dual_valu_bit: None,
            type_shift: 2,
            #[rustfmt::skip]
            types: [
                I::Valu, I::Scalar, I::Tex, I::Lds, I::LdsDirect, I::Export, I::Message,
                I::Barrier, I::BranchNotTaken, I::BranchTaken, I::Jump, I::Other, I::NoInst,
                I::DualValu, I::Flat, I::Matrix,
            ],
            #[rustfmt::skip]
            reasons: [
                R::NoInstructionAvailable, R::AluDependency, R::Waitcnt, R::ArbiterNotWin,
                R::SleepWait, R::BarrierWait, R::OtherWait, R::InternalInstruction,
            ],
            arbiter_shift: 32 + 6,
            pipes: &[14, 12, 8, 7, 10, 9, 5],
            has_memory_counters: true,
        }),
    }
};
