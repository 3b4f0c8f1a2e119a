//! What time is spent on. Each use has one colour in all pictures.

use crate::gpu_timeline::Purpose;
use rocsys_trace_schema::Roles;
use serde::{Deserialize, Serialize};

/// Bars and legends are in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum TimeUse {
    Compute,
    Code,
    Python,
    Module,
    Operator,
    Call,
    Communication,
    Copy,
    WaitForGpu,
    Wait,
    /// A GPU runs nothing.
    Idle,
    /// A thread is in no slice, or a GPU's work was not recorded.
    Unknown,
}

impl TimeUse {
    pub(crate) const ALL: [Self; 12] = [
        Self::Compute,
        Self::Code,
        Self::Python,
        Self::Module,
        Self::Operator,
        Self::Call,
        Self::Communication,
        Self::Copy,
        Self::WaitForGpu,
        Self::Wait,
        Self::Idle,
        Self::Unknown,
    ];

    pub(crate) fn of_slice(roles: Roles) -> Self {
        let by_role = [
            (Roles::COLLECTIVE, Self::Communication),
            (Roles::MESSAGE_PASSING, Self::Communication),
            (Roles::BLOCKS.union(Roles::GPU_API), Self::WaitForGpu),
            (Roles::TEAM_WAIT, Self::Wait),
            (Roles::OPERATOR, Self::Operator),
            (Roles::API_CALL, Self::Call),
            (Roles::MODULE, Self::Module),
            (Roles::PYTHON_CALL, Self::Python),
        ];
        by_role.into_iter().find(|&(role, _)| roles.contains(role)).map_or(Self::Code, |it| it.1)
    }

    pub(super) fn of_work(purpose: Purpose) -> Self {
        match purpose {
            Purpose::Compute => Self::Compute,
            Purpose::Communication => Self::Communication,
            Purpose::Copy => Self::Copy,
        }
    }
}
