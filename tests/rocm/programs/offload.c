/* Ten kernels through OpenMP, each with a copy either way. The last four are in a range. */
#include <roctx.h>
#include <signal.h>

static float values[1 << 18];

void offload(void) {
    for (int step = 0; step < 10; step++) {
        if (step == 6) roctxRangePushA("last");
#pragma omp target teams distribute parallel for map(tofrom : values)
        for (int i = 0; i < 1 << 18; i++) values[i] += 1;
    }
    roctxRangePop();
}

#ifndef LIBRARY
int main(int count, char **arguments) {
    offload();
    if (count > 1) raise(SIGKILL);
}
#endif
