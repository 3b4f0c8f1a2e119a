//! Stops threads of the target for a moment, without their noticing.
#![allow(unsafe_code)]

use std::io;
use std::mem;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use libc::{c_uint, user_regs_struct as Registers};

use crate::process::has_ended;

/// How long a thread may take to stop, which it cannot while it waits for a disk.
const TIMEOUT: Duration = Duration::from_secs(5);
const NT_X86_XSTATE: usize = 0x202;
const PTRACE_GETSIGMASK: c_uint = 0x420a;
const PTRACE_SETSIGMASK: c_uint = 0x420b;
/// The kernel's own results for a call that is to start again: ERESTARTNOINTR and ERESTARTNOHAND.
pub(crate) const RESTART_ALWAYS: u64 = 513u64.wrapping_neg();
pub(crate) const RESTART_IF_UNHANDLED: u64 = 514u64.wrapping_neg();
/// All such results, negated: ERESTARTSYS to ERESTART_RESTARTBLOCK.
const RESTARTS: RangeInclusive<u64> = 512..=516;

/// Runs `work` on a thread of its own. When that ends, the kernel lets go of whatever it still
/// traces, threads that never stopped and those that have died included.
pub(crate) fn on_tracer_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A traced thread, which goes on when this is dropped. Use it within one [`on_tracer_thread`].
pub(crate) struct Thread {
    pub id: i32,
}

/// The ptrace requests that take no pointer.
#[derive(Clone, Copy)]
enum PlainRequest {
    Seize,
    Interrupt,
    Continue { signal: i32 },
    Detach,
}

pub(crate) struct Stop {
    pub registers: Registers,
    /// Whether a signal was delivered before the stop, so that the thread may be at the start of a
    /// handler.
    pub took_signal: bool,
}

impl Stop {
    /// The number of the system call that it is in, or has just made.
    pub(crate) fn system_call(&self) -> Option<i64> {
        Some(self.registers.orig_rax as i64).filter(|&call| call >= 0)
    }

    /// Whether the stop broke into a system call, which is going to start again.
    pub(crate) fn was_waiting(&self) -> bool {
        self.system_call().is_some() && RESTARTS.contains(&self.registers.rax.wrapping_neg())
    }
}

impl Thread {
    /// Asks it to stop; [`Thread::wait`] comes next.
    pub(crate) fn seize(id: i32) -> io::Result<Self> {
        let thread = Self { id };
        thread.send(PlainRequest::Seize)?;
        thread.send(PlainRequest::Interrupt)?;
        Ok(thread)
    }

    /// Lets it run for an instant; [`Thread::wait`] comes next.
    pub(crate) fn run_briefly(&self) -> io::Result<()> {
        self.send(PlainRequest::Continue { signal: 0 })?;
        std::thread::sleep(Duration::from_micros(50));
        self.send(PlainRequest::Interrupt)
    }

    /// `None` if it has ended instead. An exit status is left for the parent.
    pub(crate) fn wait(&self) -> io::Result<Option<Stop>> {
        let (began, mut took_signal) = (Instant::now(), false);
        loop {
            // SAFETY: zeros are valid for the type, and a stop fills in both fields.
            let (result, stopped, status) = unsafe {
                let mut info: libc::siginfo_t = mem::zeroed();
                let options = libc::WSTOPPED | libc::WNOHANG | libc::__WALL;
                let result = libc::waitid(libc::P_PID, self.id as u32, &mut info, options);
                (result, info.si_pid(), info.si_status())
            };
            if result < 0 {
                return Ok(None);
            } else if stopped != 0 && status >> 8 == libc::PTRACE_EVENT_STOP {
                return Ok(self
                    .restart_interrupted_call()
                    .ok()
                    .map(|registers| Stop { registers, took_signal }));
            } else if stopped != 0 {
                took_signal = true;
                _ = self.send(PlainRequest::Interrupt);
                _ = self.send(PlainRequest::Continue { signal: status });
            } else if began.elapsed() > Duration::from_millis(20) && has_ended(self.id) {
                return Ok(None);
            } else if began.elapsed() > TIMEOUT {
                return Err(io::Error::other(format!("thread {} does not stop", self.id)));
            } else {
                std::thread::sleep(Duration::from_micros(20));
            }
        }
    }

