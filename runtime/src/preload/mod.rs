//! What makes the core and the sources a preloaded library: its constructor and destructor, and the
//! stand-ins for libc's functions that belong to no one source. The core's rules hold here too.

mod attach;
mod deep_binding;
mod dlsym;
mod exec;
mod sanitizer;
mod seccomp;
mod stacks;
mod string_functions;

use crate::core::{
    children, instrumented_copies, session,
    source::{AllSources, Source},
};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        sanitizer::stop_hiding();
        // Before the program can change its environment, close descriptors or drop privileges.
        if session::current().is_some() {
            instrumented_copies::report_original_paths();
        }
        AllSources::start();
        children::start();
        attach::await_probes();
    }
    start
};

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = {
    extern "C" fn at_exit() {
        AllSources::at_exit();
    }
    at_exit
};

/// The start-up code of every file calls this, if it exists, before the file's constructors. That
/// is how we learn of a `dlopen`, which cannot be wrapped because its search depends on its caller.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    AllSources::files_loaded();
    deep_binding::redirect_new_files();
}

/// The symbol is defined nowhere, so this library links only if no panic is reachable.
#[cfg(preload)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn rocsys_runtime_must_not_panic() -> !;
    }
    rocsys_runtime_must_not_panic()
}
