//! Follows a program into children that it gives an environment without the runtime, as `env -i`
//! and `LD_PRELOAD=other ./app` do.
//!
//! Two entries are added at the end of such an environment, where the loader takes them over any
//! earlier ones. The child's runtime removes them before `main`, so the child sees what it was given.
//!
//! `exec` and `_exit` run no exit handlers, so they also wait here for GPU records on their way.

use super::{
    cuda, dlsym,
    environment::{self, List},
    hip,
    next::Next,
    session, sys, writer,
};
use crate::config;
use core::{
    arch::naked_asm,
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

/// Like [`config::VARIABLE`], and a sign that the last two entries are ours.
pub(super) const CARRIED: &CStr = c"_ROCSYS_CARRIED";

type Text = *const c_char;
type Exec<Program> = unsafe extern "C" fn(Program, List, List) -> c_int;
type Spawn =
    unsafe extern "C" fn(*mut c_int, Text, *const c_void, *const c_void, List, List) -> c_int;

static EXECVE: Next = Next::new(c"execve");
static EXECVPE: Next = Next::new(c"execvpe");
static FEXECVE: Next = Next::new(c"fexecve");
static SPAWN: Next = Next::new(c"posix_spawn");
static SPAWNP: Next = Next::new(c"posix_spawnp");
static EXIT: Next = Next::new(c"_exit");
/// The path of this library.
static OWN_PATH: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

/// For the constructor, once the session has read the environment.
pub(super) fn start() {
    let environment = environment::current();
    // SAFETY: the environment is a list, and no other thread runs yet.
    unsafe {
        let count = environment::entries(environment).count();
        let last = count.checked_sub(2).map(|at| environment.add(at).cast_mut());
        if let Some(ours) =
            last.filter(|ours| environment::lookup(ours.add(1), CARRIED).next().is_some())
        {
            ours.write_bytes(0, 2);
        } else if environment::variable(config::VARIABLE).is_none() {
            // Attached from outside: this process's children are not part of the run.
            return;
        }
    }
    let path = dlsym::path_at(start as *const c_void);
    OWN_PATH.store(path.map_or(ptr::null(), CStr::as_ptr).cast_mut(), Relaxed);
}

/// Calls `start` with `environment`, or with a copy that loads the runtime.
unsafe fn traced(environment: List, start: &dyn Fn(List) -> c_int) -> c_int {
    const OURS: &[u8] = config::FILE_PREFIX.as_bytes();
    let is_ours = |preload: &[u8]| preload.windows(OURS.len()).any(|part| part == OURS);
    // SAFETY: the caller passes a list or null, and the path is a string that stays.
    unsafe {
        let preload = environment::lookup(environment, c"LD_PRELOAD").last().unwrap_or_default();
        let is_whole =
            is_ours(preload) && environment::lookup(environment, config::VARIABLE).next().is_some();
        let own_path = OWN_PATH.load(Relaxed);
        // After `chroot` the file is out of reach, and the loader would complain.
        let is_readable = || sys::call(sys::number::ACCESS, [own_path as usize, 4]).is_some();
        if is_whole || own_path.is_null() || session::has_ended() || !is_readable() {
            return start(environment);
        }
        let new_preload =
            [b"LD_PRELOAD=", CStr::from_ptr(own_path).to_bytes(), b":", preload, b"\0"];
        let carried = [CARRIED.to_bytes(), b"=", session::config().0, b"\0"];
        start_with_runtime(environment, [&new_preload, &carried], start)
    }
}

/// The copy lies on the stack, since whatever a child of `vfork` maps stays in its parent. That
/// stack may be a small thread's or a signal handler's, so take little more than is needed.
unsafe fn start_with_runtime(
    environment: List,
    added: [&[&[u8]]; 2],
    start: &dyn Fn(List) -> c_int,
) -> c_int {
    // SAFETY: the caller passes a list or null.
    let count = unsafe { environment::entries(environment) }.count();
    let text_len: usize = added.iter().copied().flatten().map(|part| part.len()).sum();
    let copy_and_start = match count + 3 + text_len.div_ceil(size_of::<Text>()) {
        ..=128 => start_with_copy::<128>,
        129..=256 => start_with_copy::<256>,
        257..=512 => start_with_copy::<512>,
        513..=1024 => start_with_copy::<1024>,
        1025..=4096 => start_with_copy::<4096>,
        _ => {
            writer::report_loss(b"a child was not traced: its environment lacks the runtime and is too large to add it to");
            return start(environment);
        }
    };
    // SAFETY: there is room for the entries, the two added, a null and the texts.
    unsafe { copy_and_start(environment, count, added, start) }
}

#[inline(never)]
unsafe fn start_with_copy<const WORDS: usize>(
    environment: List,
    count: usize,
    added: [&[&[u8]]; 2],
    start: &dyn Fn(List) -> c_int,
) -> c_int {
    let mut space: [Text; WORDS] = [ptr::null(); _];
    let list = space.as_mut_ptr();
    // SAFETY: up to the caller.
    unsafe {
        for (index, entry) in environment::entries(environment).take(count).enumerate() {
            list.add(index).write(entry);
        }
        let mut text = list.add(count + 3).cast::<u8>();
        for (index, parts) in added.into_iter().enumerate() {
            list.add(count + index).write(text.cast_const().cast());
            for part in parts {
                ptr::copy_nonoverlapping(part.as_ptr(), text, part.len());
                text = text.add(part.len());
            }
        }
    }
    start(list)
}

macro_rules! stand_in {
    ($name:ident($($parameter:ident: $type:ty),*) = $next:ident as $signature:ty, ($($passed:ident),*), $environment:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> c_int {
            if !stringify!($name).starts_with("posix_spawn") {
                hip::await_records();
            }
            // SAFETY: these are the caller's own arguments, for the function that it meant.
            unsafe { traced($environment, &|environment| $next.get::<$signature>()($($passed,)* environment)) }
        }
    };
}

stand_in!(execve(path: Text, words: List, given: List) = EXECVE as Exec<Text>, (path, words), given);
stand_in!(execvpe(name: Text, words: List, given: List) = EXECVPE as Exec<Text>, (name, words), given);
stand_in!(fexecve(file: c_int, words: List, given: List) = FEXECVE as Exec<c_int>, (file, words), given);
stand_in!(execv(path: Text, words: List) = EXECVE as Exec<Text>, (path, words), environment::current());
stand_in!(execvp(name: Text, words: List) = EXECVPE as Exec<Text>, (name, words), environment::current());
stand_in!(
    posix_spawn(pid: *mut c_int, path: Text, actions: *const c_void, options: *const c_void, words: List, given: List)
        = SPAWN as Spawn, (pid, path, actions, options, words), given
);
stand_in!(
    posix_spawnp(pid: *mut c_int, name: Text, actions: *const c_void, options: *const c_void, words: List, given: List)
        = SPAWNP as Spawn, (pid, name, actions, options, words), given
);

/// How the workers of Python's `multiprocessing` end.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    hip::await_records();
    cuda::await_records();
    // SAFETY: that is its type in every libc.
    unsafe { EXIT.get::<extern "C" fn(c_int) -> !>()(status) }
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

/// Defines a function whose arguments after the first are a list. With the return address out of
/// the way, those in registers are pushed next to those on the stack.
macro_rules! variadic {
    ($name:ident => $listed:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "pop rax; .cfi_adjust_cfa_offset -8; .cfi_register rip, rax",
                "push r9; push r8; push rcx; push rdx; push rsi",
                "mov rsi, rsp",
                "push rax; .cfi_adjust_cfa_offset 48; .cfi_offset rip, -48",
                "call {listed}",
                "pop rcx; .cfi_adjust_cfa_offset -8; .cfi_register rip, rcx",
                "add rsp, 40; .cfi_adjust_cfa_offset -40",
                "push rcx; .cfi_adjust_cfa_offset 8; .cfi_offset rip, -8",
                "ret",
                ".cfi_endproc",
                listed = sym $listed,
            )
        }
    };
}

variadic!(execl => execv);
variadic!(execlp => execvp);
variadic!(execle => execve_after_words);

unsafe extern "C" fn execve_after_words(path: Text, words: List) -> c_int {
    // SAFETY: `execle` takes the environment after the null that ends the words.
    unsafe {
        execve(
            path,
            words,
            words.add(environment::entries(words).count() + 1).cast::<List>().read(),
        )
    }
}
