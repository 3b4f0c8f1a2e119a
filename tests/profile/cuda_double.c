// Stands in for both NVIDIA's driver and CUPTI: the calls that `profile` makes, with structures of
// the real sizes. `double_launch` plays a kernel that takes `n` microseconds and whose every
// counter reads 1000 n. With CUDA_DOUBLE_DENY set, counters are refused as for an ordinary user.

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t word;
enum { INVALID_PARAMETER = 1, MAX_LIMIT_REACHED = 12, INSUFFICIENT_PRIVILEGES = 35 };

static void (*on_call)(void*, unsigned, unsigned, void*);
static void (*lend)(char**, size_t*, size_t*);
static void (*receive)(void*, unsigned, char*, size_t, size_t);
static struct Record {
    uint32_t kind, registers_above_16, unused[2];
    word start, end, completed;
    uint32_t device, context, stream, grid[3], block[3], memory[4], correlation;
    word grid_id;
    const char* symbol;
    word more[5];
    uint32_t limit, graph;
} records[64];
static unsigned recorded, is_counting, ranges, last, passes;

int cuInit(unsigned flags) {
    const char* path = getenv("CUDA_INJECTION64_PATH");
    if (path) ((int (*)(void))dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
    return flags;
}
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGetName(char* name) { return strcpy(name, "NVIDIA H200"), 0; }
int cuDeviceGetAttribute(int* value, int which) { return *value = which == 75 ? 9 : which == 76 ? 0 : 32, 0; }
int cuCtxGetDevice(int* device) { return *device = 0, 0; }
int cuStreamIsCapturing(word stream, int* status) { return *status = stream == 7, 0; }

int cuptiGetResultString(int status, const char** text) { return *text = status ? "REFUSED" : "", 0; }
int cuptiSubscribe(void* handle, void* callback) { return on_call = callback, !handle; }
int cuptiEnableCallback(void) { return 0; }
int cuptiActivityRegisterCallbacks(void* first, void* second) { return lend = first, receive = second, 0; }
int cuptiActivityEnable(int kind) { return kind != 3; }
int cuptiActivityGetNumDroppedRecords(void) { return 0; }
int cuptiActivityGetNextRecord(char* buffer, size_t used, char** record) {
    *record = *record ? *record + sizeof *records : buffer;
    return *record < buffer + used ? 0 : MAX_LIMIT_REACHED;
}
// Records arrive in no promised order, so these go backwards.
int cuptiActivityFlushAll(void) {
    char* buffer;
    size_t size, most;
    lend(&buffer, &size, &most);
    for (unsigned i = 0; i < recorded; i++) ((struct Record*)buffer)[i] = records[recorded - 1 - i];
    receive(0, 0, buffer, size, recorded * sizeof *records);
    return 0;
}

#define CUPTI(name, size, action)                                                                  \
    int cupti##name(word* field) {                                                                 \
        if (field[0] != size) return INVALID_PARAMETER;                                            \
        action;                                                                                    \
        return 0;                                                                                  \
    }
CUPTI(ProfilerInitialize, 16, if (getenv("CUDA_DOUBLE_DENY")) return INSUFFICIENT_PRIVILEGES)
CUPTI(DeviceGetChipName, 32, field[3] = (word) "GH100")
CUPTI(ProfilerGetCounterAvailability, 40, field[3] = 8)
CUPTI(ProfilerHostInitialize, 48, passes = 0)
CUPTI(ProfilerHostDeinitialize, 24, )
CUPTI(ProfilerHostConfigAddMetrics, 40, passes++)
CUPTI(ProfilerHostGetConfigImageSize, 32, field[3] = 8)
CUPTI(ProfilerHostGetConfigImage, 40, )
CUPTI(ProfilerHostGetNumOfPasses, 40, field[4] = passes)
CUPTI(RangeProfilerEnable, 32, )
CUPTI(RangeProfilerDisable, 24, )
CUPTI(RangeProfilerGetCounterDataSize, 64, field[7] = 8)
CUPTI(RangeProfilerCounterDataImageInitialize, 40, ranges = 0)
CUPTI(RangeProfilerSetConfig, 90, )
CUPTI(RangeProfilerStart, 24, is_counting = 1)
CUPTI(RangeProfilerStop, 41, is_counting = 0)
CUPTI(RangeProfilerDecodeData, 32, )
CUPTI(RangeProfilerGetCounterDataInfo, 40, field[4] = ranges)
CUPTI(ProfilerHostEvaluateToGpuValues, 72,
      for (word i = 0; i < field[7]; i++)((double*)field[8])[i] = 1000.0 * last)

// `how` is 'r' to run, 'f' to fail, or 'g' to be captured into a graph, which then runs.
void double_launch(const char* symbol, unsigned n, char how) {
    struct {
        word function;
        uint32_t grid[3], block[3], shared;
        word stream;
    } arguments = {0, {4, 2, 1}, {64, 1, 1}, 0, how == 'g' ? 7 : 0};
    int result = how == 'f';
    word call[] = {0, (word) "cuLaunchKernel", (word)&arguments, (word)&result, (word)symbol, 1};
    if (on_call) on_call(0, 1, 307, call);
    if (is_counting && how == 'r') ranges++, last = n;
    call[0] = 1;
    if (on_call) on_call(0, 1, 307, call);
    if (how == 'f') return;
    word start = 1800000000000000001 + recorded * 1000000;
    records[recorded] = (struct Record){3, .start = start, .end = start + 1000 * n,
                                        .grid = {4, 2, 1}, .block = {64, 1, 1},
                                        .correlation = recorded, .symbol = symbol, .graph = how == 'g'};
    recorded++;
}
