// Emits COUNT nested ranges: summary_events COUNT [unique]. With "unique", no two names are equal.
#include <roctx.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    long ranges = atol(arguments[1]), names = count > 2 ? ranges : 50;
    char name[32];
    for (long i = 0; i < ranges; i++) {
        snprintf(name, sizeof name, "phase %ld", i % names);
        roctxRangePush(name);
        if (i % 5 == 4)
            for (int depth = 0; depth < 5; depth++) roctxRangePop();
    }
}
