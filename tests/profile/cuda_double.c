// Stands in for both NVIDIA's driver and CUPTI, by NVIDIA's own headers. Which counters a chip has,
// and how many passes they take, is left to the real CUPTI, which can tell that without a GPU.
// `double_launch` plays a kernel that takes `n` microseconds and whose counters read 1000 n.
//
// CUDA_DOUBLE_CUPTI       the path of the real library
// CUDA_DOUBLE_CHIP        such as GH100, with CUDA_DOUBLE_CAPABILITY such as 90
// CUDA_DOUBLE_TENSOR      the tensor instructions that kernels use, such as "hmma imma"
// CUDA_DOUBLE_DENY        if set, counters are refused as for an ordinary user

#define _GNU_SOURCE
#include <cuda.h>
#include <cupti.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static CUpti_CallbackFunc on_call;
static CUpti_BuffersCallbackRequestFunc lend;
static CUpti_BuffersCallbackCompleteFunc receive;
static CUpti_ActivityKernel10 records[64];
static unsigned recorded, is_counting, ranges, last;

CUresult cuInit(unsigned flags) {
    const char* path = getenv("CUDA_INJECTION64_PATH");
    if (path) ((int (*)(void))dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
    return flags;
}
CUresult cuDriverGetVersion(int* version) { return *version = 13000, 0; }
CUresult cuDeviceGetCount(int* count) { return *count = 1, 0; }
CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    return strncpy(name, "NVIDIA H200", length), device;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
    int capability = atoi(getenv("CUDA_DOUBLE_CAPABILITY"));
    *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? capability / 10
             : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? capability % 10
                                                                     : 32;
    return device;
}
CUresult cuCtxGetDevice(CUdevice* device) { return *device = 0, 0; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
    return *status = stream == (CUstream)7, 0;
}

// For the ceilings: no code runs, and every kernel takes a millisecond.
#define SUCCEEDS(name) __asm__(".globl " #name "\n.set " #name ", succeed");
__attribute__((used)) static int succeed(void) { return 0; }
SUCCEEDS(cuDevicePrimaryCtxRetain) SUCCEEDS(cuDevicePrimaryCtxRelease_v2) SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuMemAlloc_v2) SUCCEEDS(cuMemsetD8_v2) SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuEventCreate) SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuModuleLoadData) SUCCEEDS(cuModuleGetFunction)
SUCCEEDS(cuptiEnableCallback) SUCCEEDS(cuptiActivityGetNumDroppedRecords)
CUresult cuMemGetInfo(size_t* free, size_t* total) { return *free = *total = 8ull << 30, 0; }
// NVRTC asks any driver that it finds for its cache.
CUresult cuGetExportTable(const void** table, const CUuuid* id) {
    return *table = NULL, id ? CUDA_ERROR_NOT_FOUND : CUDA_ERROR_INVALID_VALUE;
}
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float* milliseconds) { return *milliseconds = 1, 0; }

CUptiResult cuptiGetResultString(CUptiResult status, const char** text) {
    return *text = status ? "REFUSED" : "", 0;
}
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* user) {
    return on_call = callback, !handle || user;
}
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc first,
                                           CUpti_BuffersCallbackCompleteFunc second) {
    return lend = first, receive = second, 0;
}
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return kind != CUPTI_ACTIVITY_KIND_KERNEL; }
CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, CUpti_Activity** record) {
    uint8_t* next = *record ? (uint8_t*)*record + sizeof *records : buffer;
    *record = (CUpti_Activity*)next;
    return next < buffer + used ? 0 : CUPTI_ERROR_MAX_LIMIT_REACHED;
}
// Records arrive in no promised order, so these go backwards.
CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    uint8_t* buffer;
    size_t size, most;
    lend(&buffer, &size, &most);
    for (unsigned i = 0; i < recorded; i++)
        ((CUpti_ActivityKernel10*)buffer)[i] = records[recorded - 1 - i];
    receive(0, 0, buffer, size, recorded * sizeof *records);
    return flags != CUPTI_ACTIVITY_FLAG_FLUSH_FORCED;
}

static CUptiResult ask_real(const char* name, void* parameters) {
    void* real = dlopen(getenv("CUDA_DOUBLE_CUPTI"), RTLD_NOW | RTLD_DEEPBIND);
    return ((CUptiResult(*)(void*))dlsym(real, name))(parameters);
}

