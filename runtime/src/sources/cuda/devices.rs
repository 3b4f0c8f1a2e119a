//! Asks the driver about itself and its GPUs. Nothing here creates a context.

use crate::{
    core::{bytes, library::Library, writer},
    record::{self, cuda_node},
};

const SUCCESS: u32 = 0;
const CAPABILITY_MAJOR: u32 = 75;
const CAPABILITY_MINOR: u32 = 76;

fn driver() -> Option<Library> {
    Library::load(c"libcuda.so.1")
}

pub(super) fn driver_major() -> Option<u32> {
    let mut version = 0;
    // SAFETY: that is its type in `cuda.h`.
    let get: extern "C" fn(&mut u32) -> u32 = unsafe { driver()?.function(c"cuDriverGetVersion") }?;
    (get(&mut version) == SUCCESS).then_some(version / 1000)
}

/// Tells the collector of every GPU; `None` while the driver is still starting.
pub(super) fn describe() -> Option<()> {
    let driver = driver()?;
    // SAFETY: those are their types in `cuda.h`, where a device is its ordinal.
    let (get_count, get_name, get_uuid, get_attribute) = unsafe {
        (
            driver.function::<extern "C" fn(&mut u32) -> u32>(c"cuDeviceGetCount")?,
            driver.function::<extern "C" fn(*mut u8, u32, u32) -> u32>(c"cuDeviceGetName")?,
            driver.function::<extern "C" fn(&mut [u8; 16], u32) -> u32>(c"cuDeviceGetUuid_v2")?,
            driver.function::<extern "C" fn(&mut u32, u32, u32) -> u32>(c"cuDeviceGetAttribute")?,
        )
    };
    let mut count = 0;
    (get_count(&mut count) == SUCCESS).then_some(())?;
    for device in 0..count {
        let (mut name, mut uuid, mut major, mut minor) = ([0; 128], [0; 16], 0, 0);
        get_name(name.as_mut_ptr(), name.len() as u32, device);
        get_uuid(&mut uuid, device);
        get_attribute(&mut major, CAPABILITY_MAJOR, device);
        get_attribute(&mut minor, CAPABILITY_MINOR, device);
        let capability = [major / 10, major % 10, minor].map(|it| digit(it as u8));
        let capability = capability.strip_prefix(b"0").unwrap_or(&capability);
        let uuid = uuid.iter().zip(0..).flat_map(|(byte, index)| {
            let dash = matches!(index, 0 | 4 | 6 | 8 | 10).then_some(b'-');
            dash.into_iter().chain([digit(byte >> 4), digit(byte & 15)])
        });
        let parts = [b"sm_", capability, b"\n", bytes::until_zero(&name), b"\nGPU"];
        let mut lines = [0; 192];
        let bytes = parts.into_iter().flatten().copied().chain(uuid);
        lines.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
        let record = record::Device { index: device, node: cuda_node(device) };
        writer::emit(record, bytes::until_zero(&lines));
    }
    Some(())
}

fn digit(value: u8) -> u8 {
    b"0123456789abcdef"[usize::from(value & 15)]
}
