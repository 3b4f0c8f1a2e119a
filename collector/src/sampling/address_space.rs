//! Which code lies where in a process.

use super::{Mapping, module::Module};
use rocsys_system::procfs;
use std::{collections::BTreeMap, sync::Arc};

#[derive(Clone)]
struct Region {
    end: u64,
    /// Run-time address minus link-time address.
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
    let all = procfs::mappings(pid).unwrap_or_default();
    let convert = |it: &procfs::Mapping| Mapping {
        start: it.range.start,
        end: it.range.end,
        file_offset: it.file_offset,
        inode: it.inode,
        path: it.listed_path(),
    };
    all.iter().filter(|it| it.is_executable).map(convert).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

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
