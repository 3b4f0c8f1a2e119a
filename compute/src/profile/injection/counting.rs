//! Follows the application's launches, and has the chosen ones counted.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{c_char, c_int};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::cupti::{call, text};
use super::protocol::COUNTED;
use super::session::Session;
use super::{Result, report, report_failure};

const DRIVER_DOMAIN: u32 = 1;
const RESOURCE_DOMAIN: u32 = 3;
const CONTEXT_DESTROY_STARTING: u32 = 2;
/// The callback ids of `cuLaunchKernel`, `cuLaunchCooperativeKernel` and `cuLaunchKernelEx`.
const LAUNCHES: [u32; 3] = [307, 477, 652];
/// The same for their forms in which stream 0 is the thread's own.
const PER_THREAD_LAUNCHES: [u32; 3] = [442, 478, 653];
const PER_THREAD_STREAM: usize = 2;

/// The start of `CUpti_CallbackData`.
#[repr(C)]
struct ApiCall {
    is_exit: u32,
    function: *const c_char,
    parameters: *const usize,
    result: *const c_int,
    symbol: *const c_char,
    context: usize,
}

/// `CUlaunchConfig`'s start. The other launch functions have the same after their first argument.
#[repr(C)]
#[derive(Clone, Copy)]
struct Shape {
    grid_and_block: [u32; 6],
    shared_bytes: u32,
    stream: usize,
}

struct Kernel {
    launched: u64,
    /// Sorted.
    wanted: Vec<u64>,
}

struct State {
    counters: Vec<String>,
    kernels: HashMap<String, Kernel>,
    session: Option<Session>,
}

static STATE: OnceLock<Mutex<State>> = OnceLock::new();

thread_local! {
    /// Held from a launch's entry to its exit, so that no other thread's kernel is counted with it.
    /// The text is the start of the launch's line, if it is being counted.
    static LAUNCHING: RefCell<Option<(MutexGuard<'static, State>, Option<String>)>> =
        const { RefCell::new(None) };
}

pub(super) fn start(counters: &str, launches: &str) -> Result<()> {
    let kernels = launches.lines().filter_map(|line| {
        let (symbol, numbers) = line.split_once('\t')?;
        let wanted = numbers.split('\t').filter_map(|number| number.parse().ok()).collect();
        Some((symbol.into(), Kernel { launched: 0, wanted }))
    });
    let counters = counters.lines().map(String::from).collect();
    let _ = STATE.set(Mutex::new(State { counters, kernels: kernels.collect(), session: None }));
    let launches = LAUNCHES.into_iter().chain(PER_THREAD_LAUNCHES).map(|id| (DRIVER_DOMAIN, id));
    let mut subscriber = 0_usize;
    // SAFETY: the arguments are as CUPTI declares them.
    unsafe {
        call(
            c"cuptiSubscribe",
            &[&raw mut subscriber as usize, callback as *const () as usize, 0],
        )?;
        for (domain, id) in launches.chain([(RESOURCE_DOMAIN, CONTEXT_DESTROY_STARTING)]) {
            call(c"cuptiEnableCallback", &[1, subscriber, domain as usize, id as usize])?;
        }
    }
    Ok(())
}

unsafe extern "C" fn callback(_: usize, domain: u32, id: u32, data: *const ApiCall) {
    let Some(state) = STATE.get() else { return };
    let lock = || state.lock().unwrap_or_else(PoisonError::into_inner);
    let _ = LAUNCHING.try_with(|launching| {
        // Already borrowed: the call comes from CUPTI itself, inside this callback.
        let Ok(mut launching) = launching.try_borrow_mut() else { return };
        if domain == RESOURCE_DOMAIN && launching.is_none() {
            // SAFETY: `CUpti_ResourceData` starts with the context.
            let context = unsafe { *data.cast::<usize>() };
            lock().session.take_if(|session| session.context == context);
        } else if domain == DRIVER_DOMAIN {
            // SAFETY: this domain's data.
            let api = unsafe { &*data };
            if api.is_exit == 0 && launching.is_none() {
                let mut state = lock();
                // SAFETY: only launches are enabled.
                let line = unsafe { state.before_launch(id, api) };
                let line = line.unwrap_or_else(|message| state.give_up(&message));
                *launching = Some((state, line));
            } else if api.is_exit != 0
                && let Some((mut state, line)) = launching.take()
            {
                // SAFETY: on exit, CUPTI points to the call's result.
                let outcome = unsafe { state.after_launch(line, api) };
                outcome.unwrap_or_else(|message| _ = state.give_up(&message));
            }
        }
    });
}

impl State {
    /// The application runs on, uncounted.
    fn give_up(&mut self, message: &str) -> Option<String> {
        report_failure(message);
        self.kernels.clear();
        self.session = None;
        None
    }

    /// The launch's shape, unless it is only being captured into a graph.
    ///
    /// # Safety
    /// `api` describes a call of the launch function `id`.
    unsafe fn shape(id: u32, api: &ApiCall) -> Option<Shape> {
        // SAFETY: the caller's promise. A null configuration is the application's error.
        let shape = unsafe {
            match id == LAUNCHES[2] || id == PER_THREAD_LAUNCHES[2] {
                true => *(*api.parameters as *const Shape).as_ref()?,
                false => *api.parameters.add(1).cast::<Shape>(),
            }
        };
        let is_own = shape.stream == 0 && PER_THREAD_LAUNCHES.contains(&id);
        let (stream, mut capture) = (if is_own { PER_THREAD_STREAM } else { shape.stream }, 0_u32);
        // SAFETY: it takes a stream and the address of a status.
        let asked = unsafe { call(c"cuStreamIsCapturing", &[stream, &raw mut capture as usize]) };
        (asked.is_err() || capture == 0).then_some(shape)
    }

    /// # Safety
    /// As for [`Self::shape`].
    unsafe fn before_launch(&mut self, id: u32, api: &ApiCall) -> Result<Option<String>> {
        // SAFETY: the caller's promise.
        let (symbol, shape) = unsafe { (text(api.symbol), Self::shape(id, api)) };
        let (Some(kernel), Some(shape)) = (self.kernels.get_mut(&symbol), shape) else {
            return Ok(None);
        };
        kernel.launched += 1;
        if kernel.wanted.binary_search(&kernel.launched).is_err() {
            return Ok(None);
        }
        self.session.take_if(|session| session.context != api.context);
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::new(api.context, &self.counters)?),
        };
        session.begin()?;
        let threads = shape.grid_and_block.map(u64::from).into_iter().fold(1, u64::wrapping_mul);
        Ok(Some(format!("{COUNTED}\t{symbol}\t{}\t{threads}", session.device)))
    }

    /// # Safety
    /// `api` describes the exit of a launch.
    unsafe fn after_launch(&mut self, line: Option<String>, api: &ApiCall) -> Result<()> {
        // SAFETY: the caller's promise.
        let (symbol, failed) = unsafe { (text(api.symbol), *api.result != 0) };
        // A refused launch has no timing record, so it must not take a number here.
        if failed && let Some(kernel) = self.kernels.get_mut(&symbol) {
            kernel.launched = kernel.launched.saturating_sub(1);
        }
        let (Some(line), Some(session)) = (line, &mut self.session) else { return Ok(()) };
        match session.end()? {
            _ if failed => Ok(()),
            Some(values) => {
                let cells: String = values.iter().map(|value| format!("\t{value}")).collect();
                report(&format!("{line}{cells}\n"));
                Ok(())
            }
            None => Err(format!("CUPTI returned no counters for a launch of {symbol}")),
        }
    }
}
