/* Times a loop against the floor. */
#include "floor.h"
#include "usage.h"

enum { ROUNDS = 20 };

static void floor_loop(long count) {
    for (long i = 0; i < count; i++) floor_event(i);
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
