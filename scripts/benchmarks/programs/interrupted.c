/* Measures what sampling takes from a thread whose stack is deeper than any copy of it.
 *
 * Prints the share of its time that went to interruptions, and the CPU seconds of a fixed
 * piece of work. The first is found by watching the clock for gaps, which resolves far less
 * than 1 % even on a busy machine. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

/* Shorter gaps are the loop itself; longer ones are another task's turn on the CPU. */
enum { SHORTEST_GAP_NS = 500, LONGEST_GAP_NS = 200000, WATCHED_NS = 1000000000 };

static int64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

__attribute__((noinline)) static double interrupted_share(void) {
    int64_t running = 0, interrupted = 0;
    for (int64_t before = now(CLOCK_MONOTONIC); running < WATCHED_NS;) {
        int64_t after = now(CLOCK_MONOTONIC), gap = after - before;
        if (gap < SHORTEST_GAP_NS)
            running += gap;
        else if (gap < LONGEST_GAP_NS)
            interrupted += gap;
        before = after;
    }
    return (double)interrupted / running;
}

__attribute__((noinline)) static double seconds_of_work(void) {
    int64_t start = now(CLOCK_THREAD_CPUTIME_ID);
    uint64_t state = 1;
    for (int round = 0; round < 300000000; round++) {
        state = state * 6364136223846793005u + 1;
        __asm__ volatile("" : "+r"(state));
    }
    return (now(CLOCK_THREAD_CPUTIME_ID) - start) / 1e9;
}

int main(void) {
    char depth[64 << 10];
    memset(depth, 1, sizeof depth);
    __asm__ volatile("" : : "r"(depth) : "memory");
    double share = interrupted_share();
    printf("%f %f\n", share, seconds_of_work());
}
