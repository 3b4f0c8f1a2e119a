/* paced SECONDS: emits a million events a second. Prints the longest that 1,000 of them took, in seconds. */
#include <roctx.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    double start = now(), longest = 0;
    for (long batch = 0; batch < atol(argv[1]) * 1000; batch++) {
        while (now() < start + batch / 1e3) continue;
        double before = now();
        for (int i = 0; i < 500; i++) {
            roctxRangePush("solver/assemble/block_00");
            roctxRangePop();
        }
        double took = now() - before;
        if (took > longest) longest = took;
    }
    printf("%f\n", longest);
}
