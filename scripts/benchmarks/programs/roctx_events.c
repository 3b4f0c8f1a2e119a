/* roctx_events ranges|paused|marks|irregular EVENTS: a loop over 64 names of 24 bytes, built at run time. */
#include <roctx.h>
#include <stdlib.h>
#include <string.h>

#include "event_cost.h"

enum { NAMES = 64 };
static char names[NAMES][25];

static void ranges(long events) {
    for (long i = 0; i < events / 2; i++) {
        roctxRangePush(names[i % NAMES]);
        roctxRangePop();
    }
}

static void marks(long events) {
    for (long i = 0; i < events; i++) roctxMark(names[i % NAMES]);
}

/* Waits between 128 and 65,535 clock ticks, with each power of two as likely as the next. */
static void dawdle(void) {
    uint64_t shortest = 128 << rand() % 9;
    uint64_t until = __builtin_ia32_rdtsc() + shortest + rand() % shortest;
    while (__builtin_ia32_rdtsc() < until) continue;
}

/* A tight loop compresses far better than a real program, whose names and gaps vary. */
static void irregular(long events) {
    for (long i = 0; i < events / 2; i++) {
        roctxRangePush(names[rand() % NAMES]);
        dawdle();
        roctxRangePop();
        dawdle();
    }
}

int main(int argc, char **argv) {
    for (int i = 0; i < NAMES; i++) snprintf(names[i], sizeof names[i], "solver/assemble/block_%02d", i);
    void (*loop)(long) = ranges;
    if (strcmp(argv[1], "marks") == 0) loop = marks;
    if (strcmp(argv[1], "irregular") == 0) loop = irregular;
    if (strcmp(argv[1], "paused") == 0) roctxProfilerPause(0);
    measure(loop, atol(argv[2]));
}
