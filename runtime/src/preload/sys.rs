//! System calls made directly, so that they leave `errno` alone, are no cancellation points and
//! cannot be replaced by the program.

pub(super) use super::libc::{__cxa_atexit, __register_atfork};

use super::libc::{__errno_location, clock_gettime};
use core::{arch::asm, ffi::c_int, sync::atomic::AtomicU32};

pub(super) mod number {
    pub(crate) const READ: usize = 0;
    pub(crate) const CLOSE: usize = 3;
    pub(crate) const MMAP: usize = 9;
    pub(crate) const MPROTECT: usize = 10;
    pub(crate) const MUNMAP: usize = 11;
    pub(crate) const SIGPROCMASK: usize = 14;
    pub(crate) const ACCESS: usize = 21;
    pub(crate) const MREMAP: usize = 25;
    pub(crate) const MADVISE: usize = 28;
    pub(crate) const NANOSLEEP: usize = 35;
    pub(crate) const GETPID: usize = 39;
    pub(crate) const SOCKET: usize = 41;
    pub(crate) const CONNECT: usize = 42;
    pub(crate) const SENDMSG: usize = 46;
    pub(crate) const SETSOCKOPT: usize = 54;
    pub(crate) const GETSOCKOPT: usize = 55;
    pub(crate) const KILL: usize = 62;
    pub(crate) const FCNTL: usize = 72;
    pub(crate) const FTRUNCATE: usize = 77;
    pub(crate) const GETCWD: usize = 79;
    pub(crate) const READLINK: usize = 89;
    pub(crate) const GETRLIMIT: usize = 97;
    pub(crate) const GETEUID: usize = 107;
    pub(crate) const GETPPID: usize = 110;
    pub(crate) const SIGALTSTACK: usize = 131;
    pub(crate) const MUNLOCK: usize = 150;
    pub(crate) const PRCTL: usize = 157;
    pub(crate) const SETRLIMIT: usize = 160;
    pub(crate) const GETTID: usize = 186;
    pub(crate) const TKILL: usize = 200;
    pub(crate) const FUTEX: usize = 202;
    pub(crate) const TIMER_CREATE: usize = 222;
    pub(crate) const TIMER_SETTIME: usize = 223;
    pub(crate) const TIMER_DELETE: usize = 226;
    pub(crate) const TGKILL: usize = 234;
    pub(crate) const OPENAT: usize = 257;
    pub(crate) const MEMFD_CREATE: usize = 319;
}

pub(super) const MILLISECOND: u64 = 1_000_000;

/// Makes a system call; `None` if it fails.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub(super) unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Option<usize> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: the arguments are valid for the call, and the kernel changes no register but those named.
    unsafe {
        asm!("syscall", inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    (!(-4095..0).contains(&result)).then_some(result as usize)
}

fn id(number: usize) -> u32 {
    // SAFETY: the calls below take no arguments.
    unsafe { call(number, []) }.unwrap_or(0) as u32
}

pub(super) fn thread_id() -> u32 {
    id(number::GETTID)
}

/// What `pthread_self` gives, which on x86-64 is the thread pointer.
pub(super) fn pthread_self() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer at this address.
    unsafe { asm!("mov {}, qword ptr fs:[0]", out(reg) pointer, options(readonly, nostack)) };
    pointer
}

pub(super) fn process_id() -> u32 {
    id(number::GETPID)
}

pub(super) fn parent_id() -> u32 {
    id(number::GETPPID)
}

pub(super) fn user_id() -> u32 {
    id(number::GETEUID)
}

/// `CLOCK_BOOTTIME` in nanoseconds.
pub(super) fn boot_time() -> u64 {
    time_on(7)
}

/// `CLOCK_REALTIME` in nanoseconds.
pub(super) fn real_time() -> u64 {
    time_on(0)
}

fn time_on(clock: c_int) -> u64 {
    let mut time = [0; 2];
    // SAFETY: the array has the layout of a `timespec`.
    unsafe { clock_gettime(clock, &mut time) };
    time[0].wrapping_mul(1000 * MILLISECOND).wrapping_add(time[1])
}

/// Sleeps for less than a second, or until a signal arrives.
pub(super) fn sleep(nanoseconds: u64) {
    // SAFETY: the array has the layout of a `timespec`.
    unsafe { call(number::NANOSLEEP, [[0, nanoseconds].as_ptr() as usize]) };
}

