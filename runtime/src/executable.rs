//! Tells from a program's file whether it will load the runtime, for the launcher and the runtime.

use crate::untraced::Cause;
use core::ffi::CStr;

/// The file system, which the runtime reaches without libc.
pub trait Files {
    type File;

    /// `None` unless it is a regular file that can be read.
    fn open(path: &CStr) -> Option<Self::File>;

    /// Leaves alone the part of `buffer` for which the file has no bytes.
    fn read_at(file: &Self::File, offset: u64, buffer: &mut [u8]);

    /// Whether running it gives privileges, which makes the loader ignore `LD_PRELOAD`.
    fn is_privileged(path: &CStr) -> bool;
}

/// Why the program, or a script's interpreter, will not load the runtime. `None` if it will, or
/// if that cannot be known.
pub fn obstacle<System: Files>(path: &CStr) -> Option<Cause> {
    /// How deep Linux lets interpreters be scripts themselves.
    const SCRIPT_DEPTH: usize = 4;
    obstacle_within::<System>(path, SCRIPT_DEPTH)
}

fn obstacle_within<System: Files>(path: &CStr, depth: usize) -> Option<Cause> {
    let (file, mut start) = (System::open(path), [0; 256]);
    file.iter().for_each(|file| System::read_at(file, 0, &mut start));
    if let Some((b"#!", line)) = start.split_first_chunk_mut().map(|(mark, line)| (&*mark, line)) {
        let first = line.iter().position(|byte| !b" \t".contains(byte))?;
        let line = line.get_mut(first..)?;
        *line.iter_mut().find(|byte| b" \t\n\0".contains(byte))? = 0;
        let interpreter = CStr::from_bytes_until_nul(line).ok()?;
        return obstacle_within::<System>(interpreter, depth.checked_sub(1)?);
    }
    if System::is_privileged(path) {
        return Some(Cause::Privileged);
    }
    let cause = elf_obstacle::<System>(&file?, &start)?;
    // The loader can be run as a command, and has no loader itself.
    let name = file_name(path.to_bytes());
    let is_loader = name.starts_with(b"ld-") || name == b"ld.so";
    (cause != Cause::Static || !is_loader).then_some(cause)
}

fn elf_obstacle<System: Files>(file: &System::File, header: &[u8]) -> Option<Cause> {
    const CLASS_64: u8 = 2;
    const X86_64: u16 = 62;
    const PT_INTERP: u32 = 3;
    const SEGMENT_LEN: u64 = 56;
    fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
        bytes.get(offset..)?.first_chunk().copied()
    }
    let class = *header.strip_prefix(b"\x7fELF")?.first()?;
    if class != CLASS_64 || u16::from_le_bytes(field(header, 18)?) != X86_64 {
        return Some(Cause::Foreign);
    }
    let table = u64::from_le_bytes(field(header, 32)?);
    for index in 0..u16::from_le_bytes(field(header, 56)?) {
        let mut segment = [0; 16];
        System::read_at(file, table.checked_add(u64::from(index) * SEGMENT_LEN)?, &mut segment);
        if u32::from_le_bytes(field(&segment, 0)?) == PT_INTERP {
            let mut loader = [0; 256];
            System::read_at(file, u64::from_le_bytes(field(&segment, 8)?), &mut loader);
            let loader = CStr::from_bytes_until_nul(&loader).ok()?.to_bytes();
            return file_name(loader).starts_with(b"ld-musl").then_some(Cause::Foreign);
        }
    }
    Some(Cause::Static)
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}
