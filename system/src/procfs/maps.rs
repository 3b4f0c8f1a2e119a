//! The memory map of a process.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

/// What the kernel adds to the path of a file that has been removed or replaced.
pub const DELETED_SUFFIX: &str = " (deleted)";

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub is_executable: bool,
    pub file_offset: u64,
    pub inode: u64,
    /// A file, a name such as `[stack]`, or nothing.
    pub path: PathBuf,
    /// Whether the file has been removed or replaced since it was mapped.
    pub is_deleted: bool,
}

/// The mappings of a process, in order of address.
pub fn mappings(pid: u32) -> io::Result<Vec<Mapping>> {
    Ok(parse_mappings(&fs::read(format!("/proc/{pid}/maps"))?))
}

pub fn parse_mappings(text: &[u8]) -> Vec<Mapping> {
    text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect()
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let (range, access, offset, _device, inode) =
            (field()?, field()?, field()?, field()?, field()?);
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = range.split_once('-')?;
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        let deleted = path.strip_suffix(DELETED_SUFFIX.as_bytes());
        Some(Self {
            range: hex(start)?..hex(end)?,
            is_executable: access.contains('x'),
            file_offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path: OsStr::from_bytes(deleted.unwrap_or(path)).into(),
            is_deleted: deleted.is_some(),
        })
    }

    /// The path as the kernel shows it, in this file and in links such as `/proc/PID/exe`.
    pub fn listed_path(&self) -> PathBuf {
        let mut listed = self.path.clone().into_os_string();
        listed.push(if self.is_deleted { DELETED_SUFFIX } else { "" });
        listed.into()
    }

    /// The last part of the path; empty if that is not UTF-8.
    pub fn file_name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::path::Path;

    #[test]
    fn a_path_keeps_its_spaces_and_may_be_missing() {
        let found = parse_mappings(
            b"7f00-7f80 r-xp 00002000 fe:00 77      /opt/my app/lib x.so (deleted)\n\
              7f80-7f90 rw-p 00000000 00:00 0 \n",
        );
        let library = Mapping {
            range: 0x7f00..0x7f80,
            is_executable: true,
            file_offset: 0x2000,
            inode: 77,
            path: "/opt/my app/lib x.so".into(),
            is_deleted: true,
        };
        assert_eq!(found[0], library);
        assert_eq!(library.listed_path(), Path::new("/opt/my app/lib x.so (deleted)"));
        assert_eq!((found[1].is_executable, found[1].file_name()), (false, ""));
    }
}
