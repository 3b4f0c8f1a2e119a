//! The code that runs inside traced programs.
//!
//! Any of it can be entered from a signal handler, from inside an allocator, before this
//! library's constructor or after a thread's destructors. So it never allocates, takes no lock
//! that a signal could interrupt, leaves `errno` alone and cannot panic.

mod attach;
mod cuda;
mod dlsym;
mod environment;
mod exec;
mod gate;
mod hip;
mod lock;
mod message;
mod mpi;
mod next;
mod nvtx;
mod objects;
mod probe;
mod roctx;
mod sampler;
mod selection;
mod session;
mod stacks;
mod sys;
mod thread;
mod writer;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        stacks::look_up_definitions();
        // Before the program can change its environment, close descriptors or drop privileges.
        sampler::start();
        if session::current().is_some() {
            hip::attach_if_linked();
        }
        exec::start();
        attach::await_probes();
    }
    start
};

/// AddressSanitizer ends a program in which any library comes before its own, unless told not to.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const core::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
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
