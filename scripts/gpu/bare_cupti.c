/* The floor for a CUDA tracer: has CUPTI record kernels and runtime calls, and throws them away. */
#include <cupti.h>
#include <stdlib.h>

static void lend(uint8_t **buffer, size_t *size, size_t *record_limit) {
    *buffer = malloc(*size = 4 << 20);
    *record_limit = 0;
}

static void discard(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    free(buffer);
}

int InitializeInjection(void) {
    if (cuptiActivityRegisterCallbacks(lend, discard) ||
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) ||
        (!getenv("KERNELS_ONLY") && cuptiActivityEnable(CUPTI_ACTIVITY_KIND_RUNTIME)))
        abort();
    return 1;
}
