//! Chooses the frame of a stack that tells the user most: the innermost of the program's own code.

use crate::text::base_name;
use foldhash::HashMap;
use rocsys_trace_schema::{Frame, python};
use std::rc::Rc;

pub(super) const MAX_CACHED_FRAMES: usize = 1 << 18;
/// Code that the user calls but did not write.
const SYSTEM_PREFIXES: [&str; 6] =
    ["/usr/lib", "/lib", "/usr/include/", "/opt/rocm", "/usr/local/cuda", "/rustc/"];
/// Libraries that count as system code, wherever they are installed.
const RUNTIME_LIBRARIES: [&str; 9] = [
    "libamdhip",
    "libamd_comgr",
    "libhsa",
    "libcuda",
    "libmpi",
    "libopen-pal",
    "libstdc++",
    "libgomp",
    "libomp",
];
/// These are at both ends of nearly every stack.
const C_LIBRARIES: [&str; 8] =
    ["libc.so", "libc-2", "libm.so", "libm-2", "libpthread", "libgcc_s", "ld-linux", "ld-2"];

/// Remembers a value for each frame that was chosen in one replay.
pub(super) struct OwnFrames<T> {
    /// Both are by the serial number of a frame.
    usefulness: HashMap<u64, u8>,
    values: HashMap<u64, Option<T>>,
}

impl<T> Default for OwnFrames<T> {
    fn default() -> Self {
        Self { usefulness: HashMap::default(), values: HashMap::default() }
    }
}

impl<T: Copy> OwnFrames<T> {
    /// The value of the innermost of the most useful frames, which `new` makes if it is not known.
    pub(super) fn find(
        &mut self,
        frames: &[(u64, Rc<Frame>)],
        new: impl FnOnce(&Frame) -> Option<T>,
    ) -> Option<T> {
        if self.usefulness.len() >= MAX_CACHED_FRAMES {
            self.usefulness.clear();
            self.values.clear();
        }
        let (serial, frame) = frames.iter().max_by_key(|(serial, frame)| {
            *self.usefulness.entry(*serial).or_insert_with(|| usefulness(frame))
        })?;
        *self.values.entry(*serial).or_insert_with(|| new(frame))
    }
}

/// Higher for a frame that tells the user more. Where there is Python, the native frames are those
/// of the interpreter and its extensions.
fn usefulness(frame: &Frame) -> u8 {
    const PYTHON: u8 = 7;
    if frame.is_python() {
        return PYTHON + python::owner(&frame.file, &frame.function) as u8;
    }
    if frame.module == Frame::GENERATED_CODE && frame.function != frame.module {
        // Of the functions in a perf map, only Python's have a file.
        let has_file = !frame.file.is_empty();
        return PYTHON + if has_file { python::owner(&frame.file, "") as u8 } else { 0 };
    }
    let is_system = |path: &str| {
        SYSTEM_PREFIXES.iter().any(|it| path.starts_with(it)) || path.contains("/include/c++/")
    };
    let is_in = |names: &[&str]| names.iter().any(|it| base_name(&frame.module).starts_with(it));
    let has_name = !frame.function.is_empty() && !frame.function.contains("+0x");
    // A packaged application is often a stripped program around a library among the system's.
    match (is_system(&frame.module), has_name) {
        _ if !frame.module.contains('/') || is_in(&C_LIBRARIES) => 0,
        _ if is_in(&RUNTIME_LIBRARIES) || is_system(&frame.file) => 1,
        (true, false) => 2,
        (false, false) => 3,
        (true, true) => 4,
        (false, true) => 5 + u8::from(frame.line > 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packaged_application_is_placed_in_its_library_and_never_at_a_line_of_libc() {
        let best = |stack: &[(&'static str, &'static str, u32)]| {
            let frame = |&&(module, function, line): &&(&str, &str, u32)| {
                let (module, function) = (module.into(), function.into());
                usefulness(&Frame { module, function, line, ..Frame::default() })
            };
            stack.iter().max_by_key(frame).unwrap().1
        };
        let start = ("/usr/lib/libc.so.6", "start_thread", 442);
        let team = ("/usr/lib/libgomp.so.1", "libgomp.so.1+0x1cc40", 0);
        let stripped = ("/usr/bin/md", "md+0x9120", 0);
        let library = ("/usr/lib/libmd.so.7", "do_force", 0);
        assert_eq!(best(&[start, team]), team.1);
        assert_eq!(best(&[start, stripped, team]), stripped.1);
        assert_eq!(best(&[start, stripped, library, team]), library.1);
        assert_eq!(best(&[start, ("/a/app", "main", 0), library]), "main");
    }
}
