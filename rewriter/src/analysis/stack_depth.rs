//! Finds the frame of a function that was built without unwind tables, so that its probes get a key.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::body::Body;
use super::graph::Graph;
use super::instruction::Op;
use crate::error::Hazard;
use crate::unwind::read::{Cfa, Row, Rows};
use crate::unwind::{RBP, RSP};

/// How far the stack and frame pointers lie below the caller's stack pointer, where known.
#[derive(Clone, Copy)]
struct Depths {
    stack: Option<i32>,
    frame: Option<i32>,
}

pub(super) fn infer(body: &mut Body, graph: &Graph) -> Result<(), Hazard> {
    if body.parts.iter().any(|part| part.description.is_some()) {
        return Err(Hazard::UnwindRules);
    }
    let mut visited = vec![false; graph.node_count()];
    let mut pending = vec![(0, Depths { stack: Some(8), frame: None })];
    while let Some((node, mut depths)) = pending.pop() {
        if std::mem::replace(&mut visited[node], true) {
            continue;
        }
        for index in graph.blocks.get(node).cloned().unwrap_or_default() {
            let instruction = &mut body.instructions[index];
            let cfa = match (depths.stack, depths.frame) {
                (Some(depth), _) => Cfa::Offset(RSP, depth),
                (None, Some(depth)) => Cfa::Offset(RBP, depth),
                (None, None) => return Err(Hazard::Convention),
            };
            if instruction.op == Op::Return && cfa != Cfa::AT_ENTRY {
                return Err(Hazard::Convention);
            }
            let rows = &mut body.rows.rows;
            if rows.last().is_none_or(|last| last.cfa != cfa) {
                rows.push(Row { cfa, ..rows[Rows::AT_ENTRY].clone() });
            }
            instruction.row = rows.len() - 1;
            if !instruction.is_call() {
                depths = depths.after(&instruction.raw);
            }
        }
        pending.extend(graph.successors(node).iter().map(|&next| (next, depths)));
    }
    Ok(())
}

impl Depths {
    fn after(self, raw: &Instruction) -> Self {
        let lowered = |depth: Option<i32>, by: i64| {
            let depth = i64::from(depth?).checked_add(by)?;
            (0..1 << 30).contains(&depth).then_some(depth as i32)
        };
        if raw.mnemonic() == Mnemonic::Leave {
            return Self { stack: lowered(self.frame, -8), frame: None };
        }
        let mut next =
            Self { stack: lowered(self.stack, (-raw.stack_pointer_increment()).into()), ..self };
        let only_reads = matches!(raw.mnemonic(), Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Test);
        if raw.op_count() == 0 || raw.op0_kind() != OpKind::Register || only_reads {
            return next;
        }
        let of = |register| match register {
            Register::RSP => self.stack,
            Register::RBP => self.frame,
            _ => None,
        };
        let immediate = raw.try_immediate(1).ok().map(|value| value as i64);
        let value = match (raw.mnemonic(), immediate) {
            (Mnemonic::Sub, Some(size)) => lowered(of(raw.op0_register()), size),
            (Mnemonic::Add, Some(size)) => lowered(of(raw.op0_register()), size.wrapping_neg()),
            (Mnemonic::Mov, None) if raw.op1_kind() == OpKind::Register => of(raw.op1_register()),
            (Mnemonic::Lea, _) if raw.memory_index() == Register::None => {
                lowered(of(raw.memory_base()), (raw.memory_displacement64() as i64).wrapping_neg())
            }
            _ => None,
        };
        match raw.op0_register().full_register() {
            Register::RSP => next.stack = value,
            Register::RBP => next.frame = value,
            _ => {}
        }
        // A block that grows the stack may run any number of times; the frame pointer stays put.
        if raw.mnemonic() == Mnemonic::Sub
            && raw.op0_register() == Register::RSP
            && next.frame.is_some()
        {
            next.stack = None;
        }
        next
    }
}