static double reading(const char* counter) {
    const char* used = getenv("CUDA_DOUBLE_TENSOR");
    if (!strstr(counter, "inst_executed_pipe_tensor")) return 1000.0 * last;
    char family[5] = {0};
    memcpy(family, strstr(counter, "mma") - 1, 4);
    // As on an A100 or H100, even a kernel without matrices has some vector F16 instructions here.
    int capability = atoi(getenv("CUDA_DOUBLE_CAPABILITY"));
    int others = *family == 'h' && (capability == 80 || capability == 90);
    return others + (!strstr(counter, "hfma2") && used && strstr(used, family));
}

#define CUPTI(name, Structure, action)                                                             \
    CUptiResult cupti##name(CUpti_##Structure##_Params* p) {                                       \
        if (p->structSize != CUpti_##Structure##_Params_STRUCT_SIZE || p->pPriv)                   \
            return CUPTI_ERROR_INVALID_PARAMETER;                                                  \
        action;                                                                                    \
        return 0;                                                                                  \
    }
#define REAL(name, first) CUPTI(ProfilerHost##name, Profiler_Host_##name, first; return ask_real(__func__, p))
#define RANGE(name, action) CUPTI(RangeProfiler##name, RangeProfiler_##name, action)
CUPTI(ProfilerInitialize, Profiler_Initialize,
      if (getenv("CUDA_DOUBLE_DENY")) return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES)
CUPTI(DeviceGetChipName, Device_GetChipName, p->pChipName = getenv("CUDA_DOUBLE_CHIP"))
CUPTI(ProfilerGetCounterAvailability, Profiler_GetCounterAvailability,
      p->counterAvailabilityImageSize = 8)
REAL(Initialize, p->pCounterAvailabilityImage = NULL)
REAL(Deinitialize, )
REAL(ConfigAddMetrics, )
REAL(GetConfigImageSize, )
REAL(GetConfigImage, )
REAL(GetNumOfPasses, )
CUPTI(ProfilerHostEvaluateToGpuValues, Profiler_Host_EvaluateToGpuValues,
      for (size_t i = 0; i < p->numMetrics; i++) p->pMetricValues[i] = reading(p->ppMetricNames[i]))
RANGE(Enable, )
RANGE(Disable, )
RANGE(GetCounterDataSize, p->counterDataSize = 8)
CUPTI(RangeProfilerCounterDataImageInitialize, RangeProfiler_CounterDataImage_Initialize, ranges = 0)
RANGE(SetConfig, if (p->range != CUPTI_AutoRange || p->replayMode != CUPTI_KernelReplay ||
                     p->minNestingLevel != 1 || p->passIndex) return CUPTI_ERROR_INVALID_PARAMETER)
RANGE(Start, is_counting = 1)
RANGE(Stop, is_counting = 0)
RANGE(DecodeData, )
RANGE(GetCounterDataInfo, p->numTotalRanges = ranges)

// `how` is 'r' to run, 'f' to fail, or 'g' to be captured into a graph, which then runs.
void double_launch(const char* symbol, unsigned n, char how) {
    cuLaunchKernel_params arguments = {0, 4, 2, 1, 64, 1, 1, .hStream = how == 'g' ? (CUstream)7 : 0};
    CUresult result = how == 'f';
    CUpti_CallbackData call = {CUPTI_API_ENTER, "cuLaunchKernel", &arguments, &result, symbol,
                               .context = (CUcontext)1};
    CUpti_CallbackId id = CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel;
    if (on_call) on_call(0, CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
    if (is_counting && how == 'r') ranges++, last = n;
    call.callbackSite = CUPTI_API_EXIT;
    if (on_call) on_call(0, CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
    if (how == 'f') return;
    uint64_t start = 1800000000000000001 + recorded * 1000000;
    records[recorded] = (CUpti_ActivityKernel10){
        CUPTI_ACTIVITY_KIND_KERNEL, .start = start, .end = start + 1000 * n,
        .gridX = 4, .gridY = 2, .gridZ = 1, .blockX = 64, .blockY = 1, .blockZ = 1,
        .correlationId = recorded, .name = symbol, .graphId = how == 'g'};
    recorded++;
}
