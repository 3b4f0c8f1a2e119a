/* Does for the packaged HIP and ROCr what AMD's own builds do themselves: hands their tables to
 * rocprofiler-register. Preload it, and name it in HSA_TOOLS_LIB. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "sdk.h"

static hip_table table;

static void hand_over(const char *name, void *functions) {
    uint64_t id;
    rocprofiler_register_library_api_table(name, NULL, 70200, &functions, 1, &id);
}

static void hand_over_hip(void) {
    static bool is_done;
    if (!is_done) is_done = true, hand_over("hip", &table);
}

/* HIP's table for the compiler goes first, from the constructor of any file with kernels. */
__attribute__((constructor)) static void start(void) {
    static hip_table for_compiler;
    hand_over("hip_compiler", &for_compiler);
    if (getenv("BRIDGE_HIP_EARLY")) hand_over_hip();
}

bool OnLoad(void *functions) { return hand_over("hsa", functions), true; }

typedef struct { uint32_t x, y, z; } dim3;
#define LIST(...) __VA_ARGS__
#define WRAP(name, parameters, fields, values)                                    \
    int name parameters {                                                         \
        hand_over_hip();                                                          \
        struct { fields } arguments = {LIST values};                              \
        hip_call call = {sizeof call};                                            \
        memcpy(call.arguments, &arguments, sizeof arguments);                     \
        if (table.report) table.report(#name, ENTER, &call);                      \
        call.result = ((int(*) parameters)dlsym(RTLD_NEXT, #name)) values;        \
        if (table.report) table.report(#name, EXIT, &call);                       \
        return call.result;                                                       \
    }

WRAP(hipMalloc, (void *a, size_t b), void *a; size_t b;, (a, b))
WRAP(hipMemcpy, (void *a, void *b, size_t c, int d), void *a; void *b; size_t c; int d;, (a, b, c, d))
WRAP(hipMemsetAsync, (void *a, int b, size_t c, void *d), void *a; int b; size_t c; void *d;, (a, b, c, d))
WRAP(hipLaunchKernel, (void *a, dim3 b, dim3 c, void *d, size_t e, void *f),
     void *a; dim3 b; dim3 c; void *d; size_t e; void *f;, (a, b, c, d, e, f))
WRAP(hipStreamBeginCapture, (void *a, int b), void *a; int b;, (a, b))
WRAP(hipStreamEndCapture, (void *a, void *b), void *a; void *b;, (a, b))
WRAP(hipGraphLaunch, (void *a, void *b), void *a; void *b;, (a, b))
WRAP(hipStreamSynchronize, (void *a), void *a;, (a))
