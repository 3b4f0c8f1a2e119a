/* KFD_DOUBLE_HANDLER_DELAY_NS: runs each of HIP's completion handlers late, as a busy machine may.
 *
 * A late interrupt could not promise that, because ROCr also polls signals. So this is the one
 * function of ROCr's that the double wraps. */
#include "double.h"

#include <dlfcn.h>
#include <time.h>

typedef bool handler_function(int64_t value, void *argument);

struct handler {
    handler_function *function;
    void *argument;
    uint64_t delay_ns;
};

static bool call_late(int64_t value, void *argument) {
    struct handler *handler = argument;
    struct timespec left = {handler->delay_ns / NS_PER_SECOND, handler->delay_ns % NS_PER_SECOND};
    while (nanosleep(&left, &left) != 0) {}
    bool is_kept = handler->function(value, handler->argument);
    if (!is_kept) free(handler);
    return is_kept;
}

EXPORTED int hsa_amd_signal_async_handler(uint64_t signal, int condition, int64_t value,
                                          handler_function *function, void *argument) {
    /* RTLD_NEXT would miss a ROCr that was opened with RTLD_LOCAL. */
    static __typeof__(&hsa_amd_signal_async_handler) _Atomic real;
    if (!real) real = dlsym(dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD), __func__);

    uint64_t delay_ns = setting("KFD_DOUBLE_HANDLER_DELAY_NS", 0);
    if (!delay_ns) return real(signal, condition, value, function, argument);
    struct handler *handler = malloc(sizeof *handler);
    *handler = (struct handler){function, argument, delay_ns};
    return real(signal, condition, value, call_late, handler);
}
