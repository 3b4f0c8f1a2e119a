// For each number on standard input, makes that many calls and prints the CPU nanoseconds of one.
#include <stdio.h>
#include <time.h>

__attribute__((noipa)) long callee(long value) { return value * 3 + 1000; }

static double cpu_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(void) {
    for (long count; scanf("%ld", &count) == 1; fflush(stdout)) {
        double start = cpu_nanoseconds();
        for (long i = 0; i < count; i++) callee(i);
        printf("%f\n", (cpu_nanoseconds() - start) / count);
    }
    return 0;
}
