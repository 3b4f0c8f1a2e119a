/* A make-believe libamdhip64, for what HIP 6.3.3 cannot show: the promises of HIP 7, and a call
 * block with a layout that we do not know. The version is in the file's name. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DOMAIN_DEVICE = 2, DOMAIN_API = 3, OPERATION_KERNEL = 0, KIND_KERNEL = 0x11F0 };
enum { LAUNCH_KERNEL = 107, UNTOUCHED = 0xA5 };

typedef void hook(uint32_t id, void *block);

struct call {
    uint64_t correlation, phase;
    char arguments[1496 + LAYOUT_SHIFT];
    uint64_t scratch[3];
    hook *enter, *exit;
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
const char *hipApiName(uint32_t id) { return id == LAUNCH_KERNEL ? "hipLaunchKernel" : "unknown"; }
const char *hipGetCmdName(uint32_t kind) { return "KernelExecution"; }
int hipChooseDeviceR0600(void) { return 0; }
int hipGetDeviceCount(int *count) { return *count = 1, 0; }
int hipSetDevice(int device) { return 0; }
int hipDeviceSynchronize(void) { return 0; }

static void assert_untouched(const struct call *call) {
    for (size_t i = 0; i < sizeof *call; i++)
        if (((const unsigned char *)call)[i] != UNTOUCHED) abort();
}

/* HIP asks within the call, as it makes the command. */
static int is_kernel_wanted(void) { return tracer(DOMAIN_DEVICE, OPERATION_KERNEL, NULL) == 0; }

static uint64_t report_call(void) {
    struct call call;
    memset(&call, UNTOUCHED, sizeof call);
    int skipped = tracer(DOMAIN_API, LAUNCH_KERNEL, &call);
    if (LAYOUT_SHIFT) assert_untouched(&call);
    if (skipped) return 0;
    if (call.enter) {
        memset(call.arguments, 0, sizeof call.arguments);
        call.enter(LAUNCH_KERNEL, &call);
    }
    is_kernel_wanted();
    if (call.exit) call.exit(LAUNCH_KERNEL, &call);
    return call.correlation;
}

/* Promises a kernel's record; if `deliver`, also gives it and prints its begin and duration. */
void fake_launch(int deliver, int duration_ns) {
    if (!tracer) return;
    uint64_t correlation = report_call();
    if (!is_kernel_wanted()) return;
    tracer(DOMAIN_DEVICE, OPERATION_KERNEL, (void *)1);
    if (!deliver) return;

    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    uint64_t end_ns = now.tv_sec * 1000000000ull + now.tv_nsec;
    char name[] = "_Z8promisedv";
    struct record record = {
        DOMAIN_DEVICE, KIND_KERNEL, OPERATION_KERNEL, correlation, end_ns - duration_ns, end_ns,
        1, 0, name,
    };
    tracer(DOMAIN_DEVICE, OPERATION_KERNEL, &record);
    memset(name, 'x', sizeof name - 1);
    printf("%lu|%d\n", record.begin_ns, duration_ns);
}
