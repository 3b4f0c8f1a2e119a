//! Attaches to CUDA through CUPTI. The driver calls in as it starts, because the launcher names
//! this library in `CUDA_INJECTION64_PATH`.

mod activity;
mod buffers;
mod callback;
mod cupti;
mod devices;
mod find;
mod flush;
mod other_tools;

pub(crate) use callback::OpenCall;
pub(crate) use flush::await_records;
pub(crate) use other_tools::{is_entrance, step_aside};

use crate::{
    config::{FILE_PREFIX, key},
    core::{environment, session, sys, thread::Thread, writer},
    executable::file_name,
    record::Kind,
};
use core::{
    ffi::c_int,
    sync::atomic::{AtomicBool, Ordering::*},
};
use cupti::Cupti;

/// Always succeeds: the program runs on whatever becomes of its trace.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    let is_wanted = session::current().is_some() && session::config().is_on(key::CUDA);
    if is_wanted && !HAS_TRIED.swap(true, AcqRel) {
        unseen(|| attach().unwrap_or_else(|reason| writer::report_loss(reason.as_bytes())));
    }
    1
}

fn attach() -> Result<(), &'static str> {
    if other_tools::have_cupti() {
        return Err(other_tools::WARNING);
    }
    let cupti = Cupti::adopt(find::cupti().ok_or(
        "CUDA calls and GPU work are missing: found no CUPTI that suits the program and the \
         driver. Set CUDA_HOME to a toolkit, add the folder of libcupti to LD_LIBRARY_PATH, or \
         pip install nvidia-cuda-cupti (nvidia-cuda-cupti-cu12 for CUDA 12)",
    )?)?;
    // A subscription is how CUPTI's clients keep each other out, so it comes first.
    callback::subscribe(cupti)?;
    let started = activity::start(cupti).and_then(|()| flush::start());
    match started {
        Ok(()) => callback::enable(cupti),
        Err(_) => {
            activity::stop(cupti);
            callback::unsubscribe(cupti);
        }
    }
    started
}

/// Runs `work`, whose calls of CUDA and CUPTI are not the program's.
fn unseen<T>(work: impl FnOnce() -> T) -> T {
    let hides_calls = &Thread::current().hides_calls;
    let before = hides_calls.replace(true);
    let result = sys::keeping_errno(work);
    hides_calls.set(before);
    result
}

/// Hears of each `dlsym` of the program's.
pub(crate) fn note_lookup(name: &[u8]) {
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

pub(crate) fn name_stream(stream: usize, name: &[u8]) {
    let Some(cupti) = Cupti::adopted().filter(|_| flush::is_running()) else { return };
    let mut id = 0;
    if unseen(|| (cupti.stream_id)(0, stream, 0, &mut id)) == cupti::SUCCESS {
        writer::emit(Kind::NameCudaStream, [id.into()], name);
    }
}
