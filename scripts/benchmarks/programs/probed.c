// Prints the CPU nanoseconds of one step: `calls N`, `iterations N` or `rdtsc N` (two reads each).
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <x86intrin.h>

__attribute__((noipa)) long callee(long value) { return value * 3 + 1000; }

__attribute__((noipa)) long long_loop(long count) {
    long sum = 0;
    while (count--) {
        sum = sum * 3 + count;
        __asm__ volatile("" : "+r"(sum));
    }
    return sum;
}

static double cpu_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv) {
    long count = atol(argv[2]);
    volatile long sink;
    double start = cpu_nanoseconds();
    if (!strcmp(argv[1], "calls")) {
        for (long i = 0; i < count; i++) sink = callee(i);
    } else if (!strcmp(argv[1], "rdtsc")) {
        for (long i = 0; i < count; i++) sink = __rdtsc(), sink = __rdtsc();
    } else {
        sink = long_loop(count);
    }
    printf("%f\n", (cpu_nanoseconds() - start) / count);
    return 0;
}
