//! The original unwind rules, as one self-contained row per stretch of code.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, Pointer,
    Reader as _, RegisterRule, UnwindContext, UnwindSection,
};

use super::{RETURN_ADDRESS, RSP};
use crate::error::{Error, Hazard, Result};
use crate::image::Image;

pub(crate) type Slice<'a> = EndianSlice<'a, LittleEndian>;
pub(crate) type Fde<'a> = gimli::FrameDescriptionEntry<Slice<'a>>;

pub(super) fn reader_at(bytes: &[u8], offset: usize) -> Option<Slice<'_>> {
    Some(Slice::new(bytes.get(offset..)?, LittleEndian))
}

/// Where the caller's stack pointer, the canonical frame address, is found.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Cfa {
    /// At an offset from a register.
    Offset(u8, i32),
    /// Stored at an offset from a register, as in functions that realign their stack.
    Stored(u8, i32),
}

impl Cfa {
    pub(crate) const AT_ENTRY: Self = Self::Offset(RSP, 8);
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Row {
    pub cfa: Cfa,
    /// Indices into [`Rows::saved`].
    pub saved: Range<usize>,
    pub arguments_size: u64,
}

/// The rows of one function. Row 0 is the state at a call or a return.
pub(crate) struct Rows {
    pub rows: Vec<Row>,
    pub saved: Vec<(u16, RegisterRule<usize>)>,
}

impl Rows {
    pub(crate) const AT_ENTRY: usize = 0;

    pub(crate) fn new() -> Self {
        Self {
            rows: vec![Row { cfa: Cfa::AT_ENTRY, saved: 0..1, arguments_size: 0 }],
            saved: vec![(RETURN_ADDRESS, RegisterRule::Offset(-8))],
        }
    }
}

/// What an FDE says besides its rows.
pub(crate) struct Description {
    pub personality: Option<Pointer>,
    pub lsda: Option<u64>,
    /// The address at which each row starts to apply.
    pub starts: Vec<(u64, usize)>,
}

pub(crate) struct Frames<'a> {
    pub bytes: &'a [u8],
    pub address: u64,
    section: EhFrame<Slice<'a>>,
    bases: BaseAddresses,
}

impl<'a> Frames<'a> {
    pub(crate) fn new(image: &Image<'a>) -> Self {
        let (bytes, address) =
            image.section(".eh_frame").map_or((&[][..], 0), |s| (s.data, s.address));
        let bases = BaseAddresses::default().set_eh_frame(address);
        Self { bytes, address, section: EhFrame::new(bytes, LittleEndian), bases }
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&Fde<'a>) -> Result<()>) -> Result<()> {
        let damaged = |_| Error::Damaged("its unwind tables cannot be read");
        let mut entries = self.section.entries(&self.bases);
        while let Some(entry) = entries.next().map_err(damaged)? {
            if let CieOrFde::Fde(partial) = entry {
                visit(&partial.parse(EhFrame::cie_from_offset).map_err(damaged)?)?;
            }
        }
        Ok(())
    }

    /// Whether the code starts with nothing on the stack but a return address.
    pub(crate) fn starts_like_a_function(
        &self,
        fde: &Fde<'a>,
        context: &mut UnwindContext<usize>,
    ) -> bool {
        let row =
            fde.unwind_info_for_address(&self.section, &self.bases, context, fde.initial_address());
        row.is_ok_and(|row| self.cfa(row.cfa()) == Some(Cfa::AT_ENTRY))
    }

    /// Where the frame lies at an address of the FDE at an offset.
    pub(crate) fn cfa_at(
        &self,
        offset: usize,
        address: u64,
        context: &mut UnwindContext<usize>,
    ) -> Option<Cfa> {
        let fde = self.fde(offset).ok()?;
        let row = fde.unwind_info_for_address(&self.section, &self.bases, context, address).ok()?;
        self.cfa(row.cfa())
    }

    fn fde(&self, offset: usize) -> gimli::Result<Fde<'a>> {
        self.section.fde_from_offset(&self.bases, EhFrameOffset(offset), EhFrame::cie_from_offset)
    }

    /// Appends the rows of the FDE at an offset.
    pub(crate) fn describe(
        &self,
        offset: usize,
        context: &mut UnwindContext<usize>,
        out: &mut Rows,
    ) -> Result<Description, Hazard> {
        let unreadable = |_| Hazard::UnwindRules;
        let fde = self.fde(offset).map_err(unreadable)?;
        if fde.is_signal_trampoline() || fde.cie().return_address_register().0 != RETURN_ADDRESS {
            return Err(Hazard::Convention);
        }
        let mut table = fde.rows(&self.section, &self.bases, context).map_err(unreadable)?;
        let mut starts = Vec::new();
        while let Some(row) = table.next_row().map_err(unreadable)? {
            let first = out.saved.len();
            out.saved.extend(row.registers().map(|(register, rule)| (register.0, rule.clone())));
            let saved = &out.saved[first..];
            if !saved.iter().any(|(register, _)| *register == RETURN_ADDRESS) {
                return Err(Hazard::Convention);
            }
            if !saved.iter().all(|(register, rule)| *register < 64 && is_portable(rule)) {
                return Err(Hazard::UnwindRules);
            }
            starts.push((row.start_address(), out.rows.len()));
            out.rows.push(Row {
                cfa: self.cfa(row.cfa()).ok_or(Hazard::UnwindRules)?,
                saved: first..out.saved.len(),
                arguments_size: row.saved_args_size(),
            });
        }
        let lsda = match fde.lsda() {
            Some(Pointer::Indirect(_)) => return Err(Hazard::ExceptionTable),
            // A null pointer stays null in every encoding, but is decoded as its own position.
            Some(Pointer::Direct(at)) if at != 0 && !self.contains(at) => Some(at),
            _ => None,
        };
        Ok(Description { personality: fde.personality(), lsda, starts })
    }

    fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.bytes.len() as u64
    }

    fn cfa(&self, rule: &CfaRule<usize>) -> Option<Cfa> {
        let small = |offset: i64| (offset.unsigned_abs() < 0x7fff_0000).then_some(offset as i32);
        match rule {
            CfaRule::RegisterAndOffset { register, offset } if register.0 < 16 => {
                Some(Cfa::Offset(register.0 as u8, small(*offset)?))
            }
            CfaRule::RegisterAndOffset { .. } => None,
            CfaRule::Expression(expression) => {
                let mut bytes = expression.get(&self.section).ok()?.0;
                let register = bytes.read_u8().ok()?.wrapping_sub(gimli::DW_OP_breg0.0);
                let offset = small(bytes.read_sleb128().ok()?)?;
                (register < 16 && bytes.slice() == [gimli::DW_OP_deref.0])
                    .then_some(Cfa::Stored(register, offset))
            }
        }
    }
}

fn is_portable(rule: &RegisterRule<usize>) -> bool {
    use RegisterRule::{Expression, Offset, Register, SameValue, Undefined, ValExpression};
    match rule {
        Offset(offset) => offset % 8 == 0 && offset.unsigned_abs() < 1 << 40,
        Undefined | SameValue | Register(_) | Expression(_) | ValExpression(_) => true,
        _ => false,
    }
}
