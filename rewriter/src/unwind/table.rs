//! The tables through which unwinders find the rules of moved code.

use foldhash::{HashMap, HashSet};
use gimli::{Pointer, Reader as _};

use super::read::{Fde, Frames, reader_at};
use super::{INDIRECT, PC_RELATIVE, PC_RELATIVE_32, RETURN_ADDRESS, RSP, encoded_size};
use crate::error::{Error, Result};
use crate::relocate::displacement;

/// The unwind information of one stretch of new code.
pub(crate) struct Frame {
    pub start: u64,
    pub size: u32,
    pub program: Vec<u8>,
    /// The personality routine and the address of its table.
    pub handler: Option<(Pointer, u64)>,
}

/// An `.eh_frame` section under construction.
pub(crate) struct Table {
    address: u64,
    bytes: Vec<u8>,
    /// The first address that each FDE covers, and the FDE's own address.
    index: Vec<(u64, u64)>,
}

impl Table {
    pub(crate) fn new(address: u64) -> Self {
        Self { address, bytes: Vec::new(), index: Vec::new() }
    }

    /// Starts with a copy of the original section, since debuggers read only one.
    pub(crate) fn with_original(address: u64, original: &Frames) -> Result<Self> {
        let mut table = Self { address, bytes: original.bytes.to_vec(), index: Vec::new() };
        let shift = original.address.wrapping_sub(address) as i64;
        let (mut seen, mut end) = (HashSet::default(), 0);
        original.for_each(|fde| {
            let fields = pointer_fields(original.bytes, fde, seen.insert(fde.cie().offset()));
            let fields =
                fields.ok_or(Error::Damaged("its unwind tables use an unknown encoding"))?;
            for (at, encoding) in fields.into_iter().flatten() {
                table.shift_pointer(at, encoding, shift)?;
            }
            if fde.len() > 0 {
                table.index.push((fde.initial_address(), address + fde.offset() as u64));
            }
            end = fde.offset() + 4 + fde.entry_len();
            Ok(())
        })?;
        table.bytes.truncate(end);
        Ok(table)
    }

    fn shift_pointer(&mut self, at: usize, encoding: u8, shift: i64) -> Result<()> {
        let size = encoded_size(encoding).unwrap_or(0);
        let field = self.bytes.get_mut(at..at + size).unwrap_or_default();
        if encoding & 0x70 != PC_RELATIVE || field.iter().all(|&byte| byte == 0) {
            return Ok(());
        }
        if let Ok(narrow) = <&mut [u8; 4]>::try_from(&mut *field) {
            let moved = i32::try_from(i64::from(i32::from_le_bytes(*narrow)) + shift);
            *narrow = moved.map_err(|_| Error::OutOfReach)?.to_le_bytes();
        } else if let Ok(wide) = <&mut [u8; 8]>::try_from(field) {
            *wide = i64::from_le_bytes(*wide).wrapping_add(shift).to_le_bytes();
        }
        Ok(())
    }

    pub(crate) fn append(&mut self, frames: &[Frame]) -> Result<()> {
        let mut cies = HashMap::default();
        for frame in frames {
            let personality = frame.handler.map(|(personality, _)| match personality {
                Pointer::Direct(address) => (PC_RELATIVE_32, address),
                Pointer::Indirect(address) => (PC_RELATIVE_32 | INDIRECT, address),
            });
            let cie = match cies.get(&personality) {
                Some(&cie) => cie,
                None => *cies.entry(personality).or_insert(self.push_cie(personality)?),
            };
            let start = self.open_entry(self.bytes.len() + 4 - cie);
            self.index.push((frame.start, self.address + start as u64));
            self.push_pointer(frame.start)?;
            self.bytes.extend(frame.size.to_le_bytes());
            self.bytes.push(if frame.handler.is_some() { 4 } else { 0 });
            if let Some((_, lsda)) = frame.handler {
                self.push_pointer(lsda)?;
            }
            self.bytes.extend(&frame.program);
            self.close_entry(start);
        }
        Ok(())
    }

