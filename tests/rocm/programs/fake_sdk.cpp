// A stand-in for rocprofiler-sdk 1.0 over the real ROCr, with the habits that matter to another
// tracer: it takes tools only once, times a kernel by moving its completion signal to a barrier,
// and waits at exit for every such kernel. FAKE_SDK_VERSION sets its version.
#include <dlfcn.h>
#include <hsa/hsa_api_trace.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "sdk.h"

namespace {

// The real SDK's ids of agents differ from run to run.
const uint64_t FIRST_AGENT = 7000;

struct Context { bool is_started; sdk_callback callbacks[KINDS]; } contexts[16];
struct Launch { sdk_dispatch dispatch; hsa_agent_t agent; hsa_signal_t signal; };
int context_count, status;
sdk_configure forced;
CoreApiTable core;
AmdExtTable amd;
hsa_signal_t in_flight;
int unfinished;
const char *call_names[64];

uint32_t version() { return atoi(getenv("FAKE_SDK_VERSION") ?: "10000"); }

bool is_traced(int kind, bool must_be_started) {
    for (auto &it : contexts)
        if (it.callbacks[kind] && (it.is_started || !must_be_started)) return true;
    return false;
}

void tell(uint32_t kind, uint32_t operation, uint32_t phase, void *payload) {
    static __thread uint64_t words[16][KINDS];
    for (int i = 0; i < context_count; i++)
        if (contexts[i].is_started && contexts[i].callbacks[kind])
            contexts[i].callbacks[kind]({0, 0, {}, kind, operation, phase, payload}, &words[i][kind], nullptr);
}

void wait_for_kernels() {
    if (unfinished > 0) core.hsa_signal_wait_relaxed_fn(in_flight, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED);
}

void start() {
    if (status) return;
    status = -1;
    const char *path = getenv("ROCP_TOOL_LIBRARIES");
    void *named = path ? dlsym(dlopen(path, RTLD_LAZY), "rocprofiler_configure") : nullptr;
    void *found[] = {(void *)forced, named, dlsym(RTLD_DEFAULT, "rocprofiler_configure"), dlsym(RTLD_NEXT, "rocprofiler_configure")};
    uint32_t priority = 0;
    for (int i = 0; i < 4; i++) {
        bool is_new = found[i];
        for (int earlier = 0; earlier < i; earlier++) is_new &= found[earlier] != found[i];
        sdk_client client = {sizeof client};
        sdk_tool *tool = is_new ? ((sdk_configure)found[i])(version(), "", priority++, &client) : nullptr;
        if (tool) tool->initialise(nullptr, nullptr);
    }
    status = 1;
}

uint64_t id_of(hsa_agent_t agent) {
    uint32_t node;
    core.hsa_agent_get_info_fn(agent, (hsa_agent_info_t)HSA_AMD_AGENT_INFO_DRIVER_NODE_ID, &node);
    return FIRST_AGENT + node;
}

bool on_completion(hsa_signal_value_t, void *data) {
    auto *launch = (Launch *)data;
    hsa_amd_profiling_dispatch_time_t time;
    amd.hsa_amd_profiling_get_dispatch_time_fn(launch->agent, launch->signal, &time);
    launch->dispatch.begin = time.start, launch->dispatch.end = time.end;
    __atomic_sub_fetch(&unfinished, 1, __ATOMIC_SEQ_CST);
    tell(DISPATCH, COMPLETE, 0, &launch->dispatch);
    core.hsa_signal_destroy_fn(launch->signal);
    core.hsa_signal_subtract_screlease_fn(in_flight, 1);
    free(launch);
    return false;
}

// Writes the kernel, and perhaps a barrier, at `to`. Gives their number.
int rewrite(const hsa_kernel_dispatch_packet_t &packet, void *agent, hsa_kernel_dispatch_packet_t *to) {
    static uint64_t last_id;
    auto &kernel = to[0] = packet;
    auto &barrier = to[1] = {};
    if ((kernel.header & 0xff) != HSA_PACKET_TYPE_KERNEL_DISPATCH || !is_traced(DISPATCH, true)) return 1;
    auto *launch = (Launch *)malloc(sizeof(Launch));
    launch->agent = {(uint64_t)agent};
    sdk_dispatch dispatch = launch->dispatch = {
        sizeof dispatch, 0, 0, 72, id_of(launch->agent), 1, kernel.kernel_object, __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED),
        kernel.private_segment_size, kernel.group_segment_size,
        {kernel.workgroup_size_x, kernel.workgroup_size_y, kernel.workgroup_size_z},
        {kernel.grid_size_x, kernel.grid_size_y, kernel.grid_size_z}};
    barrier.header = HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER;
    barrier.completion_signal = kernel.completion_signal;
    core.hsa_signal_create_fn(1, 0, nullptr, &launch->signal);
    kernel.completion_signal = launch->signal;
    __atomic_add_fetch(&unfinished, 1, __ATOMIC_SEQ_CST);
    core.hsa_signal_add_screlease_fn(in_flight, 1);
    tell(DISPATCH, ENQUEUE, ENTER, &dispatch);
    amd.hsa_amd_signal_async_handler_fn(launch->signal, HSA_SIGNAL_CONDITION_EQ, 0, on_completion, launch);
    tell(DISPATCH, ENQUEUE, EXIT, &dispatch);
    return barrier.completion_signal.handle ? 2 : 1;
}

