//! The quantities that are polled from GPUs, whoever made them.

use super::Quantity;

/// A group of GPU counters that a user can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuMetric {
    Busy,
    Temperature,
    Power,
    MemoryUsage,
}

impl GpuMetric {
    pub const ALL: [Self; 4] = [Self::Busy, Self::Temperature, Self::Power, Self::MemoryUsage];
}

pub(super) static GFX_BUSY: Quantity =
    Quantity { name: "device_busy_gfx", title: "GPU GFX Busy", unit: "%" };
pub(super) static MEMORY_BUSY: Quantity =
    Quantity { name: "device_busy_umc", title: "GPU UMC Busy", unit: "%" };
pub(super) static MEDIA_BUSY: Quantity =
    Quantity { name: "device_busy_mm", title: "GPU MM Busy", unit: "%" };
pub(super) static TEMPERATURE: Quantity =
    Quantity { name: "device_temp", title: "GPU Temperature", unit: "deg C" };
pub(super) static POWER: Quantity =
    Quantity { name: "device_power", title: "GPU Current Power", unit: "watts" };
pub(super) static MEMORY_USAGE: Quantity =
    Quantity { name: "device_memory_usage", title: "GPU Memory Usage", unit: "megabytes" };