    fn push_cie(&mut self, personality: Option<(u8, u64)>) -> Result<usize> {
        let start = self.open_entry(0);
        self.bytes.extend(if personality.is_some() { &b"\x01zPLR\0"[..] } else { b"\x01zR\0" });
        // Code is counted in bytes and data in steps of -8.
        self.bytes.extend([1, 0x78, RETURN_ADDRESS as u8]);
        if let Some((encoding, address)) = personality {
            self.bytes.extend([7, encoding]);
            self.push_pointer(address)?;
            self.bytes.extend([PC_RELATIVE_32, PC_RELATIVE_32]);
        } else {
            self.bytes.extend([1, PC_RELATIVE_32]);
        }
        self.bytes.extend([gimli::DW_CFA_def_cfa.0, RSP, 8]);
        self.bytes.extend([gimli::DW_CFA_offset.0 | RETURN_ADDRESS as u8, 1]);
        self.close_entry(start);
        Ok(start)
    }

    fn open_entry(&mut self, distance_to_cie: usize) -> usize {
        self.bytes.extend([0; 4]);
        self.bytes.extend((distance_to_cie as u32).to_le_bytes());
        self.bytes.len() - 8
    }

    fn close_entry(&mut self, start: usize) {
        let size = (self.bytes.len() - start).next_multiple_of(4);
        self.bytes.resize(start + size, gimli::DW_CFA_nop.0);
        self.bytes[start..][..4].copy_from_slice(&(size as u32 - 4).to_le_bytes());
    }

    fn push_pointer(&mut self, target: u64) -> Result<()> {
        let field = displacement(self.address + self.bytes.len() as u64, target)?;
        self.bytes.extend(field);
        Ok(())
    }

    /// Ends the section and builds the search table that follows it directly.
    pub(crate) fn finish(mut self) -> Result<UnwindTables> {
        self.bytes.resize((self.bytes.len() + 4).next_multiple_of(4), 0);
        let header_address = self.address + self.bytes.len() as u64;
        // Version 1, a 32-bit count, and entries relative to the header.
        let mut header = vec![1, PC_RELATIVE_32, 0x03, 0x3b];
        header.extend(displacement(header_address + 4, self.address)?);
        header.extend((self.index.len() as u32).to_le_bytes());
        self.index.sort_unstable();
        for (code, fde) in self.index {
            header.extend(displacement(header_address, code)?);
            header.extend(displacement(header_address, fde)?);
        }
        Ok(UnwindTables { eh_frame: self.bytes, eh_frame_hdr: header })
    }
}

/// A terminated `.eh_frame`, and the `.eh_frame_hdr` to be placed directly after it.
pub(crate) struct UnwindTables {
    pub eh_frame: Vec<u8>,
    pub eh_frame_hdr: Vec<u8>,
}

/// The offsets and encodings of an FDE's code and table pointers, and of its CIE's personality.
fn pointer_fields(section: &[u8], fde: &Fde, with_cie: bool) -> Option<[Option<(usize, u8)>; 3]> {
    let reader = |at: usize| reader_at(section, at);
    let cie = fde.cie();
    let encoding = cie.fde_address_encoding().map_or(0, |encoding| encoding.0);
    let mut fields = [Some((fde.offset() + 8, encoding)), None, None];
    let mut rest = reader(fde.offset() + 8 + 2 * encoded_size(encoding)?)?;
    if let Some(encoding) = cie.lsda_encoding() {
        encoded_size(encoding.0)?;
        rest.skip_leb128().ok()?;
        fields[1] = Some((section.len() - rest.len(), encoding.0));
    }
    if let Some((encoding, _)) = cie.personality_with_encoding().filter(|_| with_cie) {
        encoded_size(encoding.0)?;
        let mut rest = reader(cie.offset() + 9)?;
        let letters = rest.read_null_terminated_slice().ok()?;
        for _ in 0..4 {
            rest.skip_leb128().ok()?;
        }
        let earlier = letters.iter().take_while(|&&letter| letter != b'P');
        let skipped = earlier.filter(|letter| matches!(letter, b'L' | b'R')).count();
        fields[2] = Some((section.len() - rest.len() + skipped + 1, encoding.0));
    }
    Some(fields)
}
