/* steps COUNT NAMES: that many steps, each a range that holds a range and a mark.
 * The steps take their names from a set of NAMES. */
#include <roctx.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long count = atol(argv[1]), names = atol(argv[2]);
    for (long step = 0; step < count; step++) {
        char name[32];
        snprintf(name, sizeof name, "step %ld", step % names);
        roctxRangePush(name);
        roctxRangePush("compute");
        roctxRangePop();
        roctxMark("checkpoint");
        roctxRangePop();
    }
}
