//! Finds the modules and the free ranges in the memory map of a process.

use std::ops::Range;

use rocsys_system::procfs::Mapping;

pub(crate) const PAGE: u64 = 4096;

pub(crate) struct Maps(pub Vec<Mapping>);

/// Whether two neighbouring mappings come from one load of a file. In a small file from lld,
/// several segments begin in the first page.
fn is_same_load(before: &Mapping, next: &Mapping) -> bool {
    let is_first_page = before.file_offset == 0 && before.range.end - before.range.start == PAGE;
    next.path == before.path && (next.file_offset > 0 || is_first_page)
}

impl Maps {
    /// The first mapping of a file whose name holds `part`.
    pub(crate) fn find(&self, part: &str) -> Option<&Mapping> {
        self.0.iter().find(|mapping| mapping.file_name().contains(part))
    }

    pub(crate) fn at(&self, address: u64) -> Option<&Mapping> {
        self.0.iter().find(|mapping| mapping.range.contains(&address))
    }

    /// The first mapping of each file that was loaded to be run, and not merely read.
    pub(crate) fn modules(&self) -> impl Iterator<Item = &Mapping> {
        let files: Vec<_> = self.0.iter().filter(|it| it.path.is_absolute()).collect();
        let loads = files.chunk_by(|before, next| is_same_load(before, next));
        let modules =
            loads.filter(|load| load[0].file_offset == 0 && load.iter().any(|it| it.is_executable));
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
    use rocsys_system::procfs::parse_mappings;

    #[test]
    fn the_main_stack_keeps_room_to_grow() {
        let maps = Maps(parse_mappings(
            b"10000000-20000000 r--p 00000000 fe:00 1  /lib\n\
              5ff00000-60000000 rw-p 00000000 00:00 0  [stack]\n",
        ));
        assert_eq!(maps.gap_below_stack(8 << 20), Some(0x2000_0000..0x2ffc_0000));
        assert_eq!(maps.gap_below_stack(0x3800_0000), Some(0x2000_0000..0x2700_0000));
        assert_eq!(maps.gap_below_stack(u64::MAX), None);
    }

    #[test]
    fn a_module_starts_at_its_first_segment_and_a_file_that_is_only_read_is_none() {
        let maps = Maps(parse_mappings(
            b"1000-2000 r--p 00000000 fe:00 1  /small\n\
              2000-3000 r-xp 00000000 fe:00 1  /small\n\
              3000-4000 rw-p 00000000 fe:00 1  /small\n\
              4000-5000 rw-p 00000000 00:00 0  [heap]\n\
              5000-9000 r--p 00000000 fe:00 2  /my lib.so (deleted)\n\
              9000-a000 r--p 00000000 fe:00 2  /my lib.so (deleted)\n\
              a000-c000 r-xp 00001000 fe:00 2  /my lib.so (deleted)\n\
              c000-d000 r--p 00000000 fe:00 3  /data\n",
        ));
        let modules: Vec<_> = maps.modules().map(|it| (it.range.start, it.file_name())).collect();
        assert_eq!(modules, [(0x1000, "small"), (0x9000, "my lib.so")]);
    }
}