/// Sleeps for less than a second, while `word` holds `value`.
pub(super) fn futex_wait(word: &AtomicU32, value: u32, nanoseconds: u64) {
    let timeout = [0, nanoseconds];
    let arguments = [word.as_ptr() as usize, 0, value as usize, timeout.as_ptr() as usize];
    // SAFETY: both pointers are valid.
    unsafe { call(number::FUTEX, arguments) };
}

pub(super) fn futex_wake(word: &AtomicU32) {
    // SAFETY: the pointer is valid.
    unsafe { call(number::FUTEX, [word.as_ptr() as usize, 1, 1]) };
}

/// Runs `work` with no signal handler able to interrupt it.
pub(super) fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    const SET_MASK: usize = 2;
    let (all, mut before) = (u64::MAX, 0u64);
    // SAFETY: both masks are valid and have the length given.
    unsafe {
        call(number::SIGPROCMASK, [SET_MASK, &raw const all as _, &raw mut before as _, 8]);
    }
    let result = work();
    // SAFETY: as above.
    unsafe { call(number::SIGPROCMASK, [SET_MASK, &raw const before as _, 0, 8]) };
    result
}

/// Runs `work`, which may call into libc, and puts `errno` back.
pub(super) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's own.
    let before = unsafe { *__errno_location() };
    let result = work();
    // SAFETY: as above.
    unsafe { *__errno_location() = before };
    result
}

pub(super) fn is_on_alternate_stack() -> bool {
    let mut stack = [0usize; 3];
    // SAFETY: the array has the layout of a `stack_t`.
    unsafe { call(number::SIGALTSTACK, [0, stack.as_mut_ptr() as usize]) };
    stack[1] & 1 != 0
}

/// The name that the system has for this thread, padded with zeros.
pub(super) fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: `PR_GET_NAME` writes 16 bytes.
    unsafe { call(number::PRCTL, [16, name.as_mut_ptr() as usize]) };
    name
}

#[inline(always)]
pub(super) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// The soft and the hard limit of a resource.
pub(super) fn limits(resource: usize) -> [usize; 2] {
    let mut limits = [usize::MAX; 2];
    // SAFETY: the array has the layout of an `rlimit`.
    unsafe { call(number::GETRLIMIT, [resource, limits.as_mut_ptr() as usize]) };
    limits
}

/// A descriptor that is closed when dropped.
pub(super) struct Descriptor(pub usize);

impl Descriptor {
    /// Makes a system call that gives a descriptor, even if the program has used up its own.
    ///
    /// # Safety
    /// As for [`call`].
    pub(super) unsafe fn open<const N: usize>(
        opener: usize,
        arguments: [usize; N],
    ) -> Option<Self> {
        const RLIMIT_NOFILE: usize = 7;
        // SAFETY: the arguments are valid for the call, and the arrays have the layout of an `rlimit`.
        unsafe {
            let set =
                |to: [usize; 2]| call(number::SETRLIMIT, [RLIMIT_NOFILE, to.as_ptr() as usize]);
            let past_the_limit = || {
                let [soft, hard] = limits(RLIMIT_NOFILE);
                set([hard, hard])?;
                let opened = call(opener, arguments);
                set([soft, hard]);
                opened
            };
            call(opener, arguments).or_else(past_the_limit).map(Self)
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { call(number::CLOSE, [self.0]) };
    }
}

/// Copies as much of `from` as fits to the start of `to`, and gives that length.
pub(super) fn copy_prefix(to: &mut [u8], from: &[u8]) -> usize {
    to.iter_mut().zip(from).map(|(to, from)| *to = *from).count()
}

/// Maps zeroed memory, which stays.
pub(super) fn map(len: usize) -> Option<*mut u8> {
    const READ_WRITE: usize = 3;
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: the kernel chooses an address that is free.
    Some(unsafe { call(number::MMAP, [0, len, READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX]) }? as _)
}

pub(super) fn hash(text: &[u8]) -> u64 {
    text.iter().fold(1, |hash: u64, &byte| hash.wrapping_mul(1099511628211) ^ u64::from(byte))
}

/// The bytes before the first zero.
pub(super) fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
