//! Follows a program into its children, and reports those that cannot be traced.
//!
//! A child may be given an environment without the runtime, as by `env -i` or
//! `LD_PRELOAD=other ./app`. Two entries are then added at its end, where the loader takes them
//! over any earlier ones. The child's runtime removes them before `main`, so the child sees what it
//! was given. Where loading the runtime would fail or do harm, it is taken out of the environment.
//!
//! `exec` and `_exit` run no exit handlers, so they also wait here for GPU records on their way.

use super::dlsym;
use crate::{
    config::{self, Config, key},
    core::{
        child_program::Program,
        environment::{self, Edit, List},
        next::Next,
        sandbox,
        session::{self, NEXT_SITE},
        sys,
        thread::Thread,
        untraced,
    },
    sources::{cuda, rocm::hip},
    untraced::Cause,
};
use core::{
    arch::naked_asm,
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

/// Like [`config::VARIABLE`], and a sign that the last two entries are ours.
pub(crate) const CARRIED: &CStr = c"_ROCSYS_CARRIED";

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
pub(crate) fn start() {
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

fn own_path() -> Option<&'static CStr> {
    let path = OWN_PATH.load(Relaxed);
    // SAFETY: the loader keeps the path for as long as the library, which stays.
    (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })
}

/// Why no child can load the runtime safely from here.
fn local_obstacle(own_path: &CStr) -> Option<Cause> {
    const R_OK: usize = 4;
    if !sandbox::spares_new_image() {
        return Some(Cause::Sandbox);
    }
    (!sys::can_access(own_path, R_OK)).then_some(Cause::RuntimeOutOfReach)
}

/// The `LD_PRELOAD` that the loader would take from `environment`, and whether that environment
/// loads and configures the runtime.
///
/// # Safety
/// `environment` must be a [`List`] that outlives the result.
unsafe fn preload_in<'a>(environment: List) -> (&'a [u8], Option<Config<'a>>) {
    const OURS: &[u8] = config::FILE_PREFIX.as_bytes();
    // SAFETY: the environment is a list.
    let (preload, config) = unsafe {
        let preload = environment::lookup(environment, c"LD_PRELOAD").last().unwrap_or_default();
        (preload, environment::lookup(environment, config::VARIABLE).next())
    };
    let has_ours = preload.windows(OURS.len()).any(|part| part == OURS);
    (preload, config.filter(|_| has_ours).map(Config))
}

fn libraries(preload: &[u8]) -> impl Iterator<Item = &[u8]> {
    preload.split(|byte| b": ".contains(byte)).filter(|library| !library.is_empty())
}

/// Starts a child with the environment that it gets, and reports it if there is a cause.
type Start<'a> = &'a dyn Fn(List, Option<Cause>) -> c_int;

/// Calls `start` with `environment`, or with a copy that has the runtime added or removed.
///
/// # Safety
/// `environment` must be a [`List`].
unsafe fn prepare_child(program: Program<'_>, environment: List, start: Start<'_>) -> c_int {
    let Some(own_path) = own_path() else { return start(environment, None) };
    let own = own_path.to_bytes();
    let cause = local_obstacle(own_path).or_else(|| program.obstacle());
    let cause = cause.or_else(|| untraced::is_cut_off().then_some(Cause::CollectorOutOfReach));
    // SAFETY: the environment is a list.
    let (preload, config) = unsafe { preload_in(environment) };
    let filters = sandbox::known_count();
    let is_whole = config.is_some_and(|it| it.number(key::FILTERS).unwrap_or(0) >= filters);
    let mut digits = [0; 20];
    let filters = sys::decimal(filters, &mut digits);
    let edit = if matches!(cause, Some(Cause::Sandbox | Cause::RuntimeOutOfReach | Cause::Foreign))
    {
        Edit {
            // CUDA and NVTX are given the runtime's path in variables of their own.
            keeps: &|entry| !entry.starts_with(b"LD_PRELOAD=") && !entry.ends_with(own),
            write_added: &|write| {
                let mut prefix: &[u8] = b"LD_PRELOAD=";
                for library in libraries(preload).filter(|&library| library != own) {
                    [core::mem::replace(&mut prefix, b":"), library]
                        .into_iter()
                        .for_each(&mut *write);
                }
                write(if prefix == b":" { b"\0" } else { b"" });
            },
        }
    } else if is_whole || session::has_ended() {
        return start(environment, cause);
    } else {
        Edit {
            keeps: &|_| true,
            write_added: &|write| {
                [b"LD_PRELOAD=", own, b":", preload, b"\0"].into_iter().for_each(&mut *write);
                let field = [key::FILTERS.as_bytes(), b"=", filters, b","];
                [CARRIED.to_bytes(), b"="].into_iter().chain(field).for_each(&mut *write);
                [session::config().0, b"\0"].into_iter().for_each(write);
            },
        }
    };
    // SAFETY: the environment is a list.
    unsafe { edit.apply(environment, &|copy| start(copy, cause)) }
        .unwrap_or_else(|| start(environment, cause.or(Some(Cause::EnvironmentTooLarge))))
}

/// # Safety
/// `environment` must be a [`List`].
unsafe fn replace_image(
    program: Program<'_>,
    environment: List,
    exec: &dyn Fn(List) -> c_int,
) -> c_int {
    hip::await_records();
    let start = |environment, cause: Option<Cause>| {
        let report = |cause| untraced::report_child(sys::process_id(), program.name(), cause);
        let ticket = cause.and_then(report);
        let failure = exec(environment);
        ticket.into_iter().for_each(untraced::withdraw);
        failure
    };
    // SAFETY: the environment is a list.
    unsafe { prepare_child(program, environment, &start) }
}

/// # Safety
/// `environment` must be a [`List`], and `pid` null or writable.
unsafe fn spawn_child(
    program: Program<'_>,
    pid: *mut c_int,
    environment: List,
    spawn: &dyn Fn(*mut c_int, List) -> c_int,
) -> c_int {
    let mut unwanted = 0;
    let pid = if pid.is_null() { &raw mut unwanted } else { pid };
    let start = |environment, cause: Option<Cause>| {
        let error = spawn(pid, environment);
        if let Some(cause) = cause.filter(|_| error == 0) {
            // SAFETY: a spawn that succeeds has written the pid.
            untraced::report_child(unsafe { *pid } as u32, program.name(), cause);
        }
        error
    };
    // SAFETY: the environment is a list.
    unsafe { prepare_child(program, environment, &start) }
}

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

/// libc starts these shells by itself, with the process's own environment. Nothing can be added to
/// that safely, but a runtime that no child can load any more can be struck out of it.
#[inline(never)]
fn prepare_shell() -> Option<()> {
    let own_path = own_path()?;
    // SAFETY: the environment is a list.
    let (preload, config) = unsafe { preload_in(environment::current()) };
    let mut cause = local_obstacle(own_path);
    // The shell would not know that the filters installed since are harmless.
    if config.is_some_and(|it| it.number(key::FILTERS).unwrap_or(0) < sandbox::known_count()) {
        cause = cause.or(Some(Cause::Sandbox));
    }
    if cause.is_some() {
        let ours = libraries(preload).filter(|&library| library == own_path.to_bytes());
        for (start, len) in ours.map(|library| (library.as_ptr().cast_mut(), library.len())) {
            // SAFETY: text that names our file was made at run time, so it is writable.
            unsafe { ptr::write_bytes(start, b':', len) };
        }
    }
    let cause = cause.or(config.is_none().then_some(Cause::ShellWithoutRuntime))?;
    untraced::report_child(sys::process_id(), b"sh, a child of the process", cause);
    Some(())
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