    /// Some calls, such as `epoll_wait`, fail with EINTR after any stop. They are made to start
    /// again, unless a signal handler runs first.
    fn restart_interrupted_call(&self) -> io::Result<Registers> {
        // SAFETY: zeros are valid for the type.
        let mut registers: Registers = unsafe { mem::zeroed() };
        // SAFETY: the request fills in one such structure.
        unsafe { self.request(libc::PTRACE_GETREGS, 0, &raw mut registers as usize) }?;
        let call = registers.orig_rax as i64;
        if call >= 0 && call != libc::SYS_close && registers.rax as i64 == -i64::from(libc::EINTR) {
            registers.rax = RESTART_IF_UNHANDLED;
            self.set_registers(&registers)?;
        }
        Ok(registers)
    }

    pub(crate) fn set_registers(&self, registers: &Registers) -> io::Result<()> {
        // SAFETY: the request reads one such structure.
        unsafe { self.request(libc::PTRACE_SETREGS, 0, std::ptr::from_ref(registers) as usize) }
    }

    /// The floating-point, vector and matrix registers.
    pub(crate) fn extended_state(&self) -> io::Result<Vec<u8>> {
        let mut state = vec![0u8; 64 << 10];
        let mut buffer = libc::iovec { iov_base: state.as_mut_ptr().cast(), iov_len: state.len() };
        // SAFETY: the request writes to the `iovec`, and to no more of the vector than that gives.
        unsafe { self.request(libc::PTRACE_GETREGSET, NT_X86_XSTATE, &raw mut buffer as usize) }?;
        state.truncate(buffer.iov_len);
        Ok(state)
    }

    pub(crate) fn set_extended_state(&self, state: &[u8]) -> io::Result<()> {
        let mut buffer =
            libc::iovec { iov_base: state.as_ptr().cast_mut().cast(), iov_len: state.len() };
        // SAFETY: the request writes to the `iovec`, and only reads the bytes that it gives.
        unsafe { self.request(libc::PTRACE_SETREGSET, NT_X86_XSTATE, &raw mut buffer as usize) }
    }

    /// The thread's signal mask, even within a call such as `ppoll` that has put another in force.
    pub(crate) fn blocked_signals(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the request writes 8 bytes, the size that is passed.
        unsafe { self.request(PTRACE_GETSIGMASK, size_of::<u64>(), &raw mut mask as usize) }?;
        Ok(mask)
    }

    pub(crate) fn block_signals(&self, mask: u64) -> io::Result<()> {
        // SAFETY: the request reads 8 bytes, the size that is passed.
        unsafe { self.request(PTRACE_SETSIGMASK, size_of::<u64>(), &raw const mask as usize) }
    }

    fn send(&self, request: PlainRequest) -> io::Result<()> {
        let (request, data) = match request {
            PlainRequest::Seize => (libc::PTRACE_SEIZE, 0),
            PlainRequest::Interrupt => (libc::PTRACE_INTERRUPT, 0),
            PlainRequest::Continue { signal } => (libc::PTRACE_CONT, signal as usize),
            PlainRequest::Detach => (libc::PTRACE_DETACH, 0),
        };
        // SAFETY: none of these requests takes a pointer.
        unsafe { self.request(request, 0, data) }
    }

    /// # Safety
    /// Where the request takes `data` for a pointer, it must be valid for all that the kernel reads
    /// and writes through it.
    unsafe fn request(&self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: the kernel touches no memory of this process but through `data`.
        let result = unsafe { libc::ptrace(request, self.id, address, data) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        _ = self.send(PlainRequest::Detach);
    }
}

pub(crate) type RegisterWords = [u64; size_of::<Registers>() / 8];

pub(crate) fn to_words(registers: Registers) -> RegisterWords {
    // SAFETY: the structure is nothing but 64-bit numbers.
    unsafe { mem::transmute(registers) }
}

pub(crate) fn from_words(words: RegisterWords) -> Registers {
    // SAFETY: as above.
    unsafe { mem::transmute(words) }
}
