/* The work for the tracers that are used from C, chosen by -DFLOOR, -DROCTX, -DLTTNG or -DCALLS. */
#include "peer.h"

#if defined(FLOOR)
#include "../programs/floor.h"
#define RANGE(name) (floor_event(2 * i), floor_event(2 * i + 1))

#elif defined(ROCTX)
#include <roctx.h>
#define RANGE(name) (roctxRangePush(name), roctxRangePop())

#elif defined(LTTNG)
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "tracepoints.h"
#define RANGE(name)                           \
    lttng_ust_tracepoint(bench, begin, name); \
    lttng_ust_tracepoint(bench, end)

#elif defined(CALLS)
__attribute__((noipa)) long callee(long value) { return value * 3 + 1000; }
#define RANGE(name) callee(i)
#endif

void peer_start(void) {}

void peer_ranges(Names names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        RANGE(names[i % NAMES]);
    }
}

void peer_finish(void) {}
