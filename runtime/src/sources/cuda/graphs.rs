//! Chooses which replays of each graph are recorded whole, and measures what launches cost.
//!
//! CUPTI has each kernel of a graph write its times to a place that only another launch in the
//! mode of kernels changes. Any other launch overwrites them, so it may follow only once CUPTI has
//! handed the records over.

use super::{
    activity, buffers,
    cupti::Cupti,
    flush,
    graph_mode::{self, Wish},
    graph_table::{self, Graph},
};
use crate::{
    config::key,
    core::{session, stopwatch, switch, writer},
    cuda_calls::GraphCall,
    cupti_abi::{CallData, status::SUCCESS, traces_whole_graphs},
    record,
};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// So many replays in a row are recorded kernel by kernel: at first, and whenever the whole mode
/// could not be had.
const FIRST_REPLAYS: u32 = 10;
/// With the sampled replay, the period is 211. It is prime so that it does not coincide with a
/// period of the program's.
const REPLAYS_BETWEEN_SAMPLES: u32 = 210;
/// About what a launch takes untraced, in nanoseconds. Traced, it takes longer for each node.
const UNTRACED_LAUNCH: u64 = 4000;
/// The most time that is counted as CUPTI's cost in a graph's first launch, in nanoseconds.
const FIRST_LAUNCH_LIMIT: u64 = 1_000_000;

/// Whether any replay can have been recorded whole.
static USES_WHOLE: AtomicBool = AtomicBool::new(false);
static TAKES_SAMPLES: AtomicBool = AtomicBool::new(false);
/// Whether a graph's next replay is to be whole, and needs the records of its last one first.
static ARE_RECORDS_DUE: AtomicBool = AtomicBool::new(false);

/// A call on a graph, which holds the mode. Zeros are valid.
#[derive(Clone, Copy, Default)]
pub(super) struct OpenGraphCall {
    began: u64,
    /// What choosing the mode took.
    choosing_ns: u64,
    is_shown: bool,
    is_whole: bool,
}

/// Call only while the driver is starting, when the program can have no graph yet.
pub(super) fn allow_whole_if_wanted(cupti: &Cupti) {
    let is_wanted = session::config().is_on(key::WHOLE_GRAPHS)
        && cupti.version().is_some_and(traces_whole_graphs);
    TAKES_SAMPLES.store(session::config().is_on(key::SAMPLE_GRAPHS), Relaxed);
    USES_WHOLE.store(is_wanted && graph_mode::allow_whole(cupti), Relaxed);
}

/// Each call must be followed by [`exit`].
#[inline(never)]
pub(super) fn enter(
    cupti: &Cupti,
    call: GraphCall,
    data: &CallData,
    is_shown: bool,
) -> OpenGraphCall {
    match call {
        GraphCall::Launch => return begin_launch(cupti, data, is_shown),
        GraphCall::Instantiate => graph_mode::hold_to_instantiate(cupti),
        GraphCall::Change | GraphCall::Other => graph_mode::hold_either(),
    }
    OpenGraphCall::default()
}

fn begin_launch(cupti: &Cupti, data: &CallData, is_shown: bool) -> OpenGraphCall {
    let (asked, handle) = (stopwatch::now(), first_word(data));
    let is_whole = match TAKES_SAMPLES.load(Relaxed) {
        true => hold_for_sampled_graph(cupti, handle, is_shown),
        false => graph_mode::hold(cupti, || Wish { is_whole: true, is_urgent: false }),
    };
    if is_shown && USES_WHOLE.load(Relaxed) {
        // Only the launch tells the device of a graph that begins on the host.
        let mut device = 0;
        (cupti.device_id)(data.context, &mut device);
        let graph = graph_table::with(handle, |graph| graph.number).unwrap_or(0);
        let (correlation, is_whole) = (data.correlation, is_whole.into());
        writer::emit(record::CudaGraphLaunch { correlation, graph, device, is_whole }, &[]);
    }
    let began = stopwatch::now();
    OpenGraphCall { began, choosing_ns: began.saturating_sub(asked), is_shown, is_whole }
}

fn hold_for_sampled_graph(cupti: &Cupti, handle: usize, is_shown: bool) -> bool {
    let graph = || graph_table::with(handle, |graph| *graph).unwrap_or_default();
    let before = graph();
    if is_shown && !before.is_sample_due() && before.awaits_records() && graph_mode::may_be_whole()
    {
        flush::collect_finished(cupti);
    }
    let is_whole = graph_mode::hold(cupti, || graph().wish(is_shown));
    if is_whole && graph().awaits_records() {
        writer::report_loss(
            b"the kernels of some replays of CUDA graphs may have wrong times, since another \
              thread's launch was blocked; --graphs kernels avoids this",
        );
    }
    graph_table::with(handle, |graph| graph.count_replay(is_shown, is_whole));
    is_whole
}

