//! What the loader writes into a module.

use foldhash::HashMap;
use object::{LittleEndian as LE, elf};

use super::{Image, Rela, records, string_at};

const SHT_RELR: u32 = 19;

#[derive(Default)]
pub(crate) struct Relocations<'a> {
    /// Every address that is written to.
    pub slots: Vec<u64>,
    /// Pointers into the module as (value, slot), sorted.
    pub pointers: Vec<(u64, u64)>,
    /// The symbol bound to each slot of the global offset table.
    pub imports: HashMap<u64, &'a [u8]>,
    /// The functions that choose among the forms of an indirect function.
    pub resolvers: Vec<u64>,
}

impl<'a> Image<'a> {
    pub(crate) fn relocations(&self) -> Relocations<'a> {
        let mut found = Relocations::default();
        let (symbols, strings) = self.symbol_table(elf::SHT_DYNSYM);
        for section in self.sections.iter().filter(|section| section.has_flag(elf::SHF_ALLOC)) {
            match section.kind() {
                elf::SHT_RELA => {
                    for rela in records::<Rela>(section.data) {
                        let (slot, addend) = (rela.r_offset.get(LE), rela.r_addend.get(LE) as u64);
                        found.slots.push(slot);
                        match (rela.r_type(LE, false), symbols.get(rela.r_sym(LE, false) as usize))
                        {
                            (elf::R_X86_64_RELATIVE, _) => found.pointers.push((addend, slot)),
                            (elf::R_X86_64_IRELATIVE, _) => found.resolvers.push(addend),
                            (elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT, Some(symbol)) => {
                                let name = string_at(strings, symbol.st_name.get(LE).into());
                                found.imports.insert(slot, name);
                            }
                            _ => {}
                        }
                    }
                }
                SHT_RELR => {
                    for slot in packed_slots(section.data) {
                        found.slots.push(slot);
                        found
                            .pointers
                            .extend(self.read(slot).map(|v| (u64::from_le_bytes(v), slot)));
                    }
                }
                _ => {}
            }
        }
        found.pointers.sort_unstable();
        found
    }
}

/// Expands the addresses and bitmaps of `SHT_RELR`.
fn packed_slots(data: &[u8]) -> Vec<u64> {
    let (mut slots, mut next) = (Vec::new(), 0u64);
    for word in data.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)) {
        if word & 1 == 0 {
            slots.push(word);
            next = word.wrapping_add(8);
        } else {
            let set = (0..63).filter(|bit| word >> (bit + 1) & 1 != 0);
            slots.extend(set.map(|bit| next.wrapping_add(bit * 8)));
            next = next.wrapping_add(63 * 8);
        }
    }
    slots
}
