//! The code that runs inside traced programs.
//!
//! Any of it can be entered from a signal handler, from inside an allocator, before this
//! library's constructor or after a thread's destructors. So it never allocates, takes no lock
//! that a signal could interrupt, leaves `errno` alone and cannot panic. It imports no function,
//! since the program could replace it: see `libc.rs` and `string_functions.rs`.

mod attach;
pub(crate) mod deep_binding;
pub(crate) mod dlsym;
pub(crate) mod exec;
mod own_path;
mod sanitizer;
pub(crate) mod string_functions;

use crate::{
    core::session,
    sources::{rocm::hip, sampler},
};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        sanitizer::stop_hiding();
        // Before the program can change its environment, close descriptors or drop privileges.
        sampler::start();
        if session::current().is_some() {
            own_path::pass_for_originals();
            hip::attach_if_linked();
        }
        exec::start();
        attach::await_probes();
    }
    start
};

/// The symbol is defined nowhere, so this library links only if no panic is reachable.
#[cfg(preload)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn rocsys_runtime_must_not_panic() -> !;
    }
    rocsys_runtime_must_not_panic()
}
