//! CUPTI's range profiler, started and stopped around one kernel at a time.

use std::ffi::{CString, c_int};

use super::Result;
use super::cupti::{call, call_with};

/// `CUPTI_AutoRange` and `CUPTI_KernelReplay`. The passes are planned so that no replay is needed.
const RANGE_PER_KERNEL: usize = 1 | 2 << 32;
/// The driver may run kernels of its own before the one that is launched.
const MAX_RANGES: usize = 4;

/// The range profiler, enabled on one context.
pub(super) struct Session {
    pub context: usize,
    pub device: c_int,
    profiler: usize,
    plan: Plan,
    data: Vec<u8>,
}

impl Session {
    pub(super) fn new(context: usize, counters: &[String]) -> Result<Self> {
        let mut device: c_int = 0;
        // SAFETY: each call follows its structure, and the images have the sizes that CUPTI gave.
        unsafe {
            call(c"cuCtxGetDevice", &[&raw mut device as usize])?;
            call_with(c"cuptiProfilerInitialize", [], 8)?;
            let [_, chip] = call_with(c"cuptiDeviceGetChipName", [device as usize, 0], 8)?;
            let availability = c"cuptiProfilerGetCounterAvailability";
            let [_, size, _] = call_with(availability, [context, 0, 0], 8)?;
            let mut available = vec![0_u8; size];
            call_with(availability, [context, size, available.as_mut_ptr() as usize], 8)?;
            // GeForce and RTX chips from Blackwell on have renamed the memory counters.
            let renamed =
                counters.iter().map(|name| name.replace("dram__bytes_", "dram__bytes_op_"));
            let plan = Plan::new(chip, &available, counters.to_vec()).or_else(|error| {
                Plan::new(chip, &available, renamed.collect()).map_err(|_| error)
            })?;

            let [_, profiler] = call_with(c"cuptiRangeProfilerEnable", [context, 0], 8)?;
            let mut session = Self { context, device, profiler, plan, data: Vec::new() };
            let (names, count) = session.plan.names();
            let fields = [profiler, names, count, MAX_RANGES, MAX_RANGES, 0];
            let [.., size] = call_with(c"cuptiRangeProfilerGetCounterDataSize", fields, 8)?;
            session.data = vec![0; size];
            Ok(session)
        }
    }

    pub(super) fn begin(&mut self) -> Result<()> {
        let (size, data) = (self.data.len(), self.data.as_mut_ptr() as usize);
        let (image_size, image) = (self.plan.image.len(), self.plan.image.as_ptr() as usize);
        let (levels_from_one, pass, level) = (1 | 1 << 16, 0, 1);
        #[rustfmt::skip]
        let fields = [
            self.profiler, image_size, image, size, data,
            RANGE_PER_KERNEL, MAX_RANGES, levels_from_one, pass, level,
        ];
        // SAFETY: each call follows its structure, and both images outlive the profiler.
        unsafe {
            let initialise = c"cuptiRangeProfilerCounterDataImageInitialize";
            call_with(initialise, [self.profiler, size, data], 8)?;
            call_with(c"cuptiRangeProfilerSetConfig", fields, 2)?;
            call_with(c"cuptiRangeProfilerStart", [self.profiler], 8)?;
        }
        Ok(())
    }

    /// The counters of the last kernel since `begin`.
    pub(super) fn end(&mut self) -> Result<Option<Vec<f64>>> {
        let (size, data) = (self.data.len(), self.data.as_mut_ptr() as usize);
        let (names, count) = self.plan.names();
        let mut values = vec![0.0; count];
        // SAFETY: each call follows its structure, and there is a value for each name.
        unsafe {
            call_with(c"cuptiRangeProfilerStop", [self.profiler, 0, 0, 0], 1)?;
            let [_, dropped] = call_with(c"cuptiRangeProfilerDecodeData", [self.profiler, 0], 8)?;
            let [.., ranges] =
                call_with(c"cuptiRangeProfilerGetCounterDataInfo", [data, size, 0], 8)?;
            if ranges == 0 || dropped > 0 {
                return Ok(None);
            }
            let out = values.as_mut_ptr() as usize;
            let fields = [self.plan.host, data, size, ranges - 1, names, count, out];
            call_with(c"cuptiProfilerHostEvaluateToGpuValues", fields, 8)?;
        }
        Ok(Some(values))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the profiler is live, and is not used again.
        let _ = unsafe { call_with(c"cuptiRangeProfilerDisable", [self.profiler], 8) };
    }
}

/// The counters, scheduled for one chip.
struct Plan {
    host: usize,
    /// Owns what `addresses` points to.
    _names: Vec<CString>,
    addresses: Vec<usize>,
    image: Vec<u8>,
}

impl Plan {
    /// # Safety
    /// `chip` is a C string, and `available` is CUPTI's image of the available counters.
    unsafe fn new(chip: usize, available: &[u8], counters: Vec<String>) -> Result<Self> {
        let listed = counters.join(", ");
        let names: Vec<_> = counters.into_iter().flat_map(CString::new).collect();
        let addresses = names.iter().map(|name| name.as_ptr() as usize).collect();
        // SAFETY: each call follows its structure, and the image has the size that CUPTI gave.
        unsafe {
            let fields = [0, chip, available.as_ptr() as usize, 0];
            let [.., host] = call_with(c"cuptiProfilerHostInitialize", fields, 8)?;
            let mut plan = Self { host, _names: names, addresses, image: Vec::new() };
            // In one call: CUPTI gives the counters of each call passes of their own.
            let (names, count) = plan.names();
            call_with(c"cuptiProfilerHostConfigAddMetrics", [host, names, count], 8)
                .map_err(|_| format!("this GPU does not have all of {listed}"))?;
            let [_, size] = call_with(c"cuptiProfilerHostGetConfigImageSize", [host, 0], 8)?;
            plan.image = vec![0; size];
            let image = plan.image.as_mut_ptr() as usize;
            call_with(c"cuptiProfilerHostGetConfigImage", [host, size, image], 8)?;
            // Replaying a kernel can change what it does, and was seen to count no operations.
            match call_with(c"cuptiProfilerHostGetNumOfPasses", [size, image, 0], 8)? {
                [.., 1] => Ok(plan),
                _ => Err(format!("this GPU cannot count {listed} at once")),
            }
        }
    }

    /// The address and length of the list of names.
    fn names(&self) -> (usize, usize) {
        (self.addresses.as_ptr() as usize, self.addresses.len())
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: the host object is live, and is not used again.
        let _ = unsafe { call_with(c"cuptiProfilerHostDeinitialize", [self.host], 8) };
    }
}
