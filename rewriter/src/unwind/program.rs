//! Writes the unwind rules of moved code.

use gimli::RegisterRule;

use super::read::{Cfa, Row, Rows};
use super::{RSP, push_sleb, push_uleb};

/// Encodes a sequence of rows, in any order, as the differences between them.
pub(crate) struct Program<'a> {
    rows: &'a Rows,
    /// The section that expressions in `rows` refer to.
    original: &'a [u8],
    current: Row,
    offset: u32,
    pub bytes: Vec<u8>,
}

impl<'a> Program<'a> {
    pub(crate) fn new(rows: &'a Rows, original: &'a [u8]) -> Self {
        let current = rows.rows[Rows::AT_ENTRY].clone();
        Self { rows, original, current, offset: 0, bytes: Vec::new() }
    }

    /// From `offset` on, `row` applies, with the stack pointer lowered by `pushed` bytes.
    pub(crate) fn set(&mut self, offset: u32, row: usize, pushed: i32) {
        let mut row = self.rows.rows[row].clone();
        if let Cfa::Offset(RSP, distance) | Cfa::Stored(RSP, distance) = &mut row.cfa {
            *distance += pushed;
        }
        let rows = self.rows;
        let (old, new) = (&rows.saved[self.current.saved.clone()], &rows.saved[row.saved.clone()]);
        let same_saved = self.current.saved == row.saved || old == new;
        if same_saved
            && (row.cfa, row.arguments_size) == (self.current.cfa, self.current.arguments_size)
        {
            return;
        }
        self.advance(offset);
        if row.cfa != self.current.cfa {
            self.define(row.cfa);
        }
        if !same_saved {
            for (register, _) in old.iter().filter(|old| new.iter().all(|new| new.0 != old.0)) {
                self.bytes.push(gimli::DW_CFA_restore.0 | *register as u8);
            }
            for (register, rule) in new.iter().filter(|entry| !old.contains(entry)) {
                self.save(*register as u8, rule);
            }
        }
        if row.arguments_size != self.current.arguments_size {
            self.bytes.push(gimli::DW_CFA_GNU_args_size.0);
            push_uleb(&mut self.bytes, row.arguments_size);
        }
        self.current = row;
    }

    fn advance(&mut self, offset: u32) {
        match offset - std::mem::replace(&mut self.offset, offset) {
            0 => {}
            delta @ 1..64 => self.bytes.push(gimli::DW_CFA_advance_loc.0 | delta as u8),
            delta @ 64..256 => self.bytes.extend([gimli::DW_CFA_advance_loc1.0, delta as u8]),
            delta => {
                self.bytes.push(gimli::DW_CFA_advance_loc4.0);
                self.bytes.extend(delta.to_le_bytes());
            }
        }
    }

    fn define(&mut self, cfa: Cfa) {
        match (self.current.cfa, cfa) {
            (Cfa::Offset(old, _), Cfa::Offset(register, offset))
                if old == register && offset >= 0 =>
            {
                self.bytes.push(gimli::DW_CFA_def_cfa_offset.0);
                push_uleb(&mut self.bytes, offset as u64);
            }
            (_, Cfa::Offset(register, offset)) => {
                self.bytes.extend([gimli::DW_CFA_def_cfa.0, register]);
                push_uleb(&mut self.bytes, i64::from(offset) as u64);
            }
            (_, Cfa::Stored(register, offset)) => {
                let mut expression = vec![gimli::DW_OP_breg0.0 + register];
                push_sleb(&mut expression, offset.into());
                expression.push(gimli::DW_OP_deref.0);
                self.bytes.extend([gimli::DW_CFA_def_cfa_expression.0, expression.len() as u8]);
                self.bytes.extend(expression);
            }
        }
    }

    fn save(&mut self, register: u8, rule: &RegisterRule<usize>) {
        let out = &mut self.bytes;
        match rule {
            RegisterRule::Offset(offset) if *offset <= 0 => {
                out.push(gimli::DW_CFA_offset.0 | register);
                push_uleb(out, (offset / -8) as u64);
            }
            RegisterRule::Offset(offset) => {
                out.extend([gimli::DW_CFA_offset_extended_sf.0, register]);
                push_sleb(out, offset / -8);
            }
            RegisterRule::Register(other) => {
                out.extend([gimli::DW_CFA_register.0, register]);
                push_uleb(out, other.0.into());
            }
            RegisterRule::Expression(at) | RegisterRule::ValExpression(at) => {
                let by_value = matches!(rule, RegisterRule::ValExpression(_));
                let code =
                    if by_value { gimli::DW_CFA_val_expression } else { gimli::DW_CFA_expression };
                out.extend([code.0, register]);
                push_uleb(out, at.length as u64);
                out.extend(&self.original[at.offset..][..at.length]);
            }
            RegisterRule::SameValue => out.extend([gimli::DW_CFA_same_value.0, register]),
            _ => out.extend([gimli::DW_CFA_undefined.0, register]),
        }
    }
}
