//! The kinds of name that a summary keeps apart.

use rocsys_trace_schema::SliceKind;
use serde::Serialize;

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Range,
    Function,
    Loop,
    Mark,
    MarkerCall,
    HipCall,
    HsaCall,
    CudaCall,
    MpiCall,
    Kernel,
    Copy,
    CpuSample,
    RealSample,
}

impl Kind {
    pub(super) const ALL: [Self; 13] = {
        use Kind::*;
        [
            Range, Function, Loop, Mark, MarkerCall, HipCall, HsaCall, CudaCall, MpiCall, Kernel,
            Copy, CpuSample, RealSample,
        ]
    };

    /// `None` for the slices that the tracer adds.
    #[inline]
    pub(super) fn of(slice: SliceKind) -> Option<Self> {
        // A `match` here would become a jump that is mispredicted for many events.
        const BY_CODE: [Option<Kind>; SliceKind::ALL.len()] = {
            let (mut kinds, mut code) = ([None; _], 0);
            while code < kinds.len() {
                kinds[code] = Kind::matching(SliceKind::ALL[code]);
                code += 1;
            }
            kinds
        };
        BY_CODE[slice as usize]
    }

    const fn matching(slice: SliceKind) -> Option<Self> {
        Some(match slice {
            SliceKind::Root | SliceKind::Notice => return None,
            SliceKind::Function => Self::Function,
            SliceKind::Loop => Self::Loop,
            SliceKind::PushedRange | SliceKind::StartedRange => Self::Range,
            SliceKind::Mark => Self::Mark,
            SliceKind::MarkerCall => Self::MarkerCall,
            SliceKind::HipCall => Self::HipCall,
            SliceKind::HsaCall => Self::HsaCall,
            SliceKind::CudaCall => Self::CudaCall,
            SliceKind::MpiCall => Self::MpiCall,
        })
    }

    /// The category of its slices in a trace, if it is a kind of slice.
    pub(super) fn category(self) -> Option<&'static str> {
        SliceKind::ALL.iter().find(|&&slice| Self::of(slice) == Some(self)).map(|it| it.category())
    }

    /// Whether it is a part of the program's own code.
    pub(crate) fn is_code(self) -> bool {
        matches!(self, Self::Range | Self::Function | Self::Loop)
    }

    /// Whether idle time can be blamed on it.
    #[inline]
    pub(super) fn is_region(self) -> bool {
        matches!(self, Self::Range | Self::Function)
    }

    pub(crate) fn is_call(self) -> bool {
        matches!(
            self,
            Self::MarkerCall | Self::HipCall | Self::HsaCall | Self::CudaCall | Self::MpiCall
        )
    }

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::Function => "function",
            Self::Loop => "loop",
            Self::Mark => "mark",
            Self::MarkerCall | Self::HipCall | Self::HsaCall | Self::CudaCall | Self::MpiCall => {
                "call"
            }
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::CpuSample | Self::RealSample => "sample",
        }
    }
}
