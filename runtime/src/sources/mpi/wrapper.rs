//! What runs around each MPI call.

use super::{
    FORM_COUNT, TARGETS,
    calls::{Amount, Arguments, CALLS, Call, EVENT_TYPES, MAX_ARGUMENTS, Operation},
    communicators,
    library::Mpi,
};
use crate::{
    core::{events, sys, thread::Thread, writer},
    event_type::Status,
    record,
};
use core::{arch::naked_asm, ffi::c_int, mem::offset_of, sync::atomic::Ordering::Acquire};

const ENTRY_LEN: usize = 16;
const NO_COLLECTIVE: u64 = u64::MAX;

/// Lies at the stack pointer during the real call, which finds its later arguments there.
#[repr(C, align(16))]
struct Frame {
    on_stack: [usize; MAX_ARGUMENTS - 6],
    in_registers: [usize; 6],
    /// An address within the entry that was called.
    entry: usize,
    result: usize,
    is_shown: usize,
    /// The id of the communicator and the number of the collective, or [`NO_COLLECTIVE`].
    collective: [u64; 2],
}

/// The function that stands in for a form of a call.
pub(super) fn address(form: usize) -> usize {
    entries as *const () as usize + form * ENTRY_LEN
}

#[unsafe(naked)]
unsafe extern "C" fn entries() {
    naked_asm!(
        ".cfi_startproc",
        ".rept {count}",
        "endbr64",
        "lea r11, [rip]",
        // A jump that the assembler cannot shorten.
        ".byte 0xe9; .long {around} - . - 4",
        ".endr",
        ".cfi_endproc",
        count = const FORM_COUNT,
        around = sym around,
    )
}

/// In assembly, so that an exception from an error handler can pass through.
#[unsafe(naked)]
unsafe extern "C" fn around() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x1b, {unwinding}",
        "sub rsp, {len}; .cfi_adjust_cfa_offset {len}",
        "mov [rsp + {entry}], r11",
        "mov [rsp + {registers}], rdi; mov [rsp + {registers} + 8], rsi",
        "mov [rsp + {registers} + 16], rdx; mov [rsp + {registers} + 24], rcx",
        "mov [rsp + {registers} + 32], r8; mov [rsp + {registers} + 40], r9",
        ".irp offset, 0, 8, 16, 24, 32, 40",
        "mov rax, [rsp + {len} + 8 + \\offset]; mov [rsp + \\offset], rax",
        ".endr",
        "mov rdi, rsp",
        "call {before}",
        "mov rdi, [rsp + {registers}]; mov rsi, [rsp + {registers} + 8]",
        "mov rdx, [rsp + {registers} + 16]; mov rcx, [rsp + {registers} + 24]",
        "mov r8, [rsp + {registers} + 32]; mov r9, [rsp + {registers} + 40]",
        "call rax",
        "mov [rsp + {result}], rax",
        // The callee owns its stack arguments, and may have changed them.
        ".irp offset, 0, 8, 16, 24, 32, 40",
        "mov rax, [rsp + {len} + 8 + \\offset]; mov [rsp + \\offset], rax",
        ".endr",
        "mov rdi, rsp",
        "call {after}",
        "mov rax, [rsp + {result}]",
        "add rsp, {len}; .cfi_adjust_cfa_offset -{len}",
        "ret",
        ".cfi_endproc",
        len = const size_of::<Frame>() + 8,
        registers = const offset_of!(Frame, in_registers),
        entry = const offset_of!(Frame, entry),
        result = const offset_of!(Frame, result),
        before = sym before,
        after = sym after,
        unwinding = sym unwinding,
    )
}

/// The unwinder calls this as an exception or a cancellation leaves [`around`].
extern "C" fn unwinding(_version: c_int, actions: c_int) -> c_int {
    const CLEANUP_PHASE: c_int = 2;
    const CONTINUE: c_int = 8;
    if actions & CLEANUP_PHASE != 0 {
        events::end_innermost(Thread::current());
    }
    CONTINUE
}

/// Gives the real function.
extern "C" fn before(frame: &mut Frame) -> usize {
    let thread = Thread::current();
    let is_shown = thread.is_recording();
    frame.is_shown = is_shown.into();
    frame.collective = [NO_COLLECTIVE; 2];
    let mut arguments = Arguments::default();
    if let Some((mpi, call)) = Mpi::running().zip(frame.call()) {
        frame.describe(mpi, call, &mut arguments);
    }
    if let Some(event_type) = EVENT_TYPES.get(frame.form() / 2).filter(|_| is_shown) {
        event_type.begin(thread, arguments);
    }
    TARGETS.get(frame.form()).map_or(0, |target| target.load(Acquire))
}

