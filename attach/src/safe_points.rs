//! Finds a moment at which the main thread can start another: outside the allocator and the loader.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use libc::user_regs_struct as Registers;
use rocsys_rewriter::exports_symbol;
use rocsys_system::procfs::Mapping;

use crate::maps::Maps;
use crate::process::Process;
use crate::ptrace::{Stop, Thread};

const TIMEOUT: Duration = Duration::from_secs(10);
const C_LIBRARY: [&str; 5] = ["libc.so", "libc-2", "libpthread", "libdl", "ld-"];
const SANITIZERS: [&str; 3] = ["libasan", "libtsan", "liblsan"];
/// What other allocators call with their locks held. Our own libraries may hold copies of them.
const USED_BY_ALLOCATORS: [&str; 8] =
    ["[vdso]", "libm.so", "libm-2", "libstdc++", "libc++", "libgcc_s", "libunwind", "librocsys"];
const CALLS_UNDER_LOCKS: [i64; 8] = [
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_madvise,
    libc::SYS_clone,
    libc::SYS_clone3,
];

/// How much of the stack is searched for the frames of signal handlers.
const STACK_LEN: usize = 256 << 10;
/// What a handler returns to: `mov rax, 15; syscall`.
const RETURN_FROM_SIGNAL: [u8; 9] = [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];
const SYSCALL: [u8; 2] = [0x0f, 0x05];

pub(crate) struct SafePoints<'a> {
    process: &'a Process,
    maps: Maps,
    /// The files that replace the C library's `malloc`. Which of their code is its own is unknown.
    allocators: Vec<PathBuf>,
}

impl<'a> SafePoints<'a> {
    pub(crate) fn new(process: &'a Process, maps: Maps) -> Result<Self> {
        let program = process.program()?;
        let has_malloc = |module: &&Mapping| {
            let file = match module.listed_path() == program {
                true => process.file("exe"),
                false => process.path_to(&module.path),
            };
            exports_symbol(&file, "malloc")
        };
        let others = maps.modules().filter(|module| !is_among(module.file_name(), &C_LIBRARY));
        let allocators = others.filter(has_malloc).map(|module| module.path.clone()).collect();
        Ok(Self { process, maps, allocators })
    }

    /// Lets a thread that has been asked to stop run on, until it stands at a safe point.
    pub(crate) fn reach(&self, thread: &Thread) -> Result<Registers> {
        let began = Instant::now();
        while began.elapsed() < TIMEOUT {
            let stop = thread.wait()?.context("the process has ended")?;
            let is_outside_allocators = self.allocators.is_empty() || self.is_surely_outside(&stop);
            if self.is_outside_c_library(&stop)
                && is_outside_allocators
                && !self.handles_signal_from_allocator(thread, &stop)?
            {
                return Ok(stop.registers);
            }
            thread.run_briefly()?;
        }
        thread.wait()?;
        match self.allocators.first() {
            None => bail!(
                "the main thread never left the C library, where it cannot be borrowed; try again"
            ),
            Some(file) => bail!(
                "{} has its own malloc, and the main thread was never surely outside it; attach \
                 while that thread waits, or start the program with `rocsys-instrument -- PROGRAM`",
                file.display()
            ),
        }
    }

    /// Whether the thread is outside the code whose locks and data are needed to start a thread.
    fn is_outside_c_library(&self, stop: &Stop) -> bool {
        let name = self.maps.at(stop.registers.rip).map_or("", Mapping::file_name);
        match stop.system_call() {
            _ if stop.took_signal || name.starts_with("ld-") => false,
            // Only a futex wait is safe. A thread that wakes another may still hold one of the
            // allocator's locks.
            Some(libc::SYS_futex) => (stop.registers.rax as i64) < 0,
            Some(call) => !CALLS_UNDER_LOCKS.contains(&call),
            // An allocator may come in several files, or its file may be gone.
            None => {
                !is_among(name, &C_LIBRARY)
                    && !is_among(name, &SANITIZERS)
                    && !name.contains("malloc")
            }
        }
    }

    /// Whether it is in a signal handler that may have interrupted an allocator or the loader.
    fn handles_signal_from_allocator(&self, thread: &Thread, stop: &Stop) -> Result<bool> {
        /// The words of the kernel's frame that hold the interrupted `rip` and signal mask.
        const RIP: usize = 22;
        const MASK: usize = 38;
        let words = self.process.read_stack(stop.registers.rsp, STACK_LEN);
        let blocked = thread.blocked_signals()?;
        let name_at = |address| self.maps.at(address).map_or("", Mapping::file_name);
        let is_live_frame = |frame: &&[u64]| {
            // While a handler runs, more signals are blocked than its frame has saved. That tells
            // its frame from a stale one on the stack.
            frame[1] < 8
                && frame[MASK] != blocked
                && frame[MASK] & !blocked == 0
                && frame[0] != 0
                && is_among(name_at(frame[0]), &C_LIBRARY)
                && self.process.read(frame[0], RETURN_FROM_SIGNAL.len()) == RETURN_FROM_SIGNAL
        };
        let is_unsafe = |rip: u64| {
            let in_allocator =
                self.maps.at(rip).is_some_and(|it| self.allocators.contains(&it.path));
            // A signal that ends a wait leaves the thread at its system call, or just after it.
            let around = self.process.read(rip.wrapping_sub(2), 4);
            let was_waiting = around.as_chunks().0.contains(&SYSCALL);
            in_allocator || is_among(name_at(rip), &C_LIBRARY) && !was_waiting
        };
        Ok(words.windows(MASK + 1).filter(is_live_frame).any(|frame| is_unsafe(frame[RIP])))
    }

    /// Whether it waits for something other than a lock, or runs code that no allocator uses.
    fn is_surely_outside(&self, stop: &Stop) -> bool {
        const LOCK_WAIT: i32 = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        match stop.system_call() {
            // After a stop, a futex wait with a timeout continues as `restart_syscall`.
            Some(libc::SYS_futex | libc::SYS_restart_syscall)
                if stop.registers.rsi as i32 == LOCK_WAIT =>
            {
                false
            }
            Some(_) => stop.was_waiting(),
            None => self.maps.at(stop.registers.rip).is_none_or(|code| {
                !self.allocators.contains(&code.path)
                    && !is_among(code.file_name(), &USED_BY_ALLOCATORS)
            }),
        }
    }
}

fn is_among(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}
