//! Where the code that `rocsys-instrument` moved came from. DWARF describes only the old place.

use super::{Bytes, ElfFile};

const ENTRY_LEN: usize = 12;

/// Runs of copied instructions in order of their new address, each as three 32-bit numbers: that
/// address, the old one and the length.
#[derive(Default)]
pub struct OriginsWriter(Vec<[u32; 3]>);

impl OriginsWriter {
    /// Adds an instruction, which must lie after all that were added before.
    pub fn add(&mut self, new: u64, old: u64, len: u32) {
        let (Ok(new), Ok(old)) = (u32::try_from(new), u32::try_from(old)) else { return };
        match self.0.last_mut() {
            Some(run) if [run[0], run[1]].map(|it| it.wrapping_add(run[2])) == [new, old] => {
                run[2] += len;
            }
            _ => self.0.push([new, old, len]),
        }
    }

    /// The contents of [`Origins::SECTION`].
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.as_flattened().iter().flat_map(|number| number.to_le_bytes()).collect()
    }
}

/// Leads from the addresses of moved code to those of its original.
pub struct Origins(Bytes);

impl Origins {
    /// Stored in rewritten files, so its layout cannot change under this name.
    pub const SECTION: &str = ".rocsys.origins.v1";

    /// `None` if the file has not been rewritten.
    pub fn of(file: &ElfFile) -> Option<Self> {
        file.section(Self::SECTION).map(Self)
    }

    /// The old address of moved code. Probes count towards the instruction before them.
    pub fn find(&self, address: u64) -> Option<u64> {
        let runs = self.0.as_chunks::<ENTRY_LEN>().0;
        let field = |run: &[u8; ENTRY_LEN], index: usize| {
            u64::from(u32::from_le_bytes(run.as_chunks().0[index]))
        };
        let run = &runs[runs.partition_point(|run| field(run, 0) <= address).checked_sub(1)?];
        Some(field(run, 1) + (address - field(run, 0)).min(field(run, 2).saturating_sub(1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_written_and_read_as_it_was_released() {
        let stored = b"\x00\x90\0\0\x00\x10\0\0\x05\0\0\0\x20\x90\0\0\x05\x10\0\0\x01\0\0\0";
        let mut writer = OriginsWriter::default();
        for (new, old, len) in [(0x9000, 0x1000, 2), (0x9002, 0x1002, 3), (0x9020, 0x1005, 1)] {
            writer.add(new, old, len);
        }
        assert_eq!((Origins::SECTION, &*writer.to_bytes()), (".rocsys.origins.v1", &stored[..]));
        let origins = Origins(stored.to_vec().into());
        let found = [0x8fff, 0x9003, 0x9010, 0x9020].map(|address| origins.find(address));
        assert_eq!(found, [None, Some(0x1003), Some(0x1004), Some(0x1005)]);
    }
}
