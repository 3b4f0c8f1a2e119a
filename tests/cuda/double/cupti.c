/* CUPTI. As the real one does, it keeps a buffer until all the work in it has finished.
 * DOUBLE_VERSION changes its version, DOUBLE_REFUSAL makes subscribing fail with that status, and
 * DOUBLE_DROPS is a number of records to report as dropped. DOUBLE_NODE_NS is how long it holds up
 * the launch of a graph for each node that it records.
 *
 * It also crashes, or gives wrong times, where the real one was seen to. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "double.h"

typedef struct Buffer {
    Work *records;
    size_t size, count;
    struct Buffer *next;
} Buffer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Buffer *oldest, *newest;
static CUpti_CallbackFunc subscriber;
static CUpti_TimestampCallbackFunc client_clock;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static _Atomic char is_call_enabled[3][2048], is_kind_enabled[64];
static _Atomic int graphs_being_launched;

static int setting(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

static void crash(const char *cause) {
    fprintf(stderr, "CUPTI crashed: %s\n", cause);
    abort();
}

static void on_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData *data) {
    /* A bit for each open call of the thread, set if its beginning was reported. */
    static __thread unsigned reported;
    CUpti_CallbackFunc callback = subscriber;
    int is_enabled = is_call_enabled[domain][id], is_entry = data->callbackSite == CUPTI_API_ENTER;
    if (!is_entry && reported & 1 && !is_enabled && callback)
        crash("a function was disabled during a call, so its thread's correlation is stuck");
    reported = is_entry ? reported << 1 | (callback && is_enabled) : reported >> 1;
    if (callback && is_enabled) callback(NULL, domain, id, data);
}

static void on_work(const Work *work) {
    if (!is_kind_enabled[work->any.kind]) return;
    pthread_mutex_lock(&lock);
    if (!oldest || (newest->count + 1) * sizeof(Work) > newest->size) {
        Buffer *buffer = calloc(1, sizeof *buffer);
        size_t record_limit;
        request((uint8_t **)&buffer->records, &buffer->size, &record_limit);
        newest = *(oldest ? &newest->next : &oldest) = buffer;
    }
    newest->records[newest->count++] = *work;
    pthread_mutex_unlock(&lock);
}

/* A replay whose kernels are not recorded overwrites the times of the last one that was. */
static void spoil_times(uint32_t correlation) {
    pthread_mutex_lock(&lock);
    for (Buffer *buffer = oldest; buffer; buffer = buffer->next)
        for (Work *it = buffer->records; it < buffer->records + buffer->count; it++)
            if (it->any.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && it->kernel.correlationId == correlation)
                it->kernel.start -= 1000;
    pthread_mutex_unlock(&lock);
}

