//! Walks a copied stack. All general registers are followed, since signal frames, the dynamic
//! linker's resolver and functions that realign the stack need more than `rsp` and `rbp`.

mod frame_search;
mod frame_state;

use super::{
    StackCopy,
    address_space::AddressSpace,
    cfi::Rule,
    event::{RBP, RIP, RSP},
    module::Module,
    perf_map::{PerfMap, is_python_trampoline},
    tail_calls::{TailCallStubs, is_stub},
};
use foldhash::HashMap;
use frame_search::{Found, FrameLayout};
use frame_state::FrameState;
use rocsys_trace_schema::Frame;
use std::{cell::RefCell, rc::Rc, sync::Arc};

const MAX_DEPTH: usize = 1024;
const MAX_CACHED_RULES: usize = 1 << 17;
const MAX_REMEMBERED_FRAMES: usize = 1 << 12;

/// An instruction in a stack: the sampled one, or the last byte of a call.
#[derive(Clone)]
pub(super) struct Place {
    pub module: Arc<Module>,
    /// At link time.
    pub address: u64,
    /// Tells apart the functions of a file without symbols.
    pub function_start: Option<u64>,
    /// The function, if the process made and named it as it ran.
    pub generated: Option<Arc<Frame>>,
    pub is_guessed: bool,
}

impl Place {
    /// Modules are kept for the whole run, so their addresses tell them apart.
    fn function(&self) -> (usize, Option<u64>) {
        (Arc::as_ptr(&self.module).addr(), self.function_start)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Complete,
    /// The copy, or the knowledge of how to go on, ended before the stack did.
    Truncated,
    /// The walk met an address at which no code is known.
    UnknownCode,
}

/// A stack, and the process that it is from.
pub(super) struct Target<'a> {
    pub pid: u32,
    pub space: &'a AddressSpace,
    pub perf_map: &'a RefCell<PerfMap>,
    pub stack: &'a StackCopy,
}

impl Target<'_> {
    fn is_code(&self, address: u64) -> bool {
        self.space.find(address).is_some() || self.perf_map.borrow_mut().find(address).is_some()
    }
}

/// A function's frame, by pid, frame pointer and function.
type FrameKey = (u32, u64, (usize, Option<u64>));

pub(super) struct Unwinder {
    /// Both are by the module's identity and an address.
    rules: HashMap<(usize, u64), Option<Rc<Rule>>>,
    layouts: HashMap<(usize, Option<u64>), FrameLayout>,
    /// The callers that frames beyond the copy have had; `None` for one that has had several.
    outer_callers: HashMap<FrameKey, Option<Vec<Place>>>,
    stubs: Arc<TailCallStubs>,
    /// For generated code whose mapping was never seen.
    unmapped: Arc<Module>,
}

impl Unwinder {
    pub(super) fn new(stubs: Arc<TailCallStubs>) -> Self {
        let (rules, layouts, outer_callers) = Default::default();
        let unmapped = Arc::new(Module::without_file(Frame::GENERATED_CODE.to_owned()));
        Self { rules, layouts, outer_callers, stubs, unmapped }
    }

    /// The places of a stack, innermost first.
    pub(super) fn unwind(&mut self, target: &Target<'_>) -> (Vec<Place>, Outcome) {
        if self.rules.len() > MAX_CACHED_RULES {
            self.rules.clear();
            self.layouts.clear();
        }
        let mut places = Vec::new();
        let outcome = self.walk(target, FrameState(target.stack.registers), true, &mut places);
        (places, outcome)
    }

    fn locate(
        &mut self,
        target: &Target<'_>,
        instruction: u64,
    ) -> Option<(Place, Option<Rc<Rule>>)> {
        let found = target.space.find(instruction);
        let (module, address) = found.unwrap_or((&self.unmapped, instruction));
        let rule = (self.rules.entry((Arc::as_ptr(module).addr(), address)))
            .or_insert_with(|| module.unwind_table()?.rule(address).map(Rc::new));
        let is_file = module.unwind_table().is_some();
        let generated =
            (!is_file).then(|| target.perf_map.borrow_mut().find(instruction)).flatten();
        let function_start = rule.as_ref().map(|rule| rule.function.start);
        let is_known = found.is_some() || generated.is_some();
        let module = Arc::clone(module);
        let place = Place { module, address, function_start, generated, is_guessed: false };
        is_known.then(|| (place, rule.clone()))
    }

