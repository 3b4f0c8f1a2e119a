//! The kinds of name that a summary keeps apart.

use rocsys_trace_schema::{EventType, Slice};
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
    pub(super) fn of(slice: &Slice) -> Option<Self> {
        Some(match &*slice.event_type.kind {
            _ if slice.roles.is_added_by_tracer() => return None,
            "function" => Self::Function,
            "loop" => Self::Loop,
            "mark" => Self::Mark,
            "marker_call" => Self::MarkerCall,
            "hip_call" => Self::HipCall,
            "hsa_call" => Self::HsaCall,
            "cuda_call" => Self::CudaCall,
            "mpi_call" => Self::MpiCall,
            _ => Self::Range,
        })
    }

    /// The category of its slices in a trace, if it is a kind of slice.
    pub(super) fn category(self) -> Option<&'static str> {
        Some(match self {
            Self::Function | Self::Loop => EventType::HOST_CATEGORY,
            Self::Range | Self::Mark | Self::MarkerCall => EventType::MARKER_CATEGORY,
            Self::HipCall => "rocm_hip_api",
            Self::HsaCall => "rocm_hsa_api",
            Self::CudaCall => "cuda_api",
            Self::MpiCall => "mpi",
            _ => return None,
        })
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
