//! Follows the operand of an indirect jump backwards to where its value was made.

use foldhash::{HashMap, HashSet};
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use crate::analysis::body::Body;
use crate::analysis::instruction::{Op, Returns, absolute_operands};

/// Instructions visited per function, so that a pathological one cannot stall the file.
const BUDGET: usize = 50_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Register(Register),
    /// A spill slot, by its base register and displacement.
    Stack(Register, u64),
}

/// The ways in which a jump's target may have been made, over all paths.
#[derive(Default, PartialEq)]
pub(super) struct Origins {
    /// Addresses to which a 32-bit value from memory was added.
    pub offset_bases: Vec<u64>,
    /// Addresses of arrays from which it was loaded.
    pub arrays: Vec<u64>,
    /// It is a pointer from anywhere else.
    pub is_pointer: bool,
    /// It is the result of other arithmetic.
    pub is_computed: bool,
}

pub(super) struct Slicer<'b, 'a> {
    body: &'b Body<'a>,
    is_fixed: bool,
    /// The instructions that reach each one other than by falling through.
    sources: HashMap<usize, Vec<usize>>,
    edges: HashSet<(usize, usize)>,
    written: Vec<u16>,
    steps: usize,
}

impl<'b, 'a> Slicer<'b, 'a> {
    pub(super) fn new(body: &'b Body<'a>, is_fixed: bool) -> Self {
        let mut factory = InstructionInfoFactory::new();
        let written = body.instructions.iter().map(|instruction| {
            let used = factory.info(&instruction.raw).used_registers().iter();
            let written = used.filter(|used| {
                used.register().is_gpr()
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            });
            // GCC keeps values in scratch registers across calls that it knows leave them alone.
            let result = if instruction.is_call() { bit(Register::RAX) } else { 0 };
            written.fold(result, |mask, used| mask | bit(used.register()))
        });
        let (sources, edges) = Default::default();
        let mut slicer =
            Self { body, is_fixed, sources, edges, written: written.collect(), steps: 0 };
        for (index, instruction) in body.instructions.iter().enumerate() {
            let pad = instruction.landing_pad.filter(|_| instruction.is_call());
            if let Some(target) = instruction.target.or(pad) {
                slicer.sources.entry(target).or_default().push(index);
            }
        }
        slicer
    }

    /// Returns whether the edge is new.
    pub(super) fn add_edge(&mut self, from: usize, to: usize) -> bool {
        let is_new = self.edges.insert((from, to));
        if is_new {
            self.sources.entry(to).or_default().push(from);
        }
        is_new
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.steps > BUDGET
    }

    pub(super) fn origins(&mut self, jump: usize) -> Origins {
        let mut origins = Origins::default();
        let raw = self.raw(jump);
        if raw.op0_kind() == OpKind::Memory && spill_slot(raw).is_none() {
            self.note_load(jump, &mut origins);
            return origins;
        }
        let place = spill_slot(raw).unwrap_or(Place::Register(raw.op0_register()));
        let (definitions, from_caller) = self.definitions(place, jump);
        origins.is_pointer = from_caller || definitions.is_empty();
        for at in definitions {
            let raw = self.raw(at);
            let terms = match raw.mnemonic() {
                Mnemonic::Add if raw.op1_kind() == OpKind::Register => {
                    [operand(raw, 0), operand(raw, 1)]
                }
                Mnemonic::Add if spill_slot(raw).is_some() => [operand(raw, 0), spill_slot(raw)],
                Mnemonic::Lea if raw.memory_index() != Register::None => {
                    [raw.memory_base(), raw.memory_index()]
                        .map(|r| r.is_gpr().then_some(Place::Register(r)))
                }
                Mnemonic::Mov if raw.op1_kind() == OpKind::Memory => {
                    self.note_load(at, &mut origins);
                    continue;
                }
                Mnemonic::Add | Mnemonic::Sub => [None, None],
                _ => {
                    origins.is_pointer = true;
                    continue;
                }
            };
            let before = origins.offset_bases.len();
            if let [Some(a), Some(b)] = terms {
                for (base, offset) in [(a, b), (b, a)] {
                    if self.is_sign_extended(offset, at) {
                        origins.offset_bases.extend(self.addresses(base, at, 0));
                    }
                }
            }
            origins.is_computed |= origins.offset_bases.len() == before;
        }
        origins
    }

