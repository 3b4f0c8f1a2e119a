//! Finds the functions of a module, and the control flow and loops of each.

pub(crate) mod body;
pub(crate) mod graph;
pub(crate) mod instruction;
pub(crate) mod jumps;
pub(crate) mod loops;
mod sets;
mod stack_depth;
pub(crate) mod survey;

use gimli::UnwindContext;
use iced_x86::Mnemonic;

use crate::error::Hazard;
use body::Body;
use graph::Graph;
use instruction::Op;
use jumps::Jumps;
use loops::Loops;
use survey::{Group, Survey};

pub(crate) const JUMP_SIZE: u64 = 5;

/// Everything that moving one function takes. It is dropped after use to keep memory flat.
pub(crate) struct Analysis<'a> {
    pub body: Body<'a>,
    pub jumps: Jumps,
    pub graph: Graph,
    pub loops: Loops,
    /// Where the jump to the copy goes: the old entry, or just after its `endbr64`.
    pub redirect_at: u64,
    /// Whether a thread in the old body could come back to the bytes under that jump.
    pub entry_is_revisited: bool,
}

impl<'a> Analysis<'a> {
    pub(crate) fn new(
        survey: &Survey<'a>,
        group: &Group,
        loop_depth: u8,
        context: &mut UnwindContext<usize>,
    ) -> Result<Self, Hazard> {
        if let Some(hazard) = group.hazard {
            return Err(hazard);
        }
        let mut body = Body::decode(survey, group, context)?;
        let jumps = Jumps::resolve(survey, &body)?;
        let graph = Graph::new(&body, &jumps);
        if body.parts.iter().any(|part| part.description.is_none()) {
            stack_depth::infer(&mut body, &graph)?;
        }

        let entry = &survey.units[group.entry];
        let first = &body.instructions[0].raw;
        let has_marker = first.mnemonic() == Mnemonic::Endbr64 && first.ip() == entry.start;
        let redirect_at = if has_marker { first.next_ip() } else { entry.start };
        if redirect_at + JUMP_SIZE > survey.end_of_padding(group.entry) {
            return Err(Hazard::NoRoom);
        }
        let is_covered = |address| address > redirect_at && address < redirect_at + JUMP_SIZE;
        let entry_is_revisited =
            body.instructions.iter().any(|instruction| match instruction.op {
                Op::Call | Op::IndirectCall => is_covered(instruction.raw.next_ip()),
                _ => instruction.branch_target().is_some_and(is_covered),
            }) || jumps.targets().any(|target| is_covered(body.instructions[target].raw.ip()));

        // Code that nothing seems to reach may be the target of a jump that was misread. If that
        // jump was taken for a table, the program would go on in the old body, which must be whole.
        if graph.has_unreached_code {
            if let Some(index) = jumps.first_unbounded() {
                return Err(Hazard::IndirectJump(body.instructions[index].raw.ip()));
            }
            if entry_is_revisited && !jumps.dispatches.is_empty() {
                return Err(Hazard::BranchIntoEntry);
            }
        }
        let loops = Loops::find(&graph, loop_depth);
        Ok(Self { body, jumps, graph, loops, redirect_at, entry_is_revisited })
    }
}