/// A call has waited for the GPU. That is the best moment to collect a sample's records: by the
/// next launch, they can share a buffer with work that has not finished.
pub(super) fn after_wait() {
    if ARE_RECORDS_DUE.load(Relaxed)
        && ARE_RECORDS_DUE.swap(false, Relaxed)
        && let Some(cupti) = Cupti::adopted()
    {
        let began = stopwatch::now();
        flush::collect_finished(cupti);
        writer::emit(record::TracingCost { nanos: stopwatch::now().saturating_sub(began) }, &[]);
    }
}

impl Graph {
    fn is_sample_due(&self) -> bool {
        self.kernel_replays_left > 0 || self.whole_replays_left == 0
    }

    fn awaits_records(&self) -> bool {
        !buffers::are_back(self.kernel_records)
    }

    fn wish(&self, is_shown: bool) -> Wish {
        let is_urgent = self.awaits_records();
        // With nothing enabled, a launch in the mode of kernels takes CUPTI's code out of them.
        let can_be_restored = self.is_instrumented && !activity::is_enabled();
        let wants_kernels = if is_shown { self.is_sample_due() } else { can_be_restored };
        Wish { is_whole: !(is_urgent || wants_kernels), is_urgent }
    }

    fn count_replay(&mut self, is_shown: bool, is_whole: bool) {
        if !is_whole {
            self.is_instrumented = activity::is_enabled();
        }
        let (kernels, whole) = (self.kernel_replays_left, self.whole_replays_left);
        (self.kernel_replays_left, self.whole_replays_left) = match (is_whole, kernels, whole) {
            // After a pause or a stop, the first replays are again recorded kernel by kernel.
            _ if !is_shown => (0, 0),
            (true, 0, 1) => (1, REPLAYS_BETWEEN_SAMPLES),
            (true, 0, 1..) => (0, whole - 1),
            (true, ..) => (kernels, whole),
            (false, 0, _) => (FIRST_REPLAYS - 1, REPLAYS_BETWEEN_SAMPLES),
            (false, 1.., _) => (kernels - 1, whole),
        };
    }

    /// Estimates how much of a launch was CUPTI's cost. The estimate is capped, since a launch that
    /// takes far longer than usual was waiting for the GPU.
    fn cost_of_launch(&mut self, nanos: u64, is_whole: bool) -> u64 {
        let quickest = &mut self.quickest[usize::from(is_whole)];
        let limit = if *quickest == 0 { FIRST_LAUNCH_LIMIT } else { 3 * u64::from(*quickest) };
        let short = u32::try_from(nanos).unwrap_or(u32::MAX);
        *quickest = if *quickest == 0 { short } else { short.min(*quickest) };
        nanos.min(limit).saturating_sub(UNTRACED_LAUNCH)
    }
}

#[inline(never)]
pub(super) fn exit(call: GraphCall, data: &CallData, open: OpenGraphCall) {
    // SAFETY: these functions return a status, whose place CUPTI gives.
    let has_failed = unsafe { data.result.as_ref() }.is_some_and(|&status| status != SUCCESS);
    match call {
        GraphCall::Launch if has_failed => {
            writer::emit(record::LaunchFailed { correlation: data.correlation.into() }, &[]);
        }
        GraphCall::Launch => end_launch(first_word(data), open),
        GraphCall::Instantiate if !has_failed => {
            // SAFETY: the call has stored the handle there.
            if let Some(&handle) = unsafe { (first_word(data) as *const usize).as_ref() } {
                graph_table::add(handle);
            }
        }
        _ => {}
    }
    graph_mode::release();
}

fn end_launch(handle: usize, open: OpenGraphCall) {
    let nanos = stopwatch::now().saturating_sub(open.began);
    let cost = graph_table::with(handle, |graph| {
        if !open.is_whole {
            graph.kernel_records = if open.is_shown { buffers::ticket() } else { 0 };
            ARE_RECORDS_DUE.fetch_or(!graph.is_sample_due() && graph_mode::may_be_whole(), Relaxed);
        }
        graph.cost_of_launch(nanos, open.is_whole)
    });
    if switch::is_on() {
        let nanos = cost.unwrap_or(0).saturating_add(open.choosing_ns);
        writer::emit(record::TracingCost { nanos }, &[]);
    }
}

fn first_word(data: &CallData) -> usize {
    // SAFETY: the parameters of each graph call begin with a pointer.
    unsafe { data.parameters.cast::<usize>().as_ref() }.copied().unwrap_or(0)
}
