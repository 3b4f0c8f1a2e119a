//! Which code lies where in a process.

use super::{Mapping, module::Module};
use std::{collections::BTreeMap, ffi::OsStr, fs, os::unix::ffi::OsStrExt, sync::Arc};

#[derive(Clone)]
struct Region {
    end: u64,
    /// Run-time address less link-time address.
    bias: u64,
    module: Arc<Module>,
    is_lasting: bool,
}

#[derive(Clone, Default)]
pub(super) struct AddressSpace {
    by_start: BTreeMap<u64, Region>,
}

impl AddressSpace {
    /// Adds a mapping over whatever was there: nothing reports when code is unmapped.
    pub(super) fn map(&mut self, mapping: &Mapping, module: Arc<Module>, is_lasting: bool) {
        let Mapping { start, end, .. } = *mapping;
        if start >= end {
            return;
        }
        let below_end = self.by_start.range(..end).rev();
        let overlapped: Vec<_> =
            below_end.take_while(|(_, old)| old.end > start).map(|(&at, _)| at).collect();
        for old_start in overlapped {
            let Some(old) = self.by_start.remove(&old_start) else { continue };
            if old_start < start {
                self.by_start.insert(old_start, Region { end: start, ..old.clone() });
            }
            if old.end > end {
                self.by_start.insert(end, old);
            }
        }
        let bias = start.wrapping_sub(module.link_address(mapping.file_offset, end - start));
        self.by_start.insert(start, Region { end, bias, module, is_lasting });
    }

    pub(super) fn keep_only_lasting(&mut self) {
        self.by_start.retain(|_, region| region.is_lasting);
    }

    /// The module at a run-time address, and the link-time address within it.
    pub(super) fn find(&self, address: u64) -> Option<(&Arc<Module>, u64)> {
        let (_, region) = self.by_start.range(..=address).next_back()?;
        (address < region.end).then(|| (&region.module, address.wrapping_sub(region.bias)))
    }
}

/// The executable mappings of a live process; none once it has died.
pub(crate) fn current_mappings(pid: u32) -> Vec<Mapping> {
    let listing = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    listing.split(|&byte| byte == b'\n').filter_map(parse_executable).collect()
}

fn parse_executable(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let (range, permissions, offset, _device, inode) =
        (word()?, word()?, word()?, word()?, word()?);
    permissions.contains('x').then_some(())?;
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = range.split_once('-')?;
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        file_offset: hex(offset)?,
        inode: inode.parse().ok()?,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_listed_path_keeps_its_spaces() {
        let line = b"7f00-7f80 r-xp 00002000 fe:00 77      /opt/my app/lib x.so (deleted)";
        let path = "/opt/my app/lib x.so (deleted)".into();
        let mapping = Mapping { start: 0x7f00, end: 0x7f80, file_offset: 0x2000, inode: 77, path };
        assert_eq!(parse_executable(line), Some(mapping));
        assert_eq!(parse_executable(b"7f00-7f80 rw-p 00002000 fe:00 77 /data"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]
        #[test]
        fn the_latest_mapping_of_an_address_wins(
            ranges in prop::collection::vec((0..40u64, 0..40u64), 0..12),
        ) {
            let mut space = AddressSpace::default();
            for (index, &(start, end)) in ranges.iter().enumerate() {
                let path = index.to_string().into();
                let mapping = Mapping { start, end, file_offset: 100, inode: 0, path };
                space.map(&mapping, Arc::new(Module::without_file(index.to_string())), true);
            }
            for address in 0..40 {
                let latest = ranges.iter().rposition(|&(start, end)| (start..end).contains(&address));
                let expected = latest.map(|at| (at.to_string(), 100 + address - ranges[at].0));
                let found = space.find(address).map(|(module, at)| (module.path.clone(), at));
                prop_assert_eq!(found, expected);
            }
        }
    }
}
