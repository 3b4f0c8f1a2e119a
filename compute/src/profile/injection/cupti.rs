//! The functions of `cuda.h` and of CUPTI that are used, with their parameters in order.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;

use super::Result;
use super::ffi::{address_of, check, functions, parameter_functions};

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, Default, PartialEq, Eq)]
        pub(super) struct $name(pub usize);
    )*};
}
handles!(Context, Stream, Subscriber, Profiler, Host);

impl Stream {
    pub(super) const NULL: Self = Self(0);
    pub(super) const PER_THREAD: Self = Self(2);
}

/// `structSize` and `pPriv`.
#[repr(C)]
#[derive(Default)]
pub(super) struct Header {
    size: usize,
    private: usize,
}

type Callback = unsafe extern "C" fn(user: usize, domain: u32, id: u32, data: *const c_void);
type BufferRequest = extern "C" fn(buffer: &mut *mut u8, size: &mut usize, records: &mut usize);
type BufferReturn = unsafe extern "C" fn(Context, u32, *mut u8, usize, usize);

functions! {
    fn cuCtxGetDevice(device: &mut c_int);
    fn cuGetErrorName(status: c_int, name: &mut *const c_char);
    fn cuStreamIsCapturing(stream: Stream, status: &mut u32);
    fn cuptiActivityEnable(kind: u32);
    fn cuptiActivityFlushAll(flags: u32);
    fn cuptiActivityGetNextRecord(buffer: *mut u8, used: usize, record: &mut *const u32);
    fn cuptiActivityGetNumDroppedRecords(context: Context, stream: u32, dropped: &mut usize);
    fn cuptiActivityRegisterCallbacks(request: BufferRequest, complete: BufferReturn);
    fn cuptiEnableCallback(enable: u32, subscriber: Subscriber, domain: u32, id: u32);
    fn cuptiGetResultString(status: c_int, meaning: &mut *const c_char);
    fn cuptiSubscribe(subscriber: &mut Subscriber, callback: Callback, user: usize);
}

parameter_functions! {
    fn cuptiProfilerInitialize(Initialize {});
    fn cuptiDeviceGetChipName(GetChipName { device: usize, chip: *const c_char });
    fn cuptiProfilerGetCounterAvailability(GetAvailability {
        context: Context, size: usize, image: *mut u8,
    });

    fn cuptiProfilerHostInitialize(HostInitialize {
        profiler_type: u32, chip: *const c_char, availability: *const u8, host: Host,
    });
    fn cuptiProfilerHostDeinitialize(HostDeinitialize { host: Host });
    fn cuptiProfilerHostConfigAddMetrics(AddMetrics {
        host: Host, names: *const *const c_char, count: usize,
    });
    fn cuptiProfilerHostGetConfigImageSize(GetConfigSize { host: Host, size: usize });
    fn cuptiProfilerHostGetConfigImage(GetConfig { host: Host, size: usize, image: *mut u8 });
    fn cuptiProfilerHostGetNumOfPasses(GetPasses { size: usize, image: *mut u8, passes: usize });
    fn cuptiProfilerHostEvaluateToGpuValues(Evaluate {
        host: Host, data: *const u8, data_size: usize, range: usize,
        names: *const *const c_char, count: usize, values: *mut f64,
    });

    fn cuptiRangeProfilerEnable(Enable { context: Context, profiler: Profiler });
    fn cuptiRangeProfilerDisable(Disable { profiler: Profiler });
    fn cuptiRangeProfilerGetCounterDataSize(GetDataSize {
        profiler: Profiler, names: *const *const c_char, count: usize,
        max_ranges: usize, max_tree_nodes: u32, size: usize,
    });
    fn cuptiRangeProfilerCounterDataImageInitialize(InitializeData {
        profiler: Profiler, size: usize, data: *mut u8,
    });
    fn cuptiRangeProfilerSetConfig(SetConfig {
        profiler: Profiler, config_size: usize, config: *const u8, data_size: usize, data: *mut u8,
        range: u32, replay: u32, max_ranges: usize, levels: u16, min_level: u16,
        pass: usize, target_level: u16,
    });
    fn cuptiRangeProfilerStart(Start { profiler: Profiler });
    fn cuptiRangeProfilerStop(Stop {
        profiler: Profiler, pass: usize, target_level: usize, is_complete: u8,
    });
    fn cuptiRangeProfilerDecodeData(Decode { profiler: Profiler, dropped: usize });
    fn cuptiRangeProfilerGetCounterDataInfo(GetDataInfo {
        data: *const u8, size: usize, ranges: usize,
    });
}
