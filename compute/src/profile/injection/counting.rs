//! Follows the application's launches, and has the chosen ones counted.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::cupti::{
    Context, Stream, Subscriber, cuStreamIsCapturing, cuptiEnableCallback, cuptiSubscribe,
};
use super::cupti_abi::{CallData, ENTER, domain};
use super::ffi::text;
use super::plan::Chip;
use super::protocol::{CHOSEN, COUNTED, UNAVAILABLE};
use super::session::Session;
use super::{Result, report, report_failure};

const CONTEXT_DESTROY_STARTING: u32 = 2;
/// The callback ids of `cuLaunchKernel`, `cuLaunchCooperativeKernel` and `cuLaunchKernelEx`.
const LAUNCHES: [u32; 3] = [307, 477, 652];
/// The same for their forms in which stream 0 is the thread's own.
const PER_THREAD_LAUNCHES: [u32; 3] = [442, 478, 653];

/// `CUlaunchConfig`'s start.
#[repr(C)]
#[derive(Clone, Copy)]
struct Shape {
    grid_and_block: [u32; 6],
    shared_bytes: u32,
    stream: Stream,
}

/// The start of the arguments of `cuLaunchKernel` and `cuLaunchCooperativeKernel`.
#[repr(C)]
struct LaunchArguments {
    function: usize,
    shape: Shape,
}

struct Kernel {
    launched: u64,
    /// Sorted.
    wanted: Vec<u64>,
}

struct State {
    candidates: Vec<String>,
    /// The candidates that fit this run, as the chip names them, once a launch is to be counted.
    chosen: Option<Vec<String>>,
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
    let (candidates, kernels) = (counters.lines().map(String::from).collect(), kernels.collect());
    let _ = STATE.set(Mutex::new(State { candidates, chosen: None, kernels, session: None }));
    let launches = LAUNCHES.into_iter().chain(PER_THREAD_LAUNCHES).map(|id| (domain::DRIVER, id));
    let mut subscriber = Subscriber::default();
    // SAFETY: the library is never unloaded, and the subscriber is never removed.
    unsafe {
        cuptiSubscribe(&mut subscriber, callback, 0)?;
        for (domain, id) in launches.chain([(domain::RESOURCE, CONTEXT_DESTROY_STARTING)]) {
            cuptiEnableCallback(1, subscriber, domain, id)?;
        }
    }
    Ok(())
}

/// # Safety
/// `data` is what CUPTI gives for one of the callbacks that `start` enables.
unsafe extern "C" fn callback(_: usize, domain: u32, id: u32, data: *const c_void) {
    let Some(state) = STATE.get() else { return };
    let lock = || state.lock().unwrap_or_else(PoisonError::into_inner);
    let _ = LAUNCHING.try_with(|launching| {
        // Already borrowed: the call comes from CUPTI itself, inside this callback.
        let Ok(mut launching) = launching.try_borrow_mut() else { return };
        if domain == domain::RESOURCE && launching.is_none() {
            // SAFETY: `CUpti_ResourceData` starts with the context.
            let context = unsafe { *data.cast::<Context>() };
            lock().session.take_if(|session| session.context == context);
        } else if domain == domain::DRIVER {
            // SAFETY: this domain's data is a `CUpti_CallbackData`, valid during the callback.
            let api = unsafe { &*data.cast::<CallData>() };
            if api.site == ENTER && launching.is_none() {
                let mut state = lock();
                // SAFETY: only launches are enabled.
                let line = unsafe { state.before_launch(id, api) };
                let line = line.unwrap_or_else(|message| state.give_up(&message));
                *launching = Some((state, line));
            } else if api.site != ENTER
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
    /// Reports the failure and stops counting. The application keeps running.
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
    unsafe fn shape(id: u32, api: &CallData) -> Option<Shape> {
        // SAFETY: `cuLaunchKernelEx` has the address of a configuration first, which is null only
        // by the application's error. The other functions have `LaunchArguments`.
        let shape = unsafe {
            match id == LAUNCHES[2] || id == PER_THREAD_LAUNCHES[2] {
                true => *(*api.parameters.cast::<*const Shape>()).as_ref()?,
                false => (*api.parameters.cast::<LaunchArguments>()).shape,
            }
        };
        let is_own = shape.stream == Stream::NULL && PER_THREAD_LAUNCHES.contains(&id);
        let (stream, mut capture) = (if is_own { Stream::PER_THREAD } else { shape.stream }, 0);
        // SAFETY: the application is about to give the driver this same stream.
        let asked = unsafe { cuStreamIsCapturing(stream, &mut capture) };
        (asked.is_err() || capture == 0).then_some(shape)
    }

    /// # Safety
    /// `api` describes the entry of the launch function `id`, on this thread.
    unsafe fn before_launch(&mut self, id: u32, api: &CallData) -> Result<Option<String>> {
        // SAFETY: for a launch, CUPTI gives the arguments, and the symbol as a C string or null.
        let (symbol, shape) = unsafe { (text(api.symbol), Self::shape(id, api)) };
        let (Some(kernel), Some(shape)) = (self.kernels.get_mut(&symbol), shape) else {
            return Ok(None);
        };
        kernel.launched += 1;
        if kernel.wanted.binary_search(&kernel.launched).is_err() {
            return Ok(None);
        }
        self.session.take_if(|session| session.context != Context(api.context));
        if self.session.is_none() {
            // SAFETY: a launch runs in the thread's current context.
            self.session = unsafe { self.open_session(Context(api.context))? };
        }
        let Some(session) = &mut self.session else { return Ok(None) };
        session.begin()?;
        let threads = shape.grid_and_block.map(u64::from).into_iter().fold(1, u64::wrapping_mul);
        Ok(Some(format!("{COUNTED}\t{symbol}\t{}\t{threads}", session.device)))
    }

    /// `None` if the GPU has none of the counters.
    ///
    /// # Safety
    /// `context` is the thread's current context.
    unsafe fn open_session(&mut self, context: Context) -> Result<Option<Session>> {
        // SAFETY: the context is current.
        let chip = unsafe { Chip::of(context)? };
        let chosen = match &mut self.chosen {
            Some(chosen) => chosen,
            none => {
                let choice = chip.choose(&self.candidates)?;
                let lacking =
                    choice.unavailable.iter().map(|name| format!("{UNAVAILABLE}\t{name}\n"));
                report(&lacking.collect::<String>());
                report(&format!("{CHOSEN}\t{}\n", choice.chosen.join("\t")));
                none.insert(choice.native)
            }
        };
        if chosen.is_empty() {
            self.kernels.clear();
            return Ok(None);
        }
        let plan = chip.plan(chosen)?;
        let plan =
            plan.ok_or("kernels ran on GPUs of two kinds; choose one with CUDA_VISIBLE_DEVICES")?;
        // SAFETY: the chip is this context's, and `callback` drops the session before the context.
        unsafe { Session::new(context, chip.device, plan).map(Some) }
    }

    /// # Safety
    /// `api` describes the exit of a launch.
    unsafe fn after_launch(&mut self, line: Option<String>, api: &CallData) -> Result<()> {
        // SAFETY: on exit, CUPTI gives the symbol as on entry, and points to the call's result.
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
