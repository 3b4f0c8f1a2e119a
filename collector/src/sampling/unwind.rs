//! Walks a copied stack. All general registers are followed, since signal frames, the dynamic
//! linker's resolver and functions that realign the stack need more than `rsp` and `rbp`.

use super::{
    Registers,
    address_space::AddressSpace,
    cfi::{Formula, Recovery, Rule},
    event::{RBP, RIP, RSP},
    module::Module,
    tail_calls::{TailCallStubs, is_stub},
};
use foldhash::HashMap;
use gimli::{EndianSlice, EvaluationResult, Location, Piece, Value};
use std::sync::Arc;

const MAX_DEPTH: usize = 1024;
const MAX_CACHED_RULES: usize = 1 << 17;
const MAX_EXPRESSION_STEPS: u32 = 256;

/// An instruction in a stack: the sampled one, or the last byte of a call.
#[derive(Clone)]
pub(super) struct Place {
    pub module: Arc<Module>,
    /// At link time.
    pub address: u64,
    /// Tells apart the functions of a file without symbols.
    pub function_start: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Complete,
    /// The copy, or the knowledge of how to go on, ended before the stack did.
    Truncated,
    /// The walk met an address at which no code is known.
    UnknownCode,
}

/// A copy of part of a thread's stack.
pub(super) struct Stack<'copy> {
    pub address: u64,
    pub bytes: &'copy [u8],
}

impl Stack<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(address.checked_sub(self.address)? as usize..)?;
        Some(u64::from_le_bytes(*rest.first_chunk()?))
    }
}

#[derive(Clone, Copy)]
struct FrameState([Option<u64>; 17]);

pub(super) struct Unwinder {
    /// By the module's identity, which lasts because modules are kept for the whole run.
    rules: HashMap<(usize, u64), Option<Rule>>,
    stubs: Arc<TailCallStubs>,
}

impl Unwinder {
    pub(super) fn new(stubs: Arc<TailCallStubs>) -> Self {
        Self { rules: HashMap::default(), stubs }
    }

    /// The places of a stack, innermost first.
    pub(super) fn unwind(
        &mut self,
        pid: u32,
        space: &AddressSpace,
        registers: &Registers,
        stack: &Stack<'_>,
    ) -> (Vec<Place>, Outcome) {
        if self.rules.len() > MAX_CACHED_RULES {
            self.rules.clear();
        }
        let mut frame = FrameState(registers.map(Some));
        let mut places = Vec::new();
        let (mut was_interrupted, mut last_stub) = (true, None);
        while let Some(ip) = frame.0[RIP].filter(|_| places.len() < MAX_DEPTH) {
            // A return address can be the first byte of the next function or line.
            let instruction = ip.wrapping_sub(u64::from(!was_interrupted));
            let Some((module, address)) = space.find(instruction) else {
                return (places, if ip == 0 { Outcome::Complete } else { Outcome::UnknownCode });
            };
            let rule = (self.rules.entry((Arc::as_ptr(module).addr(), address)))
                .or_insert_with(|| module.unwind_table()?.rule(address))
                .as_ref();
            if rule.is_some_and(is_stub) {
                // A stub's caller is no stub, unless the program has written over the news of it.
                if std::mem::replace(&mut last_stub, frame.0[RSP]) == frame.0[RSP] {
                    break;
                }
                (frame.0[RIP], was_interrupted) = (self.stubs.caller(pid, ip), false);
                continue;
            }
            let function_start = rule.map(|rule| rule.function_start);
            let is_signal_frame = rule.is_some_and(|rule| rule.is_signal_frame);
            // The kernel returns to the trampoline's first byte, which no call precedes.
            let address = address.wrapping_add(u64::from(is_signal_frame && !was_interrupted));
            places.push(Place { module: Arc::clone(module), address, function_start });
            let caller = match rule {
                Some(rule) if is_outermost(rule) => return (places, Outcome::Complete),
                Some(rule) => frame.follow(rule, stack, was_interrupted),
                // The dynamic linker's entry point has no rule to say that it is outermost.
                None if !was_interrupted && module.is_entry_code(address) => {
                    return (places, Outcome::Complete);
                }
                None => frame.guess(space, stack, was_interrupted),
            };
            let is_progress = |caller: &FrameState| {
                is_signal_frame
                    || caller.0[RSP] > frame.0[RSP]
                    || (was_interrupted && caller.0[RSP] == frame.0[RSP])
            };
            let Some(caller) = caller.filter(is_progress) else { break };
            (frame, was_interrupted) = (caller, is_signal_frame);
        }
        (places, Outcome::Truncated)
    }
}

fn is_outermost(rule: &Rule) -> bool {
    (rule.registers.iter())
        .any(|it| matches!(it, &(number, Recovery::Undefined) if usize::from(number) == RIP))
}

impl FrameState {
    fn follow(&self, rule: &Rule, stack: &Stack<'_>, was_interrupted: bool) -> Option<Self> {
        let cfa = self.compute(&rule.cfa, None, stack)?;
        let mut caller = *self;
        (caller.0[RSP], caller.0[RIP]) = (Some(cfa), None);
        for (number, recovery) in &rule.registers {
            let Some(register) = caller.0.get_mut(usize::from(*number)) else { continue };
            *register = match recovery {
                Recovery::Undefined => None,
                Recovery::Is(formula) => self.compute(formula, Some(cfa), stack),
                Recovery::SavedAt(formula) => match self.compute(formula, Some(cfa), stack) {
                    // In an epilogue, compilers leave the rules of popped registers standing.
                    Some(slot) if was_interrupted && slot < stack.address => *register,
                    slot => slot.and_then(|slot| stack.word(slot)),
                },
            };
        }
        Some(caller)
    }

    /// For code without unwind rules, such as a JIT's: tries a function that has not touched
    /// the stack, then a frame pointer, and believes either only if it leads into code.
    fn guess(&self, space: &AddressSpace, stack: &Stack<'_>, is_leaf: bool) -> Option<Self> {
        let return_from = |slot: u64, rbp| {
            let address = stack.word(slot).filter(|&address| space.find(address).is_some())?;
            let mut caller = *self;
            (caller.0[RIP], caller.0[RSP], caller.0[RBP]) = (Some(address), Some(slot + 8), rbp);
            Some(caller)
        };
        let frameless = is_leaf.then(|| return_from(self.0[RSP]?, self.0[RBP])).flatten();
        frameless.or_else(|| {
            let frame = self.0[RBP]?;
            return_from(frame.checked_add(8)?, stack.word(frame))
        })
    }

    fn register(&self, number: u16) -> Option<u64> {
        *self.0.get(usize::from(number))?
    }

    fn compute(&self, formula: &Formula, cfa: Option<u64>, stack: &Stack<'_>) -> Option<u64> {
        match *formula {
            Formula::Register { number, offset } => {
                Some(self.register(number)?.wrapping_add_signed(offset))
            }
            Formula::Cfa { offset } => Some(cfa?.wrapping_add_signed(offset)),
            Formula::Expression(ref code) => self.evaluate(code, cfa, stack),
        }
    }

    fn evaluate(&self, code: &[u8], cfa: Option<u64>, stack: &Stack<'_>) -> Option<u64> {
        let encoding =
            gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let code = EndianSlice::new(code, gimli::LittleEndian);
        let mut evaluation = gimli::Expression(code).evaluation(encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register.0)?))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value = stack.word(address)? & (u64::MAX >> (64 - 8 * size));
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                _ => return None,
            };
        }
        match evaluation.as_result() {
            &[Piece { location: Location::Address { address }, .. }] => Some(address),
            _ => None,
        }
    }
}
