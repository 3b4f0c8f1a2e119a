//! The stand-ins for the functions that start another program, and for `_exit`.
//!
//! `exec` and `_exit` run no exit handlers, so the sources are told here that the image is ending.

use crate::core::{
    child_program::Program,
    children::{prepare_shell, replace_image, spawn_child},
    environment::{self, List},
    next::Next,
    session::{self, NEXT_SITE},
    source::{AllSources, Source},
    thread::Thread,
};
use core::{
    arch::naked_asm,
    ffi::{CStr, c_char, c_int, c_void},
    sync::atomic::Ordering::Relaxed,
};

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
/// A null path is left for libc to refuse.
///
/// # Safety
/// `text` must be null or a string that outlives the result.
unsafe fn string<'a>(text: Text) -> &'a CStr {
    // SAFETY: it is a string unless it is null.
    if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } }
}

macro_rules! exec_stand_in {
    ($name:ident($file:ident: $type:ty $(, $given:ident)?) = $next:ident, $program:expr, $environment:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($file: $type, words: List $(, $given: List)?) -> c_int {
            // SAFETY: these are the program's own arguments, for the function that it meant.
            unsafe {
                replace_image($program, $environment, &|list| $next.get::<Exec<$type>>()($file, words, list))
            }
        }
    };
}

exec_stand_in!(execve(path: Text, given) = EXECVE, Program::Path(string(path)), given);
exec_stand_in!(execvpe(name: Text, given) = EXECVPE, Program::Name(string(name)), given);
exec_stand_in!(fexecve(file: c_int, given) = FEXECVE, Program::Descriptor(file), given);
exec_stand_in!(execv(path: Text) = EXECVE, Program::Path(string(path)), environment::current());
exec_stand_in!(execvp(name: Text) = EXECVPE, Program::Name(string(name)), environment::current());

/// # Safety
/// These must be the arguments of a call of `syscall` for `execve`.
pub(super) unsafe extern "C" fn execve_by_syscall(
    call: usize,
    path: Text,
    words: List,
    given: List,
) -> isize {
    // SAFETY: these are the program's own arguments, for the function that it meant.
    unsafe {
        let real = super::seccomp::SYSCALL.get::<unsafe extern "C" fn(usize, ...) -> c_int>();
        replace_image(Program::Path(string(path)), given, &|list| real(call, path, words, list))
            as isize
    }
}

macro_rules! spawn_stand_in {
    ($name:ident = $next:ident, $program:path) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pid: *mut c_int,
            file: Text,
            actions: *const c_void,
            options: *const c_void,
            words: List,
            given: List,
        ) -> c_int {
            // SAFETY: these are the program's own arguments, for the function that it meant.
            unsafe {
                let spawn =
                    |pid, list| $next.get::<Spawn>()(pid, file, actions, options, words, list);
                spawn_child($program(string(file)), pid, given, &spawn)
            }
        }
    };
}

spawn_stand_in!(posix_spawn = SPAWN, Program::Path);
spawn_stand_in!(posix_spawnp = SPAWNP, Program::Name);

static SYSTEM: Next = Next::new(c"system");
static POPEN: Next = Next::new(c"popen");

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: Text) -> c_int {
    if !command.is_null() {
        prepare_shell();
    }
    // SAFETY: this is the program's own argument, for the function that it meant.
    unsafe { SYSTEM.get::<unsafe extern "C" fn(Text) -> c_int>()(command) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: Text, mode: Text) -> *mut c_void {
    prepare_shell();
    // SAFETY: these are the program's own arguments, for the function that it meant.
    unsafe { POPEN.get::<unsafe extern "C" fn(Text, Text) -> *mut c_void>()(command, mode) }
}

static VFORK: Next = Next::new(c"vfork");

/// Leaves by a jump, since the real function returns twice.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn vfork() -> c_int {
    naked_asm!(
        ".cfi_startproc",
        "push rax; .cfi_adjust_cfa_offset 8",
        "call {prepare}",
        "pop rcx; .cfi_adjust_cfa_offset -8",
        "jmp rax",
        ".cfi_endproc",
        prepare = sym prepare_vfork,
    )
}

/// A child of `vfork` shares its parent's memory. If it recorded first, the parent's session would
/// be started in the child's name, and end with it.
extern "C" fn prepare_vfork() -> usize {
    if NEXT_SITE.load(Relaxed) > 1 || Thread::current().session.get() != 0 {
        session::current();
    }
    VFORK.address()
}

/// How the workers of Python's `multiprocessing` end.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    AllSources::before_immediate_exit();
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
