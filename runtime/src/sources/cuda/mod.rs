//! Attaches to CUDA through CUPTI. The driver calls in as it starts, because the launcher names
//! this library in `CUDA_INJECTION64_PATH`.

mod activity;
mod buffers;
mod callback;
mod cupti;
mod devices;
mod find;
mod flush;
mod functions;
mod graph_mode;
mod graph_table;
mod graphs;
mod other_tools;
mod tracing;

use crate::{
    config::{FILE_PREFIX, key},
    core::{
        environment,
        library::Dlsym,
        session,
        source::Source,
        switch::Follower,
        symbol_lookup::{Found, SymbolLookup, skip_runtime},
        thread::hiding_calls,
        writer,
    },
    cupti_abi::status::SUCCESS,
    executable::file_name,
    record,
};
use core::{
    ffi::c_int,
    sync::atomic::{AtomicBool, Ordering::*},
};

pub(super) struct Cuda;

impl Source for Cuda {
    type ThreadState = callback::CudaThread;

    fn answer_lookup(lookup: SymbolLookup<'_>) -> Option<Dlsym> {
        if other_tools::is_client_entry_point(lookup.name()) {
            match lookup.find_exported_name() {
                Found::Theirs => other_tools::release_cupti(),
                Found::OnlyOurs => return Some(skip_runtime),
                Found::Nothing => {}
            }
        }
        note_lookup(lookup.name());
        None
    }

    fn before_immediate_exit() {
        flush::await_records();
    }

    fn name_cuda_stream(stream: usize, name: &[u8]) {
        name_stream(stream, name);
    }
}

/// Always succeeds: the program must go on running even if tracing fails.
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn InitializeInjection() -> c_int {
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    let is_wanted = session::current().is_some() && session::config().is_on(key::CUDA);
    if is_wanted && !HAS_TRIED.swap(true, AcqRel) {
        let follower = Follower::join();
        hiding_calls(|| {
            if let Err(reason) = attach(follower) {
                tracing::give_up(reason);
                follower.leave();
            }
        });
    }
    1
}

/// A run that has not started leaves CUPTI unloaded, unless it has to see `cudaProfilerStart`.
fn attach(follower: Follower) -> Result<(), &'static str> {
    let is_wanted = follower.is_wanted();
    if is_wanted || session::config().is_on(key::START_PAUSED) {
        graphs::allow_whole_if_wanted(tracing::subscribe()?);
    }
    if is_wanted {
        tracing::start()?;
    }
    flush::start(follower)
}

/// Reports a loss if the program is looking for the driver, and that will not load us.
fn note_lookup(name: &[u8]) {
    if name != b"cuGetProcAddress_v2" || !session::config().is_on(key::CUDA) {
        return;
    }
    // The CUDA runtime is opening the driver, which calls in only if this names our file.
    match environment::variable(c"CUDA_INJECTION64_PATH").map(file_name) {
        None => writer::report_loss(
            b"CUDA and NVTX are missing for a process that was started with a cleared \
              environment; pass CUDA_INJECTION64_PATH and NVTX_INJECTION64_PATH on to it",
        ),
        Some(tool) if !tool.starts_with(FILE_PREFIX.as_bytes()) => writer::report_loss(
            b"CUDA calls and GPU work are missing: CUDA_INJECTION64_PATH gives them to another tool",
        ),
        Some(_) => {}
    }
}

fn name_stream(stream: usize, name: &[u8]) {
    let Some(cupti) = tracing::subscribed().filter(|_| flush::is_running()) else { return };
    let mut id = 0;
    if hiding_calls(|| (cupti.stream_id)(0, stream, 0, &mut id)) == SUCCESS {
        writer::emit(record::NameStreamById { id: id.into() }, name);
    }
}
