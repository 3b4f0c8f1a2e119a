//! Tells whether HIP lays out its tracing data as expected. Asking HIP itself would deadlock.

use crate::{
    config::leading_number,
    hip_calls::KNOWN_VERSIONS,
    preload::{dlsym::Library, objects, sys},
};
use core::ffi::{CStr, c_char};

type Version = (u64, u64);

pub(super) fn has_known_layout(hip: Library, path: &CStr) -> bool {
    // The layout follows from the device properties of 6.0, which came with this symbol.
    let Some(function) = hip.address(c"hipChooseDeviceR0600") else { return false };
    let version = from_file_name(path).or_else(|| newest_tag(function as usize));
    version.is_some_and(|it| KNOWN_VERSIONS.contains(&it))
}

fn parse(text: &[u8]) -> Option<Version> {
    let (major, rest) = leading_number(text)?;
    let minor = rest.strip_prefix(b".").and_then(leading_number).map(|(minor, _)| minor);
    // A bare major number settles the matter only when no minor one could change the answer.
    Some((major, minor.or((major != KNOWN_VERSIONS.end().0).then_some(0))?))
}

/// From a name like `libamdhip64.so.7.2.53211`.
fn from_file_name(path: &CStr) -> Option<Version> {
    unsafe extern "C" {
        fn realpath(path: *const c_char, resolved: *mut [u8; 4096]) -> *const c_char;
    }
    let mut resolved = [0; 4096];
    // SAFETY: the buffer holds `PATH_MAX` bytes.
    if unsafe { realpath(path.as_ptr(), &mut resolved) }.is_null() {
        return None;
    }
    let name = sys::until_zero(&resolved).rsplit(|&byte| byte == b'/').next()?;
    (0..name.len()).find_map(|at| parse(name.get(at..)?.strip_prefix(b".so.")?))
}

/// From symbol versions like `hip_6.2`, for the copies that wheels ship under a bare name.
fn newest_tag(within_hip: usize) -> Option<Version> {
    objects::find(|object| {
        let tags = object.contains(within_hip).then(|| object.strings())?;
        tags.filter_map(|name| parse(name.strip_prefix(b"hip_")?)).max()
    })
}
