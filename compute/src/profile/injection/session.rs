//! CUPTI's range profiler, started and stopped around one kernel at a time.

use std::ffi::c_int;

use super::Result;
use super::cupti::{
    Context, Decode, Disable, Enable, Evaluate, GetDataInfo, GetDataSize, InitializeData, Profiler,
    SetConfig, Start, Stop,
};
use super::plan::Plan;

/// `CUPTI_AutoRange`: each kernel is a range.
const AUTO_RANGE: u32 = 1;
/// `CUPTI_KernelReplay`. A plan has one pass, so nothing is replayed.
const KERNEL_REPLAY: u32 = 2;
/// The driver may run kernels of its own before the one that is launched.
const MAX_RANGES: usize = 4;

/// The range profiler, enabled on one context.
pub(super) struct Session {
    pub context: Context,
    pub device: c_int,
    profiler: Profiler,
    plan: Plan,
    data: Vec<u8>,
}

impl Session {
    /// # Safety
    /// `context` is on `device`, and lives until the session is dropped.
    pub(super) unsafe fn new(context: Context, device: c_int, plan: Plan) -> Result<Self> {
        // SAFETY: the context is live, and the session owns the names.
        unsafe {
            let profiler = Enable { context, ..Default::default() }.call()?.profiler;
            let mut session = Self { context, device, profiler, plan, data: Vec::new() };
            let (names, count) = session.plan.names();
            let (max_ranges, max_tree_nodes) = (MAX_RANGES, MAX_RANGES as u32);
            let ask = GetDataSize { profiler, names, count, ..Default::default() };
            session.data = vec![0; GetDataSize { max_ranges, max_tree_nodes, ..ask }.call()?.size];
            Ok(session)
        }
    }

    pub(super) fn begin(&mut self) -> Result<()> {
        let (profiler, size, data) = (self.profiler, self.data.len(), self.data.as_mut_ptr());
        let configuration = SetConfig {
            profiler,
            config_size: self.plan.image.len(),
            config: self.plan.image.as_ptr(),
            data_size: size,
            data,
            range: AUTO_RANGE,
            replay: KERNEL_REPLAY,
            max_ranges: MAX_RANGES,
            levels: 1,
            min_level: 1,
            target_level: 1,
            ..Default::default()
        };
        // SAFETY: the session owns both images, so they outlive the profiler.
        unsafe {
            InitializeData { profiler, size, data, ..Default::default() }.call()?;
            configuration.call()?;
            Start { profiler, ..Default::default() }.call().map(drop)
        }
    }

    /// The counters of the last kernel since `begin`.
    pub(super) fn end(&mut self) -> Result<Option<Vec<f64>>> {
        let (profiler, size, data) = (self.profiler, self.data.len(), self.data.as_mut_ptr());
        let (names, count) = self.plan.names();
        let mut values = vec![0.0; count];
        // SAFETY: the profiler and the host are live, and there is a value for each name.
        unsafe {
            Stop { profiler, ..Default::default() }.call()?;
            let dropped = Decode { profiler, ..Default::default() }.call()?.dropped;
            let ranges = GetDataInfo { data, size, ..Default::default() }.call()?.ranges;
            if ranges == 0 || dropped > 0 {
                return Ok(None);
            }
            let evaluation = Evaluate {
                host: self.plan.host,
                data,
                data_size: size,
                range: ranges - 1,
                names,
                count,
                values: values.as_mut_ptr(),
                ..Default::default()
            };
            evaluation.call()?;
        }
        Ok(Some(values))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the profiler is live, and is not used again.
        let _ = unsafe { Disable { profiler: self.profiler, ..Default::default() }.call() };
    }
}