    fn walk(
        &mut self,
        target: &Target<'_>,
        mut frame: FrameState,
        mut was_interrupted: bool,
        places: &mut Vec<Place>,
    ) -> Outcome {
        let mut last_stub = None;
        while let Some(ip) = frame.0[RIP].filter(|_| places.len() < MAX_DEPTH) {
            // A return address can be the first byte of the next function or line.
            let instruction = ip.wrapping_sub(u64::from(!was_interrupted));
            let Some((mut place, rule)) = self.locate(target, instruction) else {
                return if ip == 0 { Outcome::Complete } else { Outcome::UnknownCode };
            };
            let rule = rule.as_deref();
            if rule.is_some_and(is_stub) {
                // A stub is never called by a stub, unless the program overwrote the record of it.
                if std::mem::replace(&mut last_stub, frame.0[RSP]) == frame.0[RSP] {
                    break;
                }
                (frame.0[RIP], was_interrupted) = (self.stubs.caller(target.pid, ip), false);
                continue;
            }
            let is_signal_frame = rule.is_some_and(|rule| rule.is_signal_frame);
            // The kernel returns to the trampoline's first byte, which no call precedes.
            place.address =
                place.address.wrapping_add((is_signal_frame && !was_interrupted).into());
            let keeps_frame_pointer = keeps_frame_pointer(&place, rule);
            places.push(place);
            let place = &places[places.len() - 1];
            if let Some(rule) = rule.filter(|_| keeps_frame_pointer && frame.0[RBP].is_none()) {
                let layout = *(self.layouts.entry(place.function()))
                    .or_insert_with(|| FrameLayout::of(&place.module, &rule.function));
                let (top, Target { space, stack, .. }) = (frame.0[RSP].unwrap_or(0), target);
                match frame_search::frame_pointer(place, &rule.function, layout, top, space, stack)
                {
                    Found::Certain(rbp) => frame.0[RBP] = Some(rbp),
                    Found::Guesses(guesses) => {
                        return self.try_guesses(target, frame, rule, &guesses, places);
                    }
                }
            }
            let caller = match rule {
                Some(rule) if rule.is_outermost() => return Outcome::Complete,
                Some(rule) => frame.follow(rule, target.stack, was_interrupted),
                // The dynamic linker's entry point has no rule to say that it is outermost.
                None if !was_interrupted && place.module.is_entry_code(place.address) => {
                    return Outcome::Complete;
                }
                None if place.generated.as_deref().is_some_and(is_python_trampoline) => {
                    frame.leave_trampoline(target).or_else(|| frame.guess(target, was_interrupted))
                }
                None => frame.guess(target, was_interrupted),
            };
            let is_progress = |caller: &FrameState| {
                is_signal_frame
                    || caller.0[RSP] > frame.0[RSP]
                    || (was_interrupted && caller.0[RSP] == frame.0[RSP])
            };
            let Some(caller) = caller.filter(|it| is_progress(it) && it.0[RIP].is_some()) else {
                return match frame.0[RBP].filter(|_| keeps_frame_pointer) {
                    Some(rbp) => self.go_past_copy(target, rbp, places),
                    None => Outcome::Truncated,
                };
            };
            (frame, was_interrupted) = (caller, is_signal_frame);
        }
        Outcome::Truncated
    }

    /// Takes the first value of `rbp` from which the walk reaches the end of the stack.
    fn try_guesses(
        &mut self,
        target: &Target<'_>,
        mut frame: FrameState,
        rule: &Rule,
        guesses: &[u64],
        places: &mut Vec<Place>,
    ) -> Outcome {
        let certain = places.len();
        for &rbp in guesses {
            frame.0[RBP] = Some(rbp);
            if let Some(caller) = frame.follow(rule, target.stack, false)
                && caller.0[RBP].is_some()
                && self.walk(target, caller, false, places) == Outcome::Complete
            {
                places[certain..].iter_mut().for_each(|place| place.is_guessed = true);
                return Outcome::Complete;
            }
            places.truncate(certain);
        }
        Outcome::Truncated
    }

    /// Goes on from the last of `places`, whose frame pointer leads out of the copy.
    fn go_past_copy(&mut self, target: &Target<'_>, rbp: u64, places: &mut Vec<Place>) -> Outcome {
        let Some(last) = places.last() else { return Outcome::Truncated };
        let (key, known) = ((target.pid, rbp, last.function()), places.len());
        let Some(outer) = target.stack.outer_frames.as_ref().filter(|it| it.frame_pointer == rbp)
        else {
            // A callee was using `rbp` for something else, so the chain could not be followed.
            let earlier = self.outer_callers.get(&key).into_iter().flatten().flatten();
            places.extend(earlier.map(|place| Place { is_guessed: true, ..place.clone() }));
            return Outcome::Truncated;
        };
        let mut outcome = Outcome::Truncated;
        for &address in &outer.return_addresses {
            let mut found = self.locate(target, address.wrapping_sub(1));
            if found.as_ref().and_then(|it| it.1.as_deref()).is_some_and(is_stub) {
                let caller = self.stubs.caller(target.pid, address);
                found = caller.and_then(|caller| self.locate(target, caller.wrapping_sub(1)));
            }
            let Some((place, rule)) = found else { break };
            // The chain passes over a function without a frame pointer, and would hide its caller.
            let goes_on = keeps_frame_pointer(&place, rule.as_deref());
            places.push(place);
            if rule.is_some_and(|rule| rule.is_outermost()) {
                outcome = Outcome::Complete;
            }
            if !goes_on {
                break;
            }
        }
        self.remember(key, &places[known..]);
        outcome
    }

    fn remember(&mut self, key: FrameKey, callers: &[Place]) {
        if self.outer_callers.len() >= MAX_REMEMBERED_FRAMES {
            self.outer_callers.clear();
        }
        let earlier = self.outer_callers.entry(key).or_insert_with(|| Some(callers.to_vec()));
        earlier
            .take_if(|it| it.iter().map(Place::function).ne(callers.iter().map(Place::function)));
    }
}

/// A JIT that writes a perf map means its code to be walked by frame pointers.
fn keeps_frame_pointer(place: &Place, rule: Option<&Rule>) -> bool {
    let is_generated = place.generated.as_deref().is_some_and(|it| !is_python_trampoline(it));
    rule.map_or(is_generated, Rule::keeps_frame_pointer)
}
