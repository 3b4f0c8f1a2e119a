//! Emits probes that leave registers, flags and the red zone as they were, and can be unwound.

use iced_x86::{Code, Encoder, Instruction, MemoryOperand, OpKind, Register};

use super::assembler::{Assembler, Condition, Label, Position, Target};
use super::probe::{OFF_SWITCH, THUNK_SIZE};
use crate::unwind::RSP;
use crate::unwind::read::{Cfa, Rows};

const RED_ZONE: i32 = 128;

#[derive(Clone, Copy)]
pub(super) enum Probe {
    /// With the offset of the descriptor in the data.
    Enter(u32),
    Exit(u32),
    Resync {
        depth: u8,
    },
}

/// What has to survive at the place of a probe, beyond the registers.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub row: usize,
    pub red_zone: bool,
    pub flags: bool,
}

impl Context {
    /// At a call or a return.
    pub(super) const BOUNDARY: Self = Self { row: Rows::AT_ENTRY, red_zone: false, flags: false };
}

/// An assembler that keeps track of the unwind state, probes included.
pub(super) struct Emitter<'a> {
    pub code: Assembler,
    /// As (position, row, bytes): from that position on, the unwind row applies, with that many
    /// extra bytes pushed on the stack.
    pub unwind_states: Vec<(Position, usize, i32)>,
    rows: &'a Rows,
    thunks: u64,
    row: usize,
    pushed: i32,
}

impl<'a> Emitter<'a> {
    pub(super) fn new(rows: &'a Rows, thunks: u64) -> Self {
        Self {
            code: Assembler::default(),
            unwind_states: Vec::new(),
            rows,
            thunks,
            row: 0,
            pushed: 0,
        }
    }

    pub(super) fn set_row(&mut self, row: usize) {
        self.set_state(row, 0);
    }

    fn set_state(&mut self, row: usize, pushed: i32) {
        (self.row, self.pushed) = (row, pushed);
        if self.unwind_states.last().is_none_or(|last| (last.1, last.2) != (row, pushed)) {
            self.unwind_states.push((self.code.position(), row, pushed));
        }
    }

    fn emit_growing_stack(&mut self, instruction: &[u8], bytes: i32) {
        self.code.emit(instruction);
        self.set_state(self.row, self.pushed + bytes);
    }

    pub(super) fn probe(&mut self, probe: Probe, context: Context) {
        self.set_row(context.row);
        let done = self.code.label();
        // The test clobbers the flags, so it can come first only where they are dead.
        let test = |this: &mut Self| {
            if let Probe::Enter(site) | Probe::Exit(site) = probe {
                this.jump_if_off(site, done);
            }
        };
        if !context.flags {
            test(self);
        }
        self.save_registers(context);
        self.load_key();
        if context.flags {
            self.save_flags();
            test(self);
        }
        match probe {
            Probe::Enter(site) | Probe::Exit(site) => {
                self.code.emit_relative(&[0x48, 0x8d, 0x05], Target::Data(site), &[]); // lea rax, [site]
            }
            Probe::Resync { depth } => self.code.emit(&[0xb8, depth, 0, 0, 0]), // mov eax, depth
        }
        self.call_thunk(match probe {
            Probe::Enter(_) => 0,
            Probe::Exit(_) => 1,
            Probe::Resync { .. } => 2,
        });
        if context.flags {
            self.code.bind(done);
        }
        self.restore(context);
        if !context.flags {
            self.code.bind(done);
        }
    }

    fn call_thunk(&mut self, slot: u64) {
        let thunk = Target::Address(self.thunks + slot * THUNK_SIZE as u64);
        self.code.emit_relative(&[0xe8], thunk, &[]);
    }

    fn jump_if_off(&mut self, site: u32, label: Label) {
        let switch = Target::Data(site + u32::from(OFF_SWITCH));
        self.code.emit_relative(&[0x80, 0x3d], switch, &[0]); // cmp byte [switch], 0
        self.code.jump(Some(Condition::NOT_ZERO), label);
    }

    /// Goes before the jump that ends a function. If the runtime has a stub for it, that stub calls
    /// the jump, so that the function's exit can follow its return. The arguments stay where they
    /// are, and every register is kept, as a caller may count on those that neither function touches.
    pub(super) fn call_final_jump(&mut self, site: u32) {
        let (declined, resume, jump) = (self.code.label(), self.code.label(), self.code.label());
        self.set_row(Rows::AT_ENTRY);
        self.jump_if_off(site, jump);
        self.save_registers(Context::BOUNDARY);
        self.load_key();
        self.code.emit_relative(&[0x48, 0x8d, 0x05], Target::Label(resume), &[]); // lea rax, [resume]
        self.call_thunk(3);
        self.code.jump(Some(Condition::ZERO), declined);
        self.code.emit(&[0x48, 0x89, 0x44, 0x24, 0xf0]); // mov [rsp - 16], rax
        self.code.emit_relative(&[0x48, 0x8d, 0x05], Target::Label(jump), &[]); // lea rax, [jump]
        self.code.emit(&[0x48, 0x89, 0x44, 0x24, 0xf8]); // mov [rsp - 8], rax
        self.restore(Context::BOUNDARY);
        self.emit_growing_stack(&[0x48, 0x8d, 0x64, 0x24, 0x08], -8); // lea rsp, [rsp + 8]
        self.code.emit(&[0xff, 0x64, 0x24, 0xd8]); // jmp [rsp - 40]

        self.code.bind(resume);
        self.probe(Probe::Exit(site), Context::BOUNDARY);
        self.code.emit(&[0xc3]); // ret

        self.code.bind(declined);
        self.restore(Context::BOUNDARY);
        self.probe(Probe::Exit(site), Context::BOUNDARY);
        self.code.bind(jump);
    }

