//! Follows a program into children that it gives an environment without the runtime, as `env -i`
//! and `LD_PRELOAD=other ./app` do.
//!
//! Two entries are added at the end of such an environment, where the loader takes them over any
//! earlier ones. The child's runtime removes them before `main`, so the child sees what it was given.

use super::{
    dlsym,
    next::Next,
    session,
    sys::{self, List},
    writer,
};
use crate::config;
use core::{
    arch::naked_asm,
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

/// Like [`config::VARIABLE`], and a sign that the last two entries are ours.
pub const CARRIED: &CStr = c"_ROCSYS_CARRIED";
const MAX_ENTRIES: usize = 2048;

type Text = *const c_char;
type Exec<Program> = unsafe extern "C" fn(Program, List, List) -> c_int;
type Spawn =
    unsafe extern "C" fn(*mut c_int, Text, *const c_void, *const c_void, List, List) -> c_int;

static EXECVE: Next = Next::new(c"execve");
static EXECVPE: Next = Next::new(c"execvpe");
static FEXECVE: Next = Next::new(c"fexecve");
static SPAWN: Next = Next::new(c"posix_spawn");
static SPAWNP: Next = Next::new(c"posix_spawnp");
/// The path of this library.
static OWN_PATH: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

/// For the constructor, once the session has read the environment.
pub fn start() {
    [&EXECVE, &EXECVPE, &FEXECVE, &SPAWN, &SPAWNP].iter().for_each(|next| _ = next.address());
    let environment = sys::environment();
    // SAFETY: the environment is a list, and no other thread runs yet.
    unsafe {
        let count = sys::entries(environment).count();
        let last = count.checked_sub(2).map(|at| environment.add(at).cast_mut());
        if let Some(ours) = last.filter(|ours| sys::lookup(ours.add(1), CARRIED).next().is_some()) {
            ours.write_bytes(0, 2);
        } else if sys::variable(config::VARIABLE).is_none() {
            // Attached from outside: this process's children are not part of the run.
            return;
        }
    }
    let path = dlsym::path_at(start as *const c_void);
    OWN_PATH.store(path.map_or(ptr::null(), CStr::as_ptr).cast_mut(), Relaxed);
}

/// Calls `start` with `environment`, or with a copy that loads the runtime.
unsafe fn traced(environment: List, start: &dyn Fn(List) -> c_int) -> c_int {
    let is_ours = |preload: &[u8]| preload.windows(10).any(|part| part == b"librocsys-");
    // SAFETY: the caller passes a list or null, and the path is a string that stays.
    unsafe {
        let preload = sys::lookup(environment, c"LD_PRELOAD").last().unwrap_or_default();
        let is_whole =
            is_ours(preload) && sys::lookup(environment, config::VARIABLE).next().is_some();
        let own_path = OWN_PATH.load(Relaxed);
        // After `chroot` the file is out of reach, and the loader would complain.
        let is_readable = || sys::call(sys::number::ACCESS, [own_path as usize, 4]).is_some();
        if is_whole || own_path.is_null() || session::has_ended() || !is_readable() {
            return start(environment);
        }
        start_with_runtime(environment, CStr::from_ptr(own_path).to_bytes(), preload, start)
    }
}

/// Apart, so that only children that need it pay for its stack.
#[inline(never)]
unsafe fn start_with_runtime(
    environment: List,
    own_path: &[u8],
    preload: &[u8],
    start: &dyn Fn(List) -> c_int,
) -> c_int {
    let mut list: [Text; MAX_ENTRIES + 3] = [ptr::null(); _];
    let (mut new_preload, mut carried) = ([0; 4096], [0; config::MAX_LEN + 32]);
    let added = [
        join(&mut new_preload, &[b"LD_PRELOAD=", own_path, b":", preload]),
        join(&mut carried, &[CARRIED.to_bytes(), b"=", session::config().0]),
    ];
    // SAFETY: the caller passes a list or null.
    let entries = || unsafe { sys::entries(environment) };
    if added.contains(&None) || entries().count() > MAX_ENTRIES {
        writer::warn(b"a child was not traced: its environment lacks the runtime and is too large to add it to");
        return start(environment);
    }
    list.iter_mut()
        .zip(entries().chain(added.into_iter().flatten()))
        .for_each(|(to, from)| *to = from);
    start(list.as_ptr())
}

/// Makes a string of `parts` in a buffer of zeros, if they fit.
fn join(buffer: &mut [u8], parts: &[&[u8]]) -> Option<Text> {
    let fits = parts.iter().map(|part| part.len()).sum::<usize>() < buffer.len();
    buffer.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
    fits.then_some(buffer.as_ptr().cast())
}

macro_rules! stand_in {
    ($name:ident($($parameter:ident: $type:ty),*) = $next:ident as $signature:ty, ($($passed:ident),*), $environment:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> c_int {
            // SAFETY: these are the caller's own arguments, for the function that it meant.
            unsafe { traced($environment, &|environment| $next.get::<$signature>()($($passed,)* environment)) }
        }
    };
}

stand_in!(execve(path: Text, words: List, given: List) = EXECVE as Exec<Text>, (path, words), given);
stand_in!(execvpe(name: Text, words: List, given: List) = EXECVPE as Exec<Text>, (name, words), given);
stand_in!(fexecve(file: c_int, words: List, given: List) = FEXECVE as Exec<c_int>, (file, words), given);
stand_in!(execv(path: Text, words: List) = EXECVE as Exec<Text>, (path, words), sys::environment());
stand_in!(execvp(name: Text, words: List) = EXECVPE as Exec<Text>, (name, words), sys::environment());
stand_in!(
    posix_spawn(pid: *mut c_int, path: Text, actions: *const c_void, options: *const c_void, words: List, given: List)
        = SPAWN as Spawn, (pid, path, actions, options, words), given
);
stand_in!(
    posix_spawnp(pid: *mut c_int, name: Text, actions: *const c_void, options: *const c_void, words: List, given: List)
        = SPAWNP as Spawn, (pid, name, actions, options, words), given
);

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
    unsafe { execve(path, words, words.add(sys::entries(words).count() + 1).cast::<List>().read()) }
}
