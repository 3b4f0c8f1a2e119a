//! System calls made directly, so that they leave `errno` alone, are no cancellation points and
//! cannot be replaced by the program.

pub(crate) use super::libc::{__cxa_atexit, __register_atfork};

use super::{
    filters,
    libc::{__errno_location, clock_gettime},
};
use core::{
    arch::asm,
    ffi::{CStr, c_int},
    sync::atomic::AtomicU32,
};

macro_rules! numbers {
    ($($name:ident = $number:literal,)*) => {
        pub(crate) mod number {
            $(pub(crate) const $name: usize = $number;)*
            /// Every system call that the runtime makes.
            pub(crate) const ALL: &[usize] = &[$($name,)*];
        }
    };
}

numbers! {
    READ = 0,
    CLOSE = 3,
    MMAP = 9,
    MPROTECT = 10,
    MUNMAP = 11,
    SIGPROCMASK = 14,
    PREAD = 17,
    ACCESS = 21,
    MREMAP = 25,
    MADVISE = 28,
    SHMAT = 30,
    SHMCTL = 31,
    NANOSLEEP = 35,
    GETPID = 39,
    SOCKET = 41,
    CONNECT = 42,
    SENDMSG = 46,
    SETSOCKOPT = 54,
    GETSOCKOPT = 55,
    KILL = 62,
    SHMDT = 67,
    FCNTL = 72,
    FTRUNCATE = 77,
    GETCWD = 79,
    READLINK = 89,
    GETRLIMIT = 97,
    GETUID = 102,
    GETGID = 104,
    GETEUID = 107,
    GETPPID = 110,
    SIGALTSTACK = 131,
    MUNLOCK = 150,
    PRCTL = 157,
    SETRLIMIT = 160,
    GETTID = 186,
    GETXATTR = 191,
    TKILL = 200,
    FUTEX = 202,
    TIMER_CREATE = 222,
    TIMER_SETTIME = 223,
    TIMER_DELETE = 226,
    TGKILL = 234,
    OPENAT = 257,
    NEWFSTATAT = 262,
    MEMFD_CREATE = 319,
}

pub(crate) const AT_FDCWD: usize = -100_isize as usize;

pub(crate) const MILLISECOND: u64 = 1_000_000;

/// Makes a system call; `None` if it fails, or if the program's sandbox forbids it.
///
/// # Safety
/// The arguments must be valid for that call. Those that are left out are 0.
#[inline]
pub(crate) unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Option<usize> {
    // SAFETY: the arguments are valid for the call.
    unsafe { try_call(number, padded(arguments)) }.ok()
}

fn padded<const N: usize>(arguments: [usize; N]) -> [usize; 6] {
    core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0))
}

/// [`call`], with the error's number.
///
/// # Safety
/// As for [`call`].
#[inline(never)]
unsafe fn try_call(number: usize, arguments: [usize; 6]) -> Result<usize, isize> {
    const EPERM: isize = 1;
    if !filters::allows(number, arguments.map(Some)) {
        return Err(EPERM);
    }
    let result: isize;
    // SAFETY: the arguments are valid for the call, and the kernel changes no register but those named.
    unsafe {
        asm!("syscall", inlateout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    if (-4095..0).contains(&result) { Err(-result) } else { Ok(result as usize) }
}

fn id(number: usize) -> u32 {
    // SAFETY: the calls below take no arguments.
    unsafe { call(number, []) }.unwrap_or(0) as u32
}

pub(crate) fn thread_id() -> u32 {
    id(number::GETTID)
}

/// What `pthread_self` gives, which on x86-64 is the thread pointer.
pub(crate) fn pthread_self() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer at this address.
    unsafe { asm!("mov {}, qword ptr fs:[0]", out(reg) pointer, options(readonly, nostack)) };
    pointer
}

pub(crate) fn process_id() -> u32 {
    id(number::GETPID)
}

pub(crate) fn parent_id() -> u32 {
    id(number::GETPPID)
}

pub(crate) fn user_id() -> u32 {
    id(number::GETEUID)
}

/// The real user and group.
pub(crate) fn real_ids() -> (u32, u32) {
    (id(number::GETUID), id(number::GETGID))
}

pub(crate) fn can_access(path: &CStr, mode: usize) -> bool {
    // SAFETY: the path is a string.
    unsafe { call(number::ACCESS, [path.as_ptr() as usize, mode]) }.is_some()
}

/// `CLOCK_BOOTTIME` in nanoseconds.
pub(crate) fn boot_time() -> u64 {
    time_on(7)
}

/// `CLOCK_REALTIME` in nanoseconds.
pub(crate) fn real_time() -> u64 {
    time_on(0)
}

fn time_on(clock: c_int) -> u64 {
    let mut time = [0; 2];
    // SAFETY: the array has the layout of a `timespec`.
    unsafe { clock_gettime(clock, &mut time) };
    time[0].wrapping_mul(1000 * MILLISECOND).wrapping_add(time[1])
}

/// Sleeps for less than a second, or until a signal arrives.
pub(crate) fn sleep(nanoseconds: u64) {
    // SAFETY: the array has the layout of a `timespec`.
    unsafe { call(number::NANOSLEEP, [[0, nanoseconds].as_ptr() as usize]) };
}

/// Sleeps for less than a second, while `word` holds `value`.
pub(crate) fn futex_wait(word: &AtomicU32, value: u32, nanoseconds: u64) {
    let timeout = [0, nanoseconds];
    let arguments = [word.as_ptr() as usize, 0, value as usize, timeout.as_ptr() as usize];
    // SAFETY: both pointers are valid.
    unsafe { call(number::FUTEX, arguments) };
}

pub(crate) fn futex_wake(word: &AtomicU32) {
    // SAFETY: the pointer is valid.
    unsafe { call(number::FUTEX, [word.as_ptr() as usize, 1, 1]) };
}

/// Runs `work` with no signal handler able to interrupt it.
pub(crate) fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    const SET_MASK: usize = 2;
    let (all, mut before) = (u64::MAX, 0u64);
    // SAFETY: both masks are valid and have the length given.
    let blocked = unsafe {
        call(number::SIGPROCMASK, [SET_MASK, &raw const all as _, &raw mut before as _, 8])
    };
    let result = work();
    // SAFETY: the saved mask is valid and has the length given.
    blocked.and_then(|_| unsafe {
        call(number::SIGPROCMASK, [SET_MASK, &raw const before as _, 0, 8])
    });
    result
}

