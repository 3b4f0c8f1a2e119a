/* Another tool of the SDK's, like PyTorch's profiler. It counts kernels unless OTHER_TOOL_IDLE is
 * set, and like some of AMD's it runs only as the first tool. */
#include <stdio.h>
#include <stdlib.h>

#include "sdk.h"

static _Atomic int kernels;

static void on_dispatch(sdk_record record, uint64_t *word, void *data) { kernels += record.operation == COMPLETE; }

static int initialise(void *end, void *data) {
    uint64_t context = 0;
    rocprofiler_create_context(&context);
    rocprofiler_configure_callback_tracing_service(context, DISPATCH, NULL, 0, on_dispatch, NULL);
    return getenv("OTHER_TOOL_IDLE") ? 0 : rocprofiler_start_context(context);
}

#ifdef STARTED_BY_PROGRAM
static
#endif
sdk_tool *rocprofiler_configure(uint32_t version, const char *text, uint32_t priority, sdk_client *client) {
    static sdk_tool tool = {sizeof tool, initialise};
    return priority == 0 ? &tool : NULL;
}

#ifdef STARTED_BY_PROGRAM
void start_other_tool(void) { printf("force_configure gave %d\n", rocprofiler_force_configure(rocprofiler_configure)); }
#endif

__attribute__((destructor)) static void report(void) { printf("the other tool saw %d kernels\n", kernels); }
