//! Reading and writing `.eh_frame` and the exception tables that it points to.

pub(crate) mod lsda;
pub(crate) mod program;
pub(crate) mod read;
pub(crate) mod table;

/// DWARF's numbers for the stack pointer, the frame pointer and the return address.
pub(crate) const RSP: u8 = 7;
pub(crate) const RBP: u8 = 6;
const RETURN_ADDRESS: u16 = 16;

/// Pointer encodings.
const PC_RELATIVE: u8 = 0x10;
const PC_RELATIVE_32: u8 = PC_RELATIVE | 0x0b;
const INDIRECT: u8 = 0x80;
const OMITTED: u8 = 0xff;

/// The size of an encoded pointer, if it is fixed.
fn encoded_size(encoding: u8) -> Option<usize> {
    match encoding & 0x0f {
        0x00 | 0x04 | 0x0c => Some(8),
        0x03 | 0x0b => Some(4),
        _ => None,
    }
}

fn push_uleb(out: &mut Vec<u8>, value: u64) {
    gimli::leb128::write::unsigned(out, value).expect("a vector accepts every write");
}

fn push_sleb(out: &mut Vec<u8>, value: i64) {
    gimli::leb128::write::signed(out, value).expect("a vector accepts every write");
}