static int on_graph(Graph *graph, GraphEvent event) {
    if (event == LAUNCHED) return graphs_being_launched--, 0;
    graphs_being_launched += event == LAUNCHING;
    int is_whole = is_kind_enabled[CUPTI_ACTIVITY_KIND_GRAPH_TRACE];
    if (event == INSTANTIATED) return graph->can_be_whole = is_whole;
    if (is_whole && !graph->can_be_whole) crash("the graph was instantiated with GRAPH_TRACE off");
    int has_nodes = !is_whole && is_kind_enabled[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
    if (has_nodes) graph->recorded_correlation = graph->correlation;
    else spoil_times(graph->recorded_correlation);
    uint64_t end = clock_ns(CLOCK_BOOTTIME) + 20000;
    end += has_nodes * graph->node_count * setting("DOUBLE_NODE_NS", 0);
    while (clock_ns(CLOCK_BOOTTIME) < end) continue;
    return is_whole;
}

static CUptiResult set_kind(CUpti_ActivityKind kind, int is_enabled) {
    if (graphs_being_launched && subscriber)
        crash("a kind of record was switched during the launch of a graph");
    return is_kind_enabled[kind] = is_enabled, 0;
}

/* For the tests' programs. */
int double_enabled_kinds(void) {
    int count = 0;
    for (int kind = 0; kind < 64; kind++) count += is_kind_enabled[kind];
    /* Whole replays cost less than those with nothing enabled, so that kind may stay. */
    return count - is_kind_enabled[CUPTI_ACTIVITY_KIND_GRAPH_TRACE];
}

int double_reports_launches(void) {
    return is_call_enabled[CUPTI_CB_DOMAIN_RUNTIME_API][CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000];
}

__attribute__((constructor)) static void start(void) {
    double_on_call = on_call;
    double_on_work = on_work;
    double_on_graph = on_graph;
}

CUptiResult cuptiActivityFlushAll(uint32_t is_forced) {
    pthread_mutex_lock(&lock);
    uint64_t now = clock_ns(CLOCK_BOOTTIME);
    uint64_t offset = (client_clock ? client_clock() : clock_ns(CLOCK_REALTIME)) - now;
    if (offset < 1000000000) offset = 0;
    for (; oldest && (is_forced || times_of(&oldest->records[oldest->count - 1])[1] <= now);
         oldest = oldest->next) {
        for (Work *it = oldest->records; it < oldest->records + oldest->count; it++) {
            uint64_t *times = times_of(it);
            int is_done = times[1] <= now;
            times[0] = is_done ? times[0] + offset : 0;
            times[1] = is_done ? times[1] + offset : 0;
        }
        complete(NULL, 0, (uint8_t *)oldest->records, oldest->size, oldest->count * sizeof(Work));
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(Work) : buffer;
    *record = (CUpti_Activity *)next;
    return next < buffer + used ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    static int calls;
    return *count = calls++ ? 0 : setting("DOUBLE_DROPS", 0), 0;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data) {
    int status = setting("DOUBLE_REFUSAL", subscriber ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : 0);
    if (status == 0) subscriber = callback;
    return status;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
#define NAMED(library, it) \
    if (domain == CUPTI_CB_DOMAIN_##library##_API && id == CUPTI_##library##_TRACE_CBID_##it) return *name = #it, 0
    NAMED(DRIVER, cuLaunchKernel);
    NAMED(RUNTIME, cudaLaunchKernel_v7000);
    NAMED(RUNTIME, cudaMemcpyAsync_v3020);
    NAMED(RUNTIME, cudaMemcpyPeer_v4000);
    NAMED(RUNTIME, cudaMemset_v3020);
    NAMED(RUNTIME, cudaMalloc_v3020);
    NAMED(RUNTIME, cudaStreamBeginCapture_v10000);
    NAMED(RUNTIME, cudaStreamEndCapture_v10000);
    NAMED(DRIVER, cuGraphInstantiateWithFlags);
    NAMED(DRIVER, cuGraphLaunch);
    NAMED(RUNTIME, cudaGraphInstantiate_v12000);
    NAMED(RUNTIME, cudaGraphExecUpdate_v10020);
    NAMED(RUNTIME, cudaGraphExecDestroy_v10000);
    NAMED(RUNTIME, cudaGraphLaunch_v10000);
    NAMED(RUNTIME, cudaDeviceSynchronize_v3020);
    NAMED(RUNTIME, cudaGetLastError_v3020);
    NAMED(RUNTIME, cudaProfilerStart_v4000);
    NAMED(RUNTIME, cudaProfilerStop_v4000);
    return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
    return is_call_enabled[domain][id] = on, 0;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc first,
                                           CUpti_BuffersCallbackCompleteFunc second) {
    return request = first, complete = second, 0;
}

CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t per_thread, uint32_t *id) {
    return *id = 7 + (size_t)stream, 0;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *id) { return *id = (size_t)context - 1, 0; }
CUptiResult cuptiGetVersion(uint32_t *it) { return *it = setting("DOUBLE_VERSION", CUPTI_API_VERSION), 0; }
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) { return subscriber = NULL, 0; }
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc it) { return client_clock = it, 0; }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return set_kind(kind, 1); }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return set_kind(kind, 0); }
CUptiResult cuptiFinalize(void) { return crash("graphs fail after cuptiFinalize"), 0; }
