//! Holds the target's main thread where Frida can borrow it without harm.
//!
//! Frida stops that thread wherever it is and makes it start another. Left to itself, it thereby
//! enters `malloc` in the middle of `malloc`, loses the upper halves of the vector registers and
//! makes `epoll_wait` fail. So the thread is first stopped at a harmless point and set spinning,
//! and all its state is put back afterwards.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libc::user_regs_struct as Registers;

use crate::guard::Guard;
use crate::maps::Maps;
use crate::process::{Process, status_of, trace_error};
use crate::ptrace::{self, RESTART_ALWAYS, RESTART_IF_UNHANDLED, Stop, Thread};
use crate::safe_points::SafePoints;

const TIMEOUT: Duration = Duration::from_secs(60);
const JUMP_TO_ITSELF: [u8; 2] = [0xeb, 0xfe];

pub(crate) struct ParkedThread<'a> {
    process: &'a Process,
    /// `None` once it has been put back.
    state: Option<ThreadState>,
    since: Instant,
    _guard: Guard,
}

/// The thread's registers and signal mask from before it was parked.
pub(crate) struct ThreadState {
    pub registers: Registers,
    pub extended: Vec<u8>,
    pub blocked: u64,
}

impl<'a> ParkedThread<'a> {
    /// `frida_pid` is Frida's Python, which is going to borrow the thread.
    pub(crate) fn new(process: &'a Process, frida_pid: u32) -> Result<Self> {
        let maps = process.maps()?;
        let spin = find_spin(process, &maps).context(
            "the process has no shared C library, so nothing can be loaded into it; link it dynamically",
        )?;
        let safe_points = SafePoints::new(process, maps)?;
        let mut guard = Guard::start().context("cannot start the guard of the main thread")?;
        ptrace::on_tracer_thread(|| {
            let thread =
                Thread::seize(process.pid as i32).map_err(|it| trace_error(process.pid, it))?;
            let registers = safe_points.reach(&thread)?;
            let since = Instant::now();
            let state = ThreadState::of(&thread, registers)?;
            guard
                .send_state(process.pid, frida_pid, spin, &state)
                .context("the guard of the main thread has ended")?;
            let below_red_zone = (registers.rsp - 256) & !15;
            thread.set_registers(&Registers {
                rip: spin,
                rsp: below_red_zone,
                orig_rax: u64::MAX,
                ..registers
            })?;
            // Block all signals but faults. Frida's calls end in a fault, and the kernel resets the
            // handler of a fault that is blocked. This fails only for a thread that has ended.
            let faults = [libc::SIGSEGV, libc::SIGTRAP, libc::SIGILL, libc::SIGBUS, libc::SIGFPE];
            thread.block_signals(!faults.map(|it| 1u64 << (it - 1)).iter().sum::<u64>())?;
            Ok(Self { process, state: Some(state), since, _guard: guard })
        })
    }

    /// Returns how long the thread was held.
    pub(crate) fn release(mut self) -> Result<Duration> {
        self.put_back().context("cannot give the process its main thread back")?;
        Ok(self.since.elapsed())
    }

    fn put_back(&mut self) -> Result<()> {
        self.state.take().map_or(Ok(()), |state| state.put_back(self.process, None))
    }
}

impl Drop for ParkedThread<'_> {
    fn drop(&mut self) {
        _ = self.put_back();
    }
}

impl ThreadState {
    fn of(thread: &Thread, mut registers: Registers) -> Result<Self> {
        let blocked = thread.blocked_signals()?;
        // A call such as `ppoll` must not be ended by a signal that its own mask keeps out.
        let blocked_in_call = status_of(thread.id as u32, "SigBlk");
        let has_own_mask = blocked_in_call.is_some_and(|it| it != format!("{blocked:016x}"));
        if has_own_mask && registers.rax == RESTART_IF_UNHANDLED {
            registers.rax = RESTART_ALWAYS;
        }
        Ok(Self { registers, extended: thread.extended_state()?, blocked })
    }

    /// With `only_at`, a main thread that stands anywhere else is left as it is.
    pub(crate) fn put_back(&self, process: &Process, only_at: Option<u64>) -> Result<()> {
        let attempt = || -> Result<()> {
            let thread = Thread::seize(process.pid as i32)?;
            let is_held = |stop: Stop| only_at.is_none_or(|spin| spin == stop.registers.rip);
            if thread.wait()?.is_some_and(is_held) && !process.is_gone() {
                thread.set_extended_state(&self.extended)?;
                thread.block_signals(self.blocked)?;
                thread.set_registers(&self.registers)?;
            }
            Ok(())
        };
        // Frida may still be tracing the thread, so retry.
        let began = Instant::now();
        loop {
            match ptrace::on_tracer_thread(attempt) {
                Err(_) if process.is_gone() => return Ok(()),
                Err(_) if began.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_millis(1)),
                outcome => return outcome,
            }
        }
    }
}

/// Two bytes of the C library's code that happen to be an endless loop.
fn find_spin(process: &Process, maps: &Maps) -> Option<u64> {
    let is_libc = |name: &str| name.starts_with("libc.so") || name.starts_with("libc-2");
    maps.0.iter().filter(|it| it.is_executable && is_libc(it.file_name())).find_map(|libc| {
        let code = process.read(libc.range.start, (libc.range.end - libc.range.start) as usize);
        let offset = code.windows(2).position(|bytes| bytes == JUMP_TO_ITSELF)?;
        Some(libc.range.start + offset as u64)
    })
}
