/* Times a loop against the floor for any tracer: one rdtsc and a 16-byte store per event. */
#include <stdint.h>
#include <stdio.h>
#include <time.h>

enum { ROUNDS = 20 };

static double thread_cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void floor_loop(long count) {
    enum { SLOTS = 1 << 16 };
    static volatile struct {
        uint64_t time, what;
    } ring[SLOTS];
    for (long i = 0; i < count; i++) {
        ring[i % SLOTS].time = __builtin_ia32_rdtsc();
        ring[i % SLOTS].what = i;
    }
}

static long peak_kib(void) {
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kib);
    fclose(status);
    return kib;
}

/* Prints the CPU ns per item of the floor and of `loop`, then the peak KiB of this process.
 * The two take turns, so that a change in the machine's speed falls on both. */
static void measure(void (*loop)(long count), long count) {
    double floor_ns = 0, loop_ns = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = thread_cpu_ns();
        floor_loop(count / ROUNDS);
        double middle = thread_cpu_ns();
        loop(count / ROUNDS);
        floor_ns += middle - start;
        loop_ns += thread_cpu_ns() - middle;
    }
    printf("%f %f %ld\n", floor_ns / count, loop_ns / count, peak_kib());
}
