//! Follows a program into its children, and reports those that cannot be traced.
//!
//! A child may be given an environment without the runtime, as by `env -i` or
//! `LD_PRELOAD=other ./app`. Two entries are then added at its end, where the loader takes them
//! over any earlier ones. The child's runtime removes them before `main`, so the child sees what it
//! was given. Where loading the runtime would fail or do harm, it is taken out of the environment.

use super::{
    bytes,
    child_program::Program,
    chosen_tracer,
    environment::{self, Edit, List},
    filters,
    library::path_at,
    sandbox, session,
    source::{AllSources, Source},
    sys, untraced,
};
use crate::{
    config::{self, Config, key},
    untraced::Cause,
};
use core::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

/// The path of this library.
static OWN_PATH: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

/// Call from the constructor, once the session has read the environment.
pub(crate) fn start() {
    let environment = environment::current();
    // SAFETY: the environment is a list, and no other thread runs yet.
    unsafe {
        let count = environment::entries(environment).count();
        let last = count.checked_sub(2).map(|at| environment.add(at).cast_mut());
        if let Some(ours) = last
            .filter(|ours| environment::lookup(ours.add(1), environment::CARRIED).next().is_some())
        {
            ours.write_bytes(0, 2);
        } else if environment::variable(config::VARIABLE).is_none() {
            // Attached from outside: this process's children are not part of the run.
            return;
        }
    }
    let path = path_at(start as *const c_void);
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
    if !sandbox::allows_new_image() {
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

/// Writes an `LD_PRELOAD` entry with all of `preload` but `own`, or nothing if no library is left.
fn write_preload_without(preload: &[u8], own: &[u8], write: &mut dyn FnMut(&[u8])) {
    let mut prefix: &[u8] = b"LD_PRELOAD=";
    for library in libraries(preload).filter(|&library| library != own) {
        write(core::mem::replace(&mut prefix, b":"));
        write(library);
    }
    write(if prefix == b":" { b"\0" } else { b"" });
}

/// Starts a child with its final environment, and reports the child if it cannot be traced.
type Start<'a> = &'a dyn Fn(List, Option<Cause>) -> c_int;

/// Calls `start` with `environment`, or with a copy that has the runtime added or removed.
///
/// # Safety
/// `environment` must be a [`List`].
unsafe fn prepare_child(program: Program<'_>, environment: List, start: Start<'_>) -> c_int {
    let Some(own_path) = own_path() else { return start(environment, None) };
    let own = own_path.to_bytes();
    let cause = local_obstacle(own_path).or_else(|| program.obstacle());
    let cause = cause
        .or_else(|| untraced::is_collector_unreachable().then_some(Cause::CollectorOutOfReach));
    // SAFETY: the environment is a list.
    let (preload, config) = unsafe { preload_in(environment) };
    let filters = filters::known_count();
    let is_configured = config.is_some_and(|it| it.number(key::FILTERS).unwrap_or(0) >= filters);
    let chooser = chosen_tracer::chooser();
    let is_configured = is_configured && chooser.is_none();
    let (mut digits, mut chooser_digits) = ([0; 20], [0; 20]);
    let chooser = bytes::decimal(chooser.unwrap_or(0).into(), &mut chooser_digits);
    let filters = bytes::decimal(filters, &mut digits);
    let edit = if matches!(cause, Some(Cause::Sandbox | Cause::RuntimeOutOfReach | Cause::Foreign))
    {
        Edit {
            // CUDA and NVTX are given the runtime's path in variables of their own.
            keeps: &|entry| !entry.starts_with(b"LD_PRELOAD=") && !entry.ends_with(own),
            write_added: &|write| write_preload_without(preload, own, write),
        }
    } else if is_configured || session::has_ended() {
        return start(environment, cause);
    } else {
        Edit {
            keeps: &|_| true,
            write_added: &|write| {
                [b"LD_PRELOAD=", own, b":", preload, b"\0"].into_iter().for_each(&mut *write);
                let (counted, chose) = (key::FILTERS.as_bytes(), key::CHOSE_TRACER.as_bytes());
                let field = [counted, b"=", filters, b",", chose, b"=", chooser, b","];
                [environment::CARRIED.to_bytes(), b"="]
                    .into_iter()
                    .chain(field)
                    .for_each(&mut *write);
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
pub(crate) unsafe fn replace_image(
    program: Program<'_>,
    environment: List,
    exec: &dyn Fn(List) -> c_int,
) -> c_int {
    AllSources::before_exec();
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
pub(crate) unsafe fn spawn_child(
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

/// libc starts these shells by itself, with the process's own environment. Nothing can be added to
/// that safely, but a runtime that no child can load any more can be removed from it in place.
#[inline(never)]
pub(crate) fn prepare_shell() -> Option<()> {
    let own_path = own_path()?;
    // SAFETY: the environment is a list.
    let (preload, config) = unsafe { preload_in(environment::current()) };
    let mut cause = local_obstacle(own_path);
    // The shell would not know that the filters installed since are harmless.
    if config.is_some_and(|it| it.number(key::FILTERS).unwrap_or(0) < filters::known_count()) {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn without_ours(preload: &str) -> String {
        let mut entry = Vec::new();
        write_preload_without(preload.as_bytes(), b"/ours.so", &mut |part| entry.extend(part));
        String::from_utf8(entry).unwrap()
    }

    #[test]
    fn only_the_runtime_is_taken_out_of_the_preloads() {
        assert_eq!(without_ours("/a.so /ours.so::/x/ours.so"), "LD_PRELOAD=/a.so:/x/ours.so\0");
        assert_eq!(without_ours("/ours.so:/ours.so:"), "");
    }

    #[test]
    fn the_last_preload_decides_whether_a_child_is_traced() {
        let (ours, other) = (c"LD_PRELOAD=/c/librocsys-1.so", c"LD_PRELOAD=/other.so");
        let is_traced = |entries: [&CStr; 3]| {
            let list: Vec<_> = entries.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
            // SAFETY: the list ends with a null.
            unsafe { preload_in(list.as_ptr()) }.1.is_some()
        };
        assert!(is_traced([other, ours, c"_ROCSYS_RUNTIME=tsc=,"]));
        assert!(!is_traced([ours, other, c"_ROCSYS_RUNTIME=tsc=,"]));
        assert!(!is_traced([other, ours, c"HOME=/"]));
    }
}