    fn raw(&self, index: usize) -> &'b Instruction {
        &self.body.instructions[index].raw
    }

    fn note_load(&mut self, at: usize, origins: &mut Origins) {
        let raw = self.raw(at);
        let displacement = raw.memory_displacement64();
        let mut arrays = Vec::new();
        if raw.is_ip_rel_memory_operand() || self.is_fixed && raw.memory_displ_size() > 1 {
            arrays.push(displacement);
        }
        let unscaled = Some(raw.memory_index()).filter(|_| raw.memory_index_scale() == 1);
        for register in [Some(raw.memory_base()), unscaled].into_iter().flatten() {
            if register.is_gpr64() && register != Register::RSP {
                let bases = self.addresses(Place::Register(register), at, 1);
                arrays.extend(bases.into_iter().map(|base| base.wrapping_add(displacement)));
            }
        }
        origins.is_pointer |= arrays.is_empty();
        origins.arrays.extend(arrays);
    }

    fn is_sign_extended(&mut self, place: Place, at: usize) -> bool {
        let (definitions, _) = self.definitions(place, at);
        let extends =
            |&at: &usize| matches!(self.raw(at).mnemonic(), Mnemonic::Movsxd | Mnemonic::Cdqe);
        definitions.iter().any(extends)
    }

    /// The constant addresses that a place may hold, or that were added into it up to `sums` steps ago.
    fn addresses(&mut self, place: Place, at: usize, sums: u8) -> Vec<u64> {
        let mut addresses = Vec::new();
        for at in self.definitions(place, at).0 {
            let raw = self.raw(at);
            let is_immediate = raw.op_count() == 2 && raw.try_immediate(1).is_ok();
            match raw.mnemonic() {
                Mnemonic::Lea if raw.is_ip_rel_memory_operand() => {
                    addresses.push(raw.ip_rel_memory_address())
                }
                Mnemonic::Mov if is_immediate && self.is_fixed => addresses.push(raw.immediate(1)),
                Mnemonic::Add if sums > 0 && is_immediate && self.is_fixed => {
                    addresses.extend(absolute_operands(raw));
                }
                Mnemonic::Add if sums > 0 => {
                    for term in [operand(raw, 0), operand(raw, 1)].into_iter().flatten() {
                        addresses.extend(self.addresses(term, at, sums - 1));
                    }
                }
                _ => {}
            }
        }
        addresses
    }

    /// The instructions, copies aside, that may have made the value of a place before `at`, and
    /// whether it may come from the caller.
    fn definitions(&mut self, place: Place, at: usize) -> (Vec<usize>, bool) {
        let (mut found, mut from_caller) = (Vec::new(), false);
        let mut seen = HashSet::default();
        let mut pending = vec![(place, at)];
        while let Some((place, at)) = pending.pop().filter(|_| !self.is_exhausted()) {
            from_caller |= at == 0;
            let falls_in = at.checked_sub(1).filter(|&previous| {
                let instruction = &self.body.instructions[previous];
                instruction.continues()
                    && instruction.returns != Returns::Never
                    && self.body.next(previous).is_some()
            });
            for &before in self.sources.get(&at).into_iter().flatten().chain(&falls_in) {
                self.steps += 1;
                if !seen.insert((place, before)) {
                    continue;
                }
                let raw = self.raw(before);
                let is_written = match place {
                    Place::Register(register) => self.written[before] & bit(register) != 0,
                    Place::Stack(..) => {
                        self.body.instructions[before].op == Op::Plain
                            && !matches!(
                                raw.mnemonic(),
                                Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push
                            )
                            && operand(raw, 0) == Some(place)
                    }
                };
                let is_copy = raw.mnemonic() == Mnemonic::Mov;
                match operand(raw, 1).filter(|_| is_copy) {
                    _ if !is_written => pending.push((place, before)),
                    Some(source) => pending.push((source, before)),
                    None => found.push(before),
                }
            }
        }
        (found, from_caller)
    }
}

fn bit(register: Register) -> u16 {
    1 << register.full_register().number()
}

fn operand(raw: &Instruction, index: u32) -> Option<Place> {
    match raw.op_kind(index) {
        OpKind::Register => {
            let register = raw.op_register(index);
            register.is_gpr64().then_some(Place::Register(register))
        }
        OpKind::Memory => spill_slot(raw),
        _ => None,
    }
}

fn spill_slot(raw: &Instruction) -> Option<Place> {
    let (base, displacement) = (raw.memory_base(), raw.memory_displacement64());
    let is_frame = base == Register::RSP || base == Register::RBP && (displacement as i64) < 0;
    (is_frame && raw.memory_index() == Register::None).then_some(Place::Stack(base, displacement))
}
