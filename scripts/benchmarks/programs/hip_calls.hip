// hip_calls CALLS: a tight loop over a HIP call that does next to nothing.
#include <hip/hip_runtime_api.h>
#include <stdlib.h>

#include "event_cost.h"

static void calls(long count) {
    int device;
    for (long i = 0; i < count; i++)
        if (hipGetDevice(&device) != hipSuccess) abort();
}

int main(int argc, char **argv) {
    calls(1); // The first call starts the runtime.
    measure(calls, atol(argv[1]));
}
