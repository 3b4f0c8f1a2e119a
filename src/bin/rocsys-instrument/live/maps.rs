//! The memory map of the target.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) const PAGE: u64 = 4096;
const DELETED: &str = " (deleted)";

pub(crate) struct Mapping {
    pub range: Range<u64>,
    pub is_code: bool,
    offset: u64,
    pub path: PathBuf,
    /// Whether the file has been removed or replaced since.
    pub is_deleted: bool,
}

pub(crate) struct Maps(pub Vec<Mapping>);

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let number = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), access, offset) = (field()?.split_once('-')?, field()?, field()?);
        let name = fields.nth(2).unwrap_or_default().trim_ascii_start();
        let deleted = name.strip_suffix(DELETED.as_bytes());
        Some(Self {
            range: number(start)?..number(end)?,
            is_code: access.contains('x'),
            offset: number(offset)?,
            path: OsStr::from_bytes(deleted.unwrap_or(name)).into(),
            is_deleted: deleted.is_some(),
        })
    }

    /// In a small file from lld, several segments begin in the first page.
    fn is_continued_by(&self, next: &Self) -> bool {
        let is_first_page = self.offset == 0 && self.range.end - self.range.start == PAGE;
        next.path == self.path && (next.offset > 0 || is_first_page)
    }

    /// Whether it maps the file that a link in `/proc` leads to.
    pub(crate) fn is_of(&self, link_target: &Path) -> bool {
        let mut shown = self.path.clone().into_os_string();
        shown.push(if self.is_deleted { DELETED } else { "" });
        shown == link_target.as_os_str()
    }

    pub(crate) fn name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }
}

impl Maps {
    /// Reads the text of `/proc/PID/maps`.
    pub(crate) fn parse(text: &[u8]) -> Self {
        Self(text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
    }

    /// The first mapping of a file whose name holds `part`.
    pub(crate) fn find(&self, part: &str) -> Option<&Mapping> {
        self.0.iter().find(|mapping| mapping.name().contains(part))
    }

    pub(crate) fn at(&self, address: u64) -> Option<&Mapping> {
        self.0.iter().find(|mapping| mapping.range.contains(&address))
    }

    /// The first mapping of each file that was loaded to be run, and not merely read.
    pub(crate) fn modules(&self) -> impl Iterator<Item = &Mapping> {
        let files: Vec<_> = self.0.iter().filter(|it| it.path.is_absolute()).collect();
        let loads = files.chunk_by(|before, next| before.is_continued_by(next));
        let modules = loads.filter(|load| load[0].offset == 0 && load.iter().any(|it| it.is_code));
        modules.map(|load| load[0]).collect::<Vec<_>>().into_iter()
    }

    /// The unmapped ranges in rising order, without the one that the main stack grows into.
    pub(crate) fn gaps(&self) -> impl Iterator<Item = Range<u64>> {
        const LOWEST: u64 = 1 << 20;
        let below_stack = self.0.iter().take_while(|it| it.path.as_os_str() != "[stack]");
        let starts = [LOWEST].into_iter().chain(self.0.iter().map(|it| it.range.end.max(LOWEST)));
        starts
            .zip(below_stack)
            .map(|(start, next)| start..next.range.start)
            .filter(|it| !it.is_empty())
    }

    /// The part of the gap below the main stack that a stack of `limit` bytes cannot reach.
    pub(crate) fn gap_below_stack(&self, limit: u64) -> Option<Range<u64>> {
        /// More than the kernel keeps free below a stack.
        const GUARD: u64 = 16 << 20;
        let pair = self.0.windows(2).find(|pair| pair[1].path.as_os_str() == "[stack]")?;
        let (gap, stack) = (pair[0].range.end..pair[1].range.start, &pair[1].range);
        // The process may yet raise its limit, so the stack keeps most of the gap in any case.
        let quarter = gap.start + (gap.end - gap.start) / 4;
        Some(gap.start..stack.end.checked_sub(limit.checked_add(GUARD)?)?.min(quarter))
    }
}

#[cfg(test)]
mod tests {
    use super::Maps;

    #[test]
    fn the_main_stack_keeps_room_to_grow() {
        let maps = Maps::parse(
            b"10000000-20000000 r--p 00000000 fe:00 1  /lib\n\
              5ff00000-60000000 rw-p 00000000 00:00 0  [stack]\n",
        );
        assert_eq!(maps.gap_below_stack(8 << 20), Some(0x2000_0000..0x2ffc_0000));
        assert_eq!(maps.gap_below_stack(0x3800_0000), Some(0x2000_0000..0x2700_0000));
        assert_eq!(maps.gap_below_stack(u64::MAX), None);
    }

    #[test]
    fn a_module_starts_at_its_first_segment_and_a_file_that_is_only_read_is_none() {
        let maps = Maps::parse(
            b"1000-2000 r--p 00000000 fe:00 1  /small\n\
              2000-3000 r-xp 00000000 fe:00 1  /small\n\
              3000-4000 rw-p 00000000 fe:00 1  /small\n\
              4000-5000 rw-p 00000000 00:00 0  [heap]\n\
              5000-9000 r--p 00000000 fe:00 2  /my lib.so (deleted)\n\
              9000-a000 r--p 00000000 fe:00 2  /my lib.so (deleted)\n\
              a000-c000 r-xp 00001000 fe:00 2  /my lib.so (deleted)\n\
              c000-d000 r--p 00000000 fe:00 3  /data\n",
        );
        let modules: Vec<_> = maps.modules().map(|it| (it.range.start, it.name())).collect();
        assert_eq!(modules, [(0x1000, "small"), (0x9000, "my lib.so")]);
    }
}
