//! Wraps relocated code in a minimal shared object, with no symbols and no relocations.

use std::ops::Range;

use object::{LittleEndian as LE, U16, U32, U64, bytes_of, elf};

use crate::error::Result;
use crate::image::{PAGE, Segment, Sym, segment};
use crate::relocate::Relocated;

/// Offsets within the first page. The symbol and its name are the null ones.
const DYNAMIC: u64 = 1024;
const HASH: u64 = 2048;
const ZEROS: u64 = 3072;

/// The file is an image of its memory, which begins one page before the code.
pub(super) fn write(relocated: &Relocated, bias: u64) -> Result<Vec<u8>> {
    let Relocated { code, data, exception_tables, .. } = relocated;
    let start = code.address - PAGE;
    let address = start.wrapping_add(bias);
    let frames = exception_tables.end().next_multiple_of(8) - start;
    let tables = relocated.unwind_tables(start + frames)?;
    let index = frames + tables.eh_frame.len() as u64;
    let end = index + tables.eh_frame_hdr.len() as u64;

    let dynamic = [
        (elf::DT_HASH, address + HASH),
        (elf::DT_STRTAB, address + ZEROS),
        (elf::DT_STRSZ, 1),
        (elf::DT_SYMTAB, address + ZEROS),
        (elf::DT_SYMENT, size_of::<Sym>() as u64),
        (elf::DT_NULL, 0),
    ];
    let dynamic = dynamic.map(|(tag, value)| [u64::from(tag), value].map(u64::to_le_bytes));
    let dynamic = dynamic.as_flattened().as_flattened();
    let (read, write, run) = (elf::PF_R, elf::PF_R | elf::PF_W, elf::PF_R | elf::PF_X);
    let segments = [
        (elf::PT_LOAD, write, 0..PAGE),
        (elf::PT_LOAD, run, PAGE..code.end() - start),
        (elf::PT_LOAD, write, data.address - start..data.end() - start),
        (elf::PT_LOAD, read, exception_tables.address - start..end),
        (elf::PT_DYNAMIC, write, DYNAMIC..DYNAMIC + dynamic.len() as u64),
        (elf::PT_GNU_EH_FRAME, read, index..end),
        // Without this, the loader would make every stack executable.
        (elf::PT_GNU_STACK, write, 0..0),
    ];
    let segments = segments.map(|(kind, flags, Range { start, end })| {
        let align = if kind == elf::PT_LOAD { PAGE } else { 4 };
        segment(kind, flags, start, address + start, end - start, align)
    });

    let mut file = vec![0; end as usize];
    let header = header(segments.len() as u16);
    for (offset, bytes) in [
        (0, bytes_of(&header)),
        (size_of_val(&header) as u64, object::bytes_of_slice(&segments)),
        (DYNAMIC, dynamic),
        (HASH, [1u32, 1].map(u32::to_le_bytes).as_flattened()),
        (PAGE, &code.bytes[..]),
        (data.address - start, &data.bytes[..]),
        (exception_tables.address - start, &exception_tables.bytes[..]),
        (frames, &tables.eh_frame[..]),
        (index, &tables.eh_frame_hdr[..]),
    ] {
        file[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    Ok(file)
}

fn header(segment_count: u16) -> elf::FileHeader64<LE> {
    let len = size_of::<elf::FileHeader64<LE>>() as u16;
    elf::FileHeader64 {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_DYN),
        e_machine: U16::new(LE, elf::EM_X86_64),
        e_version: U32::new(LE, elf::EV_CURRENT.into()),
        e_entry: U64::new(LE, 0),
        e_phoff: U64::new(LE, len.into()),
        e_shoff: U64::new(LE, 0),
        e_flags: U32::new(LE, 0),
        e_ehsize: U16::new(LE, len),
        e_phentsize: U16::new(LE, size_of::<Segment>() as u16),
        e_phnum: U16::new(LE, segment_count),
        e_shentsize: U16::new(LE, 0),
        e_shnum: U16::new(LE, 0),
        e_shstrndx: U16::new(LE, 0),
    }
}
