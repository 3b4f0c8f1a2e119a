//! Finds and names the stretches of code that unwind tables and symbols delimit.

use std::ops::Range;

use gimli::UnwindContext;
use object::{LittleEndian as LE, elf};

use super::{Survey, Symbol, Unit};
use crate::address_index::AddressIndex;
use crate::error::{Hazard, Result};
use crate::image::Image;

impl<'a> Survey<'a> {
    pub(super) fn find_units(&mut self, text: &[Range<u64>], symbols: &[Symbol<'a>]) -> Result<()> {
        let image = &self.image;
        let bounds = |start: u64, size: u64| {
            let end = start.checked_add(size).filter(|_| size > 0)?;
            text.iter().find(|section| section.start <= start && end <= section.end)?;
            image.bytes(start..end).map(|_| Unit { start, end, ..Unit::default() })
        };
        let (mut units, mut context) = (Vec::new(), UnwindContext::new());
        self.frames.for_each(|fde| {
            if let Some(unit) = bounds(fde.initial_address(), fde.len()) {
                let is_fragment = !self.frames.starts_like_a_function(fde, &mut context);
                units.push(Unit { fde: Some(fde.offset()), is_fragment, ..unit });
            }
            Ok(())
        })?;
        units.sort_unstable_by_key(|unit| unit.start);
        let described = units.len();
        let starts = AddressIndex::new(units.iter().map(|unit| unit.start).collect());
        for symbol in symbols {
            let Some(unit) = bounds(symbol.entry.st_value.get(LE), symbol.entry.st_size.get(LE))
            else {
                continue;
            };
            let before = starts.at_or_before(unit.end - 1);
            if before.is_none_or(|before| units[before].end <= unit.start) {
                units.push(unit);
            }
        }
        // Engines such as V8 link in code that they look up by address, and copy at run time.
        let size = |units: &[Unit]| units.iter().map(|unit| unit.end - unit.start).sum::<u64>();
        if size(&units[described..]) < size(&units[..described]) {
            units[described..].iter_mut().for_each(|unit| unit.hazard = Some(Hazard::Undescribed));
        }
        units.sort_by_key(|unit| unit.start);
        units.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps && (next.start, next.end) != (kept.start, kept.end) {
                kept.hazard = Some(Hazard::SharesCode);
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        self.starts = AddressIndex::new(units.iter().map(|unit| unit.start).collect());
        self.units = units;
        Ok(())
    }

    pub(super) fn name_units(&mut self, symbols: &[Symbol<'a>]) {
        // Of several names for one address, the exported and then the plainest wins.
        let rank = |symbol: &Symbol| (symbol.entry.st_bind() == elf::STB_LOCAL, symbol.name.len());
        for symbol in symbols {
            let address = symbol.entry.st_value.get(LE);
            if symbol.entry.st_type() == elf::STT_GNU_IFUNC {
                self.relocations.resolvers.push(address);
            }
            match self.unit_at(address).map(|unit| &mut self.units[unit]) {
                Some(unit) if unit.start != address => unit.hazard = Some(Hazard::SharesCode),
                Some(unit) if unit.symbol.is_none_or(|old| rank(symbol) < rank(&old)) => {
                    // An empty cold part has the address of whatever follows it.
                    if symbol.entry.st_size.get(LE) != 0 || !is_cold_name(symbol.name) {
                        unit.symbol = Some(*symbol);
                    }
                }
                Some(_) => {}
                None => self.gap_references.push(address),
            }
        }
        for unit in &mut self.units {
            if let Some(symbol) = unit.symbol {
                unit.is_fragment |= is_cold_name(symbol.name);
                unit.is_entered = !unit.is_fragment;
            }
        }
    }
}

/// GCC's and Clang's names for split-off blocks. Clang's `f.cold.1` is an ordinary function.
fn is_cold_name(name: &[u8]) -> bool {
    name.ends_with(b".cold") || name.ends_with(b".eh") || name.windows(8).any(|w| w == b".__part.")
}

pub(super) fn code_symbols<'a>(image: &Image<'a>, debug: Option<&Image<'a>>) -> Vec<Symbol<'a>> {
    let own = image.symbols(elf::SHT_SYMTAB).chain(image.symbols(elf::SHT_DYNSYM));
    own.chain(debug.into_iter().flat_map(|debug| debug.symbols(elf::SHT_SYMTAB)))
        .filter(|(entry, name)| {
            let is_code = match entry.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
                elf::STT_NOTYPE => entry.st_bind() != elf::STB_LOCAL && entry.st_other == 0,
                _ => false,
            };
            let is_defined = !matches!(entry.st_shndx.get(LE), elf::SHN_UNDEF | elf::SHN_ABS);
            is_code && is_defined && !name.is_empty()
        })
        .map(|(entry, name)| Symbol { name, entry })
        .collect()
}