void intercept(const void *packets, uint64_t count, uint64_t, void *agent, hsa_amd_queue_intercept_packet_writer write) {
    hsa_kernel_dispatch_packet_t rewritten[2 * count];
    uint64_t length = 0;
    for (uint64_t i = 0; i < count; i++) length += rewrite(((hsa_kernel_dispatch_packet_t *)packets)[i], agent, rewritten + length);
    write(rewritten, length);
}

hsa_status_t create_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type, void (*on_error)(hsa_status_t, hsa_queue_t *, void *),
                          void *data, uint32_t scratch, uint32_t shared, hsa_queue_t **queue) {
    if (!in_flight.handle) core.hsa_signal_create_fn(0, 0, nullptr, &in_flight), atexit(wait_for_kernels);
    amd.hsa_amd_queue_intercept_create_fn(agent, size, type, on_error, data, scratch, shared, queue);
    amd.hsa_amd_profiling_set_profiler_enabled_fn(*queue, true);
    return amd.hsa_amd_queue_intercept_register_fn(*queue, intercept, (void *)agent.handle);
}

// Every kernel is said to have 16 scalar, 8 vector and 4 accumulator registers.
hsa_status_t tell_symbol(hsa_executable_t, hsa_executable_symbol_t symbol, void *) {
    char name[4096] = {};
    struct { uint64_t size, id, code_object; char *name; uint64_t object; uint32_t sizes[4], registers[3]; } kernel = {88, 0, 0, name, 0, {}, {16, 8, 4}};
    core.hsa_executable_symbol_get_info_fn(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernel.id);
    core.hsa_executable_symbol_get_info_fn(symbol, HSA_EXECUTABLE_SYMBOL_INFO_NAME, name);
    if (kernel.id) tell(CODE_OBJECT, 2, ENTER, &kernel);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t freeze(hsa_executable_t executable, const char *options) {
    hsa_status_t result = core.hsa_executable_freeze_fn(executable, options);
    core.hsa_executable_iterate_symbols_fn(executable, tell_symbol, nullptr);
    return result;
}

uint64_t now() {
    timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

hsa_status_t allocate(hsa_amd_memory_pool_t pool, size_t bytes, uint32_t flags, void **address) {
    uint64_t begin = now();
    hsa_status_t result = amd.hsa_amd_memory_pool_allocate_fn(pool, bytes, flags, address);
    hsa_amd_pointer_info_t info = {sizeof info};
    if (result || amd.hsa_amd_pointer_info_fn(*address, &info, nullptr, nullptr, nullptr)) return result;
    uint64_t payload[] = {48, begin, now(), id_of(info.agentOwner), (uint64_t)*address, bytes};
    tell(ALLOCATION, 1, EXIT, payload);
    return result;
}

void report_call(const char *name, uint32_t phase, hip_call *call) {
    uint32_t id = 0;
    while (call_names[id] && strcmp(call_names[id], name)) id++;
    call_names[id] = name;
    tell(HIP_CALL, id, phase, call);
}

}  // namespace

extern "C" {

int rocprofiler_set_api_table(const char *name, uint64_t, uint64_t, void **tables, uint64_t) {
    start();
    if (!strcmp(name, "hip")) {
        ((hip_table *)*tables)->report = report_call;
        tell(RUNTIME_START, 2, 0, nullptr);
    } else if (!strcmp(name, "hsa")) {
        auto *table = (HsaApiTable *)*tables;
        core = *table->core_, amd = *table->amd_ext_;
        if (is_traced(DISPATCH, false)) table->core_->hsa_queue_create_fn = create_queue;
        table->core_->hsa_executable_freeze_fn = freeze;
        table->amd_ext_->hsa_amd_memory_pool_allocate_fn = allocate;
        tell(RUNTIME_START, 1, 0, nullptr);
    }
    return 0;
}

int rocprofiler_force_configure(sdk_configure configure) {
    if (status) return LOCKED;
    setenv("ROCPROFILER_REGISTER_FORCE_LOAD", "1", 1);
    forced = configure;
    return start(), 0;
}

int rocprofiler_is_initialized(int *result) { return *result = status, 0; }
int rocprofiler_get_version(uint32_t *major, uint32_t *minor, uint32_t *patch) {
    return *major = version() / 10000, *minor = version() / 100 % 100, *patch = version() % 100, 0;
}
int rocprofiler_create_context(uint64_t *id) { return status > 0 ? LOCKED : (*id = ++context_count, 0); }
int rocprofiler_start_context(uint64_t id) { return contexts[id - 1].is_started = true, 0; }

int rocprofiler_configure_callback_tracing_service(uint64_t id, uint32_t kind, const uint32_t *, size_t, sdk_callback callback, void *) {
    // The real SDK's tracing of copies can hang a program at exit, so no tool here may ask for it.
    if (kind == COPY) abort();
    return contexts[id - 1].callbacks[kind] = callback, 0;
}

int rocprofiler_query_callback_tracing_kind_operation_name(uint32_t, uint32_t id, const char **name, uint64_t *) {
    return *name = call_names[id], 0;
}

// One CPU and two GPUs.
int rocprofiler_query_available_agents(uint32_t, int (*visit)(uint32_t, void **, size_t, void *), size_t, void *data) {
    struct { uint64_t size, id; uint32_t type, properties[66], node, rest[6]; } agents[3];
    void *list[3];
    for (uint32_t node = 0; node < 3; node++) list[node] = &(agents[node] = {312, FIRST_AGENT + node, node ? 2u : 1u, {}, node});
    return visit(1, list, 3, data);
}
}
