/* A make-believe libamdhip64, for what no real one at hand can show. It opens ROCr itself, from
 * FAKE_ROCR, and adds a line to a file beside itself whenever it is loaded without that variable,
 * which is when it is being measured. Defines choose how it differs from HIP 7:
 *   SHIFTED  every argument and hook is somewhere else, and the hooks have changed places
 *   OPAQUE   a launch does not show its stream
 *   SILENT   hipGetLastError does not report itself
 *   STUCK    hipGetLastError never returns */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { DOMAIN_DEVICE = 2, DOMAIN_API = 3, OPERATION_DISPATCH = 0 };
enum { GET_LAST_ERROR = 5, LAUNCH_KERNEL = 107, UNTOUCHED = 0xA5 };

typedef void hook(uint32_t id, void *block);
typedef struct { uint32_t x, y, z; } dim3;

struct call {
    uint64_t correlation, phase;
#ifdef SHIFTED
    char unused[200];
    struct { void *stream; size_t shared; dim3 block, grid; const void *function; } launch;
    char rest[2000];
    hook *exit, *enter;
#else
    struct { const void *function; dim3 grid, block; void *arguments[2]; size_t shared; void *stream; } launch;
    char rest[1456];
    hook *enter, *exit;
#endif
};

struct record {
    uint32_t domain, kind, operation;
    uint64_t correlation, begin_ns, end_ns;
    int32_t node;
    uint64_t queue;
    const char *name;
};

static int (*tracer)(uint32_t domain, uint32_t operation, void *data);

void hipRegisterTracerCallback(int (*callback)(uint32_t, uint32_t, void *)) { tracer = callback; }

const char *hipApiName(uint32_t id) {
    return id == LAUNCH_KERNEL ? "hipLaunchKernel" : id == GET_LAST_ERROR ? "hipGetLastError" : "unknown";
}

__attribute__((constructor)) static void note_measurement(void) {
    Dl_info self;
    char path[4096];
    if (getenv("FAKE_ROCR") || !dladdr(note_measurement, &self)) return;
    snprintf(path, sizeof path, "%s.measured", self.dli_fname);
    FILE *file = fopen(path, "a");
    if (file) fputs("measured\n", file), fclose(file);
}

void hipInit(void) {
    int (*init)(void) = dlsym(dlopen(getenv("FAKE_ROCR"), RTLD_NOW), "hsa_init");
    if (init() != 0) abort();
}

/* Says whether the call is traced. A tracer that declines must leave the block alone. */
static int begin(uint32_t id, struct call *call) {
    memset(call, UNTOUCHED, sizeof *call);
    if (tracer && tracer(DOMAIN_API, id, call) == 0) return 1;
    for (size_t i = 0; i < sizeof *call; i++)
        if (((const unsigned char *)call)[i] != UNTOUCHED) abort();
    return 0;
}

int hipGetLastError(void) {
    struct call call;
#ifdef STUCK
    for (;;) pause();
#endif
#ifndef SILENT
    if (!begin(GET_LAST_ERROR, &call)) return 0;
    if (call.enter) call.enter(GET_LAST_ERROR, &call);
    if (call.exit) call.exit(GET_LAST_ERROR, &call);
#endif
    return 0;
}

/* Gives a record and prints its begin and duration. */
static void deliver(uint64_t correlation, uint32_t kind, int duration_ns) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    uint64_t end_ns = now.tv_sec * 1000000000ull + now.tv_nsec;
    char name[] = "_Z8promisedv";
    struct record record = {
        DOMAIN_DEVICE, kind, OPERATION_DISPATCH, correlation, end_ns - duration_ns, end_ns,
        1, 0, kind == 0x11F0 ? name : NULL,
    };
    tracer(DOMAIN_DEVICE, OPERATION_DISPATCH, &record);
    memset(name, 'x', sizeof name - 1);
    printf("%lu|%d\n", record.begin_ns, duration_ns);
}

/* A command that no traced call makes, such as a wait for a value. */
void fake_command(uint32_t kind) { deliver(0, kind, 10); }

/* The kernel's one argument is its duration. With 0, its record is promised and never given. */
int hipLaunchKernel(const void *function, dim3 grid, dim3 block, int **arguments, size_t shared, void *stream) {
    struct call call;
    int is_traced = begin(LAUNCH_KERNEL, &call);
    if (is_traced && call.enter) {
        call.launch.function = function, call.launch.grid = grid, call.launch.block = block;
        call.launch.shared = shared;
#ifndef OPAQUE
        call.launch.stream = stream;
#endif
        call.enter(LAUNCH_KERNEL, &call);
    }
    int is_wanted = tracer && tracer(DOMAIN_DEVICE, OPERATION_DISPATCH, NULL) == 0;
    if (is_wanted) tracer(DOMAIN_DEVICE, OPERATION_DISPATCH, (void *)1);
    if (is_traced && call.exit) call.exit(LAUNCH_KERNEL, &call);
    if (is_wanted && *arguments[0]) deliver(is_traced ? call.correlation : 0, 0x11F0, *arguments[0]);
    return 0;
}
