/* roctx_events ranges|marks EVENTS: a tight loop over 64 names of 24 bytes, built at run time. */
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

int main(int argc, char **argv) {
    for (int i = 0; i < NAMES; i++) snprintf(names[i], sizeof names[i], "solver/assemble/block_%02d", i);
    measure(strcmp(argv[1], "marks") == 0 ? marks : ranges, atol(argv[2]));
}