extern "C" fn after(frame: &Frame) {
    let result = frame.result as c_int;
    if let Some(event_type) = EVENT_TYPES.get(frame.form() / 2).filter(|_| frame.is_shown != 0) {
        event_type.end(Thread::current(), Status { result: result.into() });
    }
    if result == 0 {
        frame.learn_from_success();
    }
}

impl Frame {
    fn form(&self) -> usize {
        (self.entry - address(0)) / ENTRY_LEN
    }

    fn call(&self) -> Option<&'static Call> {
        CALLS.get(self.form() / 2)
    }

    fn argument(&self, position: u8) -> usize {
        let position = usize::from(position);
        let word = self.in_registers.get(position).or_else(|| self.on_stack.get(position - 6));
        word.copied().unwrap_or(0)
    }

    /// Wildcards and `MPI_PROC_NULL` are negative, and differ between libraries.
    fn rank_or_tag(&self, position: u8) -> Option<u64> {
        u64::try_from(self.argument(position) as c_int).ok()
    }

    /// Collectives are counted during a pause too, since other ranks need not be paused.
    #[inline(always)]
    fn describe(&mut self, mpi: Mpi, call: &Call, arguments: &mut Arguments) -> Option<()> {
        let Arguments { comm: id, comm_size, sequence, bytes, peer, tag, root } = arguments;
        let find = |position| communicators::find(mpi.handle(self.argument(position)));
        match call.operation {
            Operation::Other => {}
            Operation::Init | Operation::Create { .. } => return None,
            Operation::Finalize => Mpi::note_end(),
            // SAFETY: the argument points to a communicator.
            Operation::Free => communicators::forget(unsafe { mpi.handle_at(self.argument(0)) }?),
            Operation::Message { peer: peer_at, tag: tag_at, comm } => {
                if let Some(identity) = find(comm).and_then(|it| it.identity()) {
                    [*id, *comm_size] = identity.map(Some);
                }
                [*peer, *tag] = [self.rank_or_tag(peer_at), self.rank_or_tag(tag_at)];
            }
            Operation::Derive { .. } => {
                let parent = find(0)?;
                [*id, *comm_size] = parent.identity()?.map(Some);
                *sequence = Some(parent.count_collective());
            }
            // On an intercommunicator some ranks pass datatypes that mean nothing.
            Operation::Collective { comm, root: root_at } => {
                let communicator = find(comm)?;
                [*id, *comm_size] = communicator.identity()?.map(Some);
                *sequence = Some(communicator.count_collective());
                *root = root_at.and_then(|position| self.rank_or_tag(position));
            }
        }
        self.collective = [*id, *sequence].map(|it| it.unwrap_or(NO_COLLECTIVE));
        *bytes = self.bytes(mpi, call.amount);
        Some(())
    }

    fn bytes(&self, mpi: Mpi, amount: Amount) -> Option<u64> {
        let (count, datatype) = match amount {
            _ if self.is_shown == 0 => return None,
            Amount::Unknown => return None,
            Amount::At { count, datatype } => (count, datatype),
            Amount::UnlessInPlace { buffer, other } => {
                let buffer = if mpi.is_in_place(self.argument(buffer)) { other } else { buffer };
                (buffer + 1, buffer + 2)
            }
        };
        let count = match self.form() % 2 {
            0 => (self.argument(count) as c_int).into(),
            _ => self.argument(count) as i64,
        };
        if count <= 0 {
            return (count == 0).then_some(0);
        }
        let datatype = mpi.handle(self.argument(datatype));
        // SAFETY: the call is about to use it.
        sys::keeping_errno(|| unsafe { mpi.type_size(datatype) })?.checked_mul(count as u64)
    }

    fn learn_from_success(&self) -> Option<()> {
        let add = |mpi: Mpi, handle, birth| {
            // SAFETY: each handle below was accepted or made by the call, or is the world.
            sys::keeping_errno(|| unsafe {
                (!mpi.is_null_comm(handle)).then(|| communicators::add(mpi, handle, birth))?
            })
        };
        match self.call()?.operation {
            Operation::Init => sys::keeping_errno(|| {
                let mpi = Mpi::note_start()?;
                writer::emit(record::Rank { rank: mpi.rank()?.into() }, &[]);
                add(mpi, mpi.world()?, None)
            }),
            Operation::Derive { new } | Operation::Create { new } => {
                let mpi = Mpi::running()?;
                let birth = Some(self.collective).filter(|it| it[1] != NO_COLLECTIVE);
                // SAFETY: the call has stored a communicator there.
                add(mpi, unsafe { mpi.handle_at(self.argument(new)) }?, birth)
            }
            Operation::Collective { comm, .. } if self.collective[1] == NO_COLLECTIVE => {
                let mpi = Mpi::running()?;
                let handle = mpi.handle(self.argument(comm));
                communicators::find(handle).is_none().then(|| add(mpi, handle, None))?
            }
            _ => None,
        }
    }
}
