/* The driver and the runtime. A kernel is its name, and its first argument is its nanoseconds. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "double.h"

void (*double_on_call)(CUpti_CallbackDomain, CUpti_CallbackId, const CUpti_CallbackData *);
void (*double_on_work)(const Work *);
int (*double_on_graph)(Graph *, GraphEvent);

enum { DEVICE = 1, DEFAULT_STREAM = 7 };
static pthread_mutex_t gpu = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint32_t call_count;
static _Atomic uint64_t busy_until;
static __thread uint32_t correlation;
static __thread int depth, is_capturing;
static __thread Graph captured;

static void tell(CUpti_CallbackDomain domain, CUpti_CallbackId id, CUpti_ApiCallbackSite site,
                 const void *parameters, int *result) {
    if (site == CUPTI_API_ENTER ? depth++ == 0 : (depth--, 0)) correlation = ++call_count;
    CUpti_CallbackData data = {.callbackSite = site, .functionParams = parameters,
                               .functionReturnValue = result, .correlationId = correlation,
                               .context = (CUcontext)(DEVICE + 1)};
    if (double_on_call) double_on_call(domain, id, &data);
}

#define CALL(domain, name, parameters, body)                                                      \
    int result = 0;                                                                               \
    tell(CUPTI_CB_DOMAIN_##domain##_API, CUPTI_##domain##_TRACE_CBID_##name, CUPTI_API_ENTER,     \
         parameters, &result);                                                                    \
    body;                                                                                         \
    tell(CUPTI_CB_DOMAIN_##domain##_API, CUPTI_##domain##_TRACE_CBID_##name, CUPTI_API_EXIT,      \
         parameters, &result);                                                                    \
    return result

static void run(Work work, uint64_t duration) {
    pthread_mutex_lock(&gpu);
    uint64_t now = clock_ns(CLOCK_BOOTTIME) + 10000, *times = times_of(&work);
    times[0] = now > busy_until ? now : busy_until;
    times[1] = busy_until = times[0] + duration;
    if (double_on_work) double_on_work(&work);
    pthread_mutex_unlock(&gpu);
}

#define PLACE(stream) \
    .deviceId = DEVICE, .correlationId = correlation, .streamId = DEFAULT_STREAM + (size_t)stream

CUresult cuInit(unsigned flags) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    if (path) ((int (*)(void))dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
    return 0;
}

CUresult cuDriverGetVersion(int *version) {
    return *version = getenv("DOUBLE_DRIVER") ? atoi(getenv("DOUBLE_DRIVER")) : CUDA_VERSION, 0;
}

CUresult cuDeviceGetCount(int *count) { return *count = 2, 0; }
CUresult cuDeviceGetName(char *name, int len, CUdevice device) { return strcpy(name, "Double"), 0; }
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return memset(uuid, 0xa0 + device, 16), 0; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    return *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 10 : 3, 0;
}

static int launch(cuLaunchKernel_params *it) {
    if (it->blockDimX > 1024) return CUDA_ERROR_INVALID_VALUE;
    Work work = {.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, PLACE(it->hStream),
        .name = (const char *)it->f, .gridX = it->gridDimX, .gridY = it->gridDimY,
        .gridZ = it->gridDimZ, .blockX = it->blockDimX, .blockY = it->blockDimY,
        .blockZ = it->blockDimZ, .staticSharedMemory = 16, .dynamicSharedMemory = it->sharedMemBytes}};
    if (is_capturing) captured.nodes[captured.node_count++] = work;
    else run(work, *(uint64_t *)it->kernelParams[0]);
    return 0;
}

CUresult cuLaunchKernel(CUfunction f, unsigned a, unsigned b, unsigned c, unsigned x, unsigned y,
                        unsigned z, unsigned shared, CUstream stream, void **args, void **extra) {
    cuLaunchKernel_params it = {f, a, b, c, x, y, z, shared, stream, args, extra};
    CALL(DRIVER, cuLaunchKernel, &it, result = launch(&it));
}

cudaError_t cudaLaunchKernel(const void *f, dim3 grid, dim3 block, void **args, size_t shared,
                             cudaStream_t stream) {
    cudaLaunchKernel_v7000_params it = {f, grid, block, args, shared, stream};
    CALL(RUNTIME, cudaLaunchKernel_v7000, &it,
         result = cuLaunchKernel((CUfunction)f, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                 shared, stream, args, NULL));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    cudaMemcpyAsync_v3020_params it = {to, from, bytes, kind, stream};
    int copy_kind = kind == cudaMemcpyHostToDevice ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD
                                                   : CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
    CALL(RUNTIME, cudaMemcpyAsync_v3020, &it, run(((Work){.copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY,
         PLACE(stream), .bytes = bytes, .copyKind = copy_kind}}), 2000));
}

cudaError_t cudaMemcpyPeer(void *to, int to_device, const void *from, int from_device, size_t bytes) {
    CALL(RUNTIME, cudaMemcpyPeer_v4000, NULL, run(((Work){.peer = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY2,
         PLACE(0), .bytes = bytes, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP}}), 3000));
}

cudaError_t cudaMemset(void *to, int value, size_t bytes) {
    cudaMemset_v3020_params it = {to, value, bytes};
    CALL(RUNTIME, cudaMemset_v3020, &it,
         run(((Work){.fill = {.kind = CUPTI_ACTIVITY_KIND_MEMSET, PLACE(0), .bytes = bytes}}), 4000));
}

cudaError_t cudaMalloc(void **place, size_t bytes) {
    cudaMalloc_v3020_params it = {place, bytes};
    CALL(RUNTIME, cudaMalloc_v3020, &it,
         if (bytes >> 40) result = cudaErrorMemoryAllocation; else *place = (void *)0x7000);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    CALL(RUNTIME, cudaStreamBeginCapture_v10000, NULL, is_capturing = 1; captured.node_count = 0);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    CALL(RUNTIME, cudaStreamEndCapture_v10000, NULL, is_capturing = 0; *graph = (cudaGraph_t)&captured);
}

static int tell_of_graph(void *graph, GraphEvent event) {
    return double_on_graph ? double_on_graph(graph, event) : 0;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
    cuGraphInstantiateWithFlags_params it = {made, graph, flags};
    CALL(DRIVER, cuGraphInstantiateWithFlags, &it,
         *made = memcpy(malloc(sizeof(Graph)), graph, sizeof(Graph)); tell_of_graph(*made, INSTANTIATED));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *made, cudaGraph_t graph, unsigned long long flags) {
    cudaGraphInstantiate_v12000_params it = {made, graph, flags};
    CALL(RUNTIME, cudaGraphInstantiate_v12000, &it, result = cuGraphInstantiateWithFlags(made, graph, flags));
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t known, cudaGraph_t graph, cudaGraphExecUpdateResultInfo *info) {
    CALL(RUNTIME, cudaGraphExecUpdate_v10020, NULL, memcpy(known, graph, sizeof captured.nodes));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
    CALL(RUNTIME, cudaGraphExecDestroy_v10000, NULL, free(graph));
}

/* Each node takes 5 us. A launch on the stream -1 fails. */
static int replay(Graph *graph, CUstream stream) {
    if (stream == (CUstream)-1) return CUDA_ERROR_INVALID_HANDLE;
    /* Launches of one graph take turns, as they do in the driver. */
    pthread_mutex_lock(&graph->lock);
    graph->correlation = correlation;
    int is_whole = tell_of_graph(graph, LAUNCHING);
    Work whole = {.graph = {.kind = CUPTI_ACTIVITY_KIND_GRAPH_TRACE, PLACE(stream)}};
    if (is_whole) run(whole, 5000 * graph->node_count);
    for (int i = 0; i < graph->node_count && !is_whole; i++) {
        Work node = graph->nodes[i];
        node.kernel.correlationId = correlation;
        run(node, 5000);
    }
    pthread_mutex_unlock(&graph->lock);
    return tell_of_graph(graph, LAUNCHED);
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    cuGraphLaunch_params it = {graph, stream};
    CALL(DRIVER, cuGraphLaunch, &it, result = replay((Graph *)graph, stream));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    cudaGraphLaunch_v10000_params it = {graph, stream};
    CALL(RUNTIME, cudaGraphLaunch_v10000, &it, result = cuGraphLaunch(graph, stream));
}

cudaError_t cudaDeviceSynchronize(void) {
    CALL(RUNTIME, cudaDeviceSynchronize_v3020, NULL,
         while (clock_ns(CLOCK_BOOTTIME) < busy_until) usleep(100));
}

cudaError_t cudaGetLastError(void) { CALL(RUNTIME, cudaGetLastError_v3020, NULL, ); }
cudaError_t cudaProfilerStart(void) { CALL(RUNTIME, cudaProfilerStart_v4000, NULL, ); }
cudaError_t cudaProfilerStop(void) { CALL(RUNTIME, cudaProfilerStop_v4000, NULL, ); }
