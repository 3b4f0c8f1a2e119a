//! Names the copies, so that debuggers and samplers show them as the functions they are.

use std::ops::Range;

use object::{LittleEndian as LE, U16, U32, U64, elf, pod};

use super::headers::Layout;
use crate::function::Function;
use crate::image::Sym;
use crate::module::Module;
use crate::relocate::Relocated;

pub(super) fn symbol(name: u32, binding: u8, section: u16, range: Range<u64>) -> Sym {
    Sym {
        st_name: U32::new(LE, name),
        st_info: binding << 4 | elf::STT_FUNC,
        st_other: elf::STV_DEFAULT,
        st_shndx: U16::new(LE, section),
        st_value: U64::new(LE, range.start),
        st_size: U64::new(LE, range.end - range.start),
    }
}

pub(super) fn place(
    module: &Module,
    functions: &[Function],
    relocated: &Relocated,
    text: usize,
    layout: &mut Layout,
) {
    let survey = &module.survey;
    // Tools ignore the dynamic symbols once there is a full table, so a new one starts from them.
    let has_table = survey.image.section_of_kind(elf::SHT_SYMTAB).is_some();
    let (old, strings) =
        survey.image.symbol_table(if has_table { elf::SHT_SYMTAB } else { elf::SHT_DYNSYM });
    let (locals, globals) =
        old.split_at(old.iter().take_while(|symbol| symbol.st_bind() == elf::STB_LOCAL).count());
    let (mut symbols, mut strings) = (locals.to_vec(), strings.to_vec());
    let mut add = |name: &[u8], range: &Range<u64>| {
        symbols.push(symbol(strings.len() as u32, elf::STB_LOCAL, text as u16, range.clone()));
        strings.extend(name.iter().chain(&[0]));
    };
    add(b"rocsys_probe_thunks", &relocated.thunks);
    for moved in &relocated.functions {
        for part in &moved.parts {
            let symbol = survey.unit_starting_at(part.old.start).and_then(|unit| unit.symbol);
            add(
                symbol.map_or(functions[moved.function].name.as_bytes(), |symbol| symbol.name),
                &part.new,
            );
        }
    }
    let local_count = symbols.len() as u32;
    symbols.extend(globals);

    let (table, names) = (layout.find_or_add(".symtab", 0), layout.find_or_add(".strtab", 0));
    layout.make_table(table, elf::SHT_SYMTAB, size_of::<Sym>(), names).sh_info.set(LE, local_count);
    layout.make_table(names, elf::SHT_STRTAB, 0, 0);
    layout.align();
    layout.place(table, pod::bytes_of_slice(&symbols).to_vec());
    layout.place(names, strings);
}