    /// Makes the function that is jumped to next return by way of the `ret` at an address. That is
    /// pushed twice to keep the stack aligned. Calls into other modules leave `r11` undefined.
    pub(super) fn return_through(&mut self, address: u64) {
        self.set_row(Rows::AT_ENTRY);
        self.code.emit_relative(&[0x4c, 0x8d, 0x1d], Target::Address(address), &[]); // lea r11, [address]
        self.emit_growing_stack(&[0x41, 0x53], 8); // push r11
        self.emit_growing_stack(&[0x41, 0x53], 8);
    }

    pub(super) fn save_registers(&mut self, context: Context) {
        if context.red_zone {
            self.emit_growing_stack(&[0x48, 0x8d, 0x64, 0x24, 0x80], RED_ZONE); // lea rsp, [rsp - 128]
        }
        self.emit_growing_stack(&[0x50], 8); // push rax
        self.emit_growing_stack(&[0x52], 8); // push rdx
    }

    /// Several times faster than `pushf` and `popf`.
    pub(super) fn save_flags(&mut self) {
        self.emit_growing_stack(&[0x9f, 0x0f, 0x90, 0xc0, 0x50], 8); // lahf; seto al; push rax
    }

    pub(super) fn restore(&mut self, context: Context) {
        self.set_state(
            context.row,
            16 + i32::from(context.flags) * 8 + i32::from(context.red_zone) * RED_ZONE,
        );
        if context.flags {
            self.emit_growing_stack(&[0x58], -8); // pop rax
            self.code.emit(&[0x04, 0x7f, 0x9e]); // add al, 127; sahf
        }
        self.emit_growing_stack(&[0x5a], -8); // pop rdx
        self.emit_growing_stack(&[0x58], -8); // pop rax
        if context.red_zone {
            self.emit_growing_stack(&[0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0], -RED_ZONE); // lea rsp, [rsp + 128]
        }
    }

    fn load_key(&mut self) {
        const LEA: u8 = 0x8d;
        const MOV: u8 = 0x8b;
        match self.rows.rows[self.row].cfa {
            Cfa::Offset(register, offset) => self.emit_into_rdx(LEA, register, offset - 8),
            Cfa::Stored(register, offset) => {
                self.emit_into_rdx(MOV, register, offset);
                self.code.emit(&[0x48, 0x8d, 0x52, 0xf8]); // lea rdx, [rdx - 8]
            }
        }
    }

    fn emit_into_rdx(&mut self, opcode: u8, dwarf_register: u8, offset: i32) {
        const FROM_DWARF: [u8; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];
        let base = FROM_DWARF[usize::from(dwarf_register)];
        let offset = offset + if dwarf_register == RSP { self.pushed } else { 0 };
        let (mode, size) = if i8::try_from(offset).is_ok() { (0x40, 1) } else { (0x80, 4) };
        self.code.emit(&[0x48 | base >> 3, opcode, mode | 0x10 | base & 7]);
        if base & 7 == 4 {
            self.code.emit(&[0x24]);
        }
        self.code.emit(&offset.to_le_bytes()[..size]);
    }

    /// Loads `rdx` with where an indirect jump will go. `None` if its operand cannot be encoded.
    pub(super) fn load_jump_target(&mut self, jump: &Instruction) -> Option<()> {
        if jump.is_ip_rel_memory_operand() {
            let slot = Target::Address(jump.ip_rel_memory_address());
            self.code.emit_relative(&[0x48, 0x8b, 0x15], slot, &[]); // mov rdx, [slot]
            return Some(());
        }
        let load = if jump.op0_kind() == OpKind::Register {
            Instruction::with2(Code::Mov_r64_rm64, Register::RDX, jump.op0_register())
        } else {
            let base = jump.memory_base();
            let pushed = if base == Register::RSP { self.pushed.into() } else { 0 };
            let displacement = (jump.memory_displacement64() as i64).wrapping_add(pushed);
            let (index, scale) = (jump.memory_index(), jump.memory_index_scale());
            let operand = MemoryOperand::new(
                base,
                index,
                scale,
                displacement,
                8,
                false,
                jump.segment_prefix(),
            );
            Instruction::with2(Code::Mov_r64_rm64, Register::RDX, operand)
        };
        let mut encoder = Encoder::new(64);
        encoder.encode(&load.ok()?, 0).ok()?;
        self.code.emit(&encoder.take_buffer());
        Some(())
    }
}
