//! The code that runs inside traced programs.
//!
//! Any of it can be entered from a signal handler, from inside an allocator, before this
//! library's constructor or after a thread's destructors. So it never allocates, takes no lock
//! that a signal could interrupt, leaves `errno` alone and cannot panic. It imports no function,
//! since the program could replace it: see `libc.rs` and `string_functions.rs`.

mod attach;
mod child_program;
mod cuda;
mod deep_binding;
mod dlsym;
mod environment;
mod exec;
mod gate;
mod hip;
mod libc;
mod lock;
mod message;
mod mpi;
mod next;
mod nvtx;
mod objects;
mod own_path;
mod probe;
mod rocm;
mod roctx;
mod sampler;
mod sandbox;
mod sanitizer;
mod selection;
mod session;
mod stacks;
mod string_functions;
mod sys;
mod tail_call;
mod thread;
mod untraced;
mod writer;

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