/// Runs `work`, which may call into libc, and puts `errno` back.
pub(crate) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's own.
    let before = unsafe { *__errno_location() };
    let result = work();
    // SAFETY: the location of `errno` is this thread's own.
    unsafe { *__errno_location() = before };
    result
}

pub(crate) fn is_on_alternate_stack() -> bool {
    let mut stack = [0usize; 3];
    // SAFETY: the array has the layout of a `stack_t`.
    unsafe { call(number::SIGALTSTACK, [0, stack.as_mut_ptr() as usize]) };
    stack[1] & 1 != 0
}

/// The name that the system has for this thread, padded with zeros.
pub(crate) fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: `PR_GET_NAME` writes 16 bytes.
    unsafe { call(number::PRCTL, [16, name.as_mut_ptr() as usize]) };
    name
}

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// The soft and the hard limit of a resource.
pub(crate) fn limits(resource: usize) -> [usize; 2] {
    let mut limits = [usize::MAX; 2];
    // SAFETY: the array has the layout of an `rlimit`.
    unsafe { call(number::GETRLIMIT, [resource, limits.as_mut_ptr() as usize]) };
    limits
}

/// A descriptor that is closed when dropped.
pub(crate) struct Descriptor(pub usize);

impl Descriptor {
    /// Makes a system call that gives a descriptor, even if the program has used up its own.
    ///
    /// # Safety
    /// As for [`call`].
    pub(crate) unsafe fn open<const N: usize>(
        opener: usize,
        arguments: [usize; N],
    ) -> Option<Self> {
        const RLIMIT_NOFILE: usize = 7;
        const EMFILE: isize = 24;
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
            match try_call(opener, padded(arguments)) {
                Err(EMFILE) => past_the_limit().map(Self),
                opened => opened.ok().map(Self),
            }
        }
    }

    pub(crate) fn to_read(path: &CStr) -> Option<Self> {
        const READ_ONLY_CLOEXEC: usize = 0o2000000;
        // SAFETY: the path is a string.
        unsafe { Self::open(number::OPENAT, [AT_FDCWD, path.as_ptr() as usize, READ_ONLY_CLOEXEC]) }
    }

    /// Gives how much was read, which is 0 after an error too.
    pub(crate) fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let arguments = [self.0, buffer.as_mut_ptr() as usize, buffer.len(), offset as usize];
        // SAFETY: the buffer is writable for the length given.
        unsafe { call(number::PREAD, arguments) }.unwrap_or(0)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { call(number::CLOSE, [self.0]) };
    }
}

/// Maps zeroed memory, which stays.
pub(crate) fn map(len: usize) -> Option<*mut u8> {
    const READ_WRITE: usize = 3;
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: the kernel chooses an address that is free.
    Some(unsafe { call(number::MMAP, [0, len, READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX]) }? as _)
}
